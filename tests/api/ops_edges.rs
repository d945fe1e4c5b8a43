//! Ops at their edges: poles, ties, NaNs and empty windows. The values are TensorFlow's.

use graphstate::graph::Attrs;
use graphstate::train::{formula, gradients};
use graphstate::{DType, Plan, Request, State, Tensor};

use crate::sketch::{check, state};
use crate::support::{assert_close, run_op, tensor};

const NAN: f32 = f32::NAN;
const INF: f32 = f32::INFINITY;

#[track_caller]
fn assert_gives(op: &str, attrs: Attrs, inputs: &[Tensor], want: &Tensor) {
    assert_close(&run_op(op, attrs, inputs).unwrap()[0], want, 1e-6);
}

#[test]
fn a_gradient_of_zero_stays_zero_at_a_pole() {
    let inputs = [tensor(&[4], &[0.0, INF, NAN, 2.0]), tensor(&[4], &[0f32, 0.0, 0.0, 1.0])];
    for (op, last) in [("SqrtGrad", 0.25f32), ("RsqrtGrad", -4.0), ("ReciprocalGrad", -4.0), ("InvGrad", -4.0)] {
        assert_gives(op, Attrs::new(), &inputs, &tensor(&[4], &[0.0, 0.0, 0.0, last]));
    }
}

#[test]
fn a_masked_pole_has_first_and_second_derivatives_of_zero() {
    let cases = [
        ("where(x > 0, Sqrt(x), 0)", [0.25f32, -0.03125]),
        ("where(x > 0, Rsqrt(x), 0)", [-0.0625, 0.0234375]),
        ("where(x > 0, Reciprocal(x), 0)", [-0.0625, 0.03125]),
    ];
    for (text, want) in cases {
        let state = State::new();
        let built = state.build(|b| {
            let x = b.placeholder("x", DType::F32, [2usize][..].into())?;
            let y = formula(b, text, &[("x", x)])?;
            let first = gradients(b, &[y], &[x], &[])?;
            let second = gradients(b, &first, &[x], &[])?;
            b.rename("first", first[0])?;
            b.rename("second", second[0])
        });
        built.unwrap();
        let mut plan = Plan::new(&state, Request::new().feed("x").fetch("first").fetch("second"));
        let got = plan.run(&[tensor(&[2], &[0f32, 4.0]).view()]).unwrap().to_tensors().unwrap();
        for (got, want) in got.iter().zip(want) {
            assert_close(got, &tensor(&[2], &[0.0, want]), 1e-6);
        }
    }
}

#[test]
fn each_fake_quantisation_breaks_a_tie_in_its_own_way() {
    let x = tensor(&[1], &[2f32]);
    let bounded = |shape: &[usize]| [x.clone(), tensor(shape, &[-6f32]), tensor(shape, &[6f32])];
    let (below, above) = (tensor(&[1], &[1.976_470_6f32]), tensor(&[1], &[2.023_529_5f32]));
    assert_gives("FakeQuantWithMinMaxVars", Attrs::new(), &bounded(&[]), &below);
    assert_gives("FakeQuantWithMinMaxVarsPerChannel", Attrs::new(), &bounded(&[1]), &above);
    assert_gives("FakeQuantWithMinMaxArgs", Attrs::new(), std::slice::from_ref(&x), &above);
}

#[test]
fn the_later_row_of_a_segment_wins_against_nan() {
    let inputs = [tensor(&[2, 2], &[1.0, NAN, NAN, 2.0]), tensor(&[2], &[0, 0]), tensor(&[], &[1])];
    for (op, count) in [("SegmentMax", 2), ("SegmentMin", 2), ("UnsortedSegmentMax", 3), ("UnsortedSegmentMin", 3)] {
        assert_gives(op, Attrs::new(), &inputs[..count], &tensor(&[1, 2], &[NAN, 2.0]));
    }
}

#[test]
fn one_pixel_with_aligned_corners_resizes_to_itself() {
    let inputs = [tensor(&[1, 1, 1, 1], &[5f32]), tensor(&[2], &[2, 3])];
    for op in ["ResizeArea", "ResizeBilinear", "ResizeBicubic", "ResizeNearestNeighbor"] {
        assert_gives(op, Attrs::new().with("align_corners", true), &inputs, &tensor(&[1, 2, 3, 1], &[5f32; 6]));
    }
}

#[test]
fn a_dilation_starts_from_the_lowest_value() {
    let attrs = Attrs::new().with("strides", vec![1i64; 4]);
    let apart = attrs.clone().with("rates", vec![1i64, 2, 2, 1]).with("padding", "SAME");
    let lowest = [(DType::F32, f32::MIN.into()), (DType::F64, f64::MIN), (DType::F16, -65504.0), (DType::U8, 0.0)];
    for (dtype, lowest) in lowest {
        let inputs = [&[1, 1, 1, 1][..], &[2, 2, 1]].map(|shape| Tensor::zeros(dtype, shape).unwrap());
        assert_gives("Dilation2D", apart.clone(), &inputs, &Tensor::from_f64s(dtype, &[1; 4], &[lowest]).unwrap());
    }
    let inputs = [tensor(&[1, 1, 4, 1], &[NAN, 1.0, -INF, NAN]), tensor(&[1, 2, 1], &[0f32; 2])];
    let dense = attrs.with("rates", vec![1i64; 4]).with("padding", "VALID");
    assert_gives("Dilation2D", dense, &inputs, &tensor(&[1, 1, 3, 1], &[1.0, 1.0, f32::MIN]));
}

#[test]
fn a_proximal_step_shrinks_only_for_a_positive_penalty() {
    let text = "v VariableV2; start [1.,-2.]; set Assign v start; rate 0.1; l1 Placeholder; l2 0.5; grad [0.5,0.5]
                step ApplyProximalGradientDescent set rate l1 l2 grad";
    let state = state(text, &[]);
    check(&state, "l1=-1. step", "[0.9047619,-1.952381]");
    check(&state, "l1=1. step", "[0.8095238,-1.857143]");
}
