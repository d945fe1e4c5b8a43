//! Names, untidy graphs, and what is refused.

use graphstate::formats::read_bytes;
use graphstate::graph::Attrs;
use graphstate::{DType, ErrorKind, Limit, Plan, Request, State};

use super::model::{Graph, floats, int, load, node, run, tensor_head};
use crate::support::assert_fails;

fn named(graph: Graph, name: &str, line: &str) -> Graph {
    Graph(graph.0.bytes(1, node(line, Attrs::new()).bytes(3, name)))
}

#[test]
fn tensors_have_names_apart_from_nodes_which_come_in_any_order() {
    let graph = Graph::new().input("x", DType::F32, &[-1]).input("x:0", DType::F32, &[1]);
    let graph = named(graph, "x:1", "^größe = Add(x:1, x:1)");
    let graph = named(named(graph, "x", "x:1 = Add(x, x:0)"), "x", "7 = Relu(x)");
    let state = graph.outputs("^größe, x").load(13).unwrap();
    let (x, shift) = (floats(&[-1., 2.]), floats(&[10.]));
    let outputs = run(&state, &[("x", &x), ("x:0", &shift)], "^größe, x:1, 7, x").unwrap();
    assert_eq!(outputs, [floats(&[18., 24.]), floats(&[9., 12.]), floats(&[0., 2.]), x.clone()]);

    let request = Request::new().signature("serving_default").feed("x").feed("x:0").fetch("^größe");
    assert_eq!(Plan::new(&state, request).run(&[x.view(), shift.view()]).unwrap().to_tensors().unwrap()[0], outputs[0]);
    assert_fails(run(&state, &[("x", &int(1))], "7"), ErrorKind::DType, "input \"x\" takes float32");
    assert_fails(run(&state, &[("x:0", &x)], "x:0"), ErrorKind::Shape, "input \"x:0\" takes shape [1]");
    assert_fails(
        run(&state, &[("x", &x), ("x:0", &shift), ("x:1", &floats(&[0.; 3]))], "y"),
        ErrorKind::NotFound,
        "\"^größe\"",
    );
}

#[test]
fn one_error_lists_all_that_a_plan_lacks_and_other_plans_run() {
    let graph = Graph::new().constant("x", &floats(&[-1.])).0;
    let graph = graph.bytes(5, tensor_head("w", 19, &[1]).int(5, 0)).bytes(5, tensor_head("q", 22, &[1]).int(5, 0));
    let graph = Graph(graph).node("a = my.Op(x, w)").node_with("b = Relu(a)", Attrs::new().with("tilt", 1i64));
    let graph = graph.node("c = Optional(b)").node("d = Add(c, q)").node("fine = Relu(x)");
    let state = graph.node_with("s = SequenceEmpty()", Attrs::new().with("dtype", 17i64)).load(13).unwrap();
    assert_eq!(run(&state, &[], "fine").unwrap(), [floats(&[0.])]);
    let lacking = "Add with 4-bit integers (node \"d\"), Constant with float8e5m2 (node \"w\"), Optional of opset 13 \
                   (node \"c\"), Relu with attribute \"tilt\" (node \"b\"), my.Op (node \"a\")";
    assert_fails(run(&state, &[], "d"), ErrorKind::Unsupported, lacking);
    assert_fails(run(&state, &[], "s"), ErrorKind::Unsupported, "SequenceEmpty with float8e4m3fn");
    assert_fails(
        run(&graph_of("y = Relu(x)").load(999).unwrap(), &[], "y"),
        ErrorKind::Unsupported,
        "Relu of opset 999",
    );
}

fn graph_of(line: &str) -> Graph {
    Graph::new().constant("x", &floats(&[1.])).node(line)
}

#[test]
fn malformed_graphs_are_refused_by_name() {
    assert_fails(graph_of("y = Relu(z)").load(13), ErrorKind::Graph, "node \"y\" (Relu): there is no tensor \"z\"");
    assert_fails(graph_of("x = Relu(x)").load(13), ErrorKind::Graph, "two tensors are named \"x\"");
    assert_fails(graph_of("y = Add(x, z)").node("z = Relu(y)").load(13), ErrorKind::Graph, "depends on itself");
    assert_fails(
        run(&graph_of("y = Add(, x)").load(13).unwrap(), &[], "y"),
        ErrorKind::Graph,
        "input \"A\" is missing",
    );
    assert_fails(run(&graph_of("y = Relu(x, x)").load(13).unwrap(), &[], "y"), ErrorKind::Graph, "at most 1");
}

#[test]
fn a_file_that_is_cut_short_is_refused() {
    let file = graph_of("y = Relu(x)").constant("w", &floats(&[0.; 2000])).file(13);
    for len in (4..file.0.len() - 30).step_by(7) {
        assert_fails(read_bytes(&file.0[..len]), ErrorKind::Format, "cut short");
    }
}

#[test]
fn an_import_is_within_the_limits_and_a_failed_one_changes_nothing() {
    let file = graph_of("y = Relu(x)").constant("w", &floats(&[0.; 2000])).file(13);
    for (limit, most) in [(Limit::Nodes, 2), (Limit::Memory, 4000), (Limit::FileBytes, 4000), (Limit::Rank, 0)] {
        let state = State::new();
        state.set_limit(limit, most).unwrap();
        assert_fails(state.within_limits(|| read_bytes(&file.0)), ErrorKind::Limit, "limit");
        assert_eq!(state.memory_used(), 0);
    }
    let state = load(&file).unwrap();
    assert_fails(state.import(read_bytes(&file.0).unwrap()), ErrorKind::AlreadyExists, "\"x\"");
    assert_eq!(state.model().graph.len(), 3);
}
