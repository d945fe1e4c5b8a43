//! How a convolution's output is cut into tiles, and what that costs.

use crate::product::window::{Span, Window};
use crate::simd::lanes_of;
use base::sort::ColdSort;
use base::tensor::DType;
use runtime::SimdLevel;

/// Nearly reciprocal points lose the least precision, and these have exact powers.
pub const NEAR: f64 = 0.625;
pub const FAR: f64 = 1.5;
pub const POINTS: usize = 6;

/// The most outputs of a tile along one axis.
pub const MOST_OUTPUTS: usize = 4;

/// How the output is cut along one axis. With a dilation, neighbouring tiles interleave.
#[derive(Clone, Copy)]
pub struct AxisTiling {
    pub(super) span: Span,
    /// Its place among the image's axes.
    pub(super) axis: usize,
    pub(super) outputs: usize,
    pub(super) tiles: usize,
}

impl AxisTiling {
    fn new(span: Span, axis: usize) -> Self {
        let outputs = if span.size == 1 { 1 } else { POINTS + 1 - span.size };
        let period = outputs * span.dilation;
        let tiles = span.output / period * span.dilation + span.dilation.min(span.output % period);
        Self { span, axis, outputs, tiles }
    }

    /// The first output position of a tile.
    #[inline(always)]
    pub fn start(&self, tile: usize) -> usize {
        tile / self.span.dilation * self.span.dilation * self.outputs + tile % self.span.dilation
    }

    /// The outputs of the tile that begins at `start`, which are fewer at the end of the axis.
    #[inline(always)]
    pub fn outputs_from(&self, start: usize) -> usize {
        self.outputs.min((self.span.output - start).div_ceil(self.span.dilation))
    }

    fn points(&self) -> usize {
        if self.span.size == 1 { 1 } else { POINTS }
    }

    /// What a tap contributes to the filter's value at a point.
    fn weight(&self, point: usize, tap: usize) -> f64 {
        let finite = [0.0, NEAR, -NEAR, FAR, -FAR];
        match finite.get(point).filter(|_| self.span.size > 1) {
            Some(&at) => {
                let others = finite.iter().filter(|&&other| other != at);
                at.powi(tap as i32) / others.map(|other| at - other).product::<f64>()
            }
            None => f64::from(tap + 1 == self.span.size),
        }
    }
}

/// A convolution's tiles.
pub struct Winograd {
    /// Only the first may have a single tap.
    pub(super) cuts: [AxisTiling; 2],
    pub(super) batch: usize,
    /// Those of the input and of the output.
    pub(super) channels: [usize; 2],
}

impl Winograd {
    /// None if the window does not suit the method. The shapes are those of images of five axes.
    pub fn new(x: &[usize], window: &Window, out: &[usize]) -> Option<Self> {
        let spans = [0, 1, 2].map(|axis| Span::new(x, window, out, axis));
        let suits = |span: &Span| span.stride == 1 && matches!(span.size, 1 | 3..=5);
        let mut axes = [0, 1, 2];
        axes.cold_sort_by_key(|&axis| (!spans[axis].is_trivial(), spans[axis].size > 1));
        let fits = spans[axes[0]].is_trivial() && spans[axes[2]].size > 1 && spans.iter().all(suits);
        let cuts = || [axes[1], axes[2]].map(|axis| AxisTiling::new(spans[axis], axis + 1));
        fits.then(|| Self { cuts: cuts(), batch: x[0], channels: [x[4], out[4]] })
    }

    /// The count of matrix products.
    pub fn points(&self) -> usize {
        self.cuts[0].points() * POINTS
    }

    pub(super) fn tiles(&self) -> usize {
        self.batch * self.cuts[0].tiles * self.cuts[1].tiles
    }

    pub(super) fn taps(&self) -> usize {
        self.cuts[0].span.size * self.cuts[1].span.size
    }

    /// The matrix `[points, taps]` that turns a filter into the right operands of the products.
    pub fn evaluation(&self) -> Vec<f64> {
        let [rows, columns] = &self.cuts;
        let taps = self.taps();
        let entry = |point: usize, tap: usize| {
            rows.weight(point / POINTS, tap / columns.span.size)
                * columns.weight(point % POINTS, tap % columns.span.size)
        };
        (0..self.points() * taps).map(|at| entry(at / taps, at % taps)).collect()
    }

    /// About how many cycles it takes, and how many the direct convolution does.
    pub fn cycles(&self, level: SimdLevel, dtype: DType) -> [f64; 2] {
        let [inputs, outputs] = self.channels.map(|channels| channels.div_ceil(lanes_of(level, dtype)) as f64);
        let product = self.channels[0] as f64 * outputs / 2.0;
        let direct = self.cuts.iter().map(|cut| (cut.span.output * cut.span.size) as f64).product::<f64>();
        // Fetching the larger weights costs as much as a few more tiles.
        let point = (self.tiles() as f64 + 4.0) * (product + 5.0 * (inputs + outputs));
        [self.points() as f64 * point, self.batch as f64 * direct * product]
    }
}
