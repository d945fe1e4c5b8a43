//! Reading TensorFlow's files: what is accepted, and what each kind of bad file is told.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use graphstate::formats::{Export, Loaded, read_bytes, read_files, read_path};
use graphstate::graph::Attr;
use graphstate::tensor::{PartialShape, f16};
use graphstate::{DType, ErrorKind, Result, Tensor, limits};

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/formats").join(name)
}

#[track_caller]
pub fn refused<T>(result: Result<T>, kind: ErrorKind, words: &str) {
    let Err(error) = result else { panic!("expected an error that says {words:?}") };
    assert!(error.kind() == kind && error.message().contains(words), "{:?}: {error}", error.kind());
}

fn read(text: &str) -> Result<Loaded> {
    read_bytes(text.as_bytes())
}

fn attr(text: &str, name: &str) -> Result<Attr> {
    let graph = read(text)?.graph;
    Ok(graph.iter().next().unwrap().1.attrs.get(name).unwrap().clone())
}

fn constant(fields: &str) -> Result<Tensor> {
    let text = format!("node {{ name: 'c' op: 'Const' attr {{ key: 'value' value {{ tensor {{ {fields} }} }} }} }}");
    let Attr::Tensor(tensor) = attr(&text, "value")? else { panic!("the value is no tensor") };
    Ok(tensor)
}

/// Each file of a fixture, under its name within the folder.
pub fn files(name: &str) -> Vec<(String, Vec<u8>)> {
    let variables = fs::read_dir(fixture(name).join("variables")).unwrap();
    let names = variables.map(|entry| format!("variables/{}", entry.unwrap().file_name().display()));
    let read = |file: String| (file.clone(), fs::read(fixture(name).join(file)).unwrap());
    names.chain(["saved_model.pb".into()]).map(read).collect()
}

fn from_memory(files: &[(String, Vec<u8>)]) -> Result<Loaded> {
    read_files(&files.iter().map(|(name, bytes)| (&**name, &**bytes)).collect::<Vec<_>>(), None)
}

fn value<'a>(loaded: &'a Loaded, key: &str) -> &'a Tensor {
    &loaded.variables.iter().find(|(known, _)| &**known == key).unwrap().1
}

const CLEAN: &str = r#"node {
  name: "sum"
  op: "AddV2"
  input: "x"
  input: "x:0"
  input: "^x"
}
node {
  name: "x"
  op: "Placeholder"
  attr { key: "dtype" value { type: DT_FLOAT } }
}
"#;

#[test]
fn text_as_people_save_it_reads_like_the_clean_file() {
    let clean = read(CLEAN).unwrap().graph;
    let sum = &clean[clean.find("sum").unwrap()];
    assert_eq!((sum.inputs.len(), sum.controls.len()), (2, 1));
    for variant in [
        CLEAN.replace('\n', "\r\n"),
        format!("\u{feff}{CLEAN}"),
        format!("# a \"title\" {{\n{}", CLEAN.replace('\n', " # é }\n")),
        CLEAN.replace("input: \"x\"\n  input: \"x:0\"", "input: ['x', \"x\" ':0'],"),
        CLEAN.replace("  op:", "  device: '/cpu:0'; experimental_type { args: [{ i: - 2 }, < s: '}' >] }\n  op:"),
        CLEAN.replace('{', ": <").replace('}', ">"),
        format!("debug_info {{ files: 'a' }} {CLEAN}"),
        CLEAN.replace("DT_FLOAT", "DT_FLOAT_REF"),
    ] {
        assert_eq!(read(&variant).unwrap().graph, clean, "{variant}");
    }
}

#[test]
fn malformed_text_is_refused_with_its_line() {
    refused(read(&CLEAN.replace("\"^x\"", "\"^x")), ErrorKind::Format, "line 6: a string has no closing quote");
    refused(read(&CLEAN.replace("DT_FLOAT", "DT_FLAOT")), ErrorKind::Format, "line 11: expected a value for \"type\"");
    refused(read(&CLEAN.replace("op:", "name:")), ErrorKind::Format, "line 3: \"name\" is given twice");
    refused(constant("dtype: DT_INT32 int_val: 2147483648"), ErrorKind::Format, "a value for \"int_val\"");
    refused(constant(r"dtype: DT_STRING string_val: '\400'"), ErrorKind::Format, "bad escape");
    refused(read(CLEAN.trim_end().trim_end_matches('}')), ErrorKind::Format, "the end of the file");
    let deep = format!("node {{ {}", "attr { value { func { ".repeat(10_000));
    refused(read(&deep), ErrorKind::Limit, "past the limit of 24 nested messages");
    let unused = format!("node {{ experimental_type {{ {}", "args { ".repeat(100_000));
    refused(read(&unused), ErrorKind::Format, "the end of the file");
    refused(read(&CLEAN.replace("\"sum\"", "\"sum\"\0")), ErrorKind::Format, "line 2: expected a field");
    let two_values = CLEAN.replace("type: DT_FLOAT", "type: DT_FLOAT i: 1");
    refused(read(&two_values), ErrorKind::Format, "line 11: only one of \"type\" and \"i\"");
}

/// A meta graph with fields that the library does not use, at every depth.
fn meta_graph() -> String {
    let nested = format!("{} none_value {{ }} {}", "tuple_value { values { ".repeat(30), "} }".repeat(30));
    format!(
        "meta_info_def {{ tags: 'serve' any_info {{ [types/some.Type] {{ anything: 1 }} }}
                          stripped_op_list {{ op {{ attr {{ allowed_values {{ list {{ type: [DT_FLOAT] }} }} }} }} }} }}
         graph_def {{ {CLEAN} versions {{ producer: 1 min_consumer: 12 bad_consumers: [] }} }}
         collection_def {{ key: 'steps' value {{ int64_list {{ value: [1, 2] }} }} }}
         object_graph_def {{ concrete_functions {{ key: 'f' value {{ output_signature {{ {nested} }} }} }} }}"
    )
}

#[test]
fn a_field_that_tensorflow_lacks_is_refused_in_every_message() {
    let typo = CLEAN.replace("attr {", "attrs {");
    refused(read(&typo), ErrorKind::Format, "line 11: NodeDef has no field \"attrs\"; it has \"name\", \"op\"");
    refused(constant("dtype: DT_FLOAT float_vals: 1"), ErrorKind::Format, "TensorProto has no field \"float_vals\"");
    refused(read(&CLEAN.replace("  op:", "[ext.x]: 1 op:")), ErrorKind::Format, "line 3: expected a field");
    for whole in [meta_graph(), format!("meta_graphs {{ {} }}", meta_graph())] {
        assert_eq!(read(&whole).unwrap().graph, read(CLEAN).unwrap().graph);
        let starts = whole.match_indices('{').map(|(at, _)| at + 1).filter(|&at| !whole[at..].starts_with(" anything"));
        for at in starts.chain([0, whole.len()]) {
            let text = format!("{} typo: 1 {}", &whole[..at], &whole[at..]);
            refused(read(&text), ErrorKind::Format, "has no field \"typo\"");
        }
    }
}

#[test]
fn values_in_the_field_of_another_dtype_are_refused() {
    for (fields, field) in [
        ("DT_FLOAT double_val: 1", "double_val"),
        ("DT_FLOAT float_val: 1 double_val: 2", "double_val"),
        ("DT_FLOAT tensor_content: 'abcd' int_val: 2", "int_val"),
        ("DT_FLOAT float8_val: 'a'", "float8_val"),
        ("DT_INT32 variant_val { }", "variant_val"),
        ("DT_INT64 int_val: 1", "int_val"),
        ("DT_STRING float_val: 1", "float_val"),
    ] {
        refused(constant(&format!("dtype: {fields}")), ErrorKind::Format, &format!("the values in \"{field}\""));
    }
    let text =
        "node { name: 'c' op: 'Const' attr { key: 'value' value { tensor { dtype: DT_DOUBLE double_val: 1 } } } }";
    let mut binary = read(text).unwrap().to_graph_def(Export::default()).unwrap();
    // The tensor's dtype, an empty shape and the tag of `double_val`.
    let at = binary.windows(5).position(|bytes| bytes == b"\x08\x02\x12\x00\x32").unwrap();
    binary[at + 1] = DType::F32.code() as u8;
    refused(read_bytes(&binary), ErrorKind::Format, "the values in \"double_val\" are not of type float32");
}

#[test]
fn a_constant_that_nothing_here_holds_keeps_its_values() {
    for (fields, kept) in [
        ("DT_FLOAT4_E2M1FN float8_val: 'a'", "float8_val: \"a\""),
        ("DT_VARIANT variant_val { tensors { dtype: DT_INT32 int_val: 7 } }", "int_val: 7"),
    ] {
        let dtype = fields.split(' ').next().unwrap();
        let text = format!(
            "node {{ name: 'c' op: 'Const' attr {{ key: 'dtype' value {{ type: {dtype} }} }}
                     attr {{ key: 'value' value {{ tensor {{ dtype: {fields} }} }} }} }}"
        );
        let exported = read(&text).unwrap().to_graph_def(Export { text: true, ..Export::default() }).unwrap();
        let exported = String::from_utf8(exported).unwrap();
        assert!(exported.contains(dtype) && exported.contains(kept), "{exported}");
    }
}

#[test]
fn a_malformed_graph_is_refused() {
    refused(read(&CLEAN.replace("x:0", "y")), ErrorKind::Graph, "its input \"y\" does not exist");
    refused(read(&CLEAN.replace("x:0", "x:1")), ErrorKind::Graph, "its input \"x:1\" does not exist");
    refused(read(&CLEAN.replace("\"sum\"", "\"x\"")), ErrorKind::AlreadyExists, "two nodes are named \"x\"");
    refused(read(&CLEAN.replace("^x", "^sum")), ErrorKind::Graph, "depends on itself");
}

#[test]
fn an_input_is_first_tried_as_an_exact_name() {
    let graph = read("node { name: 'a' op: 'A' } node { name: 'a:0' op: 'B' } node { name: 'c' op: 'C' input: 'a:0' }");
    let graph = graph.unwrap().graph;
    assert_eq!(&*graph[graph[graph.find("c").unwrap()].inputs[0].node].op, "B");
}

#[test]
fn short_value_lists_repeat_their_last_value() {
    let five = "tensor_shape { dim { size: 5 } }";
    let got = constant(&format!("dtype: DT_INT8 {five} int_val: [1, -2]")).unwrap();
    assert_eq!(got.values::<i8>().unwrap(), [1, -2, -2, -2, -2]);
    assert_eq!(constant(&format!("dtype: DT_FLOAT {five}")).unwrap().values::<f32>().unwrap(), [0.0; 5]);
    assert_eq!(constant("dtype: DT_HALF half_val: 15360").unwrap().values::<f16>().unwrap(), [f16::ONE]);
    assert_eq!(constant(&format!("dtype: DT_STRING {five} string_val: 'a'")).unwrap().strings(), [b"a"; 5]);
    assert_eq!(constant(r"dtype: DT_FLOAT tensor_content: '\000\000\200?'").unwrap().values::<f32>().unwrap(), [1.0]);
    assert_eq!(constant("dtype: DT_BOOL tensor_shape { dim { } }").unwrap().shape(), [0]);
    refused(constant("dtype: DT_FLOAT float_val: [1, 2]"), ErrorKind::Format, "do not fit");
    refused(constant("dtype: DT_FLOAT int_val: 3"), ErrorKind::Format, "not of type float32");
    refused(constant("dtype: DT_FLOAT tensor_content: 'abc'"), ErrorKind::Format, "takes 4 bytes");
}

#[test]
fn every_spelling_of_a_value_is_read_and_survives_a_text_export() {
    let six = "tensor_shape { dim { size: 6 } }";
    let floats = [1.5, f32::NEG_INFINITY, 1e-40, 0.5, -0.0, f32::INFINITY];
    for (fields, want) in [
        (format!("DT_FLOAT {six} float_val: [1.5f, - inf, 1e-40, .5, -0, Infinity]"), Tensor::new(&[6], &floats)),
        (
            format!("9 {six} int64_val: [0x1F, 017, 0, -9223372036854775808, -1]"),
            Tensor::new(&[6], &[31, 15, 0, i64::MIN, -1, -1]),
        ),
        (
            format!("DT_BOOL {six} bool_val: [true, False, t, 0, 1]"),
            Tensor::new(&[6], &[true, false, true, false, true, true]),
        ),
        (
            r#"DT_STRING string_val: "\x41\1018\n\t\"\\\u00e9\377""#.into(),
            Tensor::from_strings(&[], vec![b"AA8\n\t\"\\\xc3\xa9\xff".into()]),
        ),
    ] {
        let text = format!(
            "node {{ name: 'c' op: 'Const' attr {{ key: 'value' value {{ tensor {{ dtype: {fields} }} }} }} }}"
        );
        let exported = read(&text).unwrap().to_graph_def(Export { text: true, ..Export::default() }).unwrap();
        for text in [&text, str::from_utf8(&exported).unwrap()] {
            assert_eq!(attr(text, "value").unwrap(), want.clone().unwrap().into(), "{text}");
        }
    }
}

#[test]
fn a_constant_takes_its_dtype_from_t_if_it_must() {
    let text = "node { name: 'c' op: 'Const' attr { key: 'T' value { type: DT_INT32 } }
                       attr { key: 'value' value { tensor { int_val: 7 } } } }";
    assert_eq!(attr(text, "dtype").unwrap(), DType::I32.into());
    assert_eq!(attr(text, "value").unwrap(), Tensor::scalar(7i32).unwrap().into());
}

#[test]
fn a_tiny_file_cannot_declare_a_huge_constant() {
    for (dtype, size) in [("FLOAT float_val: 1", 1u64 << 38), ("FLOAT float_val: 1", 1 << 31), ("STRING", 1 << 30)] {
        refused(
            constant(&format!("dtype: DT_{dtype} tensor_shape {{ dim {{ size: {size} }} }}")),
            ErrorKind::Limit,
            "limit",
        );
    }
}

#[test]
fn an_empty_placeholder_shape_is_unknown_only_in_old_files() {
    let text = |producer| {
        format!(
            "node {{ name: 'x' op: 'Placeholder' attr {{ key: 'shape' value {{ shape {{ }} }} }} }} versions {{ producer: {producer} }}"
        )
    };
    assert_eq!(attr(&text(21), "shape").unwrap(), PartialShape::unknown().into());
    assert_eq!(attr(&text(22), "shape").unwrap(), PartialShape::new(&[]).into());
}

const T_IS_FLOAT: &str = "attr { key: 'T' value { type: DT_FLOAT } }";

/// A library function `name(x: T) -> (y: T)` that applies `op`.
fn function(name: &str, op: &str, output: &str) -> String {
    format!(
        "function {{
           signature {{ name: '{name}' input_arg {{ name: 'x' type_attr: 'T' }} output_arg {{ name: 'y' type_attr: 'T' }}
                        attr {{ name: 'T' }} }}
           node_def {{ name: 'n' op: '{op}' input: 'x' attr {{ key: 'T' value {{ placeholder: 'T' }} }} }}
           ret {{ key: 'y' value: 'n:{output}:0' }} }}"
    )
}

fn call(name: &str, function: &str, dtype: &str) -> String {
    format!("node {{ name: '{name}' op: '{function}' input: 'x' attr {{ key: 'T' value {{ type: {dtype} }} }} }}")
}

#[test]
fn a_function_is_converted_once_for_each_set_of_attributes() {
    let calls = [call("a", "F", "DT_FLOAT"), call("b", "F", "DT_FLOAT"), call("c", "F", "DT_INT32")].concat();
    let loaded = read(&format!("{CLEAN} {calls} library {{ {} }}", function("F", "Mystery", "second"))).unwrap();
    let callee = |name| loaded.graph[loaded.graph.find(name).unwrap()].functions().next().unwrap();
    assert!(Arc::ptr_eq(callee("a"), callee("b")));
    assert!(callee("c").graph.iter().all(|(_, node)| node.attrs.get("T") == Some(&DType::I32.into())));
    let text = String::from_utf8(loaded.to_graph_def(Export { text: true, ..Export::default() }).unwrap()).unwrap();
    assert!(text.contains("n:second:0") && text.contains("\"__F\"") && text.contains("\"__F_1\""), "{text}");
}

#[test]
fn recursion_and_deep_nesting_are_refused_in_little_stack() {
    let model = |library: String| read(&format!("{CLEAN} {} library {{ {library} }}", call("a", "F0", "DT_FLOAT")));
    refused(model(function("F0", "F1", "y") + &function("F1", "F0", "y")), ErrorKind::Unsupported, "calls itself");
    let link = |at: usize| {
        let callee =
            format!("'PartitionedCall' attr {{ key: 'f' value {{ func {{ name: 'F{}' {T_IS_FLOAT} }} }} }}", at + 1);
        function(&format!("F{at}"), "?", "output")
            .replace("'?'", &callee)
            .replace("'T' value { placeholder: 'T' }", "'Tout' value { list { type: DT_FLOAT } }")
    };
    let chain = move |depth| (0..depth).map(link).collect();
    let frozen = Export { frozen: true, ..Export::default() };
    let deepest = move || model(chain(limits::NESTING)).and_then(|loaded| loaded.to_graph_def(frozen));
    crate::support::with_little_stack(move || drop(deepest().unwrap()));
    let too_deep = model(chain(limits::NESTING + 1));
    assert!(too_deep.as_ref().is_err_and(|error| error.message().len() < 200));
    refused(too_deep, ErrorKind::Limit, "past the limit of 64 nested scopes");
}

#[test]
fn other_kinds_of_file_are_named() {
    for (file, words) in [
        (&b"PK\x03\x04rest"[..], ".keras"),
        (b"\x89HDF\r\n\x1a\n", ".h5"),
        (b"\x1c\0\0\0TFL3", ".tflite"),
        (b"\xff\xfen\0o\0", "UTF-16"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"node { name: 'a' op: 'XlaCallModule' }", "JAX"),
        (&fs::read(fixture("meta/model.index")).unwrap(), "checkpoint"),
    ] {
        refused(read_bytes(file), ErrorKind::Unsupported, words);
    }
    refused(read(""), ErrorKind::Format, "empty");
    refused(read_path(&fixture(""), None), ErrorKind::Format, "saved_model.pb");
    refused(read_path(&fixture("absent"), None), ErrorKind::Io, "absent");
}

#[test]
fn partitions_shards_and_strings_are_restored() {
    let by_path = |path| read_path(&fixture(path), None).unwrap();
    for loaded in [by_path("sharded"), by_path("sharded/saved_model.pb"), from_memory(&files("sharded")).unwrap()] {
        let right = value(&loaded, "table/part_1");
        assert_eq!((right.shape(), right.values::<f32>().unwrap()[70]), (&[2, 70][..], 210.0));
        assert_eq!(value(&loaded, "offset").values::<f32>().unwrap(), [0.5]);
        assert_eq!(value(&loaded, "words").strings(), [&b"one"[..], b"", b"three"]);
        assert_eq!((loaded.init.len(), loaded.collections["trainable_variables"].len()), (1, 4));
        assert_eq!(loaded.signatures["serving_default"].inputs["x"].shape, PartialShape::new(&[-1, 2]));
    }
}

#[test]
fn tags_choose_the_meta_graph() {
    assert!(read_path(&fixture("sharded"), Some(&["train"])).unwrap().signatures.is_empty());
    refused(read_path(&fixture("sharded"), Some(&["gpu"])), ErrorKind::NotFound, "\"train\", \"serve\"");
}

#[test]
fn a_missing_or_damaged_checkpoint_file_is_refused() {
    let whole = files("sharded");
    for (index, (name, bytes)) in whole.iter().enumerate().filter(|(_, (name, _))| name.starts_with("variables")) {
        let mut files = whole.clone();
        files[index].1[bytes.len() / 4] ^= 1;
        refused(from_memory(&files), ErrorKind::Format, "damaged");
        files[index].1 = bytes[..bytes.len() - 1].into();
        refused(from_memory(&files), ErrorKind::Format, "cut short");
        files.remove(index);
        refused(from_memory(&files), ErrorKind::Io, name);
    }
}

#[test]
fn no_damage_to_a_model_causes_a_panic() {
    let (whole, mut random) = (files("module"), fastrand::Rng::with_seed(1));
    let mut refusals = 0;
    for _ in 0..1000 {
        let mut files = whole.clone();
        let (_, model) = files.last_mut().unwrap();
        let at = random.usize(..model.len());
        if random.u8(..8) == 0 {
            model.truncate(at)
        } else {
            model[at] = random.u8(..)
        }
        if let Err(error) =
            from_memory(&files).and_then(|it| it.to_graph_def(Export { frozen: true, ..Export::default() }))
        {
            assert_ne!(error.kind(), ErrorKind::Internal, "{error}");
            refusals += 1;
        }
    }
    assert!(refusals > 100);
}

#[cfg(unix)]
#[test]
fn a_model_reaches_no_file_outside_its_folder() {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(fixture("module/saved_model.pb"), folder.path().join("saved_model.pb")).unwrap();
    std::os::unix::fs::symlink(fixture("module/variables"), folder.path().join("variables")).unwrap();
    refused(read_path(folder.path(), None), ErrorKind::Io, "leads out of the model's folder");
}
