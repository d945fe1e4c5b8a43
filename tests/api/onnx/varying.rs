//! One program of ONNX's array ops, loops and recurrent layers serves sizes that vary.

use graphstate::graph::Attrs;
use graphstate::{DType, Plan, Request, Tensor};

use super::model::{Graph, int, run_node};
use crate::support::{difference, tensor};

fn noise(shape: &[usize]) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(shape[0] as u64);
    tensor(shape, &Vec::from_iter((0..shape.iter().product()).map(|_: usize| rng.f32() - 0.5)))
}

/// A graph whose input `x` has `steps`, then a batch and 4 features. `t` and `n` are those sizes as vectors.
fn graph(lines: &str) -> Graph {
    let mut graph = Graph::new().input("x", DType::F32, &[-1, -1, 4]).constant("first", &int(0));
    for (name, value) in [("zero", 0), ("one", 1), ("two", 2), ("back", -1), ("far", i64::MAX), ("before", i64::MIN)] {
        graph = graph.constant(name, &tensor(&[1], &[value]));
    }
    let sizes = "s = Shape(x); steps = Gather(s, first); t = Gather(s, zero); n = Gather(s, one)";
    sizes.split("; ").chain(lines.split_terminator("; ")).fold(graph, Graph::node)
}

fn with_axis(graph: Graph, line: &str, axis: i64) -> Graph {
    graph.node_with(line, Attrs::new().with("axis", axis))
}

fn recurrent(lines: &str, line: &str, gates: usize) -> Graph {
    let graph = graph(lines).constant("w", &noise(&[2, 3 * gates, 4])).constant("r", &noise(&[2, 3 * gates, 3]));
    graph.node_with(line, Attrs::new().with("direction", "bidirectional").with("hidden_size", 3i64))
}

fn graphs() -> Vec<(&'static str, Graph)> {
    let lines = [
        "y = Flatten(x)",
        "y = Slice(x, one, far)",
        "y = Slice(x, back, before, zero, back)",
        "y = Trilu(x)",
        "y = CumSum(x, first)",
        "m = ReduceMean(x, zero); y = Expand(m, s)",
        "z = ConstantOfShape(s); y = Add(z, x)",
        "k = Size(one); y = Range(first, steps, k)",
        "p = Relu(x); at = NonZero(p); i = Transpose(at); y = GatherND(x, i)",
        "f = Reshape(x, back); a = Neg(f); m = Less(a, f); c = Compress(f, m); y = Exp(c)",
        "f = Reshape(x, back); a = Sign(f); u = Unique(a); y = Exp(u)",
    ];
    let mut graphs: Vec<_> = lines.into_iter().map(|lines| (lines, graph(lines))).collect();
    let scanned =
        Graph::new().inputs("sum, row").node("next = Add(sum, row)").node("out = Tanh(next)").outputs("next, out");
    let scan = Attrs::new().with("num_scan_inputs", 1i64).with("scan_input_directions", vec![1i64]);
    let counted = Graph::new().inputs("i, go, sum").node("row = Gather(x, i)").node("next = Add(sum, row)");
    let counted = counted.node("again = Identity(go)").node("out = Tanh(next)").outputs("again, next, out");
    let start = || graph("").node_with("start = ReduceSum(x, zero)", Attrs::new().with("keepdims", 0i64));
    graphs.extend([
        ("Reshape", with_axis(graph(""), "to = Concat(zero, n, back, two)", 0).node("y = Reshape(x, to)")),
        ("Pad", with_axis(graph(""), "by = Concat(back, t)", 0).node("y = Pad(x, by, , one)")),
        ("LSTM", recurrent("", "y = LSTM(x, w, r)", 4)),
        ("GRU", recurrent("all = Expand(t, n)", "y = GRU(x, w, r, , all)", 3)),
        ("RNN", recurrent("less = Div(t, two); half = Expand(less, n)", ", y = RNN(x, w, r, , half)", 1)),
        ("Scan", start().scope("last, y = Scan(start, x)", scan, &[("body", &scanned)])),
        ("Loop", start().scope("last, y = Loop(steps, , start)", Attrs::new(), &[("body", &counted)])),
    ]);
    graphs
}

#[test]
fn one_program_serves_many_lengths_and_batches() {
    let mut faults = Vec::new();
    for (name, graph) in graphs() {
        let graph = graph.outputs("y");
        let plan = || graph.load(18).map(|state| Plan::new(&state, Request::new().feed("x").fetch("y")));
        let mut ranged = plan().unwrap_or_else(|error| panic!("{name}: {error}"));
        let mut counts = Vec::new();
        for [steps, batch] in [[5, 2], [6, 3], [9, 4], [4, 7], [20, 2], [1, 3], [3, 1], [0, 2], [2, 0]] {
            let x = noise(&[steps, batch, 4]);
            let run = |plan: &mut Plan| plan.run(&[x.view()]).and_then(|outputs| outputs.to_tensors());
            match (run(&mut ranged), run(&mut plan().unwrap())) {
                (Ok(got), Ok(want)) if difference(&got[0], &want[0], 1e-5).is_none() => {}
                (Err(_), Err(_)) if x.is_empty() => {}
                (got, want) => faults.push(format!("{name} at {steps} by {batch}: {got:?}, not {want:?}")),
            }
            counts.push(ranged.compilations());
        }
        // The first two shapes suggest that both sizes grow in step, and the third corrects that.
        faults.extend((counts[4] > counts[2]).then(|| format!("{name} compiles {counts:?}")));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn a_narrow_table_combines_repeated_indices_from_either_end() {
    let attrs = || Attrs::new().with("reduction", "add");
    let table = tensor(&[40, 2], &[1i8; 80]);
    let updates = tensor(&[3, 2], &[1i8, 2, 4, 8, 16, 32]);
    let changed = |changes: &[(usize, i8)]| {
        let mut all = [1i8; 80];
        changes.iter().for_each(|&(at, value)| all[at] = value);
        [tensor(&[40, 2], &all)]
    };
    let elements = [table.clone(), tensor(&[3, 2], &[39i64, 0, -1, 1, 2, -40]), updates.clone()];
    let got = run_node(18, "y = ScatterElements(x, i, u)", attrs(), &elements).unwrap();
    assert_eq!(got, changed(&[(78, 6), (4, 17), (1, 35), (3, 9)]));
    let rows = [table, tensor(&[3, 1], &[-1i64, 2, 39]), updates];
    let got = run_node(18, "y = ScatterND(x, i, u)", attrs(), &rows).unwrap();
    assert_eq!(got, changed(&[(78, 18), (79, 35), (4, 5), (5, 9)]));
}
