//! Chooses the kernel for a matrix product.

use super::blocked::Blocked;
use super::epilogue::Epilogue;
use super::narrow;
use super::operands::{A, B, Bases, EmptyOutput, OUT, ProductAxis};
use super::pack::Packing;
use super::problem::Product;
use super::vector;
use crate::elementwise::Scalar;
use crate::simd::{self, Float, Isa, VectorStep, lanes_of, require_float};
use base::error::{Result, bail, ensure};
use base::tensor::{DType, Layout};
use runtime::{BoxedStep, Frame, Operand, Split, Target};

/// The longest sum that the single-row kernels take. Longer ones are summed in passes, which loses less precision.
const LONGEST_ROW: usize = 1 << 13;

/// `out`, dense `[batch.., m, n]`, is `a`, `[batch.., m, k]`, times `b`, `[batch.., k, n]`, and then the epilogue.
///
/// The inputs may have any strides, unless `b` is packed.
pub fn matmul(
    target: Target,
    a: &Operand,
    b: &Operand,
    packing: Packing,
    epilogue: &Epilogue,
    out: &Operand,
) -> Result<BoxedStep> {
    let rank = a.layout.shape.len();
    ensure!(rank >= 2 && out.layout.shape.len() == rank, Internal, "the operands of a product are not matrices");
    if out.layout.is_empty() {
        return Ok(target.memory.boxed(EmptyOutput));
    }
    let is_plain = epilogue.addends.is_empty() && epilogue.clamp.is_none();
    if !is_plain && (!epilogue.fits() || out.dtype.is_integer()) {
        return epilogue.after(target, matmul(target, a, b, packing, &Epilogue::default(), out)?, out);
    }
    let m = a.layout.shape[rank - 2];
    let k = a.layout.shape[rank - 1];
    let n = out.layout.shape[rank - 1];
    if n == 1 && packing == Packing::Panels {
        let layout = a.layout.shape[..rank - 2].iter().map(|&size| (size, 0)).chain([(k, 1), (1, 1)]).collect();
        return matmul(target, a, &Operand { layout, ..b.clone() }, Packing::None, epilogue, out);
    }
    // One column is computed as one row, so that vectors run along the results.
    if n == 1 && m > 1 && a.layout.strides[rank - 2..].contains(&1) {
        let epilogue = epilogue.mapped(transposed);
        let out = Operand { layout: Layout::dense(&transposed(out).layout.shape), ..out.clone() };
        return matmul(target, &transposed(b), &transposed(a), Packing::None, &epilogue, &out);
    }
    let mut product = Product::new(target.memory, a, &a.layout.strides[..rank - 1], b, packing, epilogue, out);
    product.run = k;
    product.step = if k > 1 { a.layout.strides[rank - 1] } else { 1 };
    match out.dtype {
        DType::I32 => return simd::step(target, DType::F32, IntegerProduct(product)),
        DType::I64 => return simd::step(target, DType::F64, IntegerProduct(product)),
        DType::F32 | DType::F64 => {}
        other => bail!(Unsupported, "a matrix product of {other} is not supported"),
    }
    require_float(a.dtype)?;
    let lanes = lanes_of(target.level, out.dtype);
    if out.layout.len() == n && product.step == 1 {
        if let Some(format) = product.narrow.filter(|_| k <= 2 * LONGEST_ROW) {
            return Ok(narrow::row_product(target, &product, format));
        }
        if product.b.is_none() && k <= LONGEST_ROW && Split::threads_for(target, k * n / lanes) == 1 {
            return Ok(vector::packed(target, &product));
        }
    }
    let rows: usize = product.rows.iter().map(|axis| axis.size).product();
    match product.b.filter(|_| product.step == 1 && k > 0) {
        // A few rows do not repay the transposition of a panel.
        Some([1, across]) if (n == 1 || across != 1) && rows <= 2 && k <= LONGEST_ROW * lanes => {
            return Ok(vector::dots(target, &product, across));
        }
        Some([down, 1]) if rows == 1 && k <= LONGEST_ROW => return Ok(vector::combinations(target, &product, down)),
        _ => {}
    }
    Ok(Blocked::new(target, product).into_step(target))
}

fn transposed(operand: &Operand) -> Operand {
    let rank = operand.layout.shape.len();
    let mut operand = operand.clone();
    operand.layout.shape.swap(rank - 2, rank - 1);
    operand.layout.strides.swap(rank - 2, rank - 1);
    operand
}

/// A product of integers as wide as the kernel's float, with no epilogue.
struct IntegerProduct(Product);

impl IntegerProduct {
    /// # Safety
    /// As for [`Step::run`].
    #[inline(always)]
    unsafe fn compute<T: Scalar>(product: &Product, frame: &Frame) -> Result<()> {
        let Some([down, across]) = product.b else { bail!(Internal, "integers are never packed") };
        let count = |axes: &[ProductAxis]| axes.iter().map(|axis| axis.size).product::<usize>();
        // SAFETY: `Product::new` walks only elements of the operands. They are valid, and the output overlaps neither
        // input, by the contract of `Step::run`.
        unsafe {
            let bases = Bases::of(frame, &product.locs);
            for matrix in (0..count(&product.outer)).map(|matrix| ProductAxis::offsets(&product.outer, matrix)) {
                for row in (0..count(&product.rows)).map(|row| ProductAxis::offsets(&product.rows, row)) {
                    frame.cancellation.check()?;
                    let [a, b, out] = [A, B, OUT].map(|operand| bases.at::<T>(operand, matrix[operand] + row[operand]));
                    let sums = std::slice::from_raw_parts_mut(out, product.n);
                    sums.fill(T::default());
                    if (product.step, down) == (1, 1) {
                        for (sum, column) in sums.iter_mut().zip(0..) {
                            for inner in 0..product.run {
                                *sum = sum.plus((*a.add(inner)).times(*b.offset(column * across).add(inner)));
                            }
                        }
                        continue;
                    }
                    for inner in 0..product.run as isize {
                        let factor = *a.offset(inner * product.step);
                        let b = b.offset(inner * down);
                        for (sum, column) in sums.iter_mut().zip(0..) {
                            *sum = sum.plus(factor.times(*b.offset(column * across)));
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

impl VectorStep for IntegerProduct {
    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(&self, _: S, frame: &mut Frame) -> Result<()> {
        // SAFETY: `matmul` gives `T` the width of the operands' integers, and they are valid by the contract of
        // `Step::run`.
        unsafe {
            if size_of::<T>() == 4 {
                Self::compute::<i32>(&self.0, frame)
            } else {
                Self::compute::<i64>(&self.0, frame)
            }
        }
    }
}
