//! Built loops and branches, eager mode and custom ops.

use graphstate::builder::{Builder, Value, Variable};
use graphstate::graph::Attrs;
use graphstate::tensor::PartialShape;
use graphstate::{DType, Error, ErrorKind, Plan, Request, Result, State, ops};

use crate::support::{assert_fails, fetch, tensor};

/// Runs `body` `trips` times on `initial`.
fn repeat(
    b: &mut Builder<'_>,
    trips: i32,
    initial: &[Value],
    body: impl FnOnce(&mut Builder<'_>, Value, &[Value]) -> Result<Vec<Value>>,
) -> Result<Vec<Value>> {
    let (zero, one, trips) = (b.scalar(0)?, b.scalar(1)?, b.scalar(trips)?);
    let step =
        |b: &mut Builder<'_>, own: &[Value]| Ok([body(b, own[0], &own[1..])?, vec![b.call("AddV2", &[own[0], one])?]]);
    let ends = b.while_loop(
        &[&[zero], initial].concat(),
        |b, own| b.call("Less", &[own[0], trips]),
        |b, own| step(b, own).map(|[rest, count]| [count, rest].concat()),
    )?;
    Ok(ends)
}

fn numbers(b: &Builder<'_>, value: Value) -> Vec<f64> {
    b.eval(value).unwrap().view().to_f64s().unwrap()
}

/// Runs a test in graph mode and in eager mode.
fn in_both_modes(test: impl Fn(&mut Builder<'_>) -> Result<()>) {
    for is_eager in [false, true] {
        let result = State::new().build(|b| {
            b.set_eager(is_eager);
            test(b)
        });
        result.unwrap();
    }
}

#[test]
fn loop_variables_change_at_once() {
    in_both_modes(|b| {
        let start = [b.scalar(0i64)?, b.scalar(1i64)?];
        let ends = repeat(b, 10, &start, |b, _, own| Ok(vec![own[1], b.call("AddV2", own)?]))?;
        assert_eq!([numbers(b, ends[1]), numbers(b, ends[2])], [[55.0], [89.0]]);
        Ok(())
    });
}

#[test]
fn nested_bodies_use_outer_values() {
    in_both_modes(|b| {
        let (start, step) = (b.scalar(0f32)?, b.scalar(10f32)?);
        let ends = repeat(b, 4, &[start], |b, trip, own| {
            let ends = repeat(b, 2, own, |b, _, own| {
                b.case(trip, 3, |b, branch| {
                    Ok(vec![if branch == 1 { own[0] } else { b.call("AddV2", &[own[0], step])? }])
                })
            })?;
            Ok(vec![ends[1]])
        })?;
        assert_eq!(numbers(b, ends[1]), [60.0]);
        Ok(())
    });
}

#[test]
fn lists_pass_through_loops_and_growing_shapes_widen() {
    in_both_modes(|b| {
        let (shape, three, start) = (b.vector(&[1])?, b.scalar(3)?, b.vector(&[1f32])?);
        let element = || Attrs::new().with("element_dtype", DType::F32);
        let list = b.op("TensorListReserve", &[shape, three], element())?;
        let ends = repeat(b, 3, &[list, start], |b, trip, own| {
            let (axis, axes) = (b.scalar(0)?, b.vector(&[0])?);
            let sum = b.op("Sum", &[own[1], axes], Attrs::new().with("keep_dims", true))?;
            Ok(vec![b.call("TensorListSetItem", &[own[0], trip, sum])?, b.call("ConcatV2", &[own[1], sum, axis])?])
        })?;
        let stacked = b.call("TensorListStack", &[ends[1], shape])?;
        assert_eq!((numbers(b, stacked), numbers(b, ends[2])), (vec![1.0, 2.0, 4.0], vec![1.0, 1.0, 2.0, 4.0]));
        let shapes = [stacked, ends[2]].map(|value| b.shape(value).unwrap().to_string());
        assert_eq!(shapes, if b.look().is_eager() { ["[3,1]", "[4]"] } else { ["[?,1]", "[?]"] });
        Ok(())
    });
}

#[test]
fn a_body_runs_its_effects_in_the_order_written() {
    let state = State::new();
    let build = state.build(|b| {
        let (zero, one, two) = (b.scalar(0f32)?, b.scalar(1f32)?, b.scalar(2f32)?);
        let ends = repeat(b, 3, &[zero], |b, trip, own| {
            let v = b.variable("v", Variable::of(tensor(&[], &[0f32])))?;
            let before = b.call("AddV2", &[own[0], v])?;
            b.assign_add(v, one)?;
            let is_later = b.scalar(0).and_then(|zero| b.call("Greater", &[trip, zero]))?;
            let double =
                |b: &mut Builder<'_>| b.call("Mul", &[v, two]).and_then(|twice| b.assign(v, twice)).map(|_| vec![]);
            b.cond(is_later, double, |_| Ok(vec![]))?;
            Ok(vec![b.call("AddV2", &[before, v])?])
        })?;
        b.op_named("sum", "Identity", &[ends[1]], Attrs::new())
    });
    build.and_then(|_| state.initialise_all()).unwrap();
    // The trips take v from 0 to 1, to 4 and to 10.
    assert_eq!((fetch(&state, "sum"), fetch(&state, "v")), (vec![20.0], vec![10.0]));
}

#[test]
fn only_the_taken_branch_asserts() {
    let state = State::new();
    let build = state.build(|b| {
        let (flag, never, one) =
            (b.placeholder("flag", DType::Bool, PartialShape::new(&[]))?, b.scalar(false)?, b.scalar(1)?);
        let results = b.cond(flag, |b| b.call("Assert", &[never, one]).map(|_| vec![one]), |_| Ok(vec![one]))?;
        b.put("result", results[0])
    });
    build.unwrap();
    let mut plan = Plan::new(&state, Request::new().feed("flag").fetch("result"));
    assert!(plan.run(&[tensor(&[], &[false]).view()]).is_ok());
    assert_fails(plan.run(&[tensor(&[], &[true]).view()]), ErrorKind::Failed, "assertion");
}

#[test]
fn blocks_that_do_not_fit_are_refused() {
    let test = State::new().build(|b| {
        let (flag, x, i) = (b.scalar(true)?, b.scalar(1f32)?, b.scalar(1)?);
        assert_fails(b.cond(flag, |_| Ok(vec![x]), |_| Ok(vec![i])), ErrorKind::DType, "float32 in one branch");
        assert_fails(b.cond(flag, |_| Ok(vec![x]), |_| Ok(vec![])), ErrorKind::Graph, "returns 1");
        assert_fails(b.cond(x, |_| Ok(vec![]), |_| Ok(vec![])), ErrorKind::DType, "must be bool");
        assert_fails(b.while_loop(&[x], |_, _| Ok(flag), |_, _| Ok(vec![i])), ErrorKind::DType, "loop variable 0");
        assert_eq!((b.depth(), b.look().nodes().len()), (0, 3));
        let mut inner = x;
        b.cond(flag, |b| b.call("Neg", &[x]).inspect(|own| inner = *own).map(|own| vec![own]), |_| Ok(vec![x]))?;
        assert_fails(b.call("Neg", &[inner]), ErrorKind::InvalidId, "has ended");
        (0..graphstate::limits::NESTING).try_for_each(|_| b.begin_cond(flag))?;
        assert_fails(b.begin_cond(flag), ErrorKind::Limit, "nest");
        Ok(())
    });
    test.unwrap();
}

#[test]
fn eager_ops_run_once_as_they_are_added() {
    let test = State::new().build(|b| {
        let earlier = b.vector(&[1f32, 2.0]).and_then(|x| b.call("Neg", &[x]))?;
        b.set_eager(true);
        assert_fails(b.placeholder("x", DType::F32, PartialShape::unknown()), ErrorKind::InvalidArgument, "eager");
        let v = b.variable("v", Variable::of(tensor(&[2], &[10f32, 20.0])))?;
        let before = b.call("Square", &[v])?;
        for _ in 0..3 {
            b.assign_add(v, earlier)?;
        }
        assert_eq!([numbers(b, before), numbers(b, v)], [[100.0, 400.0], [7.0, 14.0]]);
        let table = b.constant(tensor(&[2, 3], &[1, 2, 3, 4, 5, 6]))?;
        assert!(b.eval(table.output(1)).is_err());
        for (axis, sums) in [(0, &[5.0, 7.0, 9.0][..]), (1, &[6.0, 15.0])] {
            let sum = b.scalar(axis).and_then(|axis| b.call("Sum", &[table, axis]))?;
            assert_eq!((numbers(b, sum), b.shape(sum)?), (sums.into(), PartialShape::new(&[sums.len() as i64])));
        }
        let shape = b.sizes(&[4])?;
        let draws =
            [b.random("RandomUniform", DType::F32, shape, 1)?, b.random("RandomUniform", DType::F32, shape, 1)?];
        assert!(numbers(b, draws[0]) == numbers(b, draws[0]) && numbers(b, draws[0]) != numbers(b, draws[1]));
        let (zero, nodes) = (b.scalar(0)?, b.look().nodes().len());
        assert_fails(b.call("FloorDiv", &[table, zero]), ErrorKind::Failed, "zero");
        assert_eq!(b.look().nodes().len(), nodes);
        b.set_eager(false);
        b.assign_add(v, earlier)?;
        assert_eq!(numbers(b, v), [7.0, 14.0]);
        Ok(())
    });
    test.unwrap();
}

#[test]
fn rewinding_keeps_an_eager_loop_small_and_forks_apart() {
    let state = State::new();
    let start = state.build(|b| {
        b.set_eager(true);
        Ok((b.variable("v", Variable::of(tensor(&[], &[0f32])))?, b.scalar(1f32)?, b.look().nodes().len()))
    });
    let (v, one, size) = start.unwrap();
    let step =
        |state: &State| state.build(|b| b.assign_add(v, one).and_then(|new| b.rewind(size).map(|()| new))).unwrap();
    let dropped = step(&state);
    let fork = state.fork().unwrap();
    (0..200).for_each(|_| _ = step(&state));
    step(&fork);
    assert_eq!((fetch(&state, "v"), fetch(&fork, "v"), state.model().graph.len()), (vec![201.0], vec![2.0], size));
    state.build(|b| b.assign_add(v, one)).unwrap();
    assert_fails(state.build(|b| b.eval(dropped)), ErrorKind::InvalidId, "dropped");
    assert_fails(state.build(|b| b.rewind(0)), ErrorKind::InvalidArgument, "variable");
}

#[test]
fn a_custom_op_runs_in_the_hosts_floating_point_mode() {
    let shapes = |inputs: &[(DType, graphstate::tensor::Shape)]| match inputs[0].0 {
        DType::F32 => Ok(inputs.to_vec()),
        other => Err(Error::new(ErrorKind::DType, format!("it cannot halve {other}"))),
    };
    let halve = |inputs: &[graphstate::TensorView<'_>], outputs: &mut [ops::Output<'_>]| {
        outputs[0].values::<f32>()?.iter_mut().zip(inputs[0].values::<f32>()?).for_each(|(y, x)| *y = x * 0.5);
        Ok(())
    };
    ops::register("Halve", 1, 1, shapes, halve).unwrap();
    assert_fails(ops::register("Halve", 1, 1, shapes, halve), ErrorKind::AlreadyExists, "Halve");
    assert_fails(ops::register("Neg", 1, 1, shapes, halve), ErrorKind::AlreadyExists, "Neg");
    in_both_modes(|b| {
        let (x, i) = (b.vector(&[8.0, f32::MIN_POSITIVE])?, b.scalar(1)?);
        let ends = repeat(b, 2, &[x], |b, _, own| Ok(vec![b.call("Halve", own)?]))?;
        assert_eq!(b.eval(ends[1])?, tensor(&[2], &[2.0, f32::MIN_POSITIVE / 4.0]));
        assert_fails(b.call("Halve", &[i]), ErrorKind::DType, "cannot halve int32");
        Ok(())
    });
}

#[test]
fn an_eager_loop_never_assigns_twice() {
    let test = State::new().build(|b| {
        b.set_eager(true);
        let (v, one) = (b.variable("v", Variable::of(tensor(&[], &[0f32])))?, b.scalar(1f32)?);
        let (shape, two) = (b.vector::<i32>(&[])?, b.scalar(2)?);
        let list = b.op("TensorListReserve", &[shape, two], Attrs::new().with("element_dtype", DType::F32))?;
        let ends = repeat(b, 2, &[list], |b, trip, own| {
            let new = b.assign_add(v, one)?;
            Ok(vec![b.call("TensorListSetItem", &[own[0], trip, new])?])
        })?;
        assert_fails(b.call("TensorListStack", &[ends[1], shape]), ErrorKind::Unsupported, "run again");
        assert_eq!(numbers(b, v), [2.0]);
        Ok(())
    });
    test.unwrap();
}
