//! The primitives: pure work on tensors of known shape, each with a kernel of its own.

use super::{Ir, RowTiled, Val};
use base::error::Result;
use base::tensor::Layout;
use kernels::{Arg, Epilogue, Expr, Func, Reducer, Term, Window, Winograd};
use runtime::{Operand, Step, Target};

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
    /// `[N, D, H, W, C]` by `[D*H*W, C]`.
    Depthwise(Window),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Prim {
    /// One function of inputs that all have the output's shape.
    Map(Func),
    /// Several maps in one pass.
    Fused(Box<Expr>),
    /// `[outer, n, inner]` to `[outer, inner]`.
    Reduce(Reducer),
    /// A dense copy.
    Copy,
    /// The inputs side by side along an axis.
    Concat(usize),
    /// A matrix in the order that the matmul kernel reads it.
    Pack,
    /// The contraction of the first two inputs, plus the others, then clamped.
    Contract(Contraction, Option<Clamp>),
    Pool(Reducer, Window),
    /// Reductions of rows and the elementwise work around them, in one pass.
    RowTiled(Box<RowTiled>),
}

impl Prim {
    /// Whether some values of the inputs make it fail.
    pub fn can_fail(&self, ir: &Ir, inputs: &[Val]) -> bool {
        matches!(self, Self::Map(func) if func.can_fail(ir.dtype(inputs[0])))
    }

    /// The steps that do the work, for plans and for constant folding alike.
    pub fn steps(&self, target: Target, inputs: &[Operand], outputs: &[Operand]) -> Result<Vec<Box<dyn Step>>> {
        let (x, out) = (&inputs[0], &outputs[0]);
        Ok(vec![match self {
            Self::Map(func) => {
                let term = Term { func: *func, args: (0..inputs.len()).map(Arg::Input).collect(), dtype: out.dtype };
                kernels::map(target, &Expr { terms: vec![term], outputs: vec![0] }, inputs, outputs)?
            }
            Self::Fused(expr) => kernels::map(target, expr, inputs, outputs)?,
            Self::Reduce(reducer) => kernels::reduce(target, *reducer, x, out)?,
            Self::RowTiled(row_tiled) => row_tiled.step(target, inputs, outputs)?,
            Self::Copy => kernels::copy(target, x, out),
            Self::Concat(axis) => return Ok(concat(target, *axis, inputs, out)),
            Self::Pack => kernels::pack(target, x, out)?,
            Self::Pool(reducer, window) => kernels::pool(target, *reducer, x, window, out)?,
            Self::Contract(contraction, clamp) => {
                let (w, addends) = (&inputs[1], inputs[2..].iter().cloned().collect());
                let epilogue = Epilogue { addends, clamp: clamp.map(Clamp::bounds) };
                match contraction {
                    Contraction::MatMul { packed } => kernels::matmul(target, x, w, *packed, &epilogue, out)?,
                    Contraction::Conv(window) => kernels::conv(target, x, w, window, &epilogue, out)?,
                    Contraction::Winograd(window) => match Winograd::new(&x.layout.shape, window, &out.layout.shape) {
                        Some(tiling) => tiling.step(target, x, w, window, &epilogue, out)?,
                        None => kernels::conv(target, x, w, window, &epilogue, out)?,
                    },
                    Contraction::Depthwise(window) => kernels::depthwise(target, x, w, window, &epilogue, out)?,
                }
            }
        }])
    }
}

/// One copy for each piece that was not made in its place.
fn concat(target: Target, axis: usize, pieces: &[Operand], out: &Operand) -> Vec<Box<dyn Step>> {
    let mut loc = out.loc;
    let mut steps = Vec::new();
    for piece in pieces {
        let layout = Layout { shape: piece.layout.shape.clone(), strides: out.layout.strides.clone() };
        if piece.loc != loc {
            steps.push(kernels::copy(target, piece, &Operand { loc, dtype: out.dtype, layout, padded: false }));
        }
        loc = loc.plus(out.layout.strides[axis] * (piece.layout.shape[axis] * out.dtype.size()) as isize);
    }
    steps
}
