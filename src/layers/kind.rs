//! What each kind of layer accepts, owns and computes.

use std::sync::Arc;

use super::{Layer, Parameter};
use crate::builder::{Builder, Initialiser, Value};
use base::error::{Result, bail, choices, ensure};
use base::tensor::{DType, PartialShape};
use graph::{Attr, Attrs, Function};

/// The attribute, a float, that says what share of its values a dropout layer drops. It is 0.5 unless set.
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
    /// Any function from one step's matrices to matrices. See [`Layer::scope`].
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

    /// Whether it takes only matrices. The other kinds work along the last axis of any tensor.
    pub(super) fn takes_matrices(&self) -> bool {
        matches!(self, Self::Affine | Self::SoftmaxCrossEntropy)
    }

    /// Adds the nodes of `layer`, which is of this kind, and gives its outputs.
    pub(super) fn apply(
        &self,
        b: &mut Builder<'_>,
        layer: &Layer,
        x: &[Value],
        parameters: &[Value],
        training: Value,
    ) -> Result<Vec<Value>> {
        let widths = layer.outputs();
        let output = match self {
            Self::Affine => {
                // The bias joins the first product, which in a recurrent layer leaves the loop.
                let first = b.call("MatMul", &[x[0], parameters[0]])?;
                let first = b.call("BiasAdd", &[first, parameters[x.len()]])?;
                x.iter().zip(parameters).skip(1).try_fold(first, |sum, (&x, &weights)| {
                    let product = b.call("MatMul", &[x, weights])?;
                    b.call("AddV2", &[sum, product])
                })?
            }
            Self::Bias => b.call("AddV2", &[x[0], parameters[0]])?,
            Self::Window => b.call("Mul", &[x[0], parameters[0]])?,
            Self::Sigmoid => b.call("Sigmoid", x)?,
            Self::Tanh => b.call("Tanh", x)?,
            Self::Relu => b.call("Relu", x)?,
            Self::Softmax => b.call("Softmax", x)?,
            Self::Identity | Self::Duplicate => x[0],
            Self::Combiner(weights) => combine(b, x, weights)?,
            Self::Product => x[1..].iter().try_fold(x[0], |product, &factor| b.call("Mul", &[product, factor]))?,
            Self::Concat if x.len() == 1 => x[0],
            Self::Concat => {
                let last = b.scalar(-1i32)?;
                b.call("ConcatV2", &[x, &[last]].concat())?
            }
            Self::Split => {
                let inputs = [x[0], b.sizes(widths)?, b.scalar(-1i32)?];
                return b.multi("SplitV", &inputs, Attrs::new().with("num_split", widths.len() as i64));
            }
            Self::Dropout => {
                let rate = layer.attribute(DROPOUT_RATE).map_or(Ok(0.5), |rate| number(DROPOUT_RATE, &rate))?;
                let rate = b.like(x[0], rate)?;
                let thinned = b.dropout(x[0], rate, 0)?;
                b.call("SelectV2", &[training, thinned, x[0]])?
            }
            Self::SoftmaxCrossEntropy => cross_entropy(b, x, layer.inputs()[0] != layer.inputs()[1])?,
            Self::MeanSquaredError => {
                let inputs = [b.call("SquaredDifference", x)?, b.scalar(-1i32)?];
                b.op("Mean", &inputs, Attrs::new().with("keep_dims", true))?
            }
            Self::Function(function) => return call(b, function, x, widths),
            Self::Rnn | Self::Lstm { .. } | Self::Gru => bail!(Internal, "a graph layer has no nodes of its own"),
        };
        Ok(vec![output; widths.len()])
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

fn combine(b: &mut Builder<'_>, x: &[Value], weights: &[f64]) -> Result<Value> {
    let weighted = |b: &mut Builder<'_>, x, weight| {
        if weight == 1.0 { Ok(x) } else { b.like(x, weight).and_then(|weight| b.call("Mul", &[x, weight])) }
    };
    let first = weighted(b, x[0], weights[0])?;
    x.iter().zip(weights).skip(1).try_fold(first, |sum, (&x, &weight)| {
        let term = weighted(b, x, weight.abs())?;
        b.call(if weight < 0.0 { "Sub" } else { "AddV2" }, &[sum, term])
    })
}

fn cross_entropy(b: &mut Builder<'_>, x: &[Value], has_numbers: bool) -> Result<Value> {
    let losses = if has_numbers {
        let inputs = [b.cast(x[1], DType::I64)?, b.vector(&[-1i32])?];
        let classes = b.call("Reshape", &inputs)?;
        b.call("SparseSoftmaxCrossEntropyWithLogits", &[x[0], classes])?
    } else {
        b.call("SoftmaxCrossEntropyWithLogits", x)?
    };
    let last = b.scalar(-1i32)?;
    b.call("ExpandDims", &[losses, last])
}

fn call(b: &mut Builder<'_>, function: &Arc<Function>, x: &[Value], widths: &[usize]) -> Result<Vec<Value>> {
    let dtype = b.dtype(x[0])?;
    let attrs = Attrs::new().with("f", function.clone()).with("Tout", vec![dtype; function.results.len()]);
    let results = b.multi("StatefulPartitionedCall", x, attrs)?;
    let checked = |(&result, &width): (&Value, &usize)| {
        b.op("EnsureShape", &[result], Attrs::new().with("shape", PartialShape::new(&[-1, width as i64])))
    };
    results.iter().zip(widths).map(checked).collect()
}
