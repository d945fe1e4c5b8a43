//! Convolutions, pools, normalisations, recurrent cells and images.

pub const RULES: &[&str] = &[
    "Conv2D(x, w) -> Conv2DBackpropInput@(shape(x), w, g), Conv2DBackpropFilter@(x, shape(w), g)",
    "Conv2DBackpropInput|Conv2DBackpropInputV2(x, w, d) -> _, Conv2DBackpropFilter@(g, shape(w), d), Conv2D@(g, w)",
    "Conv2DBackpropFilter|Conv2DBackpropFilterV2(x, w, d) -> Conv2DBackpropInput@(shape(x), g, d), _, Conv2D@(x, g)",
    "Conv3D(x, w) -> Conv3DBackpropInputV2@(shape(x), w, g), Conv3DBackpropFilterV2@(x, shape(w), g)",
    "Conv3DBackpropInput|Conv3DBackpropInputV2(x, w, d) -> _, Conv3DBackpropFilterV2@(g, shape(w), d), Conv3D@(g, w)",
    "Conv3DBackpropFilter|Conv3DBackpropFilterV2(x, w, d) -> Conv3DBackpropInputV2@(shape(x), g, d), _, Conv3D@(x, g)",
    "DepthwiseConv2dNative(x, w) ->
        DepthwiseConv2dNativeBackpropInput@(shape(x), w, g), DepthwiseConv2dNativeBackpropFilter@(x, shape(w), g)",
    "DepthwiseConv2dNativeBackpropInput(x, w, d) ->
        _, DepthwiseConv2dNativeBackpropFilter@(g, shape(w), d), DepthwiseConv2dNative@(g, w)",
    "DepthwiseConv2dNativeBackpropFilter(x, w, d) ->
        DepthwiseConv2dNativeBackpropInput@(shape(x), g, d), _, DepthwiseConv2dNative@(x, g)",
    "MaxPool|MaxPoolWithArgmax(x) -> MaxPoolGrad@(x, z, g)",
    "MaxPoolGrad(x, y) -> _, _, MaxPoolGradGrad@(x, y, g)",
    "MaxPoolGradGrad(x, y) -> _, _, MaxPoolGrad@(x, y, g)",
    "MaxPoolV2(x, window, steps) -> MaxPoolGradV2@(x, z, g, window, steps)",
    "MaxPoolGradV2(x, y, d, window, steps) -> _, _, MaxPoolGradGradV2@(x, y, g, window, steps)",
    "MaxPoolGradGradV2(x, y, d, window, steps) -> _, _, MaxPoolGradV2@(x, y, g, window, steps)",
    "MaxPool3D(x) -> MaxPool3DGrad@(x, z, g)",
    "MaxPool3DGrad(x, y) -> _, _, MaxPool3DGradGrad@(x, y, g)",
    "MaxPool3DGradGrad(x, y) -> _, _, MaxPool3DGrad@(x, y, g)",
    "MaxPoolGradWithArgmax(x, d, at) ->
        _, $include_batch_in_index ? Gather(flat(g), at) : GatherV2(Reshape(g, [size(g, 0), -1]), at, 1, batch_dims=1)",
    "AvgPool(x) -> AvgPoolGrad@(shape(x), g)",
    "AvgPoolGrad() -> _, AvgPool@(g)",
    "AvgPool3D(x) -> AvgPool3DGrad@(shape(x), g)",
    "AvgPool3DGrad() -> _, AvgPool3D@(g)",
    // Patches of positions tell where each element came from. Padding becomes -1, which is dropped.
    "ExtractImagePatches(x) ->
        Reshape(UnsortedSegmentSum(g, ExtractImagePatches@(numbered(shape(x), 1)) - 1, count(x)), shape(x))",
    "ExtractVolumePatches(x) ->
        Reshape(UnsortedSegmentSum(g, ExtractVolumePatches@(numbered(shape(x), 1)) - 1, count(x)), shape(x))",
    "FusedBatchNorm|FusedBatchNormV2|FusedBatchNormV3(x, scale, offset, mean, variance) is
        wide = like(x, scale); axes = pixel_axes(x); n = like(FloorDiv(count(x), count(scale)), scale);
        m = $is_training ? Mean(wide, axes) : mean; centred = wide - channel(m, x);
        v = $is_training ? Mean(Square(centred), axes) : variance;
        unbiased = v * (n / Maximum(n - 1, 1)); f = $exponential_avg_factor;
        like(centred * channel(scale * Rsqrt(v + $epsilon), x) + channel(offset, x), x),
        !$is_training | f == 1 ? m : (1 - f) * mean + f * m,
        !$is_training ? v : f == 1 ? unbiased : (1 - f) * variance + f * unbiased,
        m, v",
    "FusedBatchNormGrad|FusedBatchNormGradV2|FusedBatchNormGradV3(dy, x, scale, mean, variance) is
        d = like(dy, mean); axes = pixel_axes(x); r = Rsqrt(variance + $epsilon);
        unit = (like(x, mean) - channel(mean, x)) * channel(r, x);
        own = $is_training ? d - channel(Mean(d, axes), x) - unit * channel(Mean(d * unit, axes), x) : d;
        like(own * channel(like(scale, mean) * r, x), x), Sum(d * unit, axes), Sum(d, axes)",
    "BatchNormWithGlobalNormalization(x, mean, variance, offset, scale) is
        unit = (x - mean) * Rsqrt(variance + $variance_epsilon); ($scale_after_normalization ? unit * scale : unit) + offset",
    "LRN(x) -> LRNGrad@(g, x, z)",
    "LRNGrad(d, x, y) is n = size(x, -1); reach = Minimum(n, $depth_radius);
        band = MatrixBandPart(Fill([n, n], 1.), reach, reach); norm = $bias + $alpha * dot(Square(x), band);
        d * Pow(norm, -$beta) - 2 * $alpha * $beta * x * dot(d * y / norm, band)",
    "LSTMBlockCell(x, c_old, h_old, w, wci, wcf, wco, b) is
        gates = Split(1, MatMul(ConcatV2(x, h_old, 1), w) + b, num_split=4);
        i = Sigmoid($use_peephole ? gates + c_old * wci : gates);
        f = Sigmoid(($use_peephole ? gates.2 + c_old * wcf : gates.2) + $forget_bias);
        ci = Tanh(gates.1); free = ci * i + c_old * f;
        c = $cell_clip > 0 ? ClipByValue(free, -$cell_clip, $cell_clip) : free;
        o = Sigmoid($use_peephole ? gates.3 + c * wco : gates.3); co = Tanh(c);
        i, c, f, o, ci, co, co * o",
    "GRUBlockCell(x, h_old, w_ru, w_c, b_ru, b_c) is
        gates = Split(1, Sigmoid(MatMul(ConcatV2(x, h_old, 1), w_ru) + b_ru), num_split=2);
        c = Tanh(MatMul(ConcatV2(x, h_old * gates, 1), w_c) + b_c);
        gates, gates.1, c, gates.1 * (h_old - c) + c",
    // As in TensorFlow, the gradient passes straight through the clipping of the cell.
    "BlockLSTM(n, x, c, h, w, wci, wcf, wco, b) -> d = has_g | has_g2 | has_g3 | has_g4 | has_g5
        ? refuse('for outputs other than cs and h')
        : BlockLSTMGrad@(n, x, c, h, w, wci, wcf, wco, b, z, z1, z2, z3, z4, z5, z6, g1, g6);
        _, d, d.1, d.2, d.3, d.4, d.5, d.6, d.7",
    "BlockLSTMV2(n, x, c, h, w, wci, wcf, wco, b) -> d = has_g | has_g2 | has_g3 | has_g4 | has_g5
        ? refuse('for outputs other than cs and h')
        : BlockLSTMGradV2@(n, x, c, h, w, wci, wcf, wco, b, z, z1, z2, z3, z4, z5, z6, g1, g6);
        _, d, d.1, d.2, d.3, d.4, d.5, d.6, d.7",
    "ResizeBilinear(x) -> ResizeBilinearGrad@(g, x)",
    "ResizeBilinearGrad(d) -> ResizeBilinear@(g, [size(d, 1), size(d, 2)])",
    "ResizeBicubic(x) -> ResizeBicubicGrad@(g, x)",
    "ResizeBicubicGrad(d) -> ResizeBicubic@(g, [size(d, 1), size(d, 2)])",
    "ResizeNearestNeighbor(x) -> ResizeNearestNeighborGrad@(g, [size(x, 1), size(x, 2)])",
    "ResizeNearestNeighborGrad(d) -> ResizeNearestNeighbor@(g, [size(d, 1), size(d, 2)])",
    "AdjustContrastv2(x, factor) is mean = Mean(x, [-3, -2], keep_dims=true); (x - mean) * like(factor, x) + mean",
];
