//! The activations that attributes name: those of recurrent layers and of ONNX Runtime's fused ops.

use crate::math::activation::{hard_sigmoid, leak, scaled_elu, softplus, softsign, thresholded_relu};
use base::error::{Result, bail};
use ir::{Builder, Val, calc};

type Formula = fn(&mut Builder, Val, [f64; 2]) -> Result<Val>;

/// Each name, with the defaults of the parameters that it takes.
const FUNCTIONS: &[(&str, &[Option<f64>], Formula)] = &[
    ("Affine", &[Some(1.0), Some(0.0)], |b, x, [alpha, beta]| calc!(b, Add(Mul(x, alpha), beta))),
    ("Clip", &[None, None], |b, x, [least, greatest]| calc!(b, Minimum(Maximum(x, least), greatest))),
    ("Elu", &[Some(1.0)], |b, x, [alpha, _]| scaled_elu(b, x, alpha, 1.0)),
    ("HardSigmoid", &[Some(0.2), Some(0.5)], |b, x, [alpha, beta]| hard_sigmoid(b, x, alpha, beta)),
    ("HardSwish", &[], |b, x, _| calc!(b, Mul(x, { hard_sigmoid(b, x, 1.0 / 6.0, 0.5)? }))),
    ("LeakyRelu", &[Some(0.01)], |b, x, [alpha, _]| leak(b, alpha, x, x)),
    ("ParametricSoftplus", &[None, None], |b, x, [alpha, beta]| {
        let steeper = calc!(b, Mul(x, beta))?;
        calc!(b, Mul({ softplus(b, steeper)? }, alpha))
    }),
    ("Relu", &[], |b, x, _| calc!(b, Maximum(x, 0.0))),
    ("ScaledTanh", &[None, None], |b, x, [alpha, beta]| calc!(b, Mul(Tanh(Mul(x, beta)), alpha))),
    ("Selu", &[None, None], |b, x, [alpha, gamma]| scaled_elu(b, x, alpha * gamma, gamma)),
    ("Sigmoid", &[], |b, x, _| calc!(b, Sigmoid(x))),
    ("Softplus", &[], |b, x, _| softplus(b, x)),
    ("Softsign", &[], |b, x, _| softsign(b, x)),
    ("Tanh", &[], |b, x, _| calc!(b, Tanh(x))),
    ("ThresholdedRelu", &[Some(1.0)], |b, x, [alpha, _]| thresholded_relu(b, x, alpha)),
];

/// A function with its parameters.
pub struct Activation {
    formula: Formula,
    parameters: [f64; 2],
}

impl Activation {
    /// The name may be in any case. `given` is asked for parameter 0 and then 1, only if the function takes them.
    pub fn named(name: &str, mut given: impl FnMut(usize) -> Option<f64>) -> Result<Self> {
        let Some(&(_, defaults, formula)) = FUNCTIONS.iter().find(|known| known.0.eq_ignore_ascii_case(name)) else {
            bail!(Unsupported, "activation \"{name}\" is not supported")
        };
        let mut parameters = [0.0; 2];
        for (number, &default) in defaults.iter().enumerate() {
            let Some(value) = given(number).or(default) else {
                bail!(InvalidArgument, "activation \"{name}\" needs {} parameters", defaults.len())
            };
            parameters[number] = value;
        }
        Ok(Self { formula, parameters })
    }

    pub fn apply(&self, b: &mut Builder, x: Val) -> Result<Val> {
        (self.formula)(b, x, self.parameters)
    }
}
