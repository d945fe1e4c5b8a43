//! The layers of neural networks: convolution, pooling, normalisation and recurrent cells, with their gradient ops.

pub mod conv;
pub mod norm;
pub mod patches;
pub mod pool;
pub mod recurrent;
mod sliding;

use crate::error::{Result, ensure};
use crate::ir::{Builder, Val};
use crate::tensor::{DType, Dims};

/// `x` as float32 if that holds its values exactly, and otherwise as float64.
pub(super) fn as_float(b: &mut Builder, x: Val) -> Result<Val> {
    let dtype = b.dtype(x);
    b.cast(x, if dtype == DType::F32 || dtype.size() <= 2 { DType::F32 } else { DType::F64 })
}

/// The sizes of `x`, which is called `what` in the error if it has another rank.
pub(super) fn sizes_of<const RANK: usize>(b: &Builder, x: Val, what: &str) -> Result<[usize; RANK]> {
    ensure!(b.rank(x) == RANK, Shape, "{what} must have rank {RANK}, not {}", b.rank(x));
    Ok(std::array::from_fn(|axis| b.dims(x)[axis]))
}

/// Fails unless `x`, which is called `what`, has this shape.
pub(super) fn expect_shape(b: &Builder, x: Val, what: &str, shape: &[usize]) -> Result<()> {
    ensure!(b.dims(x) == shape, Shape, "{what} must have shape {}, not {}", Dims(shape), Dims(b.dims(x)));
    Ok(())
}
