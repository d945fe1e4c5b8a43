//! Gradients and optimisers against known answers and TensorFlow's numbers, which harness/fixtures/training.py makes.

use graphstate::builder::{Builder, Value, Variable};
use graphstate::graph::Attrs;
use graphstate::tensor::PartialShape;
use graphstate::train::{Clip, Decay, Method, Optimiser, formula, global_step, gradients};
use graphstate::{DType, ErrorKind, Plan, Request, Result, State, Tensor};

use crate::support::{assert_close, tensor};

const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/training");

fn x() -> Tensor {
    tensor(&[3, 2], &[0.5f64, -1.0, 0.25, 0.75, -0.5, 0.125])
}

fn w() -> Tensor {
    tensor(&[2, 2], &[0.5f64, -0.75, 1.25, 0.25])
}

#[track_caller]
fn assert_tensorflows(got: &Tensor, name: &str) {
    let text = std::fs::read_to_string(format!("{DATA}/numbers.txt")).unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')).unwrap();
    let numbers: Vec<f64> = line.split(' ').map(|number| number.parse().unwrap()).collect();
    assert_close(got, &tensor(&[numbers.len() / 2, 2], &numbers), 1e-10);
}

/// Builds some tensors, initialises the variables that have no value, and computes the tensors.
fn compute(
    state: &State,
    feeds: &[(&str, Tensor)],
    code: impl FnOnce(&mut Builder<'_>) -> Result<Vec<Value>>,
) -> Vec<Tensor> {
    let request = state.build(|b| {
        let values = code(b)?;
        Ok(values
            .iter()
            .fold(Request::new(), |request, value| request.fetch(&b.look().model().graph.port_name(value.port()))))
    });
    state.initialise_missing().unwrap();
    let request = feeds.iter().fold(request.unwrap(), |request, feed| request.feed(feed.0));
    Plan::new(state, request)
        .run(&Vec::from_iter(feeds.iter().map(|feed| feed.1.view())))
        .unwrap()
        .to_tensors()
        .unwrap()
}

fn train(state: &State, steps: usize) {
    let mut plan = Plan::new(state, Request::new().target("train"));
    (0..steps).for_each(|_| _ = plan.run(&[]).unwrap());
}

fn held(state: &State, name: &str) -> Tensor {
    state.variables().get(name).unwrap()
}

fn counted(
    b: &mut Builder<'_>,
    trips: Value,
    first: Value,
    body: impl FnOnce(&mut Builder<'_>, Value, Value) -> Result<Value>,
) -> Result<Value> {
    let starts = [b.scalar(0i32)?, first];
    let next =
        |b: &mut Builder<'_>, now: &[Value]| Ok(vec![formula(b, "i + 1", &[("i", now[0])])?, body(b, now[0], now[1])?]);
    Ok(b.while_loop(&starts, |b, now| b.call("Less", &[now[0], trips]), next)?[1])
}

#[test]
fn a_line_takes_its_known_first_steps() {
    let momentum = Method::Momentum { momentum: 1.0, nesterov: false };
    for (method, slopes) in [(Method::GradientDescent, [0.3261f32, 0.6265]), (momentum, [0.3261, 0.9526])] {
        let state = State::new();
        let step = state.build(|b| {
            let zero = Variable::of(Tensor::scalar(0f32)?);
            let names = [("m", b.variable("m", zero.clone())?), ("b", b.variable("b", zero)?)];
            let (cost, rate) = (formula(b, "Pow(m * 6.2 + b - 26.3, 2) / 10", &names)?, b.scalar(0.01f32)?);
            Optimiser::new(method, rate).minimise(b, cost, &[])
        });
        step.and_then(|_| state.initialise_all()).unwrap();
        for slope in slopes {
            train(&state, 1);
            assert_close(&held(&state, "m"), &tensor(&[], &[slope]), 5e-5);
        }
    }
}

/// A state whose node `train` lowers the sum of sin(x w) ^ 2.
fn problem(method: Method, decay: Option<Decay>, is_ref: bool) -> State {
    let state = State::new();
    let built = state.build(|b| {
        let variable = if is_ref {
            b.op_named(
                "w",
                "VariableV2",
                &[],
                Attrs::new().with("dtype", DType::F64).with("shape", PartialShape::new(&[2, 2])),
            )?
        } else {
            b.variable("w", Variable::of(w()))?
        };
        let names = [("x", b.constant(x())?), ("w", variable)];
        let (loss, rate, step) =
            (formula(b, "Square(Sin(MatMul(x, w)))", &names)?, b.scalar(0.125f64)?, global_step(b)?);
        let rate = decay.map_or(Ok(rate), |decay| decay.apply(b, rate, step))?;
        Optimiser { step: Some(step), ..Optimiser::new(method, rate) }.minimise(b, loss, &[])
    });
    built.unwrap();
    state.variables().put("w", w());
    state
}

fn methods() -> Vec<(&'static str, Method, Option<Decay>)> {
    let (epsilon, decay) = (2f64.powi(-10), Decay { factor: 0.5, steps: 4, staircase: false });
    vec![
        ("descent", Method::GradientDescent, None),
        ("momentum", Method::Momentum { momentum: 0.75, nesterov: false }, None),
        ("nesterov", Method::Momentum { momentum: 0.75, nesterov: true }, None),
        ("adam", Method::Adam { beta1: 0.5, beta2: 0.75, epsilon: 2f64.powi(-20) }, None),
        ("adagrad", Method::Adagrad { initial_accumulator: 0.125 }, None),
        ("adadelta", Method::Adadelta { rho: 0.9375, epsilon }, None),
        ("rms_prop", Method::RmsProp { decay: 0.875, momentum: 0.5, epsilon, centred: false }, None),
        ("centred", Method::RmsProp { decay: 0.875, momentum: 0.5, epsilon, centred: true }, None),
        ("decay", Method::GradientDescent, Some(decay)),
        ("staircase", Method::GradientDescent, Some(Decay { staircase: true, ..decay })),
    ]
}

#[test]
fn ten_steps_of_each_optimiser_match_tensorflows() {
    for (name, method, decay) in methods() {
        for is_ref in [false, true] {
            let state = problem(method, decay, is_ref);
            train(&state, 10);
            assert_tensorflows(&held(&state, "w"), name);
            assert_eq!(held(&state, "global_step"), tensor(&[], &[10i64]));
        }
    }
}

#[test]
fn training_that_is_saved_and_restored_goes_on_as_if_it_never_stopped() {
    let folder = tempfile::tempdir().unwrap();
    let (checkpoint, model) = (folder.path().join("checkpoint"), folder.path().join("model"));
    for (name, method, decay) in methods() {
        let (unbroken, rebuilt, imported) =
            (problem(method, decay, false), problem(method, decay, false), State::new());
        train(&unbroken, 4);
        unbroken.save_checkpoint(&checkpoint).and_then(|()| unbroken.save_model(&model)).unwrap();
        rebuilt.restore_checkpoint(&checkpoint).and_then(|()| imported.import_file(&model)).unwrap();
        [&unbroken, &rebuilt, &imported].into_iter().for_each(|state| train(state, 6));
        assert_eq!(held(&rebuilt, "w"), held(&unbroken, "w"), "{name}");
        assert_eq!(held(&imported, "w"), held(&unbroken, "w"), "{name}");
    }
}

#[test]
fn nested_loops_match_tensorflows_to_the_second_order() {
    let found = compute(&State::new(), &[("x", x())], |b| {
        let (x, w) =
            (b.placeholder("x", DType::F64, PartialShape::new(&[-1, 2]))?, b.variable("w", Variable::of(w()))?);
        let three = b.scalar(3i32)?;
        let y = counted(b, three, x, |b, i, h| {
            let trips = formula(b, "i + 1", &[("i", i)])?;
            let h =
                counted(b, trips, h, |b, _, h| formula(b, "Tanh(MatMul(h, w)) + x", &[("h", h), ("w", w), ("x", x)]))?;
            b.call("Sin", &[h])
        })?;
        let first = gradients(b, &[y], &[x, w], &[])?;
        let size = b.call("Square", &first[1..])?;
        Ok([first, gradients(b, &[size], &[w], &[])?].concat())
    });
    found.iter().zip(["nested_dx", "nested_dw", "nested_ddw"]).for_each(|(got, name)| assert_tensorflows(got, name));
}

#[test]
fn a_saved_model_has_gradients_and_trains_only_what_is_trainable() {
    let state = State::new();
    state.import_file(format!("{DATA}/recurrence")).unwrap();
    let found = compute(&state, &[("serving_default_x", x())], |b| {
        let (look, signature) = (b.look(), &b.look().model().signatures["serving_default"]);
        let (x, y, w) =
            (look.value(signature.inputs["x"].port), look.value(signature.outputs["y"].port), look.get("w")?);
        let rate = b.scalar(0.5f32)?;
        Optimiser::new(Method::ADAM, rate).minimise(b, y, &[])?;
        gradients(b, &[y], &[x, w], &[])
    });
    assert_tensorflows(&found[0], "model_dx");
    assert_tensorflows(&found[1], "model_dw");
    Plan::new(&state, Request::new().feed("serving_default_x").target("train")).run(&[x().view()]).unwrap();
    assert_ne!(held(&state, "w"), w());
    assert_eq!(held(&state, "scale"), tensor(&[], &[1.5f64]));
}

#[test]
fn the_frames_of_tensorflow_1_have_gradients_and_run_once() {
    let state = State::new();
    state.import_file(format!("{DATA}/frames.pb")).unwrap();
    let found = compute(&state, &[("x", x())], |b| {
        let [loss, last, x, w] = ["loss", "last", "x", "w"].map(|name| b.look().get(name).unwrap());
        Ok([gradients(b, &[loss], &[x, w], &[])?, vec![loss, last]].concat())
    });
    assert_tensorflows(&found[0], "frames_dx");
    assert_tensorflows(&found[1], "frames_dw");
    assert_eq!(held(&state, "trips"), tensor(&[], &[3i32]));

    let (folder, again) = (tempfile::tempdir().unwrap(), State::new());
    let slope = state.build(|b| {
        gradients(b, &[b.look().get("loss")?], &[b.look().get("w")?], &[])
            .and_then(|found| b.op_named("slope", "Identity", &found, Attrs::new()).map(drop))
    });
    slope.and_then(|()| state.save_model(folder.path().join("model"))).unwrap();
    again.import_file(folder.path().join("model")).unwrap();
    assert_tensorflows(&compute(&again, &[("x", x())], |b| Ok(vec![b.look().get("slope")?]))[0], "frames_dw");
}

#[test]
fn a_loops_effects_and_random_draws_happen_once() {
    let state = State::new();
    let found = compute(&state, &[], |b| {
        let (x, three, half) = (b.ones(DType::F32, &[64])?, b.scalar(3i32)?, b.scalar(0.5f32)?);
        let count = b.variable("count", Variable::new(DType::I32, &[]))?;
        let y = counted(b, three, x, |b, _, h| b.assign_add(count, three).and_then(|_| b.dropout(h, half, 0)))?;
        Ok([gradients(b, &[y], &[x], &[])?, vec![y]].concat())
    });
    assert_eq!(found[0], found[1], "y is x times the masks, and x is ones");
    assert_eq!(held(&state, "count"), tensor(&[], &[9i32]));
}

#[test]
fn a_gradient_uses_the_weights_that_the_loop_read() {
    let found = compute(&State::new(), &[], |b| {
        let (x, two, w) = (b.scalar(1f32)?, b.scalar(2i32)?, b.variable("w", Variable::of(Tensor::scalar(3f32)?))?);
        let y = counted(b, two, x, |b, _, h| b.call("Mul", &[h, w]))?;
        let overwritten = b.after(&[y], |b| b.assign(w, x))?;
        b.after(&[overwritten], |b| gradients(b, &[y], &[x, w], &[]))
    });
    assert_eq!(found, [tensor(&[], &[9f32]), tensor(&[], &[6f32])]);
}

#[test]
fn unrelated_and_stopped_paths_give_zeros_and_weights_count() {
    let found = compute(&State::new(), &[], |b| {
        let (x, other, weights) = (b.vector(&[1f32, 2.0])?, b.ones(DType::F64, &[3])?, b.vector(&[10f32, 100.0])?);
        let y = formula(b, "x * StopGradient(x)", &[("x", x)])?;
        gradients(b, &[y], &[x, other, y], &[weights])
    });
    assert_eq!(found, [tensor(&[2], &[10f32, 200.0]), tensor(&[3], &[0f64; 3]), tensor(&[2], &[10f32, 100.0])]);
}

#[test]
fn products_with_zeros_have_exact_gradients() {
    let found = compute(&State::new(), &[], |b| {
        let x = b.vector(&[2f64, 0.0, 3.0])?;
        let texts = ["Prod(x, 0)", "Cumprod(x, 0)", "SegmentProd(x, [0, 0, 0])"];
        texts
            .into_iter()
            .map(|text| formula(b, text, &[("x", x)]).and_then(|y| Ok(gradients(b, &[y], &[x], &[])?[0])))
            .collect()
    });
    assert_eq!(found, [[0.0, 6.0, 0.0], [1.0, 8.0, 0.0], [0.0, 6.0, 0.0]].map(|want| tensor::<f64>(&[3], &want)));
}

#[test]
fn stacked_diamonds_add_nodes_in_proportion() {
    const DIAMONDS: usize = 1000;
    let found = compute(&State::new(), &[("x", tensor(&[], &[2f64]))], |b| {
        let x = b.placeholder("x", DType::F64, PartialShape::new(&[]))?;
        let y = (0..DIAMONDS).try_fold(x, |y, _| formula(b, "y * 0.25 + y * 0.75", &[("y", y)]))?;
        let found = gradients(b, &[y], &[x], &[])?;
        let added = b.look().model().graph.iter().filter(|(_, node)| node.generated).count();
        assert!((DIAMONDS..4 * DIAMONDS).contains(&added), "{added}");
        Ok(found)
    });
    assert_eq!(found, [tensor(&[], &[1f64])]);
}

#[test]
fn every_gradient_is_computed_before_any_update() {
    let state = State::new();
    let built = state.build(|b| {
        let (p, q) = (
            b.variable("p", Variable::of(Tensor::scalar(2f32)?))?,
            b.variable("q", Variable::of(Tensor::scalar(3f32)?))?,
        );
        let (loss, rate) = (b.call("Mul", &[p, q])?, b.scalar(1f32)?);
        Optimiser::new(Method::GradientDescent, rate).minimise(b, loss, &[])
    });
    built.and_then(|_| state.initialise_all()).unwrap();
    train(&state, 1);
    assert_eq!([held(&state, "p"), held(&state, "q")], [tensor(&[], &[-1f32]), tensor(&[], &[1f32])]);
}

#[test]
fn clipping_limits_elements_norms_and_the_global_norm() {
    let cases = [
        (Clip::Value(3.5), [3f32, -3.5], 3.5f32),
        (Clip::Norm(10.0), [3.0, -4.0], 10.0),
        (Clip::GlobalNorm(6.5), [1.5, -2.0], 6.0),
        (Clip::GlobalNorm(20.0), [3.0, -4.0], 12.0),
    ];
    for (clip, first, second) in cases {
        let found = compute(&State::new(), &[], |b| {
            let tensors = [b.vector(&[3f32, -4.0])?, b.scalar(12f32)?, b.scalar(0f32)?];
            clip.apply(b, &tensors)
        });
        let want = [tensor(&[2], &first), tensor(&[], &[second]), tensor(&[], &[0f32])];
        found.iter().zip(&want).for_each(|(got, want)| assert_close(got, want, 1e-6));
    }
}

#[test]
fn steps_are_taken_eagerly_and_inside_a_loop() {
    let (_, adam, _) = methods()[3];
    let step = |b: &mut Builder<'_>, x: Value, w: Value| {
        let (loss, rate) = (formula(b, "Square(Sin(MatMul(x, w)))", &[("x", x), ("w", w)])?, b.scalar(0.125f64)?);
        Optimiser::new(adam, rate).minimise(b, loss, &[])
    };
    for is_eager in [true, false] {
        let state = State::new();
        compute(&state, &[], |b| {
            b.set_eager(is_eager);
            let (x, w, ten) = (b.constant(x())?, b.variable("w", Variable::of(w()))?, b.scalar(10i32)?);
            if is_eager {
                return (0..10).try_for_each(|_| step(b, x, w).map(drop)).map(|()| vec![x]);
            }
            Ok(vec![counted(b, ten, ten, |b, _, same| step(b, x, w).map(|_| same))?])
        });
        assert_tensorflows(&held(&state, "w"), "adam");
    }
}

#[test]
fn an_eager_loop_has_a_gradient() {
    let found = State::new().build(|b| {
        b.set_eager(true);
        let (x, three) = (b.scalar(2f32)?, b.scalar(3i32)?);
        let y = counted(b, three, x, |b, _, h| b.call("Mul", &[h, x]))?;
        let slope = gradients(b, &[y], &[x], &[])?[0];
        b.eval(slope)
    });
    assert_eq!(found.unwrap(), tensor(&[], &[32f32]));
}

#[test]
fn a_refusal_names_its_cause_and_changes_nothing() {
    let built = State::new().build(|b| {
        let (x, two) = (b.variable("x", Variable::new(DType::F32, &[3]))?, b.scalar(2i32)?);
        let (unique, rate) = (b.op_named("distinct", "Unique", &[x], Attrs::new())?, b.scalar(1f32)?);
        let y = counted(b, two, unique, |b, _, h| b.call("Exp", &[h]))?;
        let alias = b.copy(&b.look().node(x)?.clone(), &[], &[])?;
        let shared = b.call("Mul", &[x, alias])?;
        let (before, descent) = (b.look().model().graph.clone(), Optimiser::new(Method::GradientDescent, rate));
        let wild = Optimiser::new(Method::Adam { beta1: 1.5, beta2: 0.9, epsilon: 0.0 }, rate);
        for (outcome, kind, words) in [
            (descent.minimise(b, y, &[x]).map(drop), ErrorKind::Unsupported, "node \"distinct\" (Unique)"),
            (descent.minimise(b, rate, &[x]).map(drop), ErrorKind::InvalidArgument, "depends on no variable"),
            (gradients(b, &[shared], &[x], &[]).map(drop), ErrorKind::Unsupported, "names the same variable"),
            (descent.apply(b, &[(rate, x)]).map(drop), ErrorKind::Shape, "its gradient is float32 []"),
            (descent.apply(b, &[(x, x), (x, x)]).map(drop), ErrorKind::InvalidArgument, "given twice"),
            (descent.apply(b, &[(rate, rate)]).map(drop), ErrorKind::InvalidArgument, "is no variable"),
            (wild.apply(b, &[(x, x)]).map(drop), ErrorKind::InvalidArgument, "beta1: 1.5"),
            (gradients(b, &[y], &[two], &[]).map(drop), ErrorKind::DType, "int32, which has no gradient"),
            (gradients(b, &[x], &[x], &[rate]).map(drop), ErrorKind::Shape, "its weight is"),
        ] {
            let error = outcome.unwrap_err();
            assert!(error.kind() == kind && error.message().contains(words), "{error}");
        }
        Ok(b.look().model().graph == before)
    });
    assert!(built.unwrap());
}

#[test]
fn a_warm_step_through_a_counted_loop_allocates_nothing() {
    let (built, imported) = (State::new(), State::new());
    let gated = built.build(|b| {
        let x = b.placeholder("serving_default_x", DType::F64, PartialShape::new(&[-1, 2]))?;
        let (w, rate) = (b.variable("w", Variable::new(DType::F64, &[5, 9]))?, b.scalar(0.1f64)?);
        let (trips, first) = (formula(b, "size(x, 0)", &[("x", x)])?, b.zeros(DType::F64, &[1, 3])?);
        let text = "gates = Split(1, MatMul(ConcatV2(row(Gather(x, i)), h, 1), w), num_split=3);
            Sigmoid(gates) * h + Sigmoid(gates.1) * Tanh(gates.2)";
        let y = counted(b, trips, first, |b, i, h| formula(b, text, &[("x", x), ("w", w), ("i", i), ("h", h)]))?;
        Optimiser::new(Method::ADAM, rate).minimise(b, y, &[])
    });
    gated.and_then(|_| built.initialise_all()).unwrap();
    imported.import_file(format!("{DATA}/recurrence")).unwrap();
    let scan = imported.build(|b| {
        let y = b.look().value(b.look().model().signatures["serving_default"].outputs["y"].port);
        b.scalar(0.1f64).and_then(|rate| Optimiser::new(Method::ADAM, rate).minimise(b, y, &[]))
    });
    scan.unwrap();
    for (name, state) in [("built", built), ("imported", imported)] {
        let (mut plan, x) = (Plan::new(&state, Request::new().feed("serving_default_x").target("train")), x());
        let mut step = || crate::allocations::counted(|| _ = plan.run(&[x.view()]).unwrap()).0;
        assert!(step() > 0, "the first run compiles");
        assert_eq!([step(), step()][1], 0, "{name}");
    }
}

#[test]
fn a_merge_beside_the_gradients_runs_its_branch_once() {
    let state = crate::sketch::state(
        "x Placeholder dtype=float32; zero 0.; positive Less zero x; sides Switch x positive; taken Identity sides:1
         count VarHandleOp dtype=int32 shape=[]; start 0; init AssignVariableOp count start; one 1
         bump AssignAddVariableOp count one ^taken; square Square taken ^bump; negated Neg sides
         merged Merge negated square; loss AddV2 merged merged",
        &[],
    );
    let slope = state.build(|b| {
        let found = gradients(b, &[b.look().get("loss")?], &[b.look().get("x")?], &[])?;
        b.op_named("slope", "Identity", &found, Attrs::new()).map(drop)
    });
    slope.unwrap();
    crate::sketch::check(&state, "^init", "");
    crate::sketch::check(&state, "x=3. slope merged merged:1", "12 9 1");
    assert_eq!(held(&state, "count"), tensor(&[], &[1i32]));
}
