//! Stream state, outputs that are fed back, and prepared plans.

use graphstate::builder::{Builder, Value, Variable};
use graphstate::graph::Attrs;
use graphstate::layers::Kind;
use graphstate::tensor::PartialShape;
use graphstate::train::{self, Method, Optimiser};
use graphstate::{DType, ErrorKind, Plan, Request, Result, State, Tensor, TensorView};

use crate::allocations::counted;
use crate::layers::{adder, assert_fails, chain, layer};
use crate::layers_run::{Runner, STREAM};
use crate::support::tensor;

/// A graph from a vector `x` to `y`.
fn model(body: impl FnOnce(&mut Builder<'_>, Value) -> Result<Value>) -> State {
    let state = State::new();
    let built = state.build(|b| {
        let x = b.placeholder("x", DType::F32, PartialShape::new(&[-1]))?;
        let y = body(b, x)?;
        b.op_named("y", "Identity", &[y], Attrs::new())
    });
    built.and_then(|_| state.initialise_all()).map(|()| state).unwrap()
}

/// `total += gain * x`, from 10 and with a gain of 2.
fn accumulator() -> State {
    model(|b, x| {
        let gain = b.variable("gain", Variable::of(tensor(&[], &[2f32])))?;
        let (total, change) = (b.variable("total", Variable::of(tensor(&[1], &[10f32])))?, b.call("Mul", &[x, gain])?);
        b.assign_add(total, change)
    })
}

/// `y = x + h`, where `h` is an input.
fn explicit(size: i64) -> State {
    model(|b, x| b.placeholder("h", DType::F32, PartialShape::new(&[size])).and_then(|h| b.call("AddV2", &[x, h])))
}

fn request() -> Request {
    Request::new().feed("x").fetch("y")
}

fn step(plan: &mut Plan, x: f32) -> f32 {
    plan.run(&[TensorView::new(&[1], &[x]).unwrap()]).unwrap().get(0).unwrap().values().unwrap()[0]
}

const ONE: &[(DType, &[usize])] = &[(DType::F32, &[1])];

#[test]
fn a_reset_goes_back_to_the_last_fork_or_put() {
    let state = accumulator();
    let plan = &mut Plan::new(&state, request());
    plan.reset_stream().unwrap();
    assert_eq!([step(plan, 1.0), step(plan, 1.0)], [12.0, 14.0]);
    assert_fails(Plan::new(&state, request()).reset_stream(), ErrorKind::InvalidArgument, "prepared or run");
    let fork = &mut Plan::new(&state.fork().unwrap(), request());
    assert_eq!(step(fork, 5.0), 24.0);
    for _ in 0..2 {
        plan.reset_stream().and_then(|()| fork.reset_stream()).unwrap();
        assert_eq!([step(plan, 1.0), step(fork, 1.0)], [12.0, 16.0]);
    }
    state.variables().put("total", tensor(&[1], &[0f32]));
    assert_eq!(step(plan, 1.0), 2.0);
    plan.reset_stream().unwrap();
    assert_eq!(step(plan, 2.0), 4.0);
}

#[test]
fn a_reset_leaves_the_weights_that_another_plan_trained() {
    let state = accumulator();
    let train = state.build(|b| {
        let (gain, one) = (b.look().get("gain")?, b.scalar(1f32)?);
        b.assign_add(gain, one).and_then(|update| b.put("train", update))
    });
    train.unwrap();
    let plan = &mut Plan::new(&state, request());
    assert_eq!(step(plan, 1.0), 12.0);
    Plan::new(&state, Request::new().target("train")).run(&[]).unwrap();
    plan.reset_stream().unwrap();
    assert_eq!(step(plan, 1.0), 13.0);
}

#[test]
fn a_stream_moves_to_another_state() {
    for (state, request, name, start) in
        [(accumulator(), request(), "total", 10.0), (explicit(1), request().feed_back("y", "h", None), "h:0", 0.0)]
    {
        let [mut from, mut to] = [(); 2].map(|()| Plan::new(&state.fork().unwrap(), request.clone()));
        let reached = step(&mut from, 3.0);
        let saved = from.stream_state().unwrap();
        assert_eq!(Vec::from_iter(saved.clone()), [(name.to_owned(), tensor(&[1], &[reached]))]);
        to.prepare(ONE).unwrap();
        to.set_stream_value(name, saved[name].view()).unwrap();
        assert_fails(to.set_stream_value("gain", saved[name].view()), ErrorKind::NotFound, name);
        assert_fails(to.set_stream_value(name, tensor(&[1], &[1]).view()), ErrorKind::DType, "holds float32");
        assert_eq!(step(&mut to, 1.0), step(&mut from, 1.0));
        to.reset_stream().unwrap();
        assert_eq!(step(&mut to, 0.0), start);
    }
}

#[test]
fn an_output_that_is_fed_back_forks_with_its_state() {
    let state = explicit(-1);
    let from = |start: Option<Tensor>| Plan::new(&state.fork().unwrap(), request().feed_back("y", "h", start));
    assert_fails(from(None).prepare(ONE), ErrorKind::Shape, "give its first value");
    assert_fails(from(Some(tensor(&[1], &[1]))).prepare(ONE), ErrorKind::DType, "feeding \"y\" back to \"h\"");
    let [mut low, mut high] = [1f32, 100.0].map(|start| from(Some(tensor(&[1], &[start]))));
    assert_eq!([step(&mut low, 1.0), step(&mut high, 1.0), step(&mut low, 1.0)], [2.0, 101.0, 3.0]);
    let mut fork = Plan::new(&low.state().fork().unwrap(), request().feed_back("y", "h", Some(tensor(&[1], &[1f32]))));
    assert_eq!([step(&mut fork, 10.0), step(&mut low, 1.0)], [13.0, 4.0]);
}

/// Prepares for each shape, and then runs them in turn, with resets between, against a plan that was not prepared.
#[track_caller]
fn assert_never_allocates(state: &State, request: &Request, shapes: &[&[usize]], runs: usize) {
    let inputs: Vec<_> = shapes.iter().map(|shape| tensor(shape, &vec![0.5f32; shape.iter().product()])).collect();
    let [mut plan, mut plain] = [(); 2].map(|()| Plan::new(&state.fork().unwrap(), request.clone()));
    for shape in shapes {
        assert!(plan.prepare(&[(DType::F32, shape)]).unwrap().is_allocation_free);
    }
    assert_eq!(plan.state().variables().all(), state.variables().all());
    for _ in 0..2 {
        for input in inputs.iter().cycle().take(runs) {
            let want = plain.run(&[input.view()]).unwrap().get(0).unwrap();
            assert_eq!(counted(|| assert_eq!(plan.run(&[input.view()]).unwrap().get(0).unwrap(), want)).0, 0);
        }
        assert_eq!(counted(|| plan.reset_stream().unwrap()).0, 0);
        plain.reset_stream().unwrap();
    }
}

#[test]
fn a_prepared_plan_never_allocates() {
    assert_never_allocates(&accumulator(), &request(), &[&[1]], 1100);
    assert_never_allocates(&explicit(3), &request().feed_back("y", "h", None), &[&[3], &[1]], 5);
    let noise = model(|b, x| b.like(x, 0.5).and_then(|rate| b.dropout(x, rate, 7)));
    assert_never_allocates(&noise, &request(), &[&[40]], 3);
    let wide = model(|b, x| {
        let shape = b.vector(&[-1, 64])?;
        b.call("Reshape", &[x, shape]).and_then(|rows| b.call("Softmax", &[rows]))
    });
    assert_never_allocates(&wide, &request(), &[&[1 << 17]], 1);

    let layers = [layer("lstm", Kind::Lstm { peepholes: false }, &[1], &[1]), adder(5).unwrap()];
    let network = Runner::new(&chain("both", &layers, &[0, 2, 0]).unwrap(), STREAM);
    let request = Request::new().feed("net/input1").fetch("net/output1");
    assert_never_allocates(&network.state, &request, &[&[4, 2, 1], &[1, 2, 1]], 5);
}

#[test]
fn a_prepared_plan_follows_later_changes() {
    let state = accumulator();
    let plan = &mut Plan::new(&state, request());
    assert_eq!(step(plan, 1.0), 12.0);
    state.variables().put("gain", tensor(&[], &[3f32]));
    assert!(plan.prepare(ONE).unwrap().bytes > 0);
    assert_eq!(counted(|| (0..1100).for_each(|_| assert_eq!(step(plan, 0.0), 12.0))).0, 0);
    state.variables().put("gain", tensor(&[], &[5f32]));
    assert_eq!(step(plan, 1.0), 17.0);
    state.build(|b| b.look().get("x").and_then(|x| b.call("Neg", &[x])).and_then(|y| b.put("y", y))).unwrap();
    assert_eq!(step(plan, 1.0), -1.0);
}

#[test]
fn prepare_tells_when_runs_will_allocate() {
    let unique = model(|b, x| b.call("Unique", &[x]));
    assert!(!Plan::new(&unique, request()).prepare(&[(DType::F32, &[4])]).unwrap().is_allocation_free);
    let growing = model(|b, x| {
        let inputs = [x, b.placeholder("h", DType::F32, PartialShape::new(&[-1]))?, b.scalar(0)?];
        b.call("ConcatV2", &inputs)
    });
    let mut plan = Plan::new(&growing, request().feed_back("y", "h", Some(tensor::<f32>(&[0], &[]))));
    assert!(!plan.prepare(ONE).unwrap().is_allocation_free);
    (0..9).for_each(|x| assert_eq!(step(&mut plan, x as f32), x as f32));
    assert_eq!(plan.stream_value("h:0").unwrap().len(), 9);
    assert_fails(plan.prepare(&[(DType::I32, &[1])]), ErrorKind::DType, "takes float32");
}

#[test]
fn prepared_programs_that_take_other_variables_run_in_turn() {
    let state = model(|b, x| {
        let count = b.variable("count", Variable::of(tensor(&[], &[0f32])))?;
        let (size, one) = (b.call("Size", &[x])?, b.scalar(1)?);
        let is_long = b.call("Greater", &[size, one])?;
        let counted =
            |b: &mut Builder<'_>| b.scalar(1f32).and_then(|one| b.assign_add(count, one)).map(|new| vec![new]);
        Ok(b.cond(is_long, counted, |b| Ok(vec![b.scalar(-1f32)?]))?[0])
    });
    let plan = &mut Plan::new(&state, request());
    for len in [1, 2] {
        plan.prepare(&[(DType::F32, &[len])]).unwrap();
    }
    let mut run =
        |len| plan.run(&[tensor(&[len], &vec![0f32; len]).view()]).unwrap().get(0).unwrap().to_f64s().unwrap()[0];
    assert_eq!([2, 1, 2, 1, 1, 2, 1].map(&mut run), [1.0, -1.0, 2.0, -1.0, -1.0, 3.0, -1.0]);
    plan.reset_stream().unwrap();
    assert_eq!(state.variables().get("count"), Some(tensor(&[], &[0f32])));
}

#[test]
fn a_stream_outlasts_a_refused_run() {
    let plan = &mut Plan::new(&accumulator(), request());
    assert_eq!(step(plan, 1.0), 12.0);
    assert_fails(plan.run(&[tensor(&[1], &[1]).view()]), ErrorKind::DType, "takes float32");
    assert_fails(plan.run(&[]), ErrorKind::InvalidArgument, "takes 1 inputs");
    assert_eq!(Vec::from_iter(plan.stream_state().unwrap()), [("total".to_owned(), tensor(&[1], &[12f32]))]);
    plan.reset_stream().unwrap();
    assert_eq!(step(plan, 2.0), 14.0);
}

/// `y = w * (x + h)`, where `h` is the last `x`. `update` gets the weight and the loss, and gives the training step.
fn learner(update: impl FnOnce(&mut Builder<'_>, Value, Value) -> Result<Value>) -> State {
    model(|b, x| {
        let w = b.variable("w", Variable::of(tensor(&[1], &[2f32])))?;
        let [h, mean] =
            ["h", "mean"].map(|name| b.variable(name, Variable::of(tensor(&[1], &[0f32])).trainable(false)));
        let sum = b.call("AddV2", &[x, h.clone()?])?;
        let y = b.call("Mul", &[w, sum])?;
        let writes = [update(b, w, y)?, b.assign_add(mean?, x)?];
        let carried = b.after(&writes, |b| b.assign(h?, x))?;
        b.after(&[carried], |b| b.call("Identity", &[y]))
    })
}

#[test]
fn a_reset_leaves_what_its_own_plan_trained() {
    let by_optimiser = learner(|b, _, loss| {
        let optimiser =
            Optimiser { step: Some(train::global_step(b)?), ..Optimiser::new(Method::ADAM, b.scalar(0.1f32)?) };
        optimiser.minimise(b, loss, &[])
    });
    let by_hand = learner(|b, w, loss| {
        let momentum = b.variable("momentum", Variable::of(tensor(&[1], &[0f32])).trainable(false))?;
        let gradient = train::gradients(b, &[loss], &[w], &[])?[0];
        b.assign_add(momentum, gradient).and_then(|change| b.assign_sub(w, change))
    });
    for state in [by_optimiser, by_hand] {
        let plan = &mut Plan::new(&state, request());
        assert_eq!(step(plan, 1.0), 2.0);
        step(plan, 3.0);
        assert_eq!(Vec::from_iter(plan.stream_state().unwrap().into_keys()), ["h"]);
        let mut want = state.variables().all();
        want.iter_mut().find(|(key, _)| &**key == "h").unwrap().1 = tensor(&[1], &[0f32]);
        plan.reset_stream().unwrap();
        assert_eq!(state.variables().all(), want);
    }
}

#[test]
fn a_reset_takes_back_a_simulation_that_uses_a_gradient() {
    let state = model(|b, _| {
        let position = b.variable("position", Variable::of(tensor(&[1], &[1f32])).trainable(false))?;
        let energy = b.call("Square", &[position])?;
        let force = train::gradients(b, &[energy], &[position], &[])?[0];
        b.assign_add(position, force)
    });
    let plan = &mut Plan::new(&state, request());
    assert_eq!([step(plan, 0.0), step(plan, 0.0)], [3.0, 9.0]);
    plan.reset_stream().unwrap();
    assert_eq!(step(plan, 0.0), 3.0);
}
