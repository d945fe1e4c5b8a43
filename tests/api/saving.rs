//! Importing into a state, exporting, freezing, saving and restoring.

use std::fs;

use graphstate::builder::Variable;
use graphstate::formats::{Export, read_bytes};
use graphstate::graph::Attrs;
use graphstate::tensor::PartialShape;
use graphstate::{DType, ErrorKind, Plan, Request, Result, State, Tensor};

use crate::reading::{fixture, refused};
use crate::support::tensor;

pub fn imported(name: &str) -> State {
    let state = State::new();
    state.import_file(fixture(name)).unwrap();
    state
}

pub fn from_bytes(bytes: impl AsRef<[u8]>) -> State {
    let state = State::new();
    state.import(read_bytes(bytes.as_ref()).unwrap()).unwrap();
    state
}

pub fn run(state: &State, request: Request, inputs: &[Tensor]) -> Result<Vec<f64>> {
    let inputs: Vec<_> = inputs.iter().map(Tensor::view).collect();
    Plan::new(state, request).run(&inputs)?.get(0)?.to_f64s()
}

pub fn serving() -> Request {
    Request::new().signature("serving_default")
}

/// The `sharded` model's y at x = [1, 1].
pub fn sharded_y(state: &State) -> Vec<f64> {
    run(state, serving().feed("x").fetch("y"), &[tensor(&[1, 2], &[1f32, 1.0])]).unwrap()
}

/// The `module` model's total of three entries.
pub fn module_total(state: &State) -> Vec<f64> {
    run(state, serving().feed("n").fetch("total"), &[tensor(&[], &[3i32])]).unwrap()
}

/// The `meta` model's y at x = 10.
pub fn meta_y(state: &State) -> Vec<f64> {
    run(state, Request::new().feed("x").fetch("y"), &[tensor(&[], &[10f32])]).unwrap()
}

pub fn step(state: &State) {
    run(state, Request::new().fetch("step"), &[]).unwrap();
}

pub fn variable(name: &str, dtype: &str, size: usize) -> String {
    format!(
        "node {{ name: '{name}' op: 'VariableV2' attr {{ key: 'dtype' value {{ type: {dtype} }} }}
                 attr {{ key: 'shape' value {{ shape {{ dim {{ size: {size} }} }} }} }} }}"
    )
}

#[test]
fn an_import_restores_the_variables_and_runs_the_init_op() {
    assert_eq!(sharded_y(&imported("sharded")), [1140.5, 1418.5]);
    assert_eq!(module_total(&imported("module")), [222.0]);
    assert_eq!(meta_y(&imported("meta/model.meta")), [20.0, 30.0]);
}

#[test]
fn an_import_joins_the_nodes_that_are_there_unless_a_name_clashes() {
    let state = imported("meta/model.meta");
    state.import_file(fixture("module")).unwrap();
    let (nodes, values) = (state.model().graph.len(), state.variables().all());
    refused(state.import_file(fixture("sharded")), ErrorKind::AlreadyExists, "a node named \"x\"");
    refused(
        state.import(
            read_bytes(
                variable("z", "DT_FLOAT", 1)
                    .replace("attr", "attr { key: 'shared_name' value { s: 'w' } } attr")
                    .as_bytes(),
            )
            .unwrap(),
        ),
        ErrorKind::AlreadyExists,
        "a variable named \"w\"",
    );
    assert_eq!((state.model().graph.len(), state.variables().all()), (nodes, values));
    assert_eq!((meta_y(&state), module_total(&state)), (vec![20.0, 30.0], vec![222.0]));
}

#[test]
fn an_init_op_that_fails_imports_nothing_and_one_that_fills_a_table_is_left_out() {
    let model = |op: &str| {
        format!(
            "saved_model_schema_version: 1
             meta_graphs {{
               graph_def {{ node {{ name: 'part' op: '{op}' }} node {{ name: 'init' op: 'NoOp' input: '^part' }} }}
               collection_def {{ key: 'legacy_init_op' value {{ node_list {{ value: 'init' }} }} }} }}"
        )
    };
    let state = State::new();
    refused(state.import(read_bytes(model("Placeholder").as_bytes()).unwrap()), ErrorKind::Graph, "init op");
    assert!(state.model().graph.is_empty());
    assert_eq!(from_bytes(model("SomeTableOp")).model().graph.len(), 2);
}

#[test]
fn the_init_op_gets_the_names_of_assets() {
    let state = from_bytes(format!(
        "meta_graphs {{
           graph_def {{ {} node {{ name: 'path' op: 'Placeholder' }} node {{ name: 'init' op: 'Assign' input: ['v', 'path'] }} }}
           collection_def {{ key: 'saved_model_main_op' value {{ node_list {{ value: 'init' }} }} }}
           asset_file_def {{ tensor_info {{ name: 'path:0' }} filename: 'words.txt' }} }}",
        variable("v", "DT_STRING", 1).replace("dim { size: 1 }", "")
    ));
    assert_eq!(state.variables().get("v").unwrap().strings(), [b"assets/words.txt"]);
}

#[test]
fn an_export_reads_back_as_the_same_graph() {
    let state = imported("sharded");
    let binary = state.export(Export::default()).unwrap();
    let text = state.export(Export { text: true, ..Export::default() }).unwrap();
    assert_eq!(from_bytes(&binary).model().graph.len(), state.model().graph.len());
    assert_eq!(from_bytes(text).export(Export::default()).unwrap(), binary);
}

#[test]
fn names_that_tensorflow_refuses_are_made_legal() {
    let state = from_bytes(
        "node { name: 'a:0' op: 'A' } node { name: '_b c' op: 'B' input: 'a:0' } node { name: 'n_b_c' op: 'C' }",
    );
    let graph = read_bytes(&state.export(Export::default()).unwrap()).unwrap().graph;
    assert_eq!(graph.iter().map(|(_, node)| &*node.name).collect::<Vec<_>>(), ["a", "n_b_c_1", "n_b_c"]);
}

#[test]
fn freezing_makes_constants_of_the_same_names_and_drops_the_assigns() {
    let state = imported("meta/model.meta");
    step(&state);
    let freeze = |fetches| state.export(Export { frozen: true, fetches, ..Export::default() });
    let whole = from_bytes(freeze(&[]).unwrap());
    let graph = &whole.model().graph;
    assert_eq!(&*graph[graph.find("w").unwrap()].op, "Const");
    assert!(graph.iter().all(|(_, node)| !node.op.starts_with("Assign")));
    let pruned = from_bytes(freeze(&["y:0"]).unwrap());
    assert_eq!((meta_y(&whole), meta_y(&pruned), pruned.model().graph.len()), (vec![30.0, 40.0], vec![30.0, 40.0], 4));
    refused(freeze(&["step"]), ErrorKind::Graph, "changes a variable");
    refused(freeze(&["z"]), ErrorKind::NotFound, "\"z\"");
    state.variables().remove("w");
    refused(freeze(&["y"]), ErrorKind::Uninitialised, "\"w\"");
}

#[test]
fn freezing_follows_handles_into_calls_loops_and_branches() {
    let state = imported("module");
    let model = state.model();
    let signature = &model.signatures["serving_default"];
    let [n, total] = [&signature.inputs["n"], &signature.outputs["total"]].map(|end| model.graph.port_name(end.port));
    let text = state.export(Export { text: true, frozen: true, fetches: &[&total] }).unwrap();
    assert!(!String::from_utf8_lossy(&text).contains("DT_RESOURCE"));
    let frozen = from_bytes(text);
    for (entries, want) in [(1, 1.0), (3, 222.0)] {
        assert_eq!(run(&frozen, Request::new().feed(&n).fetch(&total), &[tensor(&[], &[entries])]).unwrap(), [want]);
    }
}

#[test]
fn a_checkpoint_brings_back_the_values_that_were_saved() {
    let (folder, state) = (tempfile::tempdir().unwrap(), imported("meta/model.meta"));
    let prefix = folder.path().join("run/model");
    for want in [[30.0, 40.0], [40.0, 50.0]] {
        step(&state);
        state.save_checkpoint(&prefix).unwrap();
        step(&state);
        state.restore_checkpoint(&prefix).unwrap();
        assert_eq!(meta_y(&state), want);
        assert_eq!(fs::read_dir(folder.path().join("run")).unwrap().count(), 2);
    }
}

#[test]
fn a_checkpoint_is_written_as_tensorflow_writes_it() {
    let folder = tempfile::tempdir().unwrap();
    imported("meta/model.meta").save_checkpoint(folder.path().join("model")).unwrap();
    // The index begins with the header and the entry. The rest is only the table's own bookkeeping.
    for (name, len) in [("model.index", 28), ("model.data-00000-of-00001", 8)] {
        let [ours, theirs] = [folder.path(), &fixture("meta")].map(|folder| fs::read(folder.join(name)).unwrap());
        assert_eq!(ours[..len], theirs[..len]);
    }
}

#[test]
fn a_model_restores_from_a_checkpoint_under_its_own_savers_names() {
    for (name, key) in [("module", "table"), ("sharded", "table/part_1")] {
        let state = imported(name);
        let original = state.variables().remove(key);
        state.restore_checkpoint(fixture(name).join("variables/variables")).unwrap();
        assert_eq!(state.variables().get(key), Some(original.unwrap()));
    }
}

#[test]
fn a_restore_that_does_not_fit_changes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let (prefix, saved) =
        (folder.path().join("model"), from_bytes(variable("a", "DT_FLOAT", 1) + &variable("b", "DT_FLOAT", 1)));
    saved.variables().put("a", tensor(&[1], &[1f32]));
    refused(saved.save_checkpoint(&prefix), ErrorKind::Uninitialised, "\"b\"");
    saved.variables().put("b", tensor(&[1], &[2f32]));
    saved.save_checkpoint(&prefix).unwrap();
    for (second, kind, words) in [
        (variable("c", "DT_FLOAT", 1), ErrorKind::NotFound, "no tensor \"c\""),
        (variable("b", "DT_FLOAT", 2), ErrorKind::Shape, "\"b\" is [2]"),
        (variable("b", "DT_INT32", 1), ErrorKind::DType, "\"b\" is int32"),
    ] {
        let state = from_bytes(variable("a", "DT_FLOAT", 1) + &second);
        refused(state.restore_checkpoint(&prefix), kind, words);
        assert!(state.variables().all().is_empty());
    }
}

#[test]
fn a_saved_model_keeps_signatures_and_values_and_replaces_only_the_old_model() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("model");
    let reload = |state: &State| {
        state.save_model(&folder).unwrap();
        let again = State::new();
        again.import_file(&folder).unwrap();
        assert_eq!(again.variables().all(), state.variables().all());
        again
    };
    assert_eq!(sharded_y(&reload(&imported("sharded"))), [1140.5, 1418.5]);
    fs::create_dir(folder.join("assets")).unwrap();
    fs::write(folder.join("assets/notes"), "kept").unwrap();

    let state = imported("module");
    module_total(&state);
    let again = reload(&state);
    assert_eq!(module_total(&again), [222.0]);
    assert_eq!(run(&again, Request::new().signature("count").fetch("calls"), &[]).unwrap(), [2.0]);
    assert_eq!(fs::read(folder.join("assets/notes")).unwrap(), b"kept");
    assert_eq!(fs::read_dir(root.path()).unwrap().count(), 1);
}

#[test]
fn a_built_graph_is_saved_and_frozen_with_its_loops_and_branches() {
    let state = State::new();
    let built = state.build(|b| {
        let x = b.placeholder("x", DType::F32, PartialShape::new(&[]))?;
        let w = b.variable("w", Variable::of(tensor(&[], &[3f32])))?;
        let trips = b.variable("trips", Variable::of(tensor(&[], &[0i32])).trainable(false))?;
        let limit = b.scalar(100f32)?;
        let grown = b.while_loop(
            &[x],
            |b, x| b.call("Less", &[x[0], limit]),
            |b, x| {
                let one = b.scalar(1i32)?;
                b.assign_add(trips, one)?;
                Ok(vec![b.call("Mul", &[x[0], w])?])
            },
        )?[0];
        let is_large = b.call("Greater", &[x, w])?;
        let chosen = b.cond(is_large, |_| Ok(vec![grown]), |b| Ok(vec![b.call("Sub", &[grown, w])?]))?[0];
        let index = b.cast(is_large, DType::I32)?;
        let signed = b.case(index, 2, |b, branch| Ok(vec![b.call(["Neg", "Abs"][branch], &[chosen])?]))?;
        let y = b.op_named("y", "Identity", &signed, Attrs::new())?;
        b.define_signature("serving_default", &[("in", x)], &[("out", y)])
    });
    built.and_then(|()| state.initialise_all()).unwrap();
    let (folder, saved) = (tempfile::tempdir().unwrap(), State::new());
    state.save_model(folder.path()).and_then(|()| saved.import_file(folder.path())).unwrap();
    let frozen = from_bytes(state.export(Export { frozen: true, ..Export::default() }).unwrap());
    for (x, y) in [(2f32, -159.0), (4.0, 108.0)] {
        let x = [tensor(&[], &[x])];
        assert_eq!(run(&saved, serving().feed("in").fetch("out"), &x).unwrap(), [y]);
        assert_eq!(run(&frozen, Request::new().feed("x").fetch("y"), &x).unwrap(), [y]);
    }
    assert_eq!(saved.variables().get("trips"), Some(tensor(&[], &[7i32])));
}

#[test]
fn saves_from_several_threads_do_not_mix() {
    let (folder, state) = (tempfile::tempdir().unwrap(), imported("meta/model.meta"));
    let prefix = folder.path().join("model");
    std::thread::scope(|threads| {
        for value in [1f32, 2.0, 3.0] {
            let (fork, prefix) = (state.fork().unwrap(), &prefix);
            fork.variables().put("w", tensor(&[2], &[value; 2]));
            threads.spawn(move || (0..5).for_each(|_| fork.save_checkpoint(prefix).unwrap()));
        }
    });
    state.restore_checkpoint(&prefix).unwrap();
    assert!(matches!(meta_y(&state)[..], [a, b] if a == b));
}

#[test]
fn a_prefix_that_ends_in_a_slash_names_files_inside_that_folder() {
    let (root, state) = (tempfile::tempdir().unwrap(), imported("meta/model.meta"));
    let prefix = root.path().join("run/");
    state.save_checkpoint(&prefix).unwrap();
    assert!(root.path().join("run/.index").is_file() && root.path().join("run/.data-00000-of-00001").is_file());
    for path in [prefix, root.path().join("run/.index")] {
        step(&state);
        state.restore_checkpoint(path).unwrap();
        assert_eq!(meta_y(&state), [20.0, 30.0]);
    }
}

#[test]
fn the_weights_that_keras_saved_restore_through_the_object_graph() {
    let want: f64 = fs::read_to_string(fixture("lstm/y.txt")).unwrap().trim().parse().unwrap();
    let (folder, first, second) = (tempfile::tempdir().unwrap(), imported("lstm"), State::new());
    first.save_model(folder.path()).and_then(|()| second.import_file(folder.path())).unwrap();
    for state in [first, second] {
        let y = || run(&state, serving().feed("x").fetch("y"), &[tensor(&[1, 2, 1], &[1f32, 2.0])]).unwrap()[0];
        assert_eq!(y(), 0.0);
        state.restore_checkpoint(fixture("lstm/weights")).unwrap();
        let got = y();
        assert!((got - want).abs() < 1e-6, "{got} is not {want}");
        refused(state.restore_checkpoint(fixture("module/variables/variables")), ErrorKind::NotFound, "no tensor");
    }
}
