//! Freezing refuses a model that keeps state, and only such a model.

use graphstate::formats::{Export, read_bytes};
use graphstate::{ErrorKind, Result, State};

use crate::reading::{fixture, refused};
use crate::sketch::{self, Library, check, function};

const HEAD: &str = "x Placeholder dtype=float32; one 1.; two 2.
                    sum VarHandleOp dtype=float32 shape=[]; w VarHandleOp dtype=float32 shape=[]";

/// The frozen graph, in which `sum` is 0 and `w` is 3.
fn frozen(text: &str, library: Library<'_>, fetches: &[&str]) -> Result<State> {
    let state = sketch::state(text, library);
    state.variables().put("sum", sketch::literal("0.").unwrap());
    state.variables().put("w", sketch::literal("3.").unwrap());
    let bytes = state.export(Export { frozen: true, fetches, ..Export::default() })?;
    let frozen = State::new();
    frozen.import(read_bytes(&bytes)?)?;
    Ok(frozen)
}

#[track_caller]
fn keeps_state(text: &str, library: Library<'_>) {
    for fetches in [&["y"][..], &[]] {
        refused(frozen(text, library, fetches), ErrorKind::Graph, "the state \"sum\";");
    }
}

#[test]
fn a_running_sum_is_refused_by_name() {
    let add = "add AssignAddVariableOp sum x dtype=float32";
    keeps_state(&format!("{HEAD}; {add}; y ReadVariableOp sum ^add dtype=float32"), &[]);
    keeps_state(&format!("{HEAD}; old ReadVariableOp sum dtype=float32; {add} ^old; y Identity old ^add"), &[]);
    let alias = "alias VarHandleOp dtype=float32 shape=[] shared_name=sum";
    keeps_state(&format!("{HEAD}; {alias}; {add}; y ReadVariableOp alias ^add dtype=float32"), &[]);
    let by_reference = "x Placeholder dtype=float32; sum VariableV2 dtype=float32 shape=[]; add AssignAdd sum x";
    keeps_state(&format!("{by_reference}; y Identity sum ^add"), &[]);
    refused(frozen(by_reference, &[], &["add"]), ErrorKind::Graph, "the state \"sum\";");
}

#[test]
fn state_is_found_inside_calls_and_loops() {
    let add = "v Arg T=resource; x Arg T=float32; add AssignAddVariableOp v x dtype=float32";
    let library = [
        ("step", function(&format!("{add}; y ReadVariableOp v ^add dtype=float32"), "y", &[])),
        ("add", function(add, "x ^add", &[])),
        ("body", function(&format!("{add}; next Neg x"), "v next ^add", &[])),
        ("positive", function("v Arg T=resource; x Arg T=float32; zero 0.; go Greater x zero", "go", &[])),
        ("small", function("v Arg T=resource; x Arg T=float32; now ReadVariableOp v; go Less now x", "go", &[])),
    ];
    for nodes in [
        "y StatefulPartitionedCall sum x f=step",
        "call StatefulPartitionedCall sum x f=add; y ReadVariableOp sum ^call dtype=float32",
        "loop While sum x cond=positive body=body; y ReadVariableOp loop dtype=float32",
        "loop While sum x cond=small body=body; y Identity loop:1",
    ] {
        keeps_state(&format!("{HEAD}; {nodes}"), &library);
    }
}

#[test]
fn state_that_only_chooses_a_branch_is_found() {
    let test =
        "add AssignAddVariableOp sum x dtype=float32; now ReadVariableOp sum dtype=float32; large Greater now two";
    let pivots = "switch Switch large large; no Identity switch; yes Identity switch:1; a 1. ^no; b 2. ^yes";
    keeps_state(&format!("{HEAD}; {test}; {pivots}; merge Merge a b; y Identity merge ^add"), &[]);
    let library = [("a", function("y 1.", "y", &[])), ("b", function("y 2.", "y", &[]))];
    keeps_state(&format!("{HEAD}; {test}; y If large ^add then_branch=a else_branch=b"), &library);
}

#[test]
fn a_counter_that_no_result_depends_on_is_dropped() {
    let count =
        "now ReadVariableOp sum dtype=float32; next AddV2 now one; count AssignVariableOp sum next dtype=float32";
    let text = format!("{HEAD}; {count}; scale ReadVariableOp w ^count dtype=float32; y Mul x scale T=float32");
    for fetches in [&["y"][..], &[]] {
        check(&frozen(&text, &[], fetches).unwrap(), "x=2. y", "6.");
    }
}

#[test]
fn a_whole_model_is_frozen_in_spite_of_its_saver_and_initialisers() {
    for name in ["sharded", "module"] {
        let state = State::new();
        state.import_file(fixture(name)).unwrap();
        let bytes = state.export(Export { frozen: true, ..Export::default() }).unwrap();
        assert!(read_bytes(&bytes).unwrap().graph.all_nodes().all(|node| !node.is_variable()));
    }
}

#[test]
fn a_training_step_matters_only_if_it_is_fetched() {
    let train = "step AssignSubVariableOp w x dtype=float32; train NoOp ^step";
    let text = format!("{HEAD}; {train}; scale ReadVariableOp w dtype=float32; y Mul x scale T=float32");
    for fetches in [&["y"][..], &[]] {
        check(&frozen(&text, &[], fetches).unwrap(), "x=2. y", "6.");
    }
    refused(frozen(&text, &[], &["y", "train"]), ErrorKind::Graph, "the state \"w\";");
}
