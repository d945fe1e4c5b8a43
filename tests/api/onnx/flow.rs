//! Branches and loops.

use graphstate::graph::Attrs;
use graphstate::{DType, ErrorKind, Plan, Request, Tensor};

use super::model::{Graph, floats, int, run};
use crate::support::{assert_fails, tensor, with_little_stack};

fn flag(value: bool) -> Tensor {
    Tensor::scalar(value).unwrap()
}

/// One branch captures `x` through an inner branch, and the other adds `x` and `w`.
pub fn branching() -> Graph {
    let inner = Graph::new().node("r = Relu(x)").outputs("r");
    let yes = Graph::new().scope("t = If(c)", Attrs::new(), &[("then_branch", &inner), ("else_branch", &inner)]);
    let no = Graph::new().node("t = Add(w, x)").outputs("t");
    let graph =
        Graph::new().input("c", DType::Bool, &[]).input("x", DType::F32, &[-1]).constant("w", &floats(&[1., 2.]));
    graph.scope("y = If(c)", Attrs::new(), &[("else_branch", &no), ("then_branch", &yes.outputs("t"))]).outputs("y")
}

#[test]
fn branches_capture_outer_tensors_and_only_the_taken_one_can_fail() {
    let state = branching().load(16).unwrap();
    let y = |c, x: &[f32]| run(&state, &[("c", &flag(c)), ("x", &floats(x))], "y");
    assert_eq!(y(false, &[-1., 5.]).unwrap(), [floats(&[0., 7.])]);
    assert_eq!(y(true, &[-1., 5., 6.]).unwrap(), [floats(&[0., 5., 6.])]);
    assert_fails(y(false, &[1., 2., 3.]), ErrorKind::Shape, "node \"t\" (Add)");
}

fn with_body(line: &str, body: &Graph) -> Graph {
    let graph = Graph::new().input("x", DType::F32, &[2]).constant("w", &floats(&[1., 10.])).constant("n", &int(3));
    graph.constant("go", &flag(true)).scope(line, Attrs::new(), &[("body", body)])
}

pub fn counted() -> Graph {
    let body = Graph::new().inputs("i, c, v").node("next = Add(v, w)").node("again = Identity(c)");
    with_body("y, history, numbers = Loop(n, go, x)", &body.outputs("again, next, v, i")).outputs("y, history, numbers")
}

#[test]
fn a_loop_counts_its_trips_whether_or_not_the_run_decides_them() {
    let (state, x) = (counted().load(13).unwrap(), floats(&[0., 0.]));
    let want = [floats(&[3., 30.]), tensor(&[3, 2], &[0f32, 0., 1., 10., 2., 20.]), tensor(&[3], &[0i64, 1, 2])];
    for feeds in [&[("x", &x)][..], &[("x", &x), ("n", &int(3))], &[("x", &x), ("go", &flag(true))]] {
        assert_eq!(run(&state, feeds, "y, history, numbers").unwrap(), want);
    }
    let none = [x.clone(), tensor::<f32>(&[0, 2], &[]), tensor::<i64>(&[0], &[])];
    for stop in [("n", &int(0)), ("n", &int(-4)), ("go", &flag(false))] {
        assert_eq!(run(&state, &[("x", &x), stop], "y, history, numbers").unwrap(), none);
    }
}

#[test]
fn the_scan_outputs_of_a_counted_loop_are_tables_that_need_no_allocation() {
    for graph in [counted(), scanning()] {
        let state = graph.load(13).unwrap();
        let mut plan = Plan::new(&state, Request::new().feed("x").fetch("history"));
        assert!(plan.prepare(&[(DType::F32, &[2])]).unwrap().is_allocation_free);
    }
}

#[test]
fn a_loop_keeps_the_results_of_the_trip_that_ends_it() {
    let body = Graph::new().inputs("i, c, v").constant("flags", &tensor(&[3], &[true, false, true]));
    let body = body.node("list = SplitToSequence(flags)").node("again = SequenceAt(list, i)").node("next = Add(v, w)");
    for line in ["y, history = Loop(, go, x)", "y, history = Loop(n, , x)"] {
        let state = with_body(line, &body.clone().outputs("again, next, next")).load(16).unwrap();
        let want = [floats(&[2., 20.]), tensor(&[2, 2], &[1f32, 10., 2., 20.])];
        assert_eq!(run(&state, &[("x", &floats(&[0., 0.]))], "y, history").unwrap(), want);
    }
}

#[test]
fn a_body_that_does_not_fit_its_loop_is_an_error() {
    let state = with_body("y = Loop(n, go, x)", &Graph::new().inputs("i, c").outputs("c")).load(13).unwrap();
    assert_fails(run(&state, &[("x", &floats(&[0., 0.]))], "y"), ErrorKind::Graph, "node \"y\" (Loop): its body");
}

fn summing(line: &str, attrs: Attrs) -> Graph {
    let body = Graph::new().inputs("sum, item").node("next = Add(sum, item)").outputs("next, next");
    Graph::new().scope(line, attrs.with("num_scan_inputs", 1i64), &[("body", &body)])
}

pub fn scanning() -> Graph {
    let attrs = Attrs::new().with("scan_input_axes", vec![-1i64]).with("scan_input_directions", vec![1i64]);
    let attrs = attrs.with("scan_output_axes", vec![1i64]).with("scan_output_directions", vec![1i64]);
    let graph = summing("y, history = Scan(x, table)", attrs).input("x", DType::F32, &[2]);
    graph.constant("table", &tensor(&[2, 3], &[1f32, 2., 3., 10., 20., 30.])).outputs("y, history")
}

#[test]
fn a_scan_has_an_axis_and_a_direction_for_each_tensor() {
    let (state, x) = (scanning().load(16).unwrap(), floats(&[0., 100.]));
    let want = [floats(&[6., 160.]), tensor(&[2, 3], &[6f32, 5., 3., 160., 150., 130.])];
    assert_eq!(run(&state, &[("x", &x)], "y, history").unwrap(), want);
    let empty = tensor::<f32>(&[2, 0], &[]);
    assert_eq!(run(&state, &[("x", &x), ("table", &empty)], "y, history").unwrap(), [x, empty]);
}

#[test]
fn the_scan_of_opset_8_has_a_batch_and_lengths() {
    let outputs = |line, lengths: &[i64]| {
        let graph = summing(line, Attrs::new().with("directions", vec![1i64])).constant("x", &floats(&[0., 100.]));
        let graph = graph.constant("table", &tensor(&[2, 3], &[1f32, 2., 3., 10., 20., 30.]));
        run(&graph.constant("lengths", &tensor(&[2], lengths)).load(8).unwrap(), &[], "y, history")
    };
    let whole = [floats(&[6., 160.]), tensor(&[2, 3], &[3f32, 5., 6., 130., 150., 160.])];
    assert_eq!(outputs("y, history = Scan(, x, table)", &[0, 0]).unwrap(), whole);
    let cut = [floats(&[3., 110.]), tensor(&[2, 3], &[2f32, 3., 0., 110., 0., 0.])];
    assert_eq!(outputs("y, history = Scan(lengths, x, table)", &[2, 1]).unwrap(), cut);
    assert_fails(outputs("y, history = Scan(lengths, x, table)", &[4, 1]), ErrorKind::InvalidArgument, "length is 4");
}

#[test]
fn subgraphs_nest_up_to_the_limit_with_little_stack() {
    with_little_stack(nest_to_the_limit);
}

fn nest_to_the_limit() {
    let nest = |depth| {
        let wrap = |inner: Graph, _| {
            Graph::new()
                .inputs("i, c, v")
                .scope("u = Loop(n, go, v)", Attrs::new(), &[("body", &inner)])
                .outputs("c, u")
        };
        let innermost = Graph::new().inputs("i, c, v").node("u = Add(v, w)").outputs("c, u");
        with_body("y = Loop(n, go, x)", &(1..depth).fold(innermost, wrap)).load(13)
    };
    let feeds = [("x", &floats(&[0., 0.])), ("n", &int(1))];
    assert_eq!(run(&nest(32).unwrap(), &feeds, "y").unwrap(), [floats(&[1., 10.])]);
    assert_fails(nest(33), ErrorKind::Limit, "nested scopes");
}
