//! The primitives: pure work on tensors of known shape, each with a kernel of its own.

use super::{Ir, NarrowPrim, RowTiled, Val};
use base::error::Result;
use kernels::{Epilogue, Expr, Func, Indexing, Normalisation, Packing, Padding, Reducer, Window, Winograd};
use runtime::{BoxedStep, Operand, StepVec, Target};

/// Bounds on a contraction's result, kept as bits so that primitives can be compared and hashed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Clamp([u64; 2]);

impl Clamp {
    pub fn new(low: f64, high: f64) -> Self {
        Self([low.to_bits(), high.to_bits()])
    }

    pub fn bounds(self) -> (f64, f64) {
        (f64::from_bits(self.0[0]), f64::from_bits(self.0[1]))
    }
}

/// A sum of products of two inputs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Contraction {
    /// `[.., m, k]` by `[.., k, n]`, or `[m, k]` by the result of [`Prim::Pack`].
    MatMul { packed: bool },
    /// `[N, D, H, W, C]` by a packed filter.
    Conv(Window),
    /// The same, by the filters that [`Winograd::step`] takes.
    Winograd(Window),
    /// `[N, D, H, W, C]` by `[D*H*W*I, O]`, in groups that each read I channels.
    Grouped(Window),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Prim {
    /// One function of inputs that all have the output's shape.
    Map(Func),
    /// Several maps in one pass.
    Fused(Box<Expr>),
    /// `[outer, n, inner]` to `[outer, inner]`.
    Reduce(Reducer),
    /// The rows of `[rows, n]`, normalised, under any shape. A scale and a shift have that shape too.
    Normalise(Normalisation),
    /// A dense copy.
    Copy,
    /// The inputs side by side along an axis.
    Concat(usize),
    /// The first input with margins along an axis. A second is the scalar that fills constant margins.
    Pad(Padding),
    /// `(table, indices)`: the slices that the indices name.
    Gather(Indexing),
    /// `(table, indices, updates)`: the table with each element that the indices name replaced by its update, or by the
    /// function of both. It works in place if nothing reads the old table later.
    Scatter(Indexing, Option<Func>),
    /// A matrix in the order that the matmul kernel reads it.
    Pack,
    /// The contraction of the first two inputs, plus the others, then clamped.
    Contract(Contraction, Option<Clamp>),
    Pool(Reducer, Window),
    /// Reductions of rows and the elementwise work around them, in one pass.
    RowTiled(Box<RowTiled>),
    /// Products of bytes or with narrow weights, and what prepares their operands.
    Narrow(Box<NarrowPrim>),
}

impl Prim {
    /// Whether some values of the inputs make it fail.
    pub fn can_fail(&self, ir: &Ir, inputs: &[Val]) -> bool {
        let fails = |func: Func| func.can_fail(ir.dtype(inputs[0]));
        match self {
            Self::Map(func) => fails(*func),
            Self::Gather(indexing) => indexing.mode.can_fail(),
            Self::Scatter(indexing, combine) => indexing.mode.can_fail() || combine.is_some_and(fails),
            _ => false,
        }
    }

    /// The steps that do the work, for plans and for constant folding alike.
    pub fn steps(&self, target: Target, inputs: &[Operand], outputs: &[Operand]) -> Result<StepVec<BoxedStep>> {
        let x = &inputs[0];
        let out = &outputs[0];
        Ok(target.memory.collect([match self {
            Self::Map(func) => kernels::map(target, &Expr::of(*func, inputs.len(), out.dtype), inputs, outputs)?,
            Self::Fused(expr) => kernels::map(target, expr, inputs, outputs)?,
            Self::Reduce(reducer) => kernels::reduce(target, *reducer, x, out)?,
            Self::Normalise(kind) => kernels::normalise(target, *kind, inputs, out)?,
            Self::RowTiled(row_tiled) => row_tiled.step(target, inputs, outputs)?,
            Self::Narrow(narrow) => narrow.step(target, inputs, out)?,
            Self::Copy => kernels::copy(target, x, out),
            Self::Concat(axis) => return Ok(kernels::concat(target, *axis, inputs, out)),
            Self::Pad(padding) => return Ok(kernels::pad(target, padding, inputs, out)),
            Self::Gather(indexing) => kernels::gather(target, *indexing, x, &inputs[1], out),
            Self::Scatter(indexing, combine) => {
                let mut steps = kernels::scatter(target, *indexing, *combine, [out, &inputs[1], &inputs[2]])?;
                if x.loc != out.loc {
                    steps.insert(0, kernels::copy(target, x, out));
                }
                return Ok(steps);
            }
            Self::Pack => kernels::pack(target, x, out)?,
            Self::Pool(reducer, window) => kernels::pool(target, *reducer, x, window, out)?,
            Self::Contract(contraction, clamp) => {
                let w = &inputs[1];
                let addends = inputs[2..].iter().cloned().collect();
                let epilogue = Epilogue { addends, clamp: clamp.map(Clamp::bounds) };
                match contraction {
                    Contraction::MatMul { packed } => {
                        let packing = if *packed { Packing::Panels } else { Packing::None };
                        kernels::matmul(target, x, w, packing, &epilogue, out)?
                    }
                    Contraction::Conv(window) => kernels::conv(target, x, w, Packing::Panels, window, &epilogue, out)?,
                    Contraction::Winograd(window) => match Winograd::new(&x.layout.shape, window, &out.layout.shape) {
                        Some(tiling) => tiling.step(target, x, w, window, &epilogue, out)?,
                        None => kernels::conv(target, x, w, Packing::Panels, window, &epilogue, out)?,
                    },
                    Contraction::Grouped(window) => kernels::grouped_conv(target, x, w, window, &epilogue, out)?,
                }
            }
        }]))
    }
}
