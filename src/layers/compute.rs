//! The nodes that each kind of layer adds.

use std::sync::Arc;

use super::{DROPOUT_RATE, Kind, Layer, number};
use crate::builder::{Builder, Value};
use base::error::{Result, bail};
use base::tensor::{DType, PartialShape};
use graph::{Attrs, Function};

impl Kind {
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
                let mut sum = b.call("BiasAdd", &[first, parameters[x.len()]])?;
                for (&x, &weights) in x.iter().zip(parameters).skip(1) {
                    let product = b.call("MatMul", &[x, weights])?;
                    sum = b.call("AddV2", &[sum, product])?;
                }
                sum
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
                let dropped = b.dropout(x[0], rate, 0)?;
                b.call("SelectV2", &[training, dropped, x[0]])?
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

fn combine(b: &mut Builder<'_>, x: &[Value], weights: &[f64]) -> Result<Value> {
    let weighted = |b: &mut Builder<'_>, x, weight| {
        if weight == 1.0 {
            return Ok(x);
        }
        let weight = b.like(x, weight)?;
        b.call("Mul", &[x, weight])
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
