//! A run that writes a part of a variable costs that part, and still assigns all or nothing.

use graphstate::builder::{Builder, Initialiser, Value, Variable};
use graphstate::graph::Attrs;
use graphstate::tensor::PartialShape;
use graphstate::train::{Clip, Method, Optimiser, formula, gradients};
use graphstate::{DType, Limit, Plan, Request, Result, State, Tensor};

use crate::support::{assert_close, tensor};

const ROWS: usize = 1 << 14;
const WIDTH: usize = 64;

/// Writes to `v`, and perhaps its `slot`, of the 4 `rows` at `ids`. `k` is the first of those, and `one` a scalar.
const WRITES: &[&str] = &[
    "ResourceScatterUpdate(v, ids, rows + one)",
    "ResourceScatterAdd(v, ids, rows)",
    "ResourceScatterMul(v, ids, rows + one)",
    "ResourceScatterMax(v, ids, rows + one)",
    "ResourceScatterNdSub(v, column(ids), rows)",
    "ResourceScatterNdAdd(v, Pack(ids, ids, axis=1), Sum(rows, 1))",
    "ResourceStridedSliceAssign(v, [k], [k + 4], [1], rows + one)",
    "ResourceStridedSliceAssign(v, [0, k], [0, k + 1], [1, 1], one + one, begin_mask=1, end_mask=1, shrink_axis_mask=2)",
    "ResourceStridedSliceAssign(v, [8, 60], [0, 1], [-2, -3], one + one)",
    "AssignVariableOp(v, XlaDynamicUpdateSlice(v, rows + one, [k, 0]))",
    "ResourceSparseApplyAdagrad(v, slot, one, rows, ids)",
    "ResourceSparseApplyMomentum(v, slot, one, rows, ids, one)",
    "ResourceSparseApplyProximalGradientDescent(v, one, one, one, rows, ids)",
];

/// A state with such a `write`, and a `check` after it that fails unless the feed `passes` is true.
fn writer(text: &'static str, dtype: DType, height: usize) -> State {
    let state = State::new();
    let built = state.build(|b| {
        let mut names = Vec::new();
        for name in ["v", "slot"] {
            let table = Variable::new(dtype, &[height, WIDTH]).initialiser(Initialiser::Fill(1.0));
            names.push((name, b.variable(name, table)?));
        }
        let ids = b.placeholder("ids", DType::I32, PartialShape::new(&[4]))?;
        let k = formula(b, "item(ids, 0)", &[("ids", ids)])?;
        names.extend([
            ("ids", ids),
            ("k", k),
            ("rows", b.fill(dtype, &[4, WIDTH], 1.0)?),
            ("one", b.number(dtype, 1.0)?),
        ]);
        let write = formula(b, text, &names)?;
        let passes = b.placeholder("passes", DType::Bool, PartialShape::new(&[]))?;
        let written = b.after(&[write], |b| b.call("ResourceGather", &[names[0].1, k]))?;
        b.op_named("check", "Assert", &[passes, written], Attrs::new())
    });
    built.unwrap_or_else(|error| panic!("{text}: {error}"));
    state.initialise_all().unwrap();
    state
}

fn plan(state: &State) -> Plan {
    Plan::new(state, Request::new().feed("ids").feed("passes").target("check"))
}

fn step(plan: &mut Plan, passes: bool) -> Result<()> {
    plan.run(&[tensor(&[4], &[3, 9, 3, 5]).view(), tensor(&[], &[passes]).view()]).map(drop)
}

/// The elements of the first rows of `v`.
fn head(state: &State) -> Vec<f64> {
    let table = state.variables().get("v").unwrap();
    table.view().part(0, &[16 * WIDTH]).unwrap().to_f64s().unwrap()
}

#[test]
fn a_write_takes_no_second_copy_and_a_failed_one_is_undone() {
    let mut faults = Vec::new();
    for (text, dtype) in WRITES.iter().flat_map(|text| [(text, DType::F32), (text, DType::F16)]) {
        let (large, small) = (writer(text, dtype, ROWS), writer(text, dtype, 16));
        let before = head(&large);
        // A table that no optimiser trains is stream state, whose first value is kept for a reset.
        let tables = if text.contains("Apply") { 0 } else { 1 };
        let bytes = ROWS * WIDTH * dtype.size();
        large.set_limit(Limit::Memory, large.memory_used() + tables * bytes + bytes / 2).unwrap();
        let mut lent = plan(&large);
        let failed = step(&mut lent, false).unwrap_err();
        let is_undone = head(&large) == before;
        let outcome = step(&mut lent, true).and_then(|()| step(&mut lent, true));
        (0..2).for_each(|_| step(&mut plan(&small), true).unwrap());
        if !(failed.message().contains("assertion") && is_undone && outcome.is_ok()) {
            faults.push(format!("{text} of {dtype}: {failed}, {is_undone}, {outcome:?}"));
        } else if head(&large) == before || head(&large) != head(&small) {
            faults.push(format!("{text} of {dtype} gives other values"));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn forks_and_readers_see_only_whole_runs() {
    let state = writer(WRITES[1], DType::F16, ROWS);
    let is_whole = |state: &State| {
        let head = head(state);
        let runs = head[9 * WIDTH] - 1.0;
        let expected = |row: usize| 1.0 + runs * [3, 9, 3, 5].iter().filter(|&&id| id == row).count() as f64;
        head.iter().enumerate().all(|(at, &value)| value == expected(at / WIDTH))
    };
    let fork = state.fork().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut plan = plan(&state);
            (0..300).for_each(|run| assert_eq!(step(&mut plan, run % 3 > 0).is_ok(), run % 3 > 0));
        });
        (0..100).for_each(|_| assert!(is_whole(&state) && is_whole(&state.fork().unwrap())));
    });
    assert_eq!((head(&state)[9 * WIDTH], head(&fork)[9 * WIDTH]), (201.0, 1.0));
}

/// A table of this shape, and a loss that looks up the fed `ids` in it twice.
fn embedding(b: &mut Builder<'_>, shape: [usize; 2]) -> Result<[Value; 2]> {
    let v = b.variable("v", Variable::new(DType::F32, &shape).initialiser(Initialiser::Fill(0.5)))?;
    let ids = b.placeholder("ids", DType::I32, PartialShape::new(&[-1, 2]))?;
    let text = "Sin(Gather(v, ids)) * ResourceGather(v, ids + 1)";
    Ok([v, formula(b, text, &[("v", v), ("ids", ids)])?])
}

fn train(state: &State) -> Result<()> {
    state.initialise_all()?;
    let mut plan = Plan::new(state, Request::new().feed("ids").target("train"));
    let batches = [&[3, 4, 3, 0][..], &[6, 6], &[], &[1, 2, 3, 3, 3, 5]];
    batches.iter().try_for_each(|ids| plan.run(&[tensor(&[ids.len() / 2, 2], ids).view()]).map(drop))
}

#[test]
fn a_step_on_the_gathered_rows_is_the_dense_step() {
    for method in [Method::GradientDescent, Method::ADAGRAD, Method::ADAM] {
        for clip in [None, Some(Clip::Value(0.7)), Some(Clip::GlobalNorm(1.0))] {
            let [by_rows, dense]: [Tensor; 2] = [true, false].map(|minimises| {
                let state = State::new();
                let built = state.build(|b| {
                    let [v, loss] = embedding(b, [9, 3])?;
                    let optimiser = Optimiser { clip, ..Optimiser::new(method, b.scalar(0.1f32)?) };
                    if minimises {
                        return optimiser.minimise(b, loss, &[]);
                    }
                    let gradient = gradients(b, &[loss], &[v], &[])?[0];
                    optimiser.apply(b, &[(gradient, v)])
                });
                built.and_then(|_| train(&state)).unwrap();
                state.variables().get("v").unwrap()
            });
            assert_close(&by_rows, &dense, 1e-6);
        }
    }
}

#[test]
fn training_a_large_embedding_takes_no_dense_gradient() {
    const BYTES: usize = 49_152_000;
    for (method, tables) in [(Method::GradientDescent, 1), (Method::ADAGRAD, 2)] {
        let state = State::new();
        let built = state.build(|b| {
            let [_, loss] = embedding(b, [BYTES / 4 / WIDTH, WIDTH])?;
            Optimiser::new(method, b.scalar(0.1f32)?).minimise(b, loss, &[])
        });
        built.unwrap();
        state.initialise_all().unwrap();
        assert!(state.memory_used() < tables * BYTES + (1 << 20));
        state.set_limit(Limit::Memory, tables * BYTES + (1 << 20)).unwrap();
        let mut plan = Plan::new(&state, Request::new().feed("ids").target("train"));
        plan.run(&[tensor(&[1, 2], &[3, 4]).view()]).unwrap();
        assert!(head(&state)[3 * WIDTH] < 0.5 && head(&state)[0] == 0.5);
    }
}
