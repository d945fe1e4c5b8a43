//! The sum of each column of a matrix of codes, which a product multiplies by its rows' zero point.

use base::error::Result;
use base::tensor::DType;
use runtime::{BoxedStep, Frame, Operand, Step, Target};

struct ColumnSums {
    codes: Operand,
    out: Operand,
}

impl Step for ColumnSums {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        let (&[groups, k, n], &[apart, down, across]) = (&self.codes.layout.shape[..], &self.codes.layout.strides[..])
        else {
            unreachable!("the codes are matrices")
        };
        let flip = if self.codes.dtype == DType::U8 { 128 } else { 0 };
        let signed = |code: u8| i32::from((code ^ flip) as i8);
        for group in 0..groups {
            frame.cancellation.check()?;
            // SAFETY: the loops stay within the operands, which are valid and apart by the contract of `Step::run`.
            unsafe {
                let codes = frame.at::<u8>(self.codes.loc).offset(group as isize * apart);
                let sums = std::slice::from_raw_parts_mut(frame.at::<i32>(self.out.loc).add(group * n), n);
                if across != 1 {
                    for (sum, column) in sums.iter_mut().zip(0..) {
                        let column = (0..k as isize).map(|row| *codes.offset(column * across + row * down));
                        *sum = column.map(signed).fold(0, i32::wrapping_add);
                    }
                    continue;
                }
                sums.fill(0);
                for row in (0..k as isize).map(|row| std::slice::from_raw_parts(codes.offset(row * down), n)) {
                    sums.iter_mut().zip(row).for_each(|(sum, &code)| *sum = sum.wrapping_add(signed(code)));
                }
            }
        }
        Ok(())
    }
}

/// Sums bytes `[groups, k, n]`, of any strides, as int32 `[groups, n]`. An unsigned byte counts as 128 less.
pub fn column_sums(target: Target, codes: &Operand, out: &Operand) -> BoxedStep {
    target.memory.boxed(ColumnSums { codes: codes.clone(), out: out.clone() })
}
