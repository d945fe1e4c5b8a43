//! Two models in one state, each under a prefix.

use graphstate::formats::{Export, read_bytes};
use graphstate::{ErrorKind, Plan, Request, State, Tensor};

use crate::sketch::{check, frame, function, state};
use crate::support::{assert_fails, tensor};

const KERAS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/keras");

fn serve(state: &State, signature: &str) -> Tensor {
    let mut plan = Plan::new(state, Request::new().signature(signature).feed("tokens").fetch("output_1"));
    plan.run(&[tensor(&[1, 2], &[3, 5]).view()]).unwrap().to_tensors().unwrap().remove(0)
}

#[test]
fn copies_of_a_saved_model_have_their_own_weights_and_are_saved_together() {
    let state = State::new();
    state.import_file(KERAS).unwrap();
    assert_fails(state.import_file(KERAS), ErrorKind::AlreadyExists, "already has");
    state.import_file_prefixed(KERAS, "copy").unwrap();
    let original = serve(&state, "serving_default");
    assert_eq!(serve(&state, "copy/serving_default"), original);
    let model = state.model();
    let copies =
        model.graph.iter().map(|(_, node)| node).filter(|node| node.is_variable() && node.name.starts_with("copy/"));
    for key in copies.map(|node| node.variable_key()) {
        let key = &*key;
        let value = state.variables().get(key).unwrap();
        state.variables().put(key, Tensor::zeros(value.dtype(), value.shape()).unwrap());
    }
    let folder = tempfile::tempdir().unwrap();
    state.save_model(folder.path()).unwrap();
    let reloaded = State::new();
    reloaded.import_file(folder.path()).unwrap();
    for state in [&state, &reloaded] {
        assert_eq!(serve(state, "serving_default"), original);
        assert_eq!(serve(state, "copy/serving_default"), tensor(&[1, 2], &[0f32; 2]));
    }
}

#[test]
fn variables_inside_functions_and_frames_stay_apart() {
    let body = "x Arg T=int32; v VarHandleOp dtype=int32 shape=[]; set AssignVariableOp v x dtype=int32";
    let library = [("keep", function(body, "^set", &[]))];
    let text =
        frame("").replace("Enter start", "Enter start frame_name=loop").replace("Enter n", "Enter n frame_name=loop");
    let text = format!("{text} keep StatefulPartitionedCall exit f=keep Tin=[int32]");
    let file = state(&text, &library).export(Export::default()).unwrap();
    let both = State::new();
    for prefix in ["a", "b/"] {
        both.import(read_bytes(&file).unwrap().prefixed(prefix).unwrap()).unwrap();
    }
    check(&both, "a/n=2 b/n=5 a/exit b/exit ^a/keep ^b/keep", "2 5");
    let kept = ["a/v", "b/v"].map(|key| both.variables().get(key).unwrap().values::<i32>().unwrap()[0]);
    assert_eq!(kept, [2, 5]);
    assert_fails(read_bytes(&file).unwrap().prefixed(""), ErrorKind::InvalidArgument, "prefix");
}
