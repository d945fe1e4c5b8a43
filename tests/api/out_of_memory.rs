//! Whichever tensor gets no memory, the call fails with that cause, and nothing is lost.

use std::path::Path;

use fastrand::Rng;
use graphstate::formats::Export;
use graphstate::{ErrorKind, Plan, Request, Result, State, Tensor};

use crate::allocations::refusing;
use crate::optimiser::random_program;
use crate::sketch;

fn fixture(name: &str) -> String {
    format!("{}/tests/data/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// Refuses each allocation of `work` in turn, on a fresh subject. The work must fail, leave what `observe` sees as it
/// was, and then give what it gives when nothing is refused.
#[track_caller]
fn refuse_each<S, R: PartialEq + std::fmt::Debug, O: PartialEq + std::fmt::Debug>(
    fresh: impl Fn() -> S,
    work: impl Fn(&mut S) -> Result<R>,
    observe: impl Fn(&S) -> O,
) {
    let expected = work(&mut fresh()).unwrap();
    for nth in 0.. {
        let mut subject = fresh();
        let before = observe(&subject);
        let Some(result) = refusing(nth, || work(&mut subject)) else { return assert!(nth > 0, "it made no tensor") };
        match result {
            // What only makes a program faster may be done without.
            Ok(got) => assert_eq!(got, expected, "without allocation {nth}"),
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::OutOfMemory, "allocation {nth}: {error}");
                assert_eq!(observe(&subject), before, "allocation {nth}");
                assert_eq!(work(&mut subject).unwrap(), expected, "after allocation {nth}");
            }
        }
    }
}

fn contents(state: &State) -> impl PartialEq + std::fmt::Debug + use<> {
    (state.model().graph.len(), state.variables().all())
}

fn imported(name: &str) -> State {
    let state = State::new();
    state.import_file(fixture(name)).unwrap();
    state
}

fn run(plan: &mut Plan, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    plan.run(&inputs.iter().map(Tensor::view).collect::<Vec<_>>())?.to_tensors()
}

#[test]
fn in_an_import() {
    for name in ["formats/module", "formats/sharded", "formats/meta/model.meta", "tool/affine.pbtxt"] {
        let import = |state: &mut State| state.import_file(fixture(name)).map(|()| contents(state));
        refuse_each(State::new, import, |state| (contents(state), state.memory_used()));
    }
}

#[test]
fn in_compiling_and_running_loops_branches_and_lists() {
    for seed in 0..12 {
        let (function, inputs) = random_program(&mut Rng::with_seed(seed), [1 + seed as usize % 3, 5, 20]);
        refuse_each(|| Plan::new(&State::new(), function.clone()), |plan| run(plan, &inputs), |_| ());
    }
}

#[test]
fn in_a_run_whose_shapes_depend_on_the_data() {
    let state = sketch::state("x Placeholder; zero 0; one 1; r Range zero x one; u Unique r; y Mul u u", &[]);
    let fresh = || Plan::new(&state.fork().unwrap(), Request::new().feed("x").fetch("y"));
    let count = [Tensor::scalar(5).unwrap()];
    refuse_each(fresh, |plan| run(plan, &count), |_| ());
}

#[test]
fn in_a_run_that_assigns_several_variables() {
    let text = "a VariableV2; b VariableV2; c VariableV2; x [1.,2.]; p AssignAdd a x; q AssignSub b x; r Assign c x";
    let state = sketch::state(text, &[]);
    for key in ["a", "b"] {
        state.variables().put(key, sketch::literal("[5.,7.]").unwrap());
    }
    let fresh = || Plan::new(&state.fork().unwrap(), Request::new().target("p").target("q").target("r"));
    let step = |plan: &mut Plan| plan.run(&[]).map(drop).map(|()| contents(plan.state()));
    let after = ["[6.,9.]", "[4.,5.]", "[1.,2.]"].map(sketch::literal);
    for nth in 0.. {
        let mut plan = fresh();
        let Some(result) = refusing(nth, || plan.run(&[]).map(drop)) else { break };
        assert_eq!(result.unwrap_err().kind(), ErrorKind::OutOfMemory);
        for (key, new) in ["a", "b", "c"].into_iter().zip(&after) {
            let value = plan.state().variables().get(key);
            assert!(value == *new || value == state.variables().get(key), "allocation {nth} left {key} as {value:?}");
        }
    }
    refuse_each(fresh, |plan| plan.prepare(&[]).and_then(|_| step(plan)), |plan| contents(plan.state()));
}

#[test]
fn in_saving_restoring_and_exporting() {
    let (state, folder) = (imported("formats/module"), tempfile::tempdir().unwrap());
    let (model, prefix) = (folder.path().join("model"), folder.path().join("model/variables/variables"));
    state.save_model(&model).unwrap();
    let saved = |model: &Path| {
        let reopened = State::new();
        reopened.import_file(model).unwrap();
        (contents(&reopened), std::fs::read_dir(folder.path()).unwrap().count())
    };
    refuse_each(|| (), |()| state.save_model(&model), |()| saved(&model));
    refuse_each(|| (), |()| state.save_checkpoint(&prefix), |()| saved(&model));
    refuse_each(|| (), |()| state.export(Export { frozen: true, ..Export::default() }), |()| contents(&state));
    let emptied = || {
        let fork = state.fork().unwrap();
        fork.variables().all().iter().for_each(|(key, _)| _ = fork.variables().remove(key));
        fork
    };
    refuse_each(emptied, |fork| fork.restore_checkpoint(&prefix).map(|()| contents(fork)), contents);
}
