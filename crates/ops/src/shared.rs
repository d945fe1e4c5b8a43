//! What the rules of several families use.

use base::error::{Result, ensure};
use base::tensor::{self, DType, Dims, Shape};
use ir::{Builder, Val};

/// Evaluates `$body` with `$T` as the first of the listed types whose dtype is `$dtype`, else as the last.
macro_rules! with_type {
    ($dtype:expr, $T:ident in [$last:ty] => $body:expr) => {{
        type $T = $last;
        $body
    }};
    ($dtype:expr, $T:ident in [$first:ty, $($rest:ty),+] => $body:expr) => {
        if $dtype == <$first as base::tensor::Element>::DTYPE {
            type $T = $first;
            $body
        } else {
            $crate::shared::with_type!($dtype, $T in [$($rest),+] => $body)
        }
    };
}

pub(super) use with_type;

/// Evaluates `$body` with `$n` as a constant if it is a usual count of channels, so that a pixel takes no loop.
macro_rules! with_small {
    ($n:ident in [$($small:literal),*] => $body:expr) => {
        match $n {
            $($small => {
                let $n = $small;
                $body
            })*
            _ => $body,
        }
    };
}

pub(super) use with_small;

/// `x` as float32 if that holds its values exactly, and otherwise as float64.
pub fn as_float(b: &mut Builder, x: Val) -> Result<Val> {
    let x = b.unrounded(x)?;
    let dtype = b.dtype(x);
    b.cast(x, if dtype == DType::F32 || dtype.size() <= 2 { DType::F32 } else { DType::F64 })
}

/// The sizes of `x`, which is called `what` in the error if it has another rank.
pub fn sizes_of<const RANK: usize>(b: &Builder, x: Val, what: &str) -> Result<[usize; RANK]> {
    ensure!(b.rank(x) == RANK, Shape, "{what} must have rank {RANK}, not {}", b.rank(x));
    Ok(std::array::from_fn(|axis| b.dims(x)[axis]))
}

/// Fails unless `x`, which is called `what`, has this shape.
pub fn expect_shape(b: &Builder, x: Val, what: &str, shape: &[usize]) -> Result<()> {
    ensure!(b.dims(x) == shape, Shape, "{what} must have shape {}, not {}", Dims(shape), Dims(b.dims(x)));
    Ok(())
}

/// The axes that these numbers name, each once.
pub fn distinct_axes(given: &[i64], rank: usize) -> Result<Shape> {
    let mut axes = Shape::new();
    for &axis in given {
        let axis = tensor::axis(axis, rank)?;
        ensure!(!axes.contains(&axis), InvalidArgument, "axis {axis} is listed twice");
        axes.push(axis);
    }
    Ok(axes)
}

/// The elements of an integer tensor as the numbers of a shape. It waits for the run unless they are known.
pub fn numbers_in(b: &mut Builder, value: Val) -> Result<Shape> {
    let constant = b.tensor(value)?;
    let constant = b.constant(constant);
    Ok(ir::numbers(&b.shape_in(constant)?))
}

/// Several runs of sizes as one shape.
pub fn joined(parts: &[&[usize]]) -> Shape {
    parts.iter().copied().flatten().copied().collect()
}
