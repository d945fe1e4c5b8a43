//! Runs, restores, forks and saves see each other whole, and a failed one changes nothing.

use std::sync::atomic::{AtomicBool, Ordering};

use graphstate::builder::Variable;
use graphstate::graph::Attrs;
use graphstate::tensor::PartialShape;
use graphstate::{DType, ErrorKind, Limit, Plan, Request, State, Tensor};

use crate::support::{assert_fails, fetch, tensor};

/// `step` adds one to each element of `a` and of `z`, and `gap` is their difference.
fn pair(len: usize) -> State {
    let state = State::new();
    let built = state.build(|b| {
        let zeros = || Variable::of(tensor(&[len], &vec![0f32; len]));
        let (a, z) = (b.variable("a", zeros())?, b.variable("z", zeros())?);
        let gap = b.call("Sub", &[a, z])?;
        b.put("gap", gap)?;
        let one = b.constant(tensor(&[len], &vec![1f32; len]))?;
        let writes = [b.assign_add(a, one)?, b.assign_add(z, one)?];
        b.after(&writes, |b| b.op_named("step", "NoOp", &[], Attrs::new()))
    });
    built.and_then(|_| state.initialise_all()).map(|()| state).unwrap()
}

/// Calls `check` that many times while another thread calls `disturb` without a pause.
fn meanwhile(mut disturb: impl FnMut() + Send, times: usize, mut check: impl FnMut() -> bool) {
    let is_done = AtomicBool::new(false);
    let failures = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                disturb();
            }
        });
        let failures = (0..times).filter(|_| !check()).count();
        is_done.store(true, Ordering::Relaxed);
        failures
    });
    assert_eq!(failures, 0);
}

fn has_no_gap(plan: &mut Plan) -> bool {
    plan.run(&[]).and_then(|outputs| outputs.get(0)?.to_f64s()).is_ok_and(|gap| gap == [0.0])
}

#[test]
fn a_run_sees_all_of_another_plans_step_or_none() {
    let state = pair(1);
    let mut step = Plan::new(&state, Request::new().target("step"));
    let mut reader = Plan::new(&state, Request::new().fetch("gap"));
    meanwhile(|| _ = step.run(&[]).unwrap(), 30_000, || has_no_gap(&mut reader));
}

#[test]
fn forks_and_runs_see_all_of_a_restore_or_none() {
    let (state, folder) = (pair(1), tempfile::tempdir().unwrap());
    let prefixes = ["first", "second"].map(|name| folder.path().join(name));
    for prefix in &prefixes {
        Plan::new(&state, Request::new().target("step")).run(&[]).unwrap();
        state.save_checkpoint(prefix).unwrap();
    }
    let mut turns = prefixes.iter().cycle();
    let mut reader = Plan::new(&state, Request::new().fetch("gap"));
    let is_whole = || {
        let fork = state.fork().unwrap();
        fork.variables().get("a") == fork.variables().get("z") && has_no_gap(&mut reader)
    };
    meanwhile(|| state.restore_checkpoint(turns.next().unwrap()).unwrap(), 10_000, is_whole);
}

#[test]
fn a_run_that_lacks_memory_for_its_second_variable_assigns_neither() {
    const LEN: usize = 1 << 14;
    let mut outcomes = Vec::new();
    for room in 0..24 {
        let state = pair(LEN);
        state.set_limit(Limit::Memory, state.memory_used() + room * LEN).unwrap();
        let ran = Plan::new(&state, Request::new().target("step")).run(&[]).is_ok();
        let want = tensor(&[LEN], &vec![f32::from(ran); LEN]);
        assert_eq!(["a", "z"].map(|name| state.variables().get(name).unwrap()), [want.clone(), want]);
        outcomes.push(ran);
    }
    assert!(outcomes.contains(&true) && outcomes.contains(&false));
}

#[test]
fn a_variable_of_the_graph_takes_only_its_declared_type() {
    let state = pair(2);
    let space = state.space();
    assert_fails(space.put("a", tensor(&[2], &[1f64, 2.0])), ErrorKind::DType, "\"a\" holds float32, not float64");
    assert_fails(space.put("a:0", tensor(&[3], &[1f32; 3])), ErrorKind::Shape, "\"a\" has shape [2], not [3]");
    assert_fails(space.put("gap:0", tensor(&[2], &[1f32; 2])), ErrorKind::NotFound, "no variable");
    space.put("a:0", tensor(&[2], &[1f32, 2.0])).unwrap();
    assert_eq!(fetch(&state, "gap"), [1.0, 2.0]);
    assert_eq!(space.names().len(), 2);

    let plan = &mut Plan::new(&state, Request::new().target("step"));
    plan.run(&[]).unwrap();
    assert_fails(plan.set_stream_value("a", tensor(&[3], &[1f32; 3]).view()), ErrorKind::Shape, "has shape [2]");
}

#[test]
fn a_save_that_could_not_be_restored_leaves_the_old_checkpoint() {
    let (state, folder) = (pair(2), tempfile::tempdir().unwrap());
    let prefix = folder.path().join("good");
    state.save_checkpoint(&prefix).unwrap();
    state.variables().put("a", tensor(&[2], &[1f64, 2.0]));
    assert_fails(state.save_checkpoint(&prefix), ErrorKind::DType, "\"a\"");
    state.restore_checkpoint(&prefix).unwrap();
    assert_eq!(fetch(&state, "gap"), [0.0, 0.0]);
}

#[test]
fn programs_do_not_keep_weights_that_no_state_has() {
    const SIDE: usize = 128;
    let weights = |value: f32| tensor(&[SIDE, SIDE], &vec![value; SIDE * SIDE]);
    let state = State::new();
    let built = state.build(|b| {
        let x = b.placeholder("x", DType::F32, PartialShape::new(&[1, SIDE as i64]))?;
        let w = b.variable("w", Variable::of(weights(0.0)))?;
        b.call("MatMul", &[x, w]).and_then(|y| b.put("y", y))
    });
    built.and_then(|_| state.initialise_all()).unwrap();
    let x = tensor(&[1, SIDE], &[1f32; SIDE]);
    let run = |plan: &mut Plan| plan.run(&[x.view()]).unwrap().get(0).unwrap().values::<f32>().unwrap()[0];
    let plan = |state: &State| Plan::new(state, Request::new().feed("x").fetch("y"));
    let mut lasting = plan(&state);
    run(&mut lasting);
    let put = |state: &State, value| state.variables().put("w", state.within_limits(|| weights(value)));
    let held = |tensor: &Tensor| tensor.bytes().len();

    let rounds = || {
        for round in 0..40 {
            let fork = state.fork().unwrap();
            put(&fork, round as f32);
            assert_eq!(run(&mut plan(&fork)), (round * SIDE) as f32);
            put(&state, -(round as f32));
            assert_eq!(run(&mut plan(&state)), -((round * SIDE) as f32));
        }
    };
    assert!(crate::allocations::counted(rounds).1 < 4 * held(&weights(0.0)) as isize);
}

#[test]
fn a_fork_and_its_parent_refuse_the_tensors_that_the_other_made_later() {
    let state = State::new();
    let shared = state.build(|b| b.scalar(1f32)).unwrap();
    let states = [state.fork().unwrap(), state.fork().unwrap(), state];
    let own = states.each_ref().map(|state| state.build(|b| b.call("Neg", &[shared])).unwrap());
    for (position, state) in states.iter().enumerate() {
        state.build(|b| b.call("Neg", &[own[position]])).unwrap();
        assert_fails(state.build(|b| b.call("Neg", &[own[(position + 1) % 3]])), ErrorKind::InvalidId, "another graph");
    }
}

#[test]
fn an_eager_branch_has_no_gradient_once_its_variable_has_changed() {
    let outcome = State::new().build(|b| {
        b.set_eager(true);
        let w = b.variable("w", Variable::of(tensor(&[], &[3f32])))?;
        let (x, yes) = (b.scalar(2f32)?, b.scalar(true)?);
        let mut product = || b.cond(yes, |b| Ok(vec![b.call("Mul", &[w, x])?]), |_| Ok(vec![x]));
        let [first, second] = [product()?[0], product()?[0]];
        let slope = graphstate::train::gradients(b, &[first], &[x], &[])?[0];
        assert_eq!(b.eval(slope)?, tensor(&[], &[3f32]));
        b.assign(w, x)?;
        graphstate::train::gradients(b, &[second], &[x], &[])
    });
    assert_fails(outcome, ErrorKind::Unsupported, "variable \"w\" has changed");
}
