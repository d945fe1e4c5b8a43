//! Where a convolution's or a pool's window lies in its input.

use std::ops::Range;

use fearless_simd::prelude::*;

use crate::simd::{Float, Isa, Vector};
use base::error::{Result, ensure};
use base::sort::ColdSort;
use base::tensor::Layout;
use runtime::Operand;

/// A window that slides over the three spatial axes of a `[batch, depth, height, width, channels]` tensor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub size: [usize; 3],
    pub strides: [usize; 3],
    pub dilations: [usize; 3],
    /// The padding before each axis. That after it follows from the output's size.
    pub before: [usize; 3],
}

// What a window makes of its taps.
pub(super) const WEIGHTED: u8 = 0;
pub(super) const SUM: u8 = 1;
pub(super) const MAX: u8 = 2;

/// The result so far, with one more tap. The greatest is NaN if any tap is.
#[inline(always)]
pub(super) fn combined<S: Isa, T: Float, const KIND: u8>(
    so_far: Vector<S, T>,
    x: Vector<S, T>,
    weight: Vector<S, T>,
) -> Vector<S, T> {
    match KIND {
        WEIGHTED => x.mul_add(weight, so_far),
        SUM => so_far + x,
        _ => x.is_nan().select(x, x.max(so_far)),
    }
}

/// A window along one axis.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub input: usize,
    pub output: usize,
    pub size: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: usize,
}

impl Span {
    /// One of the three spatial axes between images of the shapes `from` and `to`.
    pub fn new(from: &[usize], window: &Window, to: &[usize], axis: usize) -> Self {
        Self {
            input: from[axis + 1],
            output: to[axis + 1],
            size: window.size[axis],
            stride: if to[axis + 1] > 1 { window.strides[axis] } else { 1 },
            dilation: if window.size[axis] > 1 { window.dilations[axis] } else { 1 },
            before: window.before[axis],
        }
    }

    /// Where the window of an output position starts in the input.
    #[inline(always)]
    pub fn start(&self, position: usize) -> isize {
        (position * self.stride) as isize - self.before as isize
    }

    /// The taps of that window which are not in the padding.
    #[inline(always)]
    pub fn taps(&self, position: usize) -> Range<usize> {
        let start = self.start(position);
        let before = |edge: isize| {
            let distance = (edge - start).max(0) as usize;
            self.size.min(if self.dilation == 1 { distance } else { distance.div_ceil(self.dilation) })
        };
        before(0)..before(self.input as isize)
    }

    /// The output positions whose windows have no padding.
    #[inline(always)]
    pub fn unpadded(&self) -> Range<usize> {
        let starts =
            (self.input + self.before).saturating_sub(self.size.saturating_sub(1).saturating_mul(self.dilation));
        self.before.div_ceil(self.stride)..starts.div_ceil(self.stride).min(self.output)
    }

    /// The length of padded input that the windows cover.
    pub fn covered(&self) -> usize {
        ((self.output - 1) * self.stride + 1).saturating_add(self.size.saturating_sub(1).saturating_mul(self.dilation))
    }

    pub fn is_padded(&self) -> bool {
        self.before > 0 || self.covered() > self.input
    }

    pub fn is_trivial(&self) -> bool {
        (self.input, self.output, self.size, self.before) == (1, 1, 1, 0)
    }
}

/// A window's axes, reordered so that trivial ones come first and the innermost loops have work to do.
pub(super) struct Geometry {
    pub batch: usize,
    pub spans: [Span; 3],
    /// Those of the input.
    pub channels: usize,
    order: [usize; 3],
}

impl Geometry {
    pub fn new(x: &Operand, window: &Window, out: &Operand) -> Result<Self> {
        let (from, to) = (&x.layout.shape, &out.layout.shape);
        ensure!(from.len() == 5 && to.len() == 5 && x.layout.is_dense(), Internal, "an image is not dense and 5-D");
        let span = |axis: usize| Span::new(from, window, to, axis);
        let mut order = [0, 1, 2];
        order.cold_sort_by_key(|&axis| !span(axis).is_trivial());
        Ok(Self { batch: from[0], spans: order.map(span), channels: from[4], order })
    }

    /// An operand of the output's shape, with its axes in this order.
    pub fn reordered(&self, operand: &Operand) -> Operand {
        let [d, h, w] = self.order.map(|axis| axis + 1);
        let layout = [0, d, h, w, 4].into_iter().map(|axis| (operand.layout.shape[axis], operand.layout.strides[axis]));
        Operand { layout: layout.collect(), ..operand.clone() }
    }

    /// The input's layout when its spatial axes have the lengths that `length` gives.
    pub fn image(&self, length: impl Fn(&Span) -> usize) -> Layout {
        let [d, h, w] = self.spans.each_ref().map(length);
        Layout::dense(&[self.batch, d, h, w, self.channels])
    }

    pub fn taps(&self) -> usize {
        self.spans.iter().fold(1, |taps, span| taps.saturating_mul(span.size))
    }
}
