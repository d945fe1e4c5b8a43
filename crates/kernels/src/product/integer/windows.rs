//! Finds the bytes of each row of an integer product in its input. A matrix is an image with windows of one pixel.

use std::ops::Range;

use super::super::window::{Span, Window};
use crate::simd::Isa;
use runtime::{Operand, StepMemory, StepVec};

pub struct Windows {
    spans: [Span; 3],
    /// Along each axis, the positions whose windows have no padding.
    inside: [Range<usize>; 3],
    /// The input's bytes from one to the next along the batch and the three spatial axes.
    strides: [isize; 4],
    pub channels: usize,
    /// Where each tap lies, from the window's corner.
    pub taps: StepVec<isize>,
    /// How many taps at a time are neighbours in memory.
    joined: usize,
}

/// A row's place along the batch and the three spatial axes.
pub type Position = [usize; 4];

impl Windows {
    /// `x` is `[groups, rows, k]` or, with a window, `[groups, batch, depth, height, width, channels]`, as `out` is.
    pub fn new(memory: StepMemory, x: &Operand, window: Option<&Window>, out: &Operand) -> Self {
        let image = |operand: &Operand| {
            let mut axes = [(1, 0); 5];
            let given = operand.layout.axes().skip(1);
            axes[5 - given.len()..].iter_mut().zip(given).for_each(|(axis, given)| *axis = given);
            (axes.map(|(size, _)| size), axes.map(|(_, stride)| stride * operand.dtype.size() as isize))
        };
        let (from, strides) = image(x);
        let (to, _) = image(out);
        let pixel = Window { size: [1; 3], strides: [1; 3], dilations: [1; 3], before: [0; 3] };
        let spans = [0, 1, 2].map(|axis| Span::new(&from, window.unwrap_or(&pixel), &to, axis));
        let inside = spans.map(|span| {
            let starts = (span.input + span.before).saturating_sub((span.size - 1).saturating_mul(span.dilation));
            span.before.div_ceil(span.stride)..starts.div_ceil(span.stride).min(span.output)
        });
        let mut taps = memory.collect([0isize]);
        for (span, stride) in spans.iter().zip(&strides[1..]) {
            let step = stride.wrapping_mul(span.dilation as isize);
            let along =
                |start: isize| (0..span.size as isize).map(move |tap| start.wrapping_add(tap.wrapping_mul(step)));
            taps = memory.collect(taps.iter().copied().flat_map(along));
        }
        let channels = from[4];
        let is_adjacent = spans[2].dilation == 1 && strides[3] == channels as isize;
        let joined = if is_adjacent { spans[2].size } else { 1 };
        Self { spans, inside, strides: [strides[0], strides[1], strides[2], strides[3]], channels, taps, joined }
    }

    /// The length of a row.
    pub fn k(&self) -> usize {
        self.taps.len() * self.channels
    }

    #[inline(always)]
    pub fn position(&self, mut row: usize) -> Position {
        let mut position = [0; 4];
        for axis in (0..3).rev() {
            if row > 0 {
                position[axis + 1] = row % self.spans[axis].output;
                row /= self.spans[axis].output;
            }
        }
        position[0] = row;
        position
    }

    /// The position so many rows on, which is at most the start of the next line.
    #[inline(always)]
    pub fn advanced(&self, mut position: Position, rows: usize) -> Position {
        position[3] += rows;
        for axis in (0..3).rev() {
            if position[axis + 1] == self.spans[axis].output {
                position[axis + 1] = 0;
                position[axis] += 1;
            }
        }
        position
    }

    /// The bytes from a window to the next in its line.
    #[inline(always)]
    pub fn step(&self) -> isize {
        self.strides[3].wrapping_mul(self.spans[2].stride as isize)
    }

    /// The offset of a window's first tap, which may be in the padding.
    #[inline(always)]
    pub fn corner(&self, position: Position) -> isize {
        let mut offset = position[0] as isize * self.strides[0];
        for axis in 0..3 {
            offset =
                offset.wrapping_add(self.spans[axis].start(position[axis + 1]).wrapping_mul(self.strides[axis + 1]));
        }
        offset
    }

    /// The places in a position's line whose windows have no padding.
    #[inline(always)]
    pub fn unpadded(&self, position: Position) -> Range<usize> {
        let is_inside = self.inside[0].contains(&position[1]) && self.inside[1].contains(&position[2]);
        if is_inside { self.inside[2].clone() } else { 0..0 }
    }

    /// Copies neighbouring windows that have no padding.
    ///
    /// # Safety
    /// The first one's corner is at `copy.from`, and there is room for their rows.
    #[inline(always)]
    pub unsafe fn copy<S: Isa>(&self, copy: RowCopy) {
        let len = self.joined * self.channels;
        for (run, &tap) in self.taps.iter().step_by(self.joined).enumerate() {
            // SAFETY: each run of taps lies in the window and has its place in the row, by this function's contract.
            unsafe { RowCopy { from: copy.from.offset(tap), to: copy.to.add(run * len), ..copy }.run::<S>(len) };
        }
    }

    /// As [`Windows::copy`] for one window anywhere, whose padding becomes `fill`.
    ///
    /// # Safety
    /// As for [`Windows::copy`].
    #[inline(always)]
    pub unsafe fn copy_padded<S: Isa>(&self, position: Position, fill: u8, copy: RowCopy) {
        let [depth, height, width] = &self.spans;
        let across = width.taps(position[3]);
        let joined = self.joined.min(across.len()).max(1);
        // SAFETY: `Span::taps` gives only taps outside the padding, and there is room for a row by this function's
        // contract.
        unsafe {
            copy.to.write_bytes(fill, self.k());
            for d in depth.taps(position[1]) {
                for h in height.taps(position[2]) {
                    for w in across.clone().step_by(joined) {
                        let tap = (d * height.size + h) * width.size + w;
                        let from = copy.from.wrapping_offset(self.taps[tap]);
                        let to = copy.to.add(tap * self.channels);
                        RowCopy { from, to, rows: 1, ..copy }.run::<S>(joined * self.channels);
                    }
                }
            }
        }
    }
}

/// The copy of some bytes of several rows, with the bits of `flip` inverted.
#[derive(Clone, Copy)]
pub struct RowCopy {
    pub from: *const u8,
    pub step: isize,
    pub to: *mut u8,
    pub pitch: usize,
    pub rows: usize,
    pub flip: u8,
}

impl RowCopy {
    /// Copies in the widest pieces that fit, of which the last overlaps the one before.
    ///
    /// # Safety
    /// Each row has `len` bytes on both sides.
    #[inline(always)]
    unsafe fn run<S: Isa>(self, len: usize) {
        let flips = u64::from(self.flip) * 0x0101_0101_0101_0101;
        macro_rules! in_pieces {
            ($piece:ty, $flips:expr) => {
                if let Some(last) = len.checked_sub(size_of::<$piece>()) {
                    for piece in 0..len.div_ceil(size_of::<$piece>()) {
                        let at = last.min(piece * size_of::<$piece>());
                        let mut from = self.from.wrapping_add(at).cast::<$piece>();
                        let mut to = self.to.wrapping_add(at).cast::<$piece>();
                        for _ in 0..self.rows {
                            // SAFETY: the piece ends within `len` bytes, which both sides have by this function's contract.
                            unsafe { to.write_unaligned(from.read_unaligned() ^ $flips) };
                            from = from.wrapping_byte_offset(self.step);
                            to = to.wrapping_byte_add(self.pitch);
                        }
                    }
                    return;
                }
            };
        }
        in_pieces!(S::u8s, self.flip);
        in_pieces!(fearless_simd::u8x16<S>, self.flip);
        in_pieces!(u64, flips);
        in_pieces!(u32, flips as u32);
        in_pieces!(u8, self.flip);
    }
}
