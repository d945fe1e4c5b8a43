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
            span.before.div_ceil(span.stride)..starts.div_ceil(span.stride)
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

    /// How many rows from this one on lie along the last spatial axis.
    #[inline(always)]
    pub fn rest_of_line(&self, position: Position) -> usize {
        self.spans[2].output - position[3]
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

    /// Copies a window that has no padding, with the bits of `flip` inverted.
    ///
    /// # Safety
    /// The window's corner is at `corner`, and `to` has room for a row.
    #[inline(always)]
    pub unsafe fn copy<S: Isa>(&self, corner: *const u8, flip: u8, mut to: *mut u8) {
        let run = self.joined * self.channels;
        let mut tap = 0;
        while tap < self.taps.len() {
            // SAFETY: each run of taps lies in the window and has its place in the row, by this function's contract.
            unsafe {
                copy_flipped::<S>(corner.offset(*self.taps.get_unchecked(tap)), run, flip, to);
                to = to.add(run);
            }
            tap += self.joined;
        }
    }

    /// As [`Windows::copy`] for any window, whose padding becomes `fill`.
    ///
    /// # Safety
    /// As for [`Windows::copy`].
    #[inline(always)]
    pub unsafe fn copy_padded<S: Isa>(
        &self,
        position: Position,
        corner: *const u8,
        [flip, fill]: [u8; 2],
        to: *mut u8,
    ) {
        let [depth, height, width] = &self.spans;
        // SAFETY: `Span::taps` gives only taps outside the padding, and `to` has room for a row by this function's
        // contract.
        unsafe {
            to.write_bytes(fill, self.k());
            for d in depth.taps(position[1]) {
                for h in height.taps(position[2]) {
                    for w in width.taps(position[3]) {
                        let tap = (d * height.size + h) * width.size + w;
                        let from = corner.wrapping_offset(self.taps[tap]);
                        copy_flipped::<S>(from, self.channels, flip, to.add(tap * self.channels));
                    }
                }
            }
        }
    }
}

/// Copies in the widest pieces that fit, of which the last overlaps the one before.
///
/// # Safety
/// Both sides have `len` bytes.
#[inline(always)]
unsafe fn copy_flipped<S: Isa>(from: *const u8, len: usize, flip: u8, to: *mut u8) {
    let flips = u64::from(flip) * 0x0101_0101_0101_0101;
    macro_rules! in_pieces {
        ($piece:ty, $flips:expr) => {
            if len >= size_of::<$piece>() {
                let last = len - size_of::<$piece>();
                let mut at = 0;
                // SAFETY: each piece ends within `len` bytes, which both sides have by this function's contract.
                unsafe {
                    while at < last {
                        to.add(at)
                            .cast::<$piece>()
                            .write_unaligned(from.add(at).cast::<$piece>().read_unaligned() ^ $flips);
                        // The loop is short, and slower to enter if the compiler unrolls or vectorises it.
                        at = std::hint::black_box(at + size_of::<$piece>());
                    }
                    to.add(last)
                        .cast::<$piece>()
                        .write_unaligned(from.add(last).cast::<$piece>().read_unaligned() ^ $flips);
                }
                return;
            }
        };
    }
    in_pieces!(S::u8s, flip);
    in_pieces!(fearless_simd::u8x16<S>, flip);
    in_pieces!(u64, flips);
    in_pieces!(u32, flips as u32);
    in_pieces!(u16, flips as u16);
    in_pieces!(u8, flip);
}
