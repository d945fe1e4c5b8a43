//! Finds the bytes of each row of an integer product in its input. A matrix is an image with windows of one pixel.

use std::ops::Range;

use super::super::window::{Span, Window};
use crate::simd::Isa;
use runtime::{Operand, StepMemory, StepVec};

/// The most bytes that the copy of a window writes past its row.
pub const OVERRUN: usize = 64;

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
    /// The last corner from which the input has a vector of bytes to spare after the window.
    last_roomy: isize,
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
        let inside = spans.map(|span| span.unpadded());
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
        let strides = [strides[0], strides[1], strides[2], strides[3]];
        let end = (0..4).map(|axis| from[axis].saturating_sub(1) as isize * strides[axis].max(0)).sum::<isize>();
        let last_roomy = taps.iter().max().map_or(0, |&last| end.saturating_sub(last).saturating_sub(OVERRUN as isize));
        Self { spans, inside, strides, channels, taps, joined, last_roomy }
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

    /// How many windows from a position on, up to the end of its line, have the same taps in the padding, and whether
    /// that is none.
    #[inline(always)]
    pub fn alike(&self, position: Position) -> (usize, bool) {
        let [deep, down, across] = [0, 1, 2].map(|axis| self.inside[axis].contains(&position[axis + 1]));
        (if across { self.inside[2].end - position[3] } else { 1 }, deep && down && across)
    }

    /// Copies neighbouring windows that have no padding.
    ///
    /// # Safety
    /// The first one's corner is at `copy.from`, which is `corner` bytes into the input. There is room for their rows and
    /// for an [`OVERRUN`], which later rows overwrite.
    #[inline(always)]
    pub unsafe fn copy<S: Isa>(&self, corner: isize, copy: RowCopy) {
        let len = self.joined * self.channels;
        let count = self.taps.len() / self.joined.max(1);
        // Short runs move as one piece each, which takes some bytes too many.
        macro_rules! in_one_piece {
            ($piece:ty) => {
                if len <= size_of::<$piece>() {
                    for row in 0..copy.rows {
                        for run in 0..count {
                            // SAFETY: the input has bytes to spare after these windows, and the rows have by this
                            // function's contract. The run's first tap is one of the window's.
                            unsafe {
                                let tap = *self.taps.get_unchecked(run * self.joined);
                                let piece = copy.from.offset(row as isize * copy.step + tap).cast::<$piece>();
                                let to = copy.to.add(row * copy.pitch + run * len).cast::<$piece>();
                                to.write_unaligned(piece.read_unaligned() ^ copy.flip);
                            }
                        }
                    }
                    return;
                }
            };
        }
        if !len.is_power_of_two() && corner + (copy.rows as isize - 1) * copy.step.max(0) <= self.last_roomy {
            in_one_piece!(fearless_simd::u8x16<S>);
            in_one_piece!(S::u8s);
        }
        for run in 0..count {
            let tap = self.taps[run * self.joined];
            // SAFETY: each run of taps lies in the window and has its place in the row, by this function's contract.
            unsafe { RowCopy { from: copy.from.offset(tap), to: copy.to.add(run * len), ..copy }.run::<S>(len) };
        }
    }

    /// As [`Windows::copy`] for the taps that are not in the padding, which are the same for each window.
    ///
    /// # Safety
    /// As for [`Windows::copy`].
    #[inline(always)]
    pub unsafe fn copy_inside<S: Isa>(&self, position: Position, copy: RowCopy) {
        let [depth, height, width] = &self.spans;
        let across = width.taps(position[3]);
        let joined = self.joined.min(across.len()).max(1);
        for d in depth.taps(position[1]) {
            for h in height.taps(position[2]) {
                let mut w = across.start;
                while w < across.end {
                    let tap = (d * height.size + h) * width.size + w;
                    let from = copy.from.wrapping_offset(self.taps[tap]);
                    // SAFETY: `Span::taps` gives only taps outside the padding, and there is room for the rows by this
                    // function's contract.
                    unsafe {
                        RowCopy { from, to: copy.to.add(tap * self.channels), ..copy }.run::<S>(joined * self.channels)
                    };
                    w += joined;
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
