//! Sequences and optionals.

use graphstate::graph::Attrs;
use graphstate::{DType, ErrorKind, Plan, Request, Tensor};

use super::model::{Graph, Message, floats, int, run};
use crate::support::{assert_fails, tensor};

fn axis(axis: i64) -> Attrs {
    Attrs::new().with("axis", axis)
}

pub fn edited() -> Graph {
    let graph =
        Graph::new().input("x", DType::F32, &[2]).constant("a", &floats(&[7.])).constant("b", &floats(&[8., 9.]));
    let graph = graph.constant("put", &int(-1)).constant("take", &int(0)).constant("at", &int(-2));
    let graph = graph.node("s = SequenceConstruct(a, b)").node("t = SequenceInsert(s, x, put)");
    let graph = graph.node("u = SequenceInsert(t, a)").node("v = SequenceErase(u, take)").node("w = SequenceErase(v)");
    let graph = graph.node("item = SequenceAt(w, at)").node("count = SequenceLength(u)");
    graph.node_with("y = ConcatFromSequence(v)", axis(0)).outputs("y, item, count")
}

#[test]
fn positions_count_from_either_end_whether_or_not_the_run_decides_them() {
    let (state, x) = (edited().load(17).unwrap(), floats(&[1., 2.]));
    let want = [floats(&[1., 2., 8., 9., 7.]), x.clone(), int(4)];
    for position in [("put", &int(1)), ("take", &int(-4)), ("at", &int(0)), ("a", &floats(&[7.]))] {
        assert_eq!(run(&state, &[("x", &x), position], "y, item, count").unwrap(), want);
    }
    assert_fails(run(&state, &[("x", &x), ("put", &int(3))], "y"), ErrorKind::Failed, "position 3");
    assert_fails(run(&state, &[("x", &x), ("at", &int(1 << 32))], "item"), ErrorKind::Failed, "SequenceAt");
    assert_fails(run(&state, &[("x", &x)], "v"), ErrorKind::Unsupported, "fetch \"v\"");
}

#[test]
fn a_sequence_that_is_known_before_the_run_needs_no_allocation() {
    let state = edited().load(17).unwrap();
    let mut plan = Plan::new(&state, Request::new().feed("x").fetch("y").fetch("item").fetch("count"));
    assert!(plan.prepare(&[(DType::F32, &[2])]).unwrap().is_allocation_free);
}

#[test]
fn splitting_and_joining_work_along_inner_axes() {
    let x = tensor(&[2, 4], &[1f32, 2., 3., 4., 5., 6., 7., 8.]);
    let lasts = [
        (int(2), tensor(&[2, 2], &[3f32, 4., 7., 8.])),
        (int(3), tensor(&[2, 1], &[4f32, 8.])),
        (tensor(&[3], &[4i64, 0, 0]), tensor::<f32>(&[2, 0], &[])),
    ];
    for (split, last) in lasts {
        let graph = Graph::new().constant("x", &x).constant("split", &split).constant("end", &int(-1));
        let graph = graph.node_with("s = SplitToSequence(x, split)", axis(-1)).node("last = SequenceAt(s, end)");
        let state = graph.node_with("y = ConcatFromSequence(s)", axis(1)).load(13).unwrap();
        for feed in [("x", &x), ("split", &split)] {
            assert_eq!(run(&state, &[feed], "y, last").unwrap(), [x.clone(), last.clone()]);
        }
    }
    let graph = Graph::new().constant("x", &x).node_with("s = SplitToSequence(x)", axis(0).with("keepdims", 0i64));
    let state = graph.node_with("y = ConcatFromSequence(s)", axis(-1).with("new_axis", 1i64)).load(13).unwrap();
    assert_eq!(run(&state, &[("x", &x)], "y").unwrap(), [tensor(&[4, 2], &[1f32, 5., 2., 6., 3., 7., 4., 8.])]);
}

pub fn mapped() -> Graph {
    let body = Graph::new().inputs("item, shift").node("sum = Add(item, shift)").outputs("sum");
    let graph = Graph::new().input("x", DType::F32, &[-1]).constant("each", &int(2)).constant("one", &floats(&[1.]));
    let graph =
        graph.node("s = SplitToSequence(x, each)").scope("t = SequenceMap(s, one)", Attrs::new(), &[("body", &body)]);
    graph.node_with("y = ConcatFromSequence(t)", axis(0)).outputs("y")
}

#[test]
fn a_map_takes_items_of_any_shapes() {
    let state = mapped().load(17).unwrap();
    assert_eq!(run(&state, &[("x", &floats(&[1., 2., 3.]))], "y").unwrap(), [floats(&[2., 3., 4.])]);
    assert_eq!(run(&state, &[("x", &floats(&[1., 2., 3., 4.]))], "y").unwrap(), [floats(&[2., 3., 4., 5.])]);
}

#[test]
fn a_loop_carries_a_sequence() {
    let body = Graph::new().inputs("i, c, done").node("more = SequenceInsert(done, i)").outputs("c, more");
    let graph =
        Graph::new().constant("n", &int(3)).node_with("s = SequenceEmpty()", Attrs::new().with("dtype", DType::I64));
    let graph = graph.scope("t = Loop(n, , s)", Attrs::new(), &[("body", &body)]);
    let state = graph.node_with("y = ConcatFromSequence(t)", axis(0).with("new_axis", 1i64)).load(13).unwrap();
    assert_eq!(run(&state, &[], "y").unwrap(), [tensor(&[3], &[0i64, 1, 2])]);
    assert_fails(run(&state, &[("n", &int(0))], "y"), ErrorKind::Failed, "no tensors");
}

#[test]
fn an_optional_is_empty_unless_it_is_fed_or_a_branch_fills_it() {
    let none = Message::default;
    let optional = none().bytes(9, none().bytes(1, none().bytes(1, none().int(1, 1))));
    let graph = Graph(none().bytes(11, none().bytes(1, "x").bytes(2, optional))).input("c", DType::Bool, &[]);
    let (yes, no) =
        (Graph::new().node("o = Optional(x)").outputs("o"), Graph::new().node("o = Optional()").outputs("o"));
    let graph = graph.scope("maybe = If(c)", Attrs::new(), &[("then_branch", &yes), ("else_branch", &no)]);
    let state = graph.node("has = OptionalHasElement(maybe)").node("y = OptionalGetElement(maybe)").load(18).unwrap();
    let ([no, yes], x) = ([false, true].map(|flag| Tensor::scalar(flag).unwrap()), floats(&[4.]));
    assert_eq!(run(&state, &[("c", &yes), ("x", &x)], "has, y").unwrap(), [yes.clone(), x.clone()]);
    assert_eq!(run(&state, &[("c", &yes)], "has").unwrap()[0], no);
    assert_eq!(run(&state, &[("c", &no), ("x", &x)], "has").unwrap()[0], no);
    assert_fails(run(&state, &[("c", &no), ("x", &x)], "y"), ErrorKind::Failed, "the optional is empty");
}
