//! One program of array ops serves sizes that vary, whether the feeds' shapes or their values decide them.

use graphstate::builder::Variable;
use graphstate::tensor::PartialShape;
use graphstate::train::formula;
use graphstate::{DType, Plan, Request, Result, State, Tensor};

use crate::support::{assert_close, tensor};

/// A matrix `x` of `n` rows of 4, a row number `ids` for each, and a count `k` that is at most `n`.
fn feeds(n: usize) -> [Tensor; 3] {
    let mut rng = fastrand::Rng::with_seed(n as u64);
    let x: Vec<f32> = (0..n * 4).map(|_| rng.f32() - 0.5).collect();
    let ids: Vec<i32> = (0..n).map(|_| rng.i32(0..n.min(4) as i32)).collect();
    [tensor(&[n, 4], &x), tensor(&[n], &ids), tensor(&[], &[rng.i32(0..=n as i32)])]
}

/// A plan for a formula of those feeds and of `n`; or, if it `trains`, for its gradient by a scale of `x`.
fn plan(text: &'static str, trains: bool) -> Result<Plan> {
    let state = State::new();
    let request = state.build(|b| {
        let mut x = b.placeholder("x", DType::F32, PartialShape::new(&[-1, 4]))?;
        let ids = b.placeholder("ids", DType::I32, PartialShape::new(&[-1]))?;
        let k = b.placeholder("k", DType::I32, PartialShape::new(&[]))?;
        let n = formula(b, "size(x, 0)", &[("x", x)])?;
        if trains {
            let w = b.variable("w", Variable::of(tensor(&[4], &[1f32, 2.0, -1.0, 0.5])))?;
            x = b.call("Mul", &[x, w])?;
        }
        let mut y = formula(b, text, &[("x", x), ("ids", ids), ("k", k), ("n", n)])?;
        if trains {
            let loss = b.call("Sin", &[y])?;
            let w = b.look().get("w")?;
            y = graphstate::train::gradients(b, &[loss], &[w], &[])?[0];
        }
        b.rename("y", y)?;
        Ok(Request::new().feed("x").feed("ids").feed("k").fetch("y"))
    });
    state.initialise_all()?;
    Ok(Plan::new(&state, request?))
}

fn run(plan: &mut Plan, n: usize) -> Result<Tensor> {
    Ok(plan.run(&feeds(n).each_ref().map(Tensor::view))?.to_tensors()?.remove(0))
}

/// What is wrong with the one plan that runs a formula on many sizes, if anything.
fn fault(text: &'static str, trains: bool) -> Option<String> {
    let mut ranged = match plan(text, trains) {
        Ok(plan) => plan,
        Err(error) => return Some(format!("{text}: {error}")),
    };
    let mut counts = Vec::new();
    for n in [5, 6, 7, 9, 12, 8, 31, 0, 1, 2] {
        match (run(&mut ranged, n), plan(text, trains).and_then(|mut fresh| run(&mut fresh, n))) {
            (Ok(got), Ok(want)) if crate::support::difference(&got, &want, 1e-5).is_none() => {}
            (Err(got), Err(want)) if n < 5 && got.kind() == want.kind() => {}
            (got, want) => return Some(format!("{text} at {n}: {got:?}, not {want:?}")),
        }
        counts.push(ranged.compilations());
    }
    (counts[6] > counts[1]).then(|| format!("{text} compiles {counts:?}"))
}

fn check(texts: &[&'static str], trains: bool) {
    let faults: Vec<String> = texts.iter().filter_map(|text| fault(text, trains)).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

const SHAPE_DRIVEN: &[&str] = &[
    "Reshape(x, [-1, 2])",
    "Reshape(x, [n, -1, 2])",
    "Reshape(Transpose(x, [1, 0]), [2, n * 2])",
    "Squeeze(ExpandDims(x, 1), squeeze_dims=[1])",
    "BroadcastTo(Sum(x, 0), [n + 1, 4])",
    "ReverseV2(x, [0])",
    "StridedSlice(x, [1], [-1], [2])",
    "StridedSlice(x, [-2], [0], [-3], end_mask=1)",
    "item(x, -1)",
    "Slice(x, [1, 1], [n - 2, -1])",
    "ConcatV2(x, x * x, 0)",
    "Pack(x, x, axis=1)",
    "Pad(x, Reshape([1, n, 0, 2], [2, 2]))",
    "MirrorPad(x, Reshape([1, n - 1, 0, 2], [2, 2]), mode='REFLECT')",
    "Tile(x, [2, n])",
    "Roll(x, [3], [0])",
    "Gather(x, Range(n - 1, -1, -2))",
    "Gather(x, ids)",
    "MatrixBandPart(MatMul(x, x, transpose_b=true), -1, 0)",
    "MatrixDiagPart(MatrixDiag(Sum(x, 1)) + 1)",
    "Einsum(x, x, equation='ab,cb->ca')",
    "Softmax(Transpose(x, [1, 0]))",
    "x - Mean(x, 0)",
    "Max(x, 0) * Prod(x, 0)",
    "Cumsum(x, 0, exclusive=true) + Cumsum(x, 0, reverse=true)",
    "BiasAdd(x, Sum(x, 0))",
    "SparseSoftmaxCrossEntropyWithLogits(x, ids)",
    "UnsortedSegmentSum(x, ids, n)",
    "TensorScatterAdd(x, column(ids), x)",
    "TopKV2(Transpose(x, [1, 0]), 2)",
    "MatrixInverse(Reshape(x, [n, 2, 2]) * 0.1 + MatrixDiag(Fill([2], like(1, x))))",
];

const DATA_DRIVEN: &[&str] = &[
    "GatherNd(x, Where(x > 0)) * 2",
    "Mean(Gather(x, flat(Where(Sum(x, 1) > 0))), 1)",
    "Gather(x, Unique(ids)) + 1",
    "TopKV2(Transpose(x, [1, 0]), k) * 2",
    "StridedSlice(x, [k], [-1], [1]) * 2",
    "StridedSlice(x, [-1], [0], [-1 - k]) * 2",
    "Slice(x, [0, 0], [k, -1]) * 2",
    "Gather(x, Range(0, k, 1)) + Fill([k, 1], like(2, x))",
    "DynamicPartition(x, ids, num_partitions=4).1 * 2",
    "SegmentSum(x, Cumsum(Minimum(ids, 1), 0)) * 2",
    "Pad(x, Reshape([k, 0, 0, 1], [2, 2])) * 2",
    "TensorStridedSliceUpdate(x, [0, 1], [k, 3], [1, 1], like(7, x)) * 2",
];

#[test]
fn the_shapes_of_the_feeds_vary() {
    check(SHAPE_DRIVEN, false);
    check(
        &[
            "OneHot(ids, n, 1., 0.)",
            "ReverseSequence(x, Cast(ids, DstT=int64), seq_dim=1)",
            "StatelessRandomNormal([n], Cast([1, 2], DstT=int64))",
        ],
        false,
    );
}

#[test]
fn the_values_of_the_feeds_decide_sizes() {
    check(DATA_DRIVEN, false);
    let others = [
        "StringLength(StringSplitV2(AsString(flat(x)), ReduceJoin(AsString([1]), [0])).1) + 1",
        "RaggedRange(0, ids, 1).1 * 2",
        "at = Where(x > 0); SparseReorder(at, GatherNd(x, at), Cast(shape(x), DstT=int64)).1 * 2",
        "ListDiff(Range(0, n, 1), ids) * 2",
        "Bincount(ids, k, Sum(x, 1)) * 2",
    ];
    check(&others, false);
}

#[test]
fn gradients_serve_batches_of_any_size() {
    check(SHAPE_DRIVEN, true);
}

#[test]
fn a_size_that_the_run_finds_wrong_is_named() {
    let mut plan = plan("TopKV2(x, k + 5)", false).unwrap();
    let [x, ids, _] = feeds(3);
    let error = plan.run(&[x.view(), ids.view(), tensor(&[], &[2]).view()]).err().unwrap();
    assert!(error.message().contains("k is 7, but a row has 4 elements"), "{error}");
    let top = plan.run(&[x.view(), ids.view(), tensor(&[], &[-5]).view()]).unwrap().to_tensors().unwrap();
    assert_close(&top[0], &tensor::<f32>(&[3, 0], &[]), 0.0);
}
