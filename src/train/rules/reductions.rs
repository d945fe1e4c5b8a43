//! Reductions, scans, segments, searches and softmaxes. Elements that tie for an extreme share its gradient.

pub const RULES: &[&str] = &[
    "Sum(x, axes) -> BroadcastTo(spread(g, x, axes), shape(x))",
    "Mean(x, axes) -> BroadcastTo(spread(g, x, axes) / like(FloorDiv(count(x), Maximum(count(z), 1)), g), shape(x))",
    "Max|Min(x, axes) -> hit = like(x == spread(z, x, axes), g);
        hit * (spread(g, x, axes) / Sum(hit, axes, keep_dims=true))",
    // The product of the other elements, from running products with the reduced axes in front. Nothing is divided.
    "Prod(x, axes) -> order = TopKV2(int(reduced(x, axes)), rank(x)).1; moved = Transpose(conj(x), order);
        table = Reshape(moved, [FloorDiv(count(x), Maximum(count(z), 1)), count(z)]);
        others = Cumprod(table, 0, exclusive=true) * Cumprod(table, 0, exclusive=true, reverse=true);
        spread(g, x, axes) * Transpose(Reshape(others, shape(moved)), InvertPermutation(order))",
    "EuclideanNorm(x, axes) -> x * spread((is_complex(x) ? 0.5 * (g + Conj(g)) : g) / z, x, axes)",
    "L2Loss(x) -> g * x",
    "Cumsum(x, axis) -> Cumsum@(g, axis, reverse=!$reverse)",
    // The first zero cannot be divided out, so it is replaced with one. Behind it every gradient is zero.
    "Cumprod(x, axis) -> first = x == 0 & Cumsum(int(x == 0), axis, reverse=$reverse) == 1;
        past = Cumsum@(g * conj(Cumprod@(where(first, 1, x), axis)), axis, reverse=!$reverse);
        where(first, past, DivNoNan(Cumsum@(g * conj(z), axis, reverse=!$reverse), conj(x)))",
    // The positive and the negative gradients are summed apart, each as logarithms.
    "CumulativeLogsumexp(x, axis) -> logs = Log(where(g == 0, 1, Abs(g))) - z;
        Exp(x + CumulativeLogsumexp@(where(g > 0, logs, -1e30), axis, reverse=!$reverse))
        - Exp(x + CumulativeLogsumexp@(where(g < 0, logs, -1e30), axis, reverse=!$reverse))",
    "SegmentSum(x, ids) -> Gather(g, ids)",
    "SegmentSumV2|UnsortedSegmentSum(x, ids) -> picked(g, ids)",
    "SegmentMean(x, ids) -> Gather(g, ids) / Gather(UnsortedSegmentSum(OnesLike(x), ids, size(z, 0)), ids)",
    "SegmentMax|SegmentMin|SegmentMaxV2|SegmentMinV2|UnsortedSegmentMax|UnsortedSegmentMin(x, ids) ->
        hit = like(x == picked(z, ids), g); hit * picked(g / Maximum(UnsortedSegmentSum(hit, ids, size(z, 0)), 1), ids)",
    "SegmentProd|SegmentProdV2|UnsortedSegmentProd(x, ids) -> n = size(z, 0); zero = int(x == 0);
        safe = where(x == 0, 1, conj(x)); rest = picked(g * UnsortedSegmentProd(safe, ids, n), ids) / safe;
        where(picked(UnsortedSegmentSum(zero, ids, n), ids) > zero, 0, rest)",
    "SparseSegmentSum|SparseSegmentSumWithNumSegments(x, at, ids) -> SparseSegmentSumGrad(g, at, ids, size(x, 0))",
    "SparseSegmentMean|SparseSegmentMeanWithNumSegments(x, at, ids) -> SparseSegmentMeanGrad(g, at, ids, size(x, 0))",
    "SparseSegmentSqrtN|SparseSegmentSqrtNWithNumSegments(x, at, ids) -> SparseSegmentSqrtNGrad(g, at, ids, size(x, 0))",
    "SparseSegmentSumGrad(d, at, ids) -> SparseSegmentSumWithNumSegments(g, at, ids, size(d, 0))",
    "SparseSegmentMeanGrad(d, at, ids) -> SparseSegmentMeanWithNumSegments(g, at, ids, size(d, 0))",
    "SparseSegmentSqrtNGrad(d, at, ids) -> SparseSegmentSqrtNWithNumSegments(g, at, ids, size(d, 0))",
    "TopK|TopKV2(x) -> starts = column(numbered(upto(shape(x), -1), 0) * size(x, -1));
        Reshape(UnsortedSegmentSum(g, starts + int(z1), count(x)), shape(x))",
    "NthElement(x) -> hit = like(x == column(z), g); hit * column(g / Sum(hit, -1))",
    "Softmax(x) -> softmax_gradient(g, z)",
    "LogSoftmax(x) -> g - Sum(g, -1, keep_dims=true) * Exp(z)",
    // As in TensorFlow, each row of labels is taken to sum to one.
    "SoftmaxCrossEntropyWithLogits(x, labels) -> dx = column(g) * z1; dl = -column(g) * LogSoftmax(x);
        unbroadcast(has_g1 ? dx + softmax_gradient(g1, Softmax(x)) : dx, x), unbroadcast(has_g1 ? dl - g1 : dl, labels)",
    "SparseSoftmaxCrossEntropyWithLogits(x) -> dx = column(g) * z1; has_g1 ? dx + softmax_gradient(g1, Softmax(x)) : dx",
];
