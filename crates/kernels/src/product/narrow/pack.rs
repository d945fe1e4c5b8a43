//! Writes narrow weights in their packed form.

use std::mem::transmute_copy;

use fearless_simd::prelude::*;

use super::{Encoding, NarrowFormat, WIDTH};
use crate::simd::{self, Float, Isa, Routine, lanes, lanes_of};
use base::error::Result;
use base::tensor::DType;
use runtime::{BoxedStep, Frame, Operand, Step, StepVec, Target};

/// The copy of some rows of codes into the words of one panel.
pub struct WordCopy {
    pub encoding: Encoding,
    /// As [`NarrowFormat::flip`] gives it.
    pub flip: u32,
    pub from: *const u8,
    /// In bytes, from row to row and from column to column.
    pub strides: [isize; 2],
    pub rows: usize,
    pub columns: usize,
    pub to: *mut u32,
}

impl WordCopy {
    /// Copies whole words of a full panel of bytes whose rows are consecutive, and gives the count of rows done.
    ///
    /// # Safety
    /// As for [`Routine::run`].
    #[inline(always)]
    unsafe fn interleave_rows<S: Isa>(&self) -> usize {
        let down = self.strides[0];
        let flip = self.flip as u8;
        // SAFETY: a row of a full panel is one vector of bytes, and a row of its words is four vectors.
        unsafe {
            for word in 0..self.rows / 4 {
                let first = self.from.offset(4 * word as isize * down);
                let a = first.cast::<S::u8s>().read_unaligned() ^ flip;
                let b = first.offset(down).cast::<S::u8s>().read_unaligned() ^ flip;
                let c = first.offset(2 * down).cast::<S::u8s>().read_unaligned() ^ flip;
                let d = first.offset(3 * down).cast::<S::u8s>().read_unaligned() ^ flip;
                let upper: [S::u16s; 2] = transmute_copy(&<[S::u8s; 2]>::from(a.interleave(b)));
                let lower: [S::u16s; 2] = transmute_copy(&<[S::u8s; 2]>::from(c.interleave(d)));
                let (p, q) = upper[0].interleave(lower[0]);
                let (r, s) = upper[1].interleave(lower[1]);
                self.to.cast::<[S::u16s; WIDTH]>().add(word).write_unaligned([p, q, r, s]);
            }
        }
        self.rows / 4 * 4
    }
}

impl Routine for WordCopy {
    type Args = Self;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(_: S, copy: &Self) {
        let &Self { encoding, flip, strides: [down, across], rows, columns, .. } = copy;
        let lanes = lanes::<S, f32>();
        let pitch = columns.next_multiple_of(lanes);
        let per_word = encoding.per_word();
        let is_plain = encoding == Encoding::Int8 && across == 1 && columns == WIDTH * lanes;
        // SAFETY: reads stay within `rows` and `columns`, and writes within the words of those rows, at `pitch`. The
        // callers pass a source and a destination of those sizes.
        unsafe {
            let done = if is_plain { copy.interleave_rows::<S>() } else { 0 };
            for top in (done..rows).step_by(per_word) {
                let words = copy.to.add(top / per_word * pitch);
                let count = per_word.min(rows - top);
                words.write_bytes(0, pitch);
                for column in 0..columns {
                    let first = copy.from.offset(top as isize * down + column as isize * across);
                    if (encoding, down, count) == (Encoding::Int8, 1, 4) {
                        *words.add(column) = first.cast::<u32>().read_unaligned() ^ (flip * 0x0101_0101);
                        continue;
                    }
                    for row in 0..count {
                        let code = first.offset(row as isize * down);
                        let halves = words.cast::<u16>();
                        match encoding {
                            Encoding::Float16 => *halves.add(column + (column / lanes + row) * lanes) = *code.cast(),
                            Encoding::BFloat16 => *halves.add(2 * column + row) = *code.cast(),
                            Encoding::Int8 => *words.add(column) |= (u32::from(*code) ^ flip) << (8 * row),
                            Encoding::Int4 => *words.add(column) |= ((u32::from(*code) ^ flip) & 15) << (4 * row),
                        }
                    }
                }
            }
        }
    }
}

/// A bound on the magnitudes of the codes in some words. It is infinite if one of them is not finite.
fn greatest_code(encoding: Encoding, words: &[u32]) -> f32 {
    let halves = || bytemuck::cast_slice::<u32, u16>(words).iter().map(|half| half & 0x7fff).max().unwrap_or(0);
    let greatest = match encoding {
        Encoding::Float16 => half::f16::from_bits(halves()).to_f32(),
        Encoding::BFloat16 => half::bf16::from_bits(halves()).to_f32(),
        Encoding::Int8 | Encoding::Int4 => 128.0,
    };
    if greatest.is_nan() { f32::INFINITY } else { greatest }
}

struct NarrowPackStep {
    copy: unsafe fn(&WordCopy),
    format: NarrowFormat,
    /// The codes, and then the parameters.
    inputs: StepVec<Operand>,
    out: Operand,
    lanes: usize,
}

impl NarrowPackStep {
    /// Writes one block of one panel at `to`, and tells whether its weights are finite.
    ///
    /// # Safety
    /// The operands are valid in the frame and have that block, and `to` has room for it.
    unsafe fn block(&self, frame: &Frame, [matrix, block, left]: [usize; 3], to: *mut u32) -> bool {
        let NarrowFormat { encoding, block: height, parameters, .. } = self.format;
        let codes = &self.inputs[0];
        let rows = height.min(codes.layout.shape[1] - block * height);
        let columns = (codes.layout.shape[2] - left).min(WIDTH * self.lanes);
        let pitch = columns.next_multiple_of(self.lanes);
        let loc = |operand: &Operand, index: [usize; 3]| {
            let offset: isize =
                index.iter().zip(&operand.layout.strides).map(|(&at, stride)| at as isize * stride).sum();
            operand.loc.plus(offset * operand.dtype.size() as isize)
        };
        let flip = self.format.flip(codes.dtype);
        // SAFETY: the block lies in the inputs, and `to` has room for its parameters and words, by this function's
        // contract.
        unsafe {
            let words = to.add(parameters * pitch);
            (self.copy)(&WordCopy {
                encoding,
                flip,
                from: frame.at(loc(codes, [matrix, block * height, left])),
                strides: [1, 2].map(|axis| codes.layout.strides[axis] * codes.dtype.size() as isize),
                rows,
                columns,
                to: words,
            });
            let words = std::slice::from_raw_parts(words, rows.div_ceil(encoding.per_word()) * pitch);
            let greatest = greatest_code(encoding, words);
            let table = std::slice::from_raw_parts_mut(to.cast::<f32>(), parameters * pitch);
            table.fill(0.0);
            let mut is_finite = greatest.is_finite();
            for column in 0..columns {
                let mut pair = [1.0, 0.0];
                for (number, operand) in self.inputs[1..].iter().enumerate() {
                    pair[number] = *frame.at::<f32>(loc(operand, [matrix, block, left + column]));
                    table[number * pitch + column] = pair[number];
                }
                is_finite &= ((greatest + pair[1].abs()) * pair[0]).is_finite();
            }
            is_finite
        }
    }
}

impl Step for NarrowPackStep {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        let &[matrices, k, n] = &self.inputs[0].layout.shape[..] else { unreachable!("the codes are matrices") };
        let len = self.out.layout.shape[1];
        for matrix in 0..matrices {
            // SAFETY: the output has the packed length for each matrix, within which `locate` stays. The operands are
            // valid by the contract of `Step::run`.
            unsafe {
                let packed = frame.at::<u32>(self.out.loc).add(matrix * len);
                let mut is_finite = true;
                for left in (0..n).step_by(WIDTH * self.lanes) {
                    frame.cancellation.check()?;
                    let (start, pitch) = self.format.locate([k, n], left, self.lanes);
                    for block in 0..k.div_ceil(self.format.block) {
                        let to = packed.add(start + block * self.format.block_words() * pitch);
                        is_finite &= self.block(frame, [matrix, block, left], to);
                    }
                }
                let mark = if is_finite { 0.0 } else { f32::NAN };
                std::slice::from_raw_parts_mut(packed.add(len - self.lanes), self.lanes).fill(mark.to_bits());
            }
        }
        Ok(())
    }
}

/// Writes each matrix of codes, `[matrices, k, n]`, as a row of `out`. The other inputs are the format's parameters,
/// float32 `[matrices, blocks, n]`, where a zero point is one of the packed codes. All may have any strides.
pub fn pack_narrow(target: Target, format: NarrowFormat, inputs: &[Operand], out: &Operand) -> BoxedStep {
    target.memory.boxed(NarrowPackStep {
        copy: simd::routine_f32::<WordCopy>(target.level),
        format,
        inputs: target.memory.collect(inputs.iter().cloned()),
        out: out.clone(),
        lanes: lanes_of(target.level, DType::F32),
    })
}
