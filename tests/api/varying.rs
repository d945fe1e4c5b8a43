//! One program serves a range of sizes, and gives what a program for just those sizes gives.

use fastrand::Rng;
use graphstate::graph::{Attrs, Function};
use graphstate::{DType, Plan, Request, Result, State, Tensor};

use crate::allocations::counted;
use crate::onnx::model::Graph;
use crate::programs::{self, Kind, OPEN, Scope};
use crate::sequence_models::{CHANNELS, Stack, noise};
use crate::sketch;
use crate::support::{assert_close, difference, seeds, tensor};

fn run(plan: &mut Plan, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    plan.run(&Vec::from_iter(inputs.iter().map(Tensor::view)))?.to_tensors()
}

/// How a plan that has seen other shapes differs from a new one, if it does.
fn disagreement(ranged: &mut Plan, mut exact: Plan, inputs: &[Tensor], tolerance: f64) -> Option<String> {
    let cause = match (run(ranged, inputs), run(&mut exact, inputs)) {
        (Ok(got), Ok(want)) => got.iter().zip(&want).find_map(|(got, want)| difference(got, want, tolerance))?,
        (Err(_), Err(_)) => return None,
        (got, want) => format!("{:?}, not {:?}", got.err(), want.err()),
    };
    Some(format!("on {:?}: {:.300}", inputs[0].shape(), cause))
}

#[test]
fn random_programs_with_open_sizes() {
    let (mut failures, mut compilations, count) = (String::new(), 0, seeds(60));
    for seed in 0..count {
        let mut rng = Rng::with_seed(seed);
        let ([a, b], c) = (OPEN, rng.usize(1..20));
        let params = [Kind::Matrix(a, b), Kind::Matrix(a, c), Kind::Matrix(1, 1), Kind::Index];
        let mut scope = Scope::new(&mut rng, [a, b, c], 0, &params);
        scope.grow(10);
        let source: Function = scope.finish();
        let mut ranged = Plan::new(&State::new(), source.clone());
        for (turn, [a, b]) in
            [[5, 3], [4, 7], [9, 2], [3, 33], [40, 6], [2, 2], [1, 4], [6, 1], [0, 3], [3, 0]].into_iter().enumerate()
        {
            let mut inputs = [[a, b], [a, c], [1, 1]].map(|shape| programs::noise(&mut rng, &shape, 1.0)).to_vec();
            inputs.push(Tensor::scalar(rng.i32(0..7)).unwrap());
            if let Some(cause) = disagreement(&mut ranged, Plan::new(&State::new(), source.clone()), &inputs, 1e-7) {
                failures += &format!("seed {seed} {cause}\n");
                break;
            }
            compilations += if turn == 5 { ranged.compilations() } else { 0 };
        }
    }
    assert!(failures.is_empty(), "{failures}");
    assert!(compilations <= 3 * count as usize, "{compilations} programs for {count} models on six shapes");
}

#[test]
fn random_sequence_models_with_open_batch_and_length() {
    let mut failures = String::new();
    for seed in 0..seeds(50) {
        let mut stack = Stack::new(seed);
        (0..=seed % 3).for_each(|_| stack.grow());
        let plan = || Plan::new(&stack.load(), Request::new().feed("x").fetch(&stack.top));
        let (mut ranged, mut rng) = (plan(), Rng::with_seed(seed));
        for [batch, length] in [[2, 90], [3, 101], [5, 140], [2, 37], [1, 75], [2, 6], [2, 1], [2, 0], [0, 80]] {
            if let Some(cause) =
                disagreement(&mut ranged, plan(), &[noise(&mut rng, &[batch, CHANNELS, length], 1.0)], 2e-4)
            {
                failures += &format!("seed {seed} {cause}\n  {}\n", stack.lines.join("\n  "));
                break;
            }
        }
    }
    assert!(failures.is_empty(), "{failures}");
}

#[test]
fn no_block_size_allocates_after_one_prepare() {
    let [mut recurrent, mut convolutions] = [0, 1].map(Stack::new);
    recurrent.recur("LSTM", "forward");
    (0..3).for_each(|layer| convolutions.convolve(3, [2 << layer, 0], [1, 1 << layer, 1]));
    let samples = noise(&mut Rng::with_seed(0), &[CHANNELS * 8192], 1.0);
    for stack in [recurrent, convolutions] {
        let mut plan = Plan::new(&stack.load(), Request::new().feed("x").fetch(&stack.top));
        assert!(plan.prepare_up_to(&[(DType::F32, &[1, CHANNELS, 8192])]).unwrap().is_allocation_free);
        // An unoptimised build has no time for them all.
        let sizes = (1..=8192).filter(|size| !cfg!(debug_assertions) || size % 127 == 0 || !(200..8190).contains(size));
        let run = |size: usize| {
            let (shape, values) = ([1, CHANNELS, size], &samples.values::<f32>().unwrap()[..CHANNELS * size]);
            let outputs = plan.run(&[graphstate::TensorView::new(&shape, values).unwrap()]).unwrap();
            assert_eq!(outputs.get(0).unwrap().shape(), shape);
        };
        assert_eq!(counted(|| sizes.for_each(run)).0, 0);
    }
}

/// Runs a model that appends `x` to a cache and sums that, and checks that it allocates nothing up to 300 rows.
fn append_in_place(mut plan: Plan, cache: &str) {
    plan.set_greatest_shape(cache, &[300, 64]).unwrap();
    assert!(plan.prepare(&[(DType::F32, &[1, 64])]).unwrap().is_allocation_free);
    let x = tensor(&[1, 64], &[1f32; 64]);
    let mut step = |rows: usize| {
        assert_eq!(plan.run(&[x.view()]).unwrap().get(0).unwrap().values::<f32>().unwrap(), [rows as f32 * 64.0]);
    };
    assert_eq!(counted(|| (1..=300).for_each(&mut step)).0, 0);
    (301..700).for_each(step);
}

#[test]
fn a_cache_that_is_fed_back_grows_in_place() {
    let graph = Graph::new().input("x", DType::F32, &[1, 64]).input("past", DType::F32, &[-1, 64]);
    let graph =
        graph.node_with("present = Concat(past, x)", Attrs::new().with("axis", 0i64)).node("y = ReduceSum(present)");
    let request = Request::new().feed("x").fetch("y").feed_back("present", "past", Some(tensor::<f32>(&[0, 64], &[])));
    append_in_place(Plan::new(&graph.outputs("y, present").load(19).unwrap(), request), "past");
}

#[test]
fn a_cache_in_a_variable_grows_in_place() {
    let text =
        "x Placeholder; cache VarHandleOp dtype=float32 shape=[-1,64]; past ReadVariableOp cache; zero 0; all [0,1]
                present ConcatV2 past x zero; keep AssignVariableOp cache present; y Sum present all ^keep";
    let state = sketch::state(text, &[]);
    state.variables().put("cache", tensor::<f32>(&[0, 64], &[]));
    append_in_place(Plan::new(&state, Request::new().feed("x").fetch("y")), "cache");
}

#[test]
fn a_cache_that_a_loop_carries_compiles_once() {
    let cond = sketch::function("i Arg; n Arg; cache Arg; go Less i n", "go", &[]);
    let text = "i Arg; n Arg; cache Arg; one 1; axis [0]; zero 0; j AddV2 i one; row Mean cache axis keep_dims=true
                half 0.5; next AddV2 row half; longer ConcatV2 cache next zero";
    let body = sketch::function(text, "j n longer", &[]);
    let text = "n Arg; x Arg; zero 0; w While zero n x cond=cond body=body";
    let source = sketch::function(text, "w:2", &[("cond", cond), ("body", body)]);
    let mut plan = Plan::new(&State::new(), Function::clone(&source));
    for trips in [3, 200, 0, 50] {
        let mut column = vec![1f32];
        (0..trips).for_each(|_| column.push(column.iter().sum::<f32>() / column.len() as f32 + 0.5));
        let got = run(&mut plan, &[Tensor::scalar(trips).unwrap(), tensor(&[1, 2], &[1f32; 2])]).unwrap();
        assert_close(&got[0], &tensor(&[column.len(), 2], &Vec::from_iter(column.iter().flat_map(|&x| [x; 2]))), 1e-4);
    }
    assert_eq!(plan.compilations(), 1);
}

#[test]
fn a_put_does_the_work_for_a_prepared_plan() {
    let state = sketch::state(
        "x Placeholder; w VarHandleOp dtype=float32 shape=[40,40]; r ReadVariableOp w; y MatMul x r",
        &[],
    );
    let filled = |rows: usize, value: f32| tensor(&[rows, 40], &vec![value; rows * 40]);
    state.variables().put("w", filled(40, 1.0));
    let mut plan = Plan::new(&state, Request::new().feed("x").fetch("y"));
    plan.prepare_up_to(&[(DType::F32, &[9, 40])]).unwrap();
    for rows in [3, 9, 1, 4] {
        state.variables().put("w", filled(40, rows as f32));
        let (x, want) = (filled(rows, 1.0), filled(rows, rows as f32 * 40.0));
        assert_eq!(counted(|| assert_eq!(plan.run(&[x.view()]).unwrap().get(0).unwrap().bytes(), want.bytes())).0, 0);
    }
}
