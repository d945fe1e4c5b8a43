//! A model's own functions.

use graphstate::draw::Picture;
use graphstate::graph::Attrs;
use graphstate::{DType, ErrorKind};

use super::model::{Graph, Message, attribute, floats, load, node, run};
use crate::support::{assert_fails, tensor};

fn function(name: &str, inputs: &str, outputs: &str, nodes: &[Message]) -> Message {
    let head = Message::default().bytes(1, name).bytes(10, "local").names(4, inputs).names(5, outputs);
    nodes.iter().fold(head, |function, node| function.bytes(7, node))
}

/// A node whose attribute `name` is its function's `source`.
fn referring(line: &str, name: &str, source: &str) -> Message {
    node(line, Attrs::new()).bytes(5, Message::default().bytes(1, name).bytes(21, source))
}

fn plain(line: &str) -> Message {
    node(line, Attrs::new())
}

pub fn nested() -> Message {
    let shift =
        function("Shift", "x", "y", &[referring("c = Constant()", "value_float", "by"), plain("y = Add(x, c)")]);
    let outer = function("Outer", "y", "x", &[referring("x = local.Shift(y)", "by", "amount")]);
    let overload = function("Shift", "x", "y", &[plain("y = Relu(x)")]).bytes(13, "positive");
    let graph = Graph::new().input("x", DType::F32, &[1]).node("default = local.Outer(x)");
    let graph = graph.node_with("given = local.Outer(x)", Attrs::new().with("amount", 10f32));
    let graph = Graph(graph.0.bytes(1, plain("other = local.Shift(x)").bytes(8, "positive")));
    let file = graph.outputs("default, given, other").file(18);
    file.bytes(25, outer).bytes(25, shift.bytes(11, attribute("by", &2f32.into()))).bytes(25, overload)
}

#[test]
fn attributes_pass_through_calls_and_have_defaults_and_functions_have_overloads() {
    let outputs = run(&load(&nested()).unwrap(), &[("x", &floats(&[-1.]))], "default, given, other").unwrap();
    assert_eq!(outputs, [floats(&[1.]), floats(&[9.]), floats(&[0.])]);
}

#[test]
fn an_input_that_a_call_leaves_out_is_absent_inside() {
    let has = function("Has", "a, b", "y", &[plain("y = OptionalHasElement(a)")]);
    let graph = Graph::new().constant("x", &floats(&[1.])).node("yes = local.Has(x)").node("no = local.Has(, x)");
    let outputs = run(&load(&graph.file(18).bytes(25, has)).unwrap(), &[], "yes, no").unwrap();
    assert_eq!(outputs, [tensor(&[], &[true]), tensor(&[], &[false])]);
}

#[test]
fn recursion_and_calls_that_multiply_are_refused() {
    let graph = Graph::new().constant("x", &floats(&[1.])).node("y = local.F0(x)");
    let recursive = graph.file(18).bytes(25, function("F0", "x", "y", &[plain("y = local.F0(x)")]));
    assert_fails(load(&recursive), ErrorKind::Graph, "calls itself");
    let doubling = (0..30).fold(graph.file(18), |file, level| {
        let call = |line: &str| plain(&line.replace('#', &(level + 1).to_string()));
        file.bytes(25, function(&format!("F{level}"), "x", "y", &[call("t = local.F#(x)"), call("y = local.F#(t)")]))
    });
    let state = load(&doubling).unwrap();
    assert_fails(run(&state, &[], "y"), ErrorKind::Limit, "nodes");
    assert_fails(Picture::of_graph(&state, &[]), ErrorKind::Limit, "with its functions inlined");
}

#[test]
fn a_tensor_inside_a_function_is_fed_and_fetched() {
    let body = [plain("hidden = Relu(x)"), plain("y = Neg(hidden)"), plain("z = Lacking(x)")];
    let graph = Graph::new().input("x", DType::F32, &[1]).node("out, other = local.Pair(x)").outputs("out");
    let state = load(&graph.file(18).bytes(25, function("Pair", "x", "y, z", &body))).unwrap();
    assert_eq!(run(&state, &[("x", &floats(&[3.]))], "hidden, out").unwrap(), [floats(&[3.]), floats(&[-3.])]);
    assert_eq!(run(&state, &[("hidden", &floats(&[5.]))], "out").unwrap(), [floats(&[-5.])]);
}
