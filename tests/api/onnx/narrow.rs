//! Narrow weights and networks of bytes: that rewrites keep their results, and what they then cost.

use fastrand::Rng;
use graphstate::graph::Attrs;
use graphstate::{DType, ErrorKind, Plan, Request, SimdLevel, State, Tensor};

use super::model::{Graph, run, tensor_head};
use crate::support::{assert_close, assert_fails, tensor};

/// Numbers between the bounds, which are whole for an integer dtype.
fn random(dtype: DType, shape: &[usize], [low, high]: [f64; 2]) -> Tensor {
    let mut rng = Rng::with_seed(shape.iter().sum::<usize>() as u64 + high.to_bits() % 1000);
    let draw =
        |_| if dtype.is_integer() { rng.i64(low as i64..=high as i64) as f64 } else { low + rng.f64() * (high - low) };
    Tensor::from_f64s(dtype, shape, &Vec::from_iter((0..shape.iter().product()).map(draw))).unwrap()
}

fn scalar(dtype: DType, value: f64) -> Tensor {
    Tensor::from_f64s(dtype, &[], &[value]).unwrap()
}

fn plan_of(state: &State) -> Plan {
    Plan::new(state, Request::new().feed("x").fetch("y"))
}

fn result(plan: &mut Plan, x: &Tensor) -> Tensor {
    plan.run(&[x.view()]).unwrap().to_tensors().unwrap().remove(0)
}

/// Compares the rewritten program at each level with the graph as it is written.
fn assert_rewrites_agree(state: &State, x: &Tensor, tolerance: f64) {
    let mut plain = plan_of(state);
    plain.set_optimised(false);
    let want = result(&mut plain, x);
    for level in SimdLevel::available() {
        let mut plan = plan_of(state);
        plan.set_simd(level).unwrap();
        assert_close(&result(&mut plan, x), &want, tolerance);
    }
}

/// The bytes that a plan adds to its state's memory, apart from those that it works in.
fn packed_bytes(state: &State, mut plan: Plan, x: &Tensor) -> usize {
    let before = state.memory_used();
    plan.run(&[x.view()]).unwrap();
    state.memory_used() - before - plan.working_bytes()
}

/// The count of steps in a run.
fn steps(state: &State, x: &Tensor) -> u64 {
    let mut plan = plan_of(state);
    plan.set_profiled(true);
    plan.run(&[x.view()]).unwrap();
    plan.profile().entries.iter().map(|entry| entry.calls).sum()
}

#[test]
fn products_of_the_greatest_bytes_do_not_saturate() {
    for (x, w) in [(255.0, 127.0), (255.0, -128.0), (0.0, -128.0)] {
        let weights = random(DType::I8, &[70, 40], [w, w]);
        let state = Graph::new().inputs("x").constant("w", &weights).node("y = MatMulInteger(x, w)").load(13).unwrap();
        for level in SimdLevel::available() {
            let mut plan = plan_of(&state);
            plan.set_simd(level).unwrap();
            assert_eq!(
                result(&mut plan, &random(DType::U8, &[9, 70], [x, x])),
                random(DType::I32, &[9, 40], [70.0 * x * w; 2])
            );
        }
    }
}

#[test]
fn a_files_narrow_weights_are_packed_narrow() {
    const K: usize = 256;
    const N: usize = 250;
    let start = || Graph::new().inputs("x");
    let widened = |dtype| {
        let graph = start().constant("half", &random(dtype, &[K, N], [-1.0, 1.0]));
        graph.node_with("w = Cast(half)", Attrs::new().with("to", DType::F32)).node("y = MatMul(x, w)")
    };
    let by_column = start()
        .constant("codes", &random(DType::U8, &[N, K], [0.0, 255.0]))
        .constant("scale", &random(DType::F32, &[N], [0.001, 0.01]))
        .constant("zero", &random(DType::U8, &[N], [100.0, 150.0]))
        .constant("gain", &random(DType::F32, &[N], [0.5, 2.0]))
        .node_with("w = DequantizeLinear(codes, scale, zero)", Attrs::new().with("axis", 0i64))
        .node_with("product = Gemm(x, w)", Attrs::new().with("transB", 1i64))
        .node("y = Mul(product, gain)");
    let nibbles = random(DType::U8, &[N, K / 32, 16], [0.0, 255.0]);
    let by_block = Graph(start().0.bytes(5, tensor_head("codes", 22, &[K, N]).bytes(9, nibbles.bytes())))
        .constant("scale", &random(DType::F32, &[K / 32, N], [0.01, 0.1]))
        .node_with("w = DequantizeLinear(codes, scale)", Attrs::new().with("axis", 0i64).with("block_size", 32i64))
        .node("y = MatMul(x, w)");
    let n_bits = |k: usize| {
        let sizes = Attrs::new().with("K", k as i64).with("N", N as i64).with("block_size", 32i64);
        let graph =
            start().constant("codes", &nibbles).constant("scale", &random(DType::F32, &[N * K / 32], [0.01, 0.1]));
        graph.node_with("y = com.microsoft.MatMulNBits(x, codes, scale)", sizes)
    };
    let cases = [
        (widened(DType::F16), K, 16),
        (widened(DType::BF16), K, 16),
        (by_column, K, 8),
        (by_block, K, 5),
        (n_bits(K), K, 5),
        (n_bits(K - 7), K - 7, 5),
    ];
    for (number, (graph, k, bits)) in cases.into_iter().enumerate() {
        let state = graph.load(21).unwrap();
        for rows in [1, 30] {
            let x = random(DType::F32, &[rows, k], [-1.0, 1.0]);
            let bytes = packed_bytes(&state, plan_of(&state), &x);
            assert!(bytes < K * N * (bits + 1) / 8, "case {number} takes {bytes} bytes");
            assert_rewrites_agree(&state, &x, 1e-4);
        }
    }
}

#[test]
fn a_convolutions_narrow_weights_are_packed_narrow() {
    let graph = Graph::new()
        .inputs("x")
        .constant("codes", &random(DType::I8, &[96, 64, 3, 3], [-128.0, 127.0]))
        .constant("scale", &random(DType::F32, &[96], [0.001, 0.01]))
        .node_with("w = DequantizeLinear(codes, scale)", Attrs::new().with("axis", 0i64))
        .node("positive = Relu(x)")
        .node_with("y = Conv(positive, w)", Attrs::new().with("strides", vec![2i64, 2]).with("pads", vec![1i64; 4]));
    let state = graph.load(13).unwrap();
    let x = random(DType::F32, &[1, 64, 9, 9], [-2.0, 1.0]);
    assert!(packed_bytes(&state, plan_of(&state), &x) < 96 * 64 * 9 * 9 / 8);
    assert_rewrites_agree(&state, &x, 1e-4);
}

/// Scales are powers of two, so that the sums of floats are exact too.
#[test]
fn quantise_and_dequantise_pairs_fold_into_their_layers() {
    let mut graph = Graph::new()
        .inputs("x")
        .constant("step", &scalar(DType::F32, 0.125))
        .constant("zero", &scalar(DType::U8, 101.0));
    graph = graph.node("real0 = DequantizeLinear(x, step, zero)");
    for (number, (inputs, side, groups)) in [(40, 3, 1i64), (1, 3, 40), (40, 1, 1), (20, 3, 2)].into_iter().enumerate()
    {
        let next = number + 1;
        let attrs = Attrs::new().with("group", groups).with("pads", vec![side as i64 / 2; 4]);
        graph = graph
            .constant(&format!("codes{number}"), &random(DType::I8, &[40, inputs, side, side], [-128.0, 127.0]))
            .constant(&format!("scale{number}"), &tensor(&[40], &[1f32 / 512.0, 1.0 / 1024.0].repeat(20)))
            .constant(&format!("bias{number}"), &tensor(&[40], &[0.5f32, -1.25, 3.0, 0.0].repeat(10)))
            .node_with(
                &format!("w{number} = DequantizeLinear(codes{number}, scale{number})"),
                Attrs::new().with("axis", 0i64),
            )
            .node_with(&format!("sums{number} = Conv(real{number}, w{number}, bias{number})"), attrs)
            .node(&format!("positive{number} = Relu(sums{number})"))
            .node(&format!("bytes{next} = QuantizeLinear(positive{number}, step, zero)"))
            .node(&format!("real{next} = DequantizeLinear(bytes{next}, step, zero)"));
    }
    let x = random(DType::U8, &[2, 40, 5, 6], [0.0, 255.0]);
    assert_rewrites_agree(&graph.clone().node("y = Identity(bytes4)").load(13).unwrap(), &x, 0.0);
    // Three layers, and a copy at each end for the order of the channels.
    assert_eq!(steps(&graph.node("y = Identity(bytes3)").load(13).unwrap(), &x), 5);
}

#[test]
fn a_sum_of_codes_is_one_step() {
    for (dtype, len) in [(DType::U8, 5), (DType::I8, 1000), (DType::U8, 40_001)] {
        let graph = Graph::new()
            .inputs("x")
            .constant("fine", &scalar(DType::F32, 0.013))
            .constant("coarse", &scalar(DType::F32, 0.021))
            .constant("zero", &scalar(dtype, 37.0))
            .node("first = QuantizeLinear(x, fine, zero)")
            .node("second = QuantizeLinear(x, coarse, zero)")
            .node("a = DequantizeLinear(first, fine, zero)")
            .node("b = DequantizeLinear(second, fine, zero)")
            .node("sum = Add(a, b)")
            .node("positive = Relu(sum)")
            .node("y = QuantizeLinear(positive, coarse, zero)");
        let state = graph.load(13).unwrap();
        let mut x = random(DType::F32, &[len], [-4.0, 4.0]);
        x.values_mut().unwrap()[..3].copy_from_slice(&[f32::NAN, f32::INFINITY, -1e30]);
        assert_rewrites_agree(&state, &x, 0.0);
        assert_eq!(steps(&state, &x), 3);
    }
}

#[test]
fn dynamic_quantisation_joins_its_product() {
    let graph = Graph::new()
        .inputs("x")
        .constant("w", &random(DType::I8, &[400, 350], [-128.0, 127.0]))
        .constant("w_scale", &random(DType::F32, &[350], [0.001, 0.01]))
        .constant("bias", &random(DType::F32, &[350], [-1.0, 1.0]))
        .node("codes, scale, zero = DynamicQuantizeLinear(x)")
        .node("sums = MatMulInteger(codes, w, zero)")
        .node_with("floats = Cast(sums)", Attrs::new().with("to", DType::F32))
        .node("scales = Mul(scale, w_scale)")
        .node("product = Mul(floats, scales)")
        .node("y = Add(bias, product)");
    let state = graph.load(13).unwrap();
    for rows in [1, 5, 50] {
        let x = random(DType::F32, &[1, rows, 400], [-1.0, 3.0]);
        assert_rewrites_agree(&state, &x, 0.0);
        // The grid, the scales and the product.
        assert_eq!(steps(&state, &x), 3);
    }
    let mut varying = plan_of(&state);
    for rows in [3, 60, 1, 17, 0, 4] {
        let x = random(DType::F32, &[1, rows, 400], [-1.0, 3.0]);
        let mut plain = plan_of(&state);
        plain.set_optimised(false);
        assert_eq!(result(&mut varying, &x), result(&mut plain, &x));
    }
    drop(varying);
    // Many rows read the file's own copy of the weights.
    assert!(packed_bytes(&state, plan_of(&state), &random(DType::F32, &[50, 400], [-1.0, 3.0])) < 8000);
    let scale = run(&state, &[("x", &tensor(&[2], &[1.0, f32::NAN]))], "scale").unwrap();
    assert!(scale[0].values::<f32>().unwrap()[0].is_nan());
}

#[test]
fn a_plan_may_store_float32_weights_narrow() {
    const K: usize = 200;
    let mut weights = random(DType::F32, &[K, 160], [-0.1, 0.1]);
    // One column is past the range of float16, and one is zero.
    weights.values_mut::<f32>().unwrap().chunks_mut(160).for_each(|row| row[..2].copy_from_slice(&[1e6, 0.0]));
    let graph =
        Graph::new().inputs("x").constant("w", &weights).constant("bias", &random(DType::F32, &[160], [-1.0, 1.0]));
    let state = graph.node("sums = Gemm(x, w, bias)").node("y = Relu(sums)").load(13).unwrap();
    for rows in [1, 7] {
        let x = random(DType::F32, &[rows, K], [-0.5, 1.0]);
        let exact = result(&mut plan_of(&state), &x);
        for (dtype, tolerance) in [(DType::F16, 5e-4), (DType::BF16, 5e-3), (DType::I8, 2e-2)] {
            let mut plan = plan_of(&state);
            plan.set_weights(dtype).unwrap();
            let narrow = result(&mut plan, &x);
            assert_close(&narrow, &exact, tolerance);
            assert_ne!(narrow, exact);
            plan.set_weights(DType::F32).unwrap();
            assert_eq!(result(&mut plan, &x), exact);
            plan = plan_of(&state);
            plan.set_weights(dtype).unwrap();
            assert!(packed_bytes(&state, plan, &x) < K * 160 * dtype.size() * 9 / 8);
        }
    }
    assert_fails(plan_of(&state).set_weights(DType::U8), ErrorKind::InvalidArgument, "not uint8");
}
