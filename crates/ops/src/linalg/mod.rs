//! Inverses, solvers and factorisations of batches of matrices.

mod diagonalise;
mod factor;
mod field;
mod jacobi;
pub mod solvers;
mod spectral;

use super::array::diagonals::set_diagonal;
use crate::shared::joined;
use base::error::{Result, bail, ensure};
use base::tensor::DType;
use ir::{Builder, Kernel, Size, Sizes, Ty, Val, Vals};

/// The family's tables.
pub const TABLES: &[&[super::OpDef]] = &[solvers::OPS, spectral::OPS];

/// A kernel that calls `$routine::<T>(io, $arg..)` for the [`field::Field`] in which `$dtype` is computed.
macro_rules! field_kernel {
    ($dtype:expr, $routine:ident($($arg:expr),*)) => {
        match super::computed_as($dtype)? {
            DType::F32 => Kernel::new(move |io| $routine::<f32>(io, $($arg),*)),
            DType::F64 => Kernel::new(move |io| $routine::<f64>(io, $($arg),*)),
            _ => Kernel::new(move |io| $routine::<base::tensor::Complex64>(io, $($arg),*)),
        }
    };
}
use field_kernel;

fn computed_as(dtype: DType) -> Result<DType> {
    match dtype {
        DType::F16 | DType::BF16 | DType::F32 => Ok(DType::F32),
        DType::F64 => Ok(DType::F64),
        DType::C64 | DType::C128 => Ok(DType::C128),
        other => bail!(DType, "linear algebra needs floats or complex numbers, not {other}"),
    }
}

/// Runs a kernel from [`field_kernel`] that asks for up to `scratch` numbers or indices, in at most four requests.
/// Outputs that are no integers get the dtype of the inputs.
fn run(b: &mut Builder, kernel: Kernel, scratch: usize, inputs: &[Val], outputs: &[(DType, Sizes)]) -> Result<Vals> {
    let dtype = b.same_dtype(inputs)?;
    let wide = computed_as(dtype)?;
    // The matrices of an empty batch can be far too large for any scratch.
    if outputs.iter().all(|(_, shape)| shape.contains(&Size::ZERO)) {
        return outputs.iter().map(|(dtype, shape)| b.full(*dtype, shape, 0.0)).collect();
    }
    let inputs = inputs.iter().map(|&input| b.cast(input, wide)).collect::<Result<Vals>>()?;
    let ty = |(own, shape): &(DType, Sizes)| Ty::tensor(if *own == dtype { wide } else { *own }, shape);
    let kernel = kernel.scratch(scratch * wide.size().max(size_of::<usize>()) + 64);
    let results = b.kernel(kernel, &inputs, &outputs.iter().map(ty).collect::<Vec<_>>())?;
    results.iter().zip(outputs).map(|(&result, (dtype, _))| b.cast(result, *dtype)).collect()
}

/// The batch axes and the side of square matrices.
fn squares(b: &Builder, x: Val) -> Result<(Sizes, usize)> {
    let (batch, rows, columns) = matrices(b, x)?;
    ensure!(rows == columns, Shape, "the matrices must be square");
    Ok((batch, rows))
}

/// The conjugate transpose of each matrix.
pub fn adjoint(b: &mut Builder, x: Val) -> Result<Val> {
    let axis = matrices(b, x)?.0.len();
    let x = b.conj(x)?;
    b.move_axis(x, axis, axis + 1)
}

/// Matrices with ones on the main diagonal and zeros elsewhere.
fn identity(b: &mut Builder, dtype: DType, batch: &[Size], rows: usize, columns: usize) -> Result<Val> {
    let zeros = b.full(dtype, &[rows, columns], 0.0)?;
    let one = b.scalar(dtype, 1.0)?;
    let matrix = set_diagonal(b, zeros, 0, one)?;
    b.broadcast(matrix, &batch_of(batch, &[rows, columns]))
}

/// The batch axes, and as numbers the rows and the columns, of some matrices.
fn matrices(b: &Builder, x: Val) -> Result<(Sizes, usize, usize)> {
    let (batch, rows, columns) = super::array::diagonals::matrices(b, x)?;
    Ok((batch, rows.number(), columns.number()))
}

/// The shape of a batch of items.
fn batch_of(batch: &[Size], item: &[usize]) -> Sizes {
    joined(&[batch, &ir::ToSizes::to_sizes(item)])
}
