//! No attribute that changes a result is ignored.

use graphstate::formats::{Export, read_bytes};
use graphstate::graph::Attrs;
use graphstate::tensor::PartialShape;
use graphstate::train::gradients;
use graphstate::{DType, ErrorKind, State};

use crate::sketch::{check, check_fails, frame, function, state};
use crate::support::{assert_fails, tensor};

const MISSPELT: &str = r#"
    node { name: "x" op: "Const" attr { key: "dtype" value { type: DT_FLOAT } } attr { key: "value" value {
        tensor { dtype: DT_FLOAT tensor_shape { dim { size: 2 } dim { size: 2 } } float_val: [1, 2, 3, 4] } } } }
    node { name: "bad" op: "MatMul" input: ["x", "x"] attr { key: "transposeb" value { b: true } } }
    node { name: "good" op: "MatMul" input: ["x", "x"] attr { key: "transpose_b" value { b: true } }
        attr { key: "grad_a" value { b: false } } attr { key: "_note" value { b: true } } }"#;

fn imported(file: &[u8]) -> State {
    let state = State::new();
    state.import(read_bytes(file).unwrap()).unwrap();
    state
}

#[test]
fn an_unknown_attribute_fails_only_what_needs_its_node() {
    let text = imported(MISSPELT.as_bytes());
    let binary = imported(&text.export(Export::default()).unwrap());
    for state in [text, binary] {
        check(&state, "good", "[5,11,11,25]");
        check_fails(&state, "bad", "node \"bad\" (MatMul): it has no attribute \"transposeb\"");
        let slopes = state.build(|b| {
            let [y, x] = ["bad", "x"].map(|name| b.look().value(b.look().model().graph.find_port(name).unwrap()));
            gradients(b, &[y], &[x], &[])
        });
        assert_fails(slopes, ErrorKind::InvalidArgument, "transposeb");
    }
}

#[test]
fn an_unknown_attribute_is_found_in_functions_and_frames() {
    let library = [("f", function("x Arg; y Neg x sign=1", "y", &[]))];
    check_fails(&state("x 1; y PartitionedCall x f=f", &library), "y", "no attribute \"sign\"");
    let text = frame("").replace("bound Enter n", "bound Enter n constant=true");
    check_fails(&state(&text, &[]), "n=3 exit", "no attribute \"constant\"");
}

/// Variables of one name in these containers, each with its position as its value.
fn namesakes(containers: &[&str]) -> State {
    let state = State::new();
    for (number, &container) in containers.iter().enumerate() {
        let built = state.build(|b| {
            let attrs = Attrs::new().with("dtype", DType::I32).with("shape", PartialShape::new(&[]));
            let handle = b.op("VarHandleOp", &[], attrs.with("shared_name", "v").with("container", container))?;
            let handle = b.rename(&format!("v{number}"), handle)?;
            let value = b.scalar(number as i32)?;
            b.op_named(&format!("set{number}"), "AssignVariableOp", &[handle, value], Attrs::new())
        });
        built.unwrap();
        check(&state, &format!("^set{number}"), "");
    }
    state
}

#[test]
fn containers_keep_variables_apart() {
    let state = namesakes(&["", "localhost", "a", "b"]);
    check(&state, "v0 v1 v2 v3", "1 1 2 3");
    assert_eq!(state.variables().get("a::v"), Some(tensor(&[], &[2])));

    let folder = tempfile::tempdir().unwrap();
    let (prefix, model) = (folder.path().join("checkpoint"), folder.path().join("model"));
    state.save_checkpoint(&prefix).unwrap();
    state.save_model(&model).unwrap();
    let (restored, loaded) = (imported(&state.export(Export::default()).unwrap()), State::new());
    restored.restore_checkpoint(&prefix).unwrap();
    loaded.import_file(&model).unwrap();
    check(&restored, "v0 v1 v2 v3", "1 1 2 3");
    check(&loaded, "v0 v1 v2 v3", "1 1 2 3");
}

#[test]
fn a_checkpoint_names_no_container_where_it_need_not() {
    let folder = tempfile::tempdir().unwrap();
    let prefix = folder.path().join("checkpoint");
    namesakes(&["", ""]).save_checkpoint(&prefix).unwrap();
    let contained = namesakes(&["a"]);
    contained.restore_checkpoint(&prefix).unwrap();
    check(&contained, "v0", "1");
}

#[test]
fn a_list_keeps_the_shape_that_it_was_declared_with() {
    let makers = [
        "TensorListFromTensor table shape",
        "TensorListSplit flat shape lengths",
        "TensorListScatter table both shape",
    ];
    for maker in makers {
        let text = format!(
            "flat [1,2,3,4]; sizes [2,2]; table Reshape flat sizes; lengths Cast sizes DstT=int64; both [0,1]; first 0
             list {maker}; told TensorListElementShape list shape_type=int32; long [5,6,7]
             set TensorListSetItem list first long; item TensorListGetItem set first shape"
        );
        for (declared, fed) in [("shape Placeholder", true), ("shape SHAPE", false)] {
            let with = |shape: &str| {
                let feed = if fed { format!("shape={shape}") } else { String::new() };
                (state(&format!("{};{text}", declared.replace("SHAPE", shape)), &[]), feed)
            };
            for shape in ["-1", "[-1]"] {
                let (state, feed) = with(shape);
                check(&state, &format!("{feed} told item"), &format!("{shape} [5,6,7]"));
            }
            let (state, feed) = with("[2]");
            check_fails(&state, &format!("{feed} item"), "have shape [2]");
        }
    }
    let text = "flat [1,2]; shape [4]; list TensorListFromTensor flat shape; length TensorListLength list";
    check_fails(&state(text, &[]), "length", "have shape [4]");
}

#[test]
fn an_array_of_fixed_size_holds_ragged_items() {
    let text = "zero 0; one 1; two 2; t TensorArrayV3 two dtype=int32; short [1]; long [2,3]
                a TensorArrayWriteV3 t zero short t:1; b TensorArrayWriteV3 t one long a; all TensorArrayConcatV3 t b";
    check(&state(text, &[]), "all", "[1,2,3]");
}
