//! Windows, normalisations, attention and resizing serve every size with one program, which agrees with the exact ones.

use graphstate::builder::{Builder, Value};
use graphstate::graph::Attrs;
use graphstate::tensor::PartialShape;
use graphstate::{DType, Plan, Request, Result, State, Tensor};

use crate::onnx::model::{Graph, floats, int};
use crate::support::{difference, tensor};

/// Stands for the size that varies.
const T: i64 = -1;

fn noise(shape: &[usize]) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(shape.iter().sum::<usize>() as u64);
    tensor(shape, &Vec::from_iter((0..shape.iter().product()).map(|_: usize| rng.f32() - 0.5)))
}

/// Runs `y` on an `x` of many sizes. Past the first two, only the smallest may compile anything.
fn check(what: &str, shape: &[i64], make: impl Fn() -> State) {
    let plan_of = |state: &State| Plan::new(state, Request::new().feed("x").fetch("y"));
    let mut plan = plan_of(&make());
    let mut compiled = 0;
    for (number, len) in [23, 22, 21, 20, 19, 18, 17, 16, 13, 3, 2, 1, 0].into_iter().enumerate() {
        let x = noise(&Vec::from_iter(shape.iter().map(|&size| size.try_into().unwrap_or(len))));
        let run = |plan: &mut Plan| plan.run(&[x.view()]).and_then(|outputs| outputs.to_tensors());
        match (run(&mut plan), run(&mut plan_of(&make()))) {
            (Ok(got), Ok(want)) => assert_eq!(difference(&got[0], &want[0], 1e-4), None, "{what} at {len}"),
            (got, want) => assert!(len < 13 && got.is_err() && want.is_err(), "{what} at {len}: {got:?}, not {want:?}"),
        }
        assert!(number < 2 || len < 13 || plan.compilations() == compiled, "{what} compiled again at {len}");
        compiled = plan.compilations();
    }
}

/// One ONNX node, whose inputs after `x` are the constants `a`, `b` and so on.
fn check_node(line: &str, attrs: Attrs, shape: &[i64], constants: &[Tensor]) {
    let graph = ["a", "b", "c"].iter().zip(constants).fold(Graph::new(), |graph, (name, x)| graph.constant(name, x));
    let graph = graph.input("x", DType::F32, shape).node_with(line, attrs.clone()).outputs("y");
    check(&format!("{line} {attrs:?} of {shape:?}"), shape, || graph.load(23).unwrap());
}

fn check_built(what: &str, shape: &[i64], build: impl Fn(&mut Builder<'_>, Value) -> Result<Value>) {
    check(what, shape, || {
        let state = State::new();
        let built = state.build(|b| {
            let x = b.placeholder("x", DType::F32, PartialShape::new(shape))?;
            let y = build(b, x)?;
            b.op_named("y", "Identity", &[y], Attrs::new())
        });
        built.unwrap();
        state
    });
}

fn lists(pairs: &[(&str, &[i64])]) -> Attrs {
    pairs.iter().fold(Attrs::new(), |attrs, (name, values)| attrs.with(name, values.to_vec()))
}

#[test]
fn convolutions() {
    let conv = |attrs, shape: &[i64], filter: &[usize]| check_node("y = Conv(x, a)", attrs, shape, &[noise(filter)]);
    conv(lists(&[("pads", &[4, 0]), ("dilations", &[2])]), &[1, 3, T], &[4, 3, 3]);
    conv(lists(&[("strides", &[3])]), &[2, 3, T], &[4, 3, 5]);
    for mode in ["SAME_UPPER", "SAME_LOWER"] {
        conv(lists(&[("strides", &[2, 3])]).with("auto_pad", mode), &[1, 2, T, T], &[3, 2, 3, 4]);
    }
    conv(lists(&[("pads", &[1, 1])]).with("group", 3i64), &[1, 3, T], &[6, 1, 3]);
    conv(lists(&[("pads", &[1; 4]), ("strides", &[2, 1])]).with("group", 3i64), &[2, 6, T, 5], &[6, 2, 3, 3]);
    conv(lists(&[("pads", &[39, 0])]), &[1, 1, T], &[1, 1, 40]);
    conv(lists(&[("pads", &[1; 4])]), &[1, 16, T, T], &[1, 16, 3, 3]);
    conv(Attrs::new(), &[T, 3, 5], &[4, 3, 2]);
}

#[test]
fn transposed_convolutions() {
    let line = "y = ConvTranspose(x, a)";
    for (taps, stride, dilation) in [(4, 2, 1), (5, 3, 1), (2, 3, 1), (3, 2, 2), (5, 4, 6), (4, 3, 2), (3, 1, 2)] {
        let attrs = lists(&[("strides", &[stride]), ("dilations", &[dilation])]);
        check_node(line, attrs.clone().with("pads", vec![3i64, 1]), &[2, 3, T], &[noise(&[3, 2, taps])]);
        check_node(line, attrs.with("auto_pad", "SAME_UPPER").with("group", 2i64), &[1, 4, T], &[noise(&[4, 3, taps])]);
    }
    let attrs = lists(&[("strides", &[2, 3]), ("output_padding", &[1, 0])]);
    check_node(line, attrs.clone(), &[1, 2, T, T], &[noise(&[2, 3, 3, 4])]);
    check_node(line, attrs, &[T, 2, 3, 2], &[noise(&[2, 3, 3, 4])]);
}

#[test]
fn pools() {
    let window = || lists(&[("kernel_shape", &[3]), ("strides", &[2])]);
    let padded = || window().with("pads", vec![1i64, 2]);
    let same = || window().with("auto_pad", "SAME_UPPER");
    for line in ["y = MaxPool(x)", "z, y = MaxPool(x)", "y = AveragePool(x)", "y = LpPool(x)"] {
        for attrs in [window(), padded(), padded().with("ceil_mode", 1i64), same()] {
            check_node(line, attrs, &[2, 3, T], &[]);
        }
    }
    for attrs in [padded().with("ceil_mode", 1i64), same()] {
        check_node("y = AveragePool(x)", attrs.with("count_include_pad", 1i64), &[2, 3, T], &[]);
    }
}

#[test]
fn normalisations_and_attention() {
    let vectors = [noise(&[4]), noise(&[4])];
    check_node("y = LayerNormalization(x, a, b)", Attrs::new(), &[2, T, 4], &vectors);
    check_node("y = RMSNormalization(x, a)", Attrs::new(), &[2, T, 4], &vectors);
    check_node("y = InstanceNormalization(x, a, b)", Attrs::new(), &[2, 4, T], &vectors);
    check_node("y = GroupNormalization(x, a, b)", Attrs::new().with("num_groups", 2i64), &[T, 4, T], &vectors);
    check_node("y = LRN(x)", Attrs::new().with("size", 3i64), &[1, 4, T], &[]);
    check_node("y = Attention(x, x, x)", Attrs::new().with("is_causal", 1i64), &[2, 2, T, 4], &[]);
    let heads = Attrs::new().with("num_heads", 2i64).with("unidirectional", 1i64);
    check_node("y = com.microsoft.MultiHeadAttention(x, x, x)", heads, &[2, T, 4], &[]);
}

#[test]
fn resizes_and_frames() {
    for mode in ["nearest", "linear", "cubic"] {
        for coordinates in ["half_pixel", "asymmetric", "align_corners"] {
            for scales in [[1.0, 1.0, 2.0, 3.0], [1.0, 1.0, 1.5, 1.0], [1.0, 1.0, 0.6, 2.0]] {
                let attrs = Attrs::new().with("mode", mode).with("coordinate_transformation_mode", coordinates);
                check_node("y = Resize(x, , a)", attrs, &[1, 2, T, 3], &[floats(&scales)]);
            }
        }
    }
    let ceiling = Attrs::new().with("nearest_mode", "ceil");
    check_node("y = Resize(x, , a)", ceiling, &[1, 2, T], &[floats(&[1.0, 1.0, 4.0])]);
    check_node("y = DepthToSpace(x)", Attrs::new().with("blocksize", 2i64), &[1, 8, T, T], &[]);
    check_node("y = STFT(x, a, b)", Attrs::new(), &[2, T, 1], &[int(3), noise(&[8])]);
}

#[test]
fn tensorflows_resizes() {
    for op in ["ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic"] {
        for (factor, more, half_pixel) in [(2, 0, true), (3, 0, false), (1, 5, true)] {
            check_built(op, &[1, T, 3, 2], |b, x| {
                let shape = [b.call("Shape", &[x])?, b.vector(&[1])?, b.vector(&[2])?];
                let product = [b.call("Slice", &shape)?, b.scalar(factor)?];
                let sum = [b.call("Mul", &product)?, b.scalar(more)?];
                let size = b.call("AddV2", &sum)?;
                b.op(op, &[x, size], Attrs::new().with("half_pixel_centers", half_pixel))
            });
        }
    }
}

#[test]
fn tensorflows_windows_and_their_gradients() {
    let same = || lists(&[("strides", &[1, 2, 2, 1])]).with("padding", "SAME");
    let pooling = || same().with("ksize", vec![1i64, 3, 3, 1]);
    check_built("convolution", &[2, T, T, 2], |b, x| {
        let filter = b.constant(noise(&[3, 3, 2, 4]))?;
        let inputs = [b.call("Shape", &[x])?, filter, b.op("Conv2D", &[x, filter], same())?];
        let x_grad = b.op("Conv2DBackpropInput", &inputs, same())?;
        let sizes = b.vector(&[3, 3, 2, 4])?;
        b.op("Conv2DBackpropFilter", &[x_grad, sizes, inputs[2]], same())
    });
    check_built("pools", &[2, T, 5, 2], |b, x| {
        let greatest = b.op("MaxPool", &[x], pooling())?;
        let routed = b.op("MaxPoolGrad", &[x, greatest, greatest], pooling())?;
        let inputs = [b.call("Shape", &[x])?, b.op("AvgPool", &[routed], pooling())?];
        b.op("AvgPoolGrad", &inputs, pooling())
    });
}

#[test]
fn a_dilation_by_blocks_whose_padding_follows_from_the_size() {
    for (op, batch) in [("Conv2D", 1), ("Conv2D", 2), ("DepthwiseConv2dNative", 1)] {
        check_built(op, &[batch, T, 1, 2], |b, x| {
            let len = [b.call("Shape", &[x])?, b.vector(&[1])?, b.vector(&[1])?];
            let negated = [b.scalar(-6)?, b.call("Slice", &len)?];
            let extra = [b.call("Sub", &negated)?, b.scalar(3)?];
            let extra = [b.call("FloorMod", &extra)?, b.constant(tensor(&[1, 2], &[0, 1]))?];
            let crops = b.call("Mul", &extra)?;
            let paddings = [crops, b.scalar(3)?];
            let block = b.vector(&[3])?;
            let inputs = [x, block, b.call("AddV2", &paddings)?];
            let inputs = [b.call("SpaceToBatchND", &inputs)?, b.constant(noise(&[3, 1, 2, 4]))?];
            let y = b.op(op, &inputs, lists(&[("strides", &[1; 4])]).with("padding", "VALID"))?;
            b.call("BatchToSpaceND", &[y, block, crops])
        });
    }
}

#[test]
fn frames_that_are_gathered() {
    check_built("frames", &[2, T], |b, x| {
        let len = [b.call("Shape", &[x])?, b.scalar(1)?];
        let room = [b.call("Gather", &len)?, b.scalar(2)?];
        let count = [b.call("Sub", &room)?, b.scalar(3)?];
        let bounds = [b.scalar(0)?, b.call("FloorDiv", &count)?, b.scalar(1)?];
        let starts = [b.call("Range", &bounds)?, b.scalar(3)?];
        let starts = [b.call("Mul", &starts)?, b.scalar(1)?];
        let indices = [b.call("ExpandDims", &starts)?, b.vector(&[0, 1, 2, 3, 4])?];
        let inputs = [x, b.call("AddV2", &indices)?, b.scalar(1)?];
        b.call("GatherV2", &inputs)
    });
}

#[test]
fn boxes_whose_count_the_data_decides() {
    check_built("crops", &[T, 4], |b, boxes| {
        let inputs = [boxes, b.scalar(1)?];
        let inputs = [boxes, b.call("Sum", &inputs)?, b.scalar(100)?, b.scalar(0.3f32)?, b.scalar(0f32)?];
        let chosen = b.call("NonMaxSuppressionV3", &inputs)?;
        let image = b.constant(noise(&[1, 5, 5, 2]))?;
        let inputs =
            [image, b.call("Gather", &[boxes, chosen])?, b.call("Sub", &[chosen, chosen])?, b.vector(&[2, 3])?];
        b.call("CropAndResize", &inputs)
    });
    let graph = Graph::new().input("x", DType::F32, &[1, T, 4]).constant("most", &int(100)).constant("last", &int(2));
    let graph = graph.constant("image", &noise(&[1, 2, 5, 5])).constant("first", &int(0));
    let graph = graph.node_with("scores = Transpose(x)", lists(&[("perm", &[0, 2, 1])]));
    let columns = || Attrs::new().with("axis", 1i64);
    let graph = graph.node("chosen = NonMaxSuppression(x, scores, most)").node("boxes = Gather(x, first)");
    let graph = graph.node_with("places = Gather(chosen, last)", columns()).node("rois = Gather(boxes, places)");
    let graph = graph.node_with("images = Gather(chosen, first)", columns()).node("y = RoiAlign(image, rois, images)");
    check("regions", &[1, T, 4], || graph.clone().outputs("y").load(23).unwrap());
}

#[test]
fn grids_and_decoders() {
    check_node("y = GridSample(a, x)", Attrs::new(), &[1, T, T, 2], &[noise(&[1, 2, 4, 5])]);
    check_node("y = GridSample(x, a)", Attrs::new(), &[1, 2, T, T], &[noise(&[1, 3, 3, 2])]);
    check_built("labels", &[T, 2, 3], |b, x| {
        let lengths = b.vector(&[13, 2])?;
        b.call("CTCGreedyDecoder", &[x, lengths])
    });
}

#[test]
fn quantised_layers() {
    let codes = |shape: &[usize]| tensor(shape, &Vec::from_iter((0..shape.iter().product()).map(|at: usize| at as i8)));
    let graph = Graph::new().constant("scale", &tensor(&[], &[0.01f32])).constant("zero", &tensor(&[], &[100u8]));
    let graph = graph.constant("none", &tensor(&[], &[0i8])).node("q = QuantizeLinear(x, scale, zero)");
    let dequantised = graph.clone().node("d = DequantizeLinear(q, scale, zero)").node("w = DequantizeLinear(a, scale)");
    let padded = lists(&[("pads", &[1, 1])]);
    let same = lists(&[("strides", &[2])]).with("auto_pad", "SAME_UPPER");
    let linear = "y = QLinearConv(q, scale, zero, a, scale, none, scale, zero)";
    for (graph, line, attrs, shape, weights) in [
        (&dequantised, "y = Conv(d, w)", padded, [1, 4, T], codes(&[2, 4, 3])),
        (&dequantised, "y = MatMul(d, w)", Attrs::new(), [2, T, 4], codes(&[4, 3])),
        (&graph, linear, same, [1, 4, T], codes(&[2, 4, 3])),
        (&graph, "y = MatMulInteger(q, a, zero)", Attrs::new(), [2, T, 4], codes(&[4, 3])),
    ] {
        let graph = graph.clone().input("x", DType::F32, &shape).constant("a", &weights).node_with(line, attrs);
        check(line, &shape, || graph.clone().outputs("y").load(23).unwrap());
    }
}
