//! What each kind of layer accepts and owns.

use std::sync::Arc;

use super::Parameter;
use crate::builder::Initialiser;
use base::error::{Result, bail, choices, ensure};
use graph::{Attr, Attrs, Function};

/// The attribute, a float, that says what fraction of its values a dropout layer drops. It is 0.5 unless set.
pub const DROPOUT_RATE: &str = "dropout_rate";

/// What a layer computes at each step. A parameter's id is the layer's, a dot, and the name given here.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Kind {
    /// `x1 @ weights1 + x2 @ weights2 + ... + bias`.
    Affine,
    /// `x + bias`.
    Bias,
    /// `x * window`, with a factor for each column.
    Window,
    /// The logistic function.
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// `max(x, 0)`.
    Relu,
    /// The softmax of each row.
    Softmax,
    /// Its input.
    Identity,
    /// Its input, at every output.
    Duplicate,
    /// The sum of its inputs times these weights, at every output.
    Combiner(Vec<f64>),
    /// The product of its inputs, element by element.
    Product,
    /// Its inputs side by side.
    Concat,
    /// Its input cut into the widths of its outputs.
    Split,
    /// Drops values at the rate [`DROPOUT_RATE`] while training, and scales the rest up.
    Dropout,
    /// The loss of each row, from logits and from labels: a distribution, or one column with the class's number.
    SoftmaxCrossEntropy,
    /// The mean of each row's squared differences.
    MeanSquaredError,
    /// Any function from one step's matrices to matrices. See [`Layer::scope`](super::Layer::scope).
    Function(Arc<Function>),
    /// A graph layer: `h = tanh(affine(x..., h))`.
    Rnn,
    /// A graph layer: the LSTM, with its gates in Keras's order.
    Lstm {
        /// Whether the gates also see the cell.
        peepholes: bool,
    },
    /// A graph layer: the GRU, with its gates in Keras's order, and the reset applied after the product.
    Gru,
}

impl Kind {
    /// The kind of this name in snake case. `attrs` may have a combiner's `weights`, which are otherwise all 1, or an
    /// LSTM's `peepholes`.
    pub fn named(name: &str, inputs: usize, attrs: &Attrs) -> Result<Self> {
        let kinds = [
            ("affine", Self::Affine),
            ("bias", Self::Bias),
            ("window", Self::Window),
            ("sigmoid", Self::Sigmoid),
            ("tanh", Self::Tanh),
            ("relu", Self::Relu),
            ("softmax", Self::Softmax),
            ("identity", Self::Identity),
            ("duplicate", Self::Duplicate),
            ("combiner", Self::Combiner(vec![1.0; inputs])),
            ("product", Self::Product),
            ("concat", Self::Concat),
            ("split", Self::Split),
            ("dropout", Self::Dropout),
            ("softmax_cross_entropy", Self::SoftmaxCrossEntropy),
            ("mean_squared_error", Self::MeanSquaredError),
            ("rnn", Self::Rnn),
            ("lstm", Self::Lstm { peepholes: false }),
            ("gru", Self::Gru),
        ];
        let Some(mut kind) = kinds.iter().find(|kind| kind.0 == name).map(|kind| kind.1.clone()) else {
            bail!(Unsupported, "no kind of layer is \"{name}\"; the kinds are {}", choices(kinds.map(|kind| kind.0)))
        };
        for (attribute, value) in attrs.iter() {
            match (&mut kind, attribute, value) {
                (Self::Combiner(weights), "weights", Attr::List(given)) => {
                    *weights = given.iter().map(|weight| number(attribute, weight)).collect::<Result<_>>()?;
                }
                (Self::Lstm { peepholes }, "peepholes", Attr::Bool(given)) => *peepholes = *given,
                _ => bail!(InvalidArgument, "a layer of kind \"{name}\" is not made with {attribute} = {value:?}"),
            }
        }
        Ok(kind)
    }

    /// Fails unless a layer of this kind can have these widths, of which neither list is empty.
    pub(super) fn check(&self, inputs: &[usize], outputs: &[usize]) -> Result<()> {
        let is_even = inputs.iter().chain(outputs).all(|&width| width == inputs[0]);
        let (one_in, one_out) = (inputs.len() == 1, outputs.len() == 1);
        let (holds, rule) = match self {
            Self::Affine | Self::Rnn | Self::Lstm { .. } | Self::Gru => (one_out, "one output"),
            Self::Duplicate => (one_in && is_even, "one input, and outputs of its width"),
            Self::Combiner(weights) => (is_even && weights.len() == inputs.len(), "one width, and a weight an input"),
            Self::Product => (one_out && is_even, "one output, and inputs of its width"),
            Self::Concat => (outputs == [inputs.iter().sum::<usize>()], "one output, as wide as all its inputs"),
            Self::Split => (inputs == [outputs.iter().sum::<usize>()], "one input, as wide as all its outputs"),
            Self::SoftmaxCrossEntropy => (
                matches!(inputs, [logits, labels] if labels == logits || *labels == 1) && outputs == [1],
                "logits, labels of their width or of width 1, and an output of width 1",
            ),
            Self::MeanSquaredError => (
                matches!(inputs, [x, y] if x == y) && outputs == [1],
                "two inputs of one width, and an output of width 1",
            ),
            Self::Function(function) => (
                function.params.len() == inputs.len() && function.results.len() >= outputs.len(),
                "an input for each parameter of its function, and a result for each output",
            ),
            _ => (one_in && one_out && is_even, "one input, and one output of its width"),
        };
        ensure!(holds, Shape, "it has inputs {inputs:?} and outputs {outputs:?}, but must have {rule}");
        Ok(())
    }

    /// The parameters of a new layer.
    pub(super) fn parameters(&self, id: &str, inputs: &[usize], output: usize) -> Result<Vec<Parameter>> {
        let bias = || Parameter::own(id, "bias", &[output], Initialiser::Zeros);
        let weights = |(number, &width)| {
            Parameter::own(id, &format!("weights{number}"), &[width, output], Initialiser::Glorot { seed: 0 })
        };
        match self {
            Self::Affine => (1..).zip(inputs).map(weights).chain([bias()]).collect(),
            Self::Bias => Ok(vec![bias()?]),
            Self::Window => Ok(vec![Parameter::own(id, "window", &[output], Initialiser::Ones)?]),
            _ => Ok(Vec::new()),
        }
    }
}

/// An attribute that is a float or an integer.
pub fn number(name: &str, value: &Attr) -> Result<f64> {
    match *value {
        Attr::Float(value) => Ok(value.into()),
        Attr::Int(value) => Ok(value as f64),
        _ => bail!(InvalidArgument, "attribute \"{name}\" takes numbers, not {value:?}"),
    }
}
