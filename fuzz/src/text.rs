//! Gives any bytes to each op that parses its strings, and to the reader of vocabularies.

use graphstate::formats::read_files;
use graphstate::graph::{Attr, Attrs, Node};
use graphstate::tensor::PartialShape;
use graphstate::{DType, Plan, Request, Tensor, ops};

use super::exercise::{checked, small_state};

const SEPARATOR: u8 = 0xFE;

/// An input that runs for each op, in the order that the first byte numbers them.
pub const SEEDS: [&[u8]; 15] = [
    b"\0\n\x29\n\r\n\x01p\x12\x08\x12\x06\n\x04\0\0\x80?\n\n\n\x01s\x12\x05\n\x03\n\x01a\n\x0c\n\x01v\x12\x07\x1a\x05\n\x03\x01\xac\x02",
    b"\x01\x12\x1e\n\x0f\n\x01p\x12\n\n\x08\x12\x06\n\x04\0\0\x80?\n\x0b\n\x01v\x12\x06\n\x04\x1a\x02\x08\x07",
    b"\x021,2.5,\"a\"\"b\"\xFE,,",
    b"\x03RIFF\x28\0\0\0WAVEfmt \x10\0\0\0\x01\0\x01\0\x40\x1f\0\0\x80\x3e\0\0\x02\0\x10\0data\x04\0\0\0\x01\x02\x03\x04",
    b"\x04YWJj\xFE_w==",
    b"\x05abcd\xFEefgh",
    b"\x06 -1.5e3\xFE0x1F",
    b"\x07a\xc3\xa9\xf0\x9f\x98\x80\xff",
    b"\x08\0a\xd8\x3d\xde\0",
    b"\x09[[:alpha:]\\d-]+(\\Q.\\E|\\p{^L}){1,2}\xFE<\\1>\xFEab.c d",
    b"\x0a,\xFE\xFEa,b,,c",
    b"\x0b\xce\x9f\xce\xa3 \xc3\x9f\xff",
    b"\x0cred\t1\r\ngreen\t2\n",
    b"\x0d\x08\x05\x12\x04\x12\x02\x08\x03\x3a\x02\x01\x02",
    b"\x0e\x08\x07\x12\x04\x12\x02\x08\x03\x42\x01a",
];

const VOCABULARY: &str = "meta_graphs {
  graph_def {
    node { name: 'path' op: 'Placeholder' }
    node { name: 'table' op: 'HashTableV2' attr { key: 'key_dtype' value { type: DT_STRING } }
           attr { key: 'value_dtype' value { type: DT_INT32 } } }
    node { name: 'init' op: 'InitializeTableFromTextFileV2' input: ['table', 'path']
           attr { key: 'key_index' value { i: 0 } } attr { key: 'value_index' value { i: 1 } } }
    node { name: 'size' op: 'LookupTableSizeV2' input: 'table' }
  }
  collection_def { key: 'saved_model_main_op' value { node_list { value: 'init' } } }
  asset_file_def { tensor_info { name: 'path:0' } filename: 'words' } }";

fn strings(shape: &[usize], strings: &[&[u8]]) -> Tensor {
    Tensor::collect_strings(shape, strings.iter().copied()).unwrap()
}

fn keys(keys: &str) -> Tensor {
    strings(&[keys.len()], &Vec::from_iter(keys.as_bytes().chunks(1)))
}

fn shapes(shapes: &[&[i64]]) -> Attr {
    Vec::from_iter(shapes.iter().copied().map(PartialShape::new)).into()
}

/// Runs an op whose first input is fed, and tells whether that succeeded.
fn run_op(op: &str, attrs: Attrs, inputs: &[Tensor]) -> bool {
    let count = ops::signature(op).unwrap().output_count(&attrs, inputs.len()).unwrap();
    let state = small_state();
    let added = state.edit(|model| {
        let mut ports = Vec::new();
        for (number, input) in inputs.iter().enumerate() {
            let constant = Node::new(number.to_string(), "Const", &[], Attrs::of_constant(input.clone()));
            ports.push(model.graph.add(constant)?.output(0));
        }
        model.graph.add(Node::new("op", op, &ports, attrs))
    });
    added.unwrap();
    let request = (0..count).fold(Request::new().feed("0"), |request, index| request.fetch(&format!("op:{index}")));
    checked(Plan::new(&state, request).run(&[inputs[0].view()]).and_then(|outputs| outputs.to_tensors())).is_some()
}

fn examples(all: Tensor) -> bool {
    let attrs = Attrs::new().with("num_sparse", 1i64).with("sparse_types", vec![DType::String]);
    let attrs = attrs.with("Tdense", vec![DType::F32, DType::I64]).with("dense_shapes", shapes(&[&[1], &[-1, 2]]));
    let attrs = attrs.with("ragged_value_types", vec![DType::I64]).with("ragged_split_types", vec![DType::I32]);
    let (point, padding) = (Tensor::new(&[1], &[0f32]).unwrap(), Tensor::scalar(0i64).unwrap());
    run_op("ParseExampleV2", attrs, &[all, keys(""), keys("s"), keys("pv"), keys("r"), point, padding])
}

fn sequences(all: Tensor) -> bool {
    let attrs = Attrs::new().with("Nfeature_list_sparse", 1i64).with("feature_list_sparse_types", vec![DType::String]);
    let attrs = attrs.with("Nfeature_list_dense", 1i64).with("feature_list_dense_types", vec![DType::F32]);
    let attrs = attrs.with("feature_list_dense_shapes", shapes(&[&[1]]));
    let attrs = attrs.with("feature_list_ragged_value_types", vec![DType::I64]);
    let attrs = attrs.with("feature_list_ragged_split_types", vec![DType::I64]);
    let inputs = [all].into_iter().chain(["", "", "", "", "s", "p", "v"].map(keys));
    run_op("ParseSequenceExampleV2", attrs, &Vec::from_iter(inputs.chain(Tensor::new(&[1], &[true]))))
}

fn vocabulary(file: &[u8]) -> bool {
    let state = small_state();
    let files = [("saved_model.pbtxt", VOCABULARY.as_bytes()), ("assets/words", file)];
    checked(state.import(read_files(&files, None).unwrap())).is_some()
        && checked(Plan::new(&state, Request::new().fetch("size")).run(&[])).is_some()
}

/// Whether the op that the first byte picks accepts the rest.
pub fn run(input: &[u8]) -> bool {
    let Some((&choice, rest)) = input.split_first() else { return false };
    let parts: Vec<&[u8]> = rest.split(|&byte| byte == SEPARATOR).collect();
    let all = strings(&[parts.len()], &parts);
    let part = |position: usize| strings(&[], &[parts.get(position).copied().unwrap_or_default()]);
    let from = |encoding: &str| Attrs::new().with("input_encoding", encoding);
    match usize::from(choice) % SEEDS.len() {
        0 => examples(all),
        1 => sequences(all),
        2 => run_op(
            "DecodeCSV",
            Attrs::new(),
            &[all, Tensor::scalar(0).unwrap(), Tensor::scalar(0f32).unwrap(), keys("?")],
        ),
        3 => run_op("DecodeWav", Attrs::new(), &[strings(&[], &[rest])]),
        4 => run_op("DecodeBase64", Attrs::new(), &[all]),
        5 => run_op("DecodeRaw", Attrs::new().with("out_type", DType::I16).with("little_endian", false), &[all]),
        6 => run_op("StringToNumber", Attrs::new(), &[all]),
        7 => run_op("UnicodeDecodeWithOffsets", from("UTF-8"), &[all]),
        8 => run_op("UnicodeTranscode", from("UTF-16-BE").with("output_encoding", "UTF-8"), &[all]),
        9 => run_op("RegexReplace", Attrs::new(), &[all, part(0), part(1)]),
        10 => run_op("StringSplitV2", Attrs::new(), &[all, part(0)]),
        11 => run_op("StringLower", Attrs::new().with("encoding", "utf-8"), &[all]),
        12 => vocabulary(rest),
        13 => run_op("ParseTensor", Attrs::new().with("out_type", DType::I16), &[strings(&[], &[rest])]),
        _ => run_op("ParseTensor", Attrs::new().with("out_type", DType::String), &[strings(&[], &[rest])]),
    }
}
