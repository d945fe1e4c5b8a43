//! The files that a released library wrote open whole. `harness/fixtures/released.py` describes their model.

use std::fs;
use std::path::PathBuf;

use graphstate::{ErrorKind, Plan, Request, State, Tensor};

use crate::reading::{fixture, refused};
use crate::resaving::opened;
use crate::saving::{run, serving};
use crate::support::tensor;
use crate::trainable::descend;

fn path(name: &str) -> PathBuf {
    fixture("../released/b8299a3").join(name)
}

fn x(sign: f32) -> [Tensor; 1] {
    [tensor(&[4], &[0.5, -1.0, 2.0, 1.5].map(|value| value * sign))]
}

fn fetch(state: &State, name: &str, sign: f32) -> Vec<f64> {
    run(state, Request::new().feed("x").fetch(name), &x(sign)).unwrap()
}

/// Compares with what the released library computed.
#[track_caller]
fn check(got: &[f64], name: &str) {
    let values = fs::read_to_string(path("values.txt")).unwrap();
    let line = values.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    let want: Vec<f64> = line.split_whitespace().map(|word| word.parse().unwrap()).collect();
    let agrees = got.len() == want.len() && got.iter().zip(&want).all(|(got, want)| (got - want).abs() < 1e-5);
    assert!(agrees, "{name}: {got:?} is not {want:?}");
}

/// Checks a state that has the saved values, and that training goes on from them with the optimiser's slots.
fn check_saved(state: &State) {
    check(&fetch(state, "trips", 1.0), "trips");
    check(&fetch(state, "y", 1.0), "saved");
    check(&fetch(state, "y", -1.0), "negated");
    check(&fetch(state, "dropped", 1.0), "dropped");
    let mut step = Plan::new(state, Request::new().feed("x").target("train"));
    (0..3).for_each(|_| _ = step.run(&[x(1.0)[0].view()]).unwrap());
    check(&fetch(state, "y", 1.0), "resumed");
}

#[test]
fn a_graph_def_initialises_and_restores_from_its_checkpoint() {
    let state = opened(&path("graph.pb"));
    state.initialise_all().unwrap();
    check(&fetch(&state, "y", 1.0), "initial");
    state.restore_checkpoint(path("checkpoint")).unwrap();
    check_saved(&state);
}

#[test]
fn a_saved_model_has_its_signature_and_its_values() {
    check(&run(&opened(&path("model")), serving().feed("in").fetch("out"), &x(1.0)).unwrap(), "saved");
    check_saved(&opened(&path("model")));
    check_saved(&opened(&path("model_of_graph")));
}

#[test]
fn only_a_model_that_knew_what_is_trainable_trains_without_a_list() {
    let state = opened(&path("model"));
    let held = || ["w", "offset"].map(|key| state.variables().get(key));
    let (before, step) = (held(), descend(&state, "loss", &[]).unwrap());
    Plan::new(&state, Request::new().feed("x").target(&step)).run(&[x(1.0)[0].view()]).unwrap();
    assert!(held()[0] != before[0] && held()[1] == before[1]);
    for name in ["graph.pb", "model_of_graph"] {
        refused(descend(&opened(&path(name)), "loss", &[]), ErrorKind::InvalidArgument, "pass the list");
    }
}
