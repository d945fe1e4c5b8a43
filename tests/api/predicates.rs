//! What makes the predicate of a branch or a loop true.

use graphstate::formats::{Export, read_bytes};
use graphstate::tensor::PartialShape;
use graphstate::train::gradients;
use graphstate::{DType, Plan, Request, State};

use crate::sketch::{check, check_fails, function, state};
use crate::support::tensor;

fn choice() -> State {
    let library = [
        ("double", function("x Arg T=float32; y AddV2 x x T=float32", "y", &[])),
        ("negate", function("x Arg T=float32; y Neg x T=float32", "y", &[])),
    ];
    state(
        "c Placeholder dtype=float32; x Placeholder dtype=float32; y If c x then_branch=double else_branch=negate",
        &library,
    )
}

#[test]
fn a_predicate_that_is_no_scalar_holds_unless_it_is_empty() {
    let state = choice();
    let built = state.build(|b| {
        let [y, x] = ["y", "x"].map(|name| b.look().value(b.look().model().graph.find_port(name).unwrap()));
        let slopes = gradients(b, &[y], &[x], &[])?;
        let slope = b.call("Identity", &slopes)?;
        b.rename("slope", slope)
    });
    built.unwrap();
    for (predicate, want) in [("0.", "-3 -1"), ("2.", "6 2"), ("[0.]", "6 2"), ("[0.,0.]", "6 2"), ("[]", "-3 -1")] {
        let empty = tensor::<f32>(&[0], &[]);
        let predicate = if predicate == "[]" { empty } else { crate::sketch::literal(predicate).unwrap() };
        let mut plan = Plan::new(&state, Request::new().feed("c").feed("x").fetch("y").fetch("slope"));
        let got = plan.run(&[predicate.view(), tensor(&[], &[3f32]).view()]).unwrap().to_tensors().unwrap();
        let got: Vec<String> = got.iter().map(|value| value.values::<f32>().unwrap()[0].to_string()).collect();
        assert_eq!(got.join(" "), want, "{predicate:?}");
    }
}

#[test]
fn a_loop_on_a_vector_runs_until_that_is_empty() {
    let rest = "x Arg; n Arg; from [1]; all [-1]; rest Slice x from all; one 1; next AddV2 n one";
    let library = [("any", function("x Arg; n Arg", "x", &[])), ("rest", function(rest, "rest next", &[]))];
    check(&state("x Placeholder; n 0; loop While x n cond=any body=rest", &library), "x=[0,0,0] loop:1", "3");
}

#[test]
fn a_switch_takes_one_element() {
    let text = "c Placeholder; p Cast c DstT=bool; x 3; s Switch x p; minus Neg s:1; y Merge s minus";
    let state = state(text, &[]);
    check(&state, "c=[0] y", "3");
    check_fails(&state, "c=[0,0] y", "one element");
}

#[test]
fn a_built_branch_tests_its_one_element_also_in_an_export() {
    let state = State::new();
    let built = state.build(|b| {
        let x = b.placeholder("x", DType::F32, PartialShape::new(&[1]))?;
        let zero = b.scalar(0f32)?;
        let is_negative = b.call("Less", &[x, zero])?;
        let size = b.cond(is_negative, |b| Ok(vec![b.call("Neg", &[x])?]), |_| Ok(vec![x]))?;
        b.rename("size", size[0])
    });
    built.unwrap();
    let copy = State::new();
    copy.import(read_bytes(&state.export(Export::default()).unwrap()).unwrap()).unwrap();
    for state in [state, copy] {
        check(&state, "x=[2.] size", "[2]");
        check(&state, "x=[-2.] size", "[2]");
    }
}

#[test]
fn the_first_exports_test_one_element() {
    let text = String::from_utf8(choice().export(Export { text: true, ..Export::default() }).unwrap()).unwrap();
    for (producer, want) in [("producer: 23", "6"), ("producer: 22", "-3")] {
        let state = State::new();
        state.import(read_bytes(text.replace("producer: 23", producer).as_bytes()).unwrap()).unwrap();
        check(&state, "c=[0.] x=3. y", want);
    }
}
