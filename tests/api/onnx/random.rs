//! The random ops, whose numbers ONNX leaves to each runtime.

use std::ops::Range;

use graphstate::DType::{self, F16, F32, F64, I32, I64, U8};
use graphstate::Tensor;
use graphstate::graph::Attrs;

use super::model::{Graph, run};

const OPSET: i64 = 22;
const SHAPE: [usize; 2] = [2, 2000];
const DRAWS: usize = SHAPE[0] * SHAPE[1];

struct Distribution {
    support: Range<f64>,
    mean: f64,
    variance: f64,
    /// The fourth central moment over the square of the variance.
    kurtosis: f64,
}

fn uniform(support: Range<f64>) -> Distribution {
    let mean = support.start.midpoint(support.end);
    let variance = (support.end - support.start).powi(2) / 12.0;
    Distribution { support, mean, variance, kurtosis: 1.8 }
}

fn normal(mean: f64, deviation: f64) -> Distribution {
    Distribution { support: f64::MIN..f64::MAX, mean, variance: deviation * deviation, kurtosis: 3.0 }
}

fn bernoulli(chance: f64) -> Distribution {
    let variance = chance * (1.0 - chance);
    Distribution { support: 0.0..2.0, mean: chance, variance, kurtosis: 1.0 / variance - 3.0 }
}

/// An op, its attributes and its input, and the dtype and distribution of its output.
type Case = (&'static str, Attrs, Option<Tensor>, DType, Distribution);

fn cases() -> Vec<Case> {
    let quarters = |dtype| Some(Tensor::from_f64s(dtype, &SHAPE, &[0.25; DRAWS]).unwrap());
    let logits = || Some(Tensor::from_f64s(F32, &[2, 2], &[0.0, 3f64.ln(), -50.0, 3f64.ln() - 50.0]).unwrap());
    let shaped = || Attrs::new().with("shape", SHAPE.map(|size| size as i64).to_vec());
    let samples = || Attrs::new().with("sample_size", SHAPE[1] as i64);
    let bounded = |attrs: Attrs| attrs.with("low", 2.0f32).with("high", 4.0f32);
    let shifted = |attrs: Attrs| attrs.with("mean", 5.0f32).with("scale", 2.0f32);
    vec![
        ("RandomUniform", shaped(), None, F32, uniform(0.0..1.0)),
        ("RandomUniform", bounded(shaped()).with("dtype", F64), None, F64, uniform(2.0..4.0)),
        ("RandomUniformLike", bounded(Attrs::new()), quarters(F64), F64, uniform(2.0..4.0)),
        ("RandomUniformLike", Attrs::new().with("dtype", F16), quarters(I32), F16, uniform(0.0..1.0)),
        ("RandomNormal", shifted(shaped()), None, F32, normal(5.0, 2.0)),
        ("RandomNormalLike", Attrs::new(), quarters(F16), F16, normal(0.0, 1.0)),
        ("RandomNormalLike", shifted(Attrs::new()).with("dtype", F64), quarters(F32), F64, normal(5.0, 2.0)),
        ("Bernoulli", Attrs::new(), quarters(F32), F32, bernoulli(0.25)),
        ("Bernoulli", Attrs::new().with("dtype", U8), quarters(F64), U8, bernoulli(0.25)),
        ("Multinomial", samples(), logits(), I32, bernoulli(0.75)),
        ("Multinomial", samples().with("dtype", I64), logits(), I64, bernoulli(0.75)),
    ]
}

/// As a record's step names them.
pub fn checked_ops() -> impl Iterator<Item = String> {
    cases().into_iter().map(|(op, ..)| format!("{op}@{OPSET}"))
}

#[test]
fn random_ops_follow_their_distributions() {
    for (op, attrs, input, dtype, want) in cases() {
        let (graph, line) = match &input {
            Some(x) => (Graph::new().constant("x", x), format!("y = {op}(x)")),
            None => (Graph::new(), format!("y = {op}()")),
        };
        let state = graph.node_with(&line, attrs.with("seed", 1.0f32)).load(OPSET).unwrap();
        let y = run(&state, &[], "y").unwrap().remove(0);
        assert_eq!((y.dtype(), y.shape()), (dtype, &SHAPE[..]), "{op}");
        let draws = y.view().to_f64s().unwrap();
        assert!(draws.iter().all(|draw| want.support.contains(draw)), "{op}");
        let moment = |power| draws.iter().map(|draw| (draw - want.mean).powi(power)).sum::<f64>() / DRAWS as f64;
        // Each estimate may be off by four of its standard errors.
        let margin = |variance: f64| 4.0 * (variance / DRAWS as f64).sqrt();
        assert!(moment(1).abs() < margin(want.variance), "{op}: the mean is off by {}", moment(1));
        let excess = moment(2) / want.variance - 1.0;
        assert!(excess.abs() < margin(want.kurtosis - 1.0), "{op}: the variance is off by a share of {excess}");
    }
}
