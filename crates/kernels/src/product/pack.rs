//! The order in which products like to read their right operand.
//!
//! Its columns are cut into panels of a few vectors. A panel holds its rows one after another, the last vector of
//! each filled up with zeros. A single column is stored as it is. After the panels comes an element that is
//! zero if all of them are finite.

use fearless_simd::prelude::*;

use super::narrow::NarrowFormat;
use super::tile::widths;
use crate::simd::{self, Float, Isa, Routine, lanes, lanes_of, with_isa};
use base::error::Result;
use base::tensor::DType;
use runtime::{BoxedStep, Frame, Loc, Operand, SimdLevel, Step, Target};

/// The form of a product's right operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    /// Matrices of any strides.
    None,
    /// One matrix as [`pack`] writes it.
    Panels,
    /// One matrix of more than one column, as [`pack_narrow`](super::pack_narrow) writes it. The product is float32.
    Narrow(NarrowFormat),
}

/// How `n` columns are cut: panels of the usual width, then one that takes the rest.
#[derive(Clone, Copy, Debug)]
pub struct Panels {
    /// How many come before the last.
    pub usual: usize,
    /// The columns in each of those.
    pub columns: usize,
    /// The columns in the last.
    pub rest: usize,
    pub lanes: usize,
}

impl Panels {
    pub fn new(level: SimdLevel, dtype: DType, n: usize) -> Self {
        let lanes = lanes_of(level, dtype);
        let (width, widest) = with_isa!(level, S => widths(S::REGISTERS));
        let usual = n.div_ceil(lanes).saturating_sub(widest).div_ceil(width);
        Self { usual, columns: width * lanes, rest: n - usual * width * lanes, lanes }
    }

    /// The elements from row to row of a packed panel of that many columns.
    pub fn pitch(&self, columns: usize) -> usize {
        if self.usual == 0 && columns == 1 { 1 } else { columns.next_multiple_of(self.lanes) }
    }

    /// Where an element of a matrix of `rows` rows lies in its packed form.
    pub fn position(&self, rows: usize, row: usize, column: usize) -> usize {
        let panel = self.usual.min(column / self.columns);
        let left = panel * self.columns;
        left * rows + row * self.pitch(if panel < self.usual { self.columns } else { self.rest }) + column - left
    }
}

/// The elements in the packed form of a `k` by `n` matrix.
pub fn packed_len(level: SimdLevel, dtype: DType, k: usize, n: usize) -> usize {
    k.saturating_mul(if n == 1 { 1 } else { n.next_multiple_of(lanes_of(level, dtype)) }).saturating_add(1)
}

/// The copy of a matrix into one panel.
pub struct PanelCopy {
    pub from: *const u8,
    /// In elements, from row to row and from column to column.
    pub strides: [isize; 2],
    pub rows: usize,
    pub columns: usize,
    pub to: *mut u8,
    pub pitch: usize,
}

impl Routine for PanelCopy {
    type Args = Self;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, fill: &Self) {
        let &Self { strides: [down, across], rows, columns, pitch, .. } = fill;
        let lanes = lanes::<S, T>();
        let to = fill.to.cast::<T>();
        let from = |row: usize, column: usize| {
            fill.from.cast::<T>().wrapping_offset(row as isize * down + column as isize * across)
        };
        // SAFETY: reads stay within `rows` and `columns`, and writes within `rows` and `pitch`. `PackStep` and
        // `Blocked` pass a source and a destination of those sizes.
        unsafe {
            if pitch > 1 && across == 1 {
                for row in 0..rows {
                    for column in (0..columns).step_by(lanes) {
                        let part = simd.part::<T>(lanes.min(columns - column));
                        simd.store(to.add(row * pitch + column), simd.load_part(from(row, column), part));
                    }
                }
            } else if pitch > 1 && down == 1 {
                for column in (0..columns).step_by(lanes) {
                    for row in (0..rows).step_by(lanes) {
                        let part = simd.part::<T>(lanes.min(rows - row));
                        let mut block = [simd.splat(T::default()); 16];
                        for i in 0..lanes {
                            if column + i < columns {
                                block[i] = simd.load_part(from(row, column + i), part);
                            }
                        }
                        simd::transpose_square::<S, T>(&mut block);
                        for i in 0..lanes {
                            if row + i < rows {
                                simd.store(to.add((row + i) * pitch + column), block[i]);
                            }
                        }
                    }
                }
            } else {
                for row in 0..rows {
                    for column in 0..pitch {
                        *to.add(row * pitch + column) =
                            if column < columns { *from(row, column) } else { T::default() };
                    }
                }
            }
        }
    }
}

/// Writes after some elements a zero if they are all finite, else NaN.
struct MarkFinite;

impl Routine for MarkFinite {
    type Args = (*mut u8, usize);

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, &(start, len): &Self::Args) {
        let start = start.cast::<T>();
        let lanes = lanes::<S, T>();
        let mut sum = simd.splat(T::default());
        // SAFETY: `PackStep` passes its output, which has one more element than `len`.
        unsafe {
            for at in (0..len).step_by(lanes) {
                sum += simd.load_part(start.add(at), simd.part::<T>(lanes.min(len - at))) * T::default();
            }
            *start.add(len) = sum.reduce_sum();
        }
    }
}

/// Whether a packed matrix of `len` elements is finite.
///
/// # Safety
/// It is at `start`.
pub unsafe fn is_finite(start: *const u8, dtype: DType, len: usize) -> bool {
    // SAFETY: the matrix has `len` elements by this function's contract, and `packed_len` is never zero.
    unsafe {
        if dtype == DType::F64 {
            *start.cast::<f64>().add(len - 1) == 0.0
        } else {
            *start.cast::<f32>().add(len - 1) == 0.0
        }
    }
}

struct PackStep {
    mark: unsafe fn(&(*mut u8, usize)),
    len: usize,
    fill: unsafe fn(&PanelCopy),
    from: Loc,
    strides: [isize; 2],
    to: Loc,
    rows: usize,
    panels: Panels,
    size: usize,
}

impl Step for PackStep {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        let &Self { strides, rows, panels, size, .. } = self;
        for panel in 0..=panels.usual {
            frame.cancellation.check()?;
            let left = panel * panels.columns;
            let columns = if panel < panels.usual { panels.columns } else { panels.rest };
            // SAFETY: `Panels` keeps the columns within the input, and the output has the packed length. Both are valid
            // by the contract of `Step::run`.
            unsafe {
                let from = frame.at(self.from.plus((left * size) as isize * strides[1]));
                let to = frame.at(self.to.plus((left * size * rows) as isize));
                (self.fill)(&PanelCopy { from, strides, rows, columns, to, pitch: panels.pitch(columns) });
            }
        }
        // SAFETY: the output has the packed length, and the loop above has written all but its last element.
        unsafe { (self.mark)(&(frame.at(self.to), self.len - 1)) };
        Ok(())
    }
}

/// Writes the float matrix `b`, which may have any strides, as the [`packed_len`] elements of `out`.
pub fn pack(target: Target, b: &Operand, out: &Operand) -> Result<BoxedStep> {
    simd::require_float(b.dtype)?;
    Ok(target.memory.boxed(PackStep {
        mark: simd::routine::<MarkFinite>(target.level, b.dtype),
        len: packed_len(target.level, b.dtype, b.layout.shape[0], b.layout.shape[1]),
        fill: simd::routine::<PanelCopy>(target.level, b.dtype),
        from: b.loc,
        strides: [b.layout.strides[0], b.layout.strides[1]],
        to: out.loc,
        rows: b.layout.shape[0],
        panels: Panels::new(target.level, b.dtype, b.layout.shape[1]),
        size: b.dtype.size(),
    }))
}
