//! Tensors inside calls, and the outputs of a call that nothing reads.

use graphstate::{Plan, Request, State};

use crate::sketch::{check, check_fails, function, state};
use crate::support::{assert_close, tensor};

/// `body` behind two levels of calls, as in a SavedModel. It takes `x`, and has two results.
fn wrapped(body: &str, results: &str) -> State {
    let inner = [("body", function(body, results, &[]))];
    let outer = [("wrapper", function("x Arg; model PartitionedCall x f=body", "model model:1 ^model", &inner))];
    state("x Placeholder dtype=float32; serve PartitionedCall x f=wrapper", &outer)
}

const LAYERS: &str = "x Arg; hidden Square x; head Neg hidden; label Lacking hidden";

#[test]
fn an_unread_output_blocks_nothing() {
    let state = wrapped(LAYERS, "head label");
    check(&state, "x=3. serve", "-9");
    check_fails(&state, "x=3. serve:1", "Lacking");
    let read = "x Arg; head Neg x; id Lacking x; table VarHandleOp; row ResourceGather table id; done NoOp ^row
                out Identity head ^done";
    check(&wrapped(read, "out row ^row"), "x=3. serve", "-3");
}

#[test]
fn an_input_that_only_an_unread_output_needs_is_not_fed() {
    let library = [("f", function("x Arg; y Arg; a Neg x; b Neg y", "a b", &[]))];
    let state = state("x Placeholder; y Placeholder; both PartitionedCall x y f=f", &library);
    check(&state, "y=2 both:1", "-2");
    check_fails(&state, "y=2 both", "not fed");
}

#[test]
fn a_call_in_a_loop_drops_its_unread_outputs_too() {
    let pair = [("pair", function("n Arg; one 1; next AddV2 n one; other Lacking n", "next other", &[]))];
    let library = [
        ("test", function("n Arg; end 4; go Less n end", "go", &[])),
        ("step", function("n Arg; call PartitionedCall n f=pair", "call", &pair)),
    ];
    let state = state("n Placeholder; loop While n cond=test body=step", &library);
    check(&state, "n=1 loop", "4");
    check_fails(&state, "n=1 next", "inside a loop or a branch");
}

#[test]
fn writes_and_checks_run_whatever_is_fetched() {
    let body = "x Arg; zero 0.; sum VarHandleOp dtype=float32; set AssignVariableOp sum x; head Neg x
                positive Less zero x; assert Assert positive; unknown Lacking x";
    let state = wrapped(body, "head x ^set ^assert");
    check(&state, "x=3. serve", "-3");
    assert_eq!(state.variables().get("sum").unwrap().values::<f32>().unwrap(), [3.0]);
    check(&state, "x=4. head", "-4");
    assert_eq!(state.variables().get("sum").unwrap().values::<f32>().unwrap(), [4.0]);
    check_fails(&state, "x=-3. serve", "assert");
    check_fails(&state, "x=-3. head", "assert");
    // A feed goes past the check and the write, whose input it leaves out.
    check(&state, "head=7. serve", "7");
    check_fails(&wrapped(body, "head x ^unknown"), "x=3. serve", "Lacking");
    check(&wrapped(body, "head x ^unknown"), "x=3. head", "-3");
}

#[test]
fn inner_tensors_are_fed_and_fetched() {
    let state = wrapped(LAYERS, "head label");
    check(&state, "x=3. hidden model/hidden:0 serve/model/head", "9 9 -9");
    check(&state, "hidden=5. serve head model/hidden", "-5 -5 5");
    check(&state, "label=2. serve:1", "2");
    check_fails(&state, "hidden=5 serve", "takes float32");
    check_fails(&state, "hidden=5. model/hidden=6. serve", "fed twice");
    check_fails(&state, "x=3. serve/hidden", "no tensor");
}

#[test]
fn a_longer_path_or_the_rest_of_the_request_settles_a_tie() {
    let library = [("f", function("x Arg; y Neg x", "y", &[]))];
    let text = "a Placeholder; b Placeholder; first PartitionedCall a f=f; second PartitionedCall b f=f";
    let state = state(text, &library);
    check_fails(&state, "a=1 b=2 y", "\"first/y\", \"second/y\"");
    check(&state, "a=1 b=2 second/y first/y", "-2 -1");
    check(&state, "b=2 y", "-2");
    check(&state, "y=5 second", "5");
}

#[test]
fn a_keras_export_gives_its_features_and_takes_them_back() {
    let state = State::new();
    state.import_file(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/keras")).unwrap();
    let features = "functional/lstm/strided_slice_5";
    let served = Request::new().signature("serving_default");
    let mut plan = Plan::new(&state, served.clone().feed("tokens").fetch(features).fetch("output_1"));
    let got = plan.run(&[tensor(&[1, 2], &[3, 5]).view()]).unwrap().to_tensors().unwrap();
    assert_close(&got[0], &got[1], 0.0);
    let mut head = Plan::new(&state, served.feed(features).fetch("output_3"));
    let got = head.run(&[tensor(&[1, 2], &[1f32, 2.0]).view()]).unwrap().to_tensors().unwrap();
    assert_close(&got[0], &tensor(&[1, 2], &[3f32, 6.0]), 0.0);
}
