//! Ways to convolve where one kernel for each group would take many steps, or leave most of a vector's lanes idle.

use super::Convolution;
use crate::nn::sliding::Sliding;
use crate::shared::joined;
use base::error::Result;
use ir::{Builder, Size, Val, product};

/// The float32 lanes of the widest vectors, which run along the output channels.
const LANES: usize = 16;

impl Convolution {
    /// Whether each group is worth a step of its own, which reads packed weights and needs no sum of rows.
    pub(super) fn has_few_wide_groups(&self) -> bool {
        self.groups <= 4 && self.outputs >= 2 * LANES
    }

    /// Whether there is one output channel along one line, so that each result is a long dot product.
    pub(super) fn is_one_long_filter(&self) -> bool {
        let Sliding { window, output, .. } = &self.sliding;
        let is_line = self.sliding.positions() == output[2] && window.size[..2] == [1, 1] && window.dilations[2] == 1;
        is_line && self.groups * self.outputs == 1 && window.size[2] >= 2 * LANES
    }

    /// Whether the transpose costs less as patches that are added up than as a convolution, whose windows would lie
    /// mostly in the padding.
    pub(super) fn spreads_widely(&self) -> bool {
        /// The products that take as long as writing one element of a patch and adding it to the image.
        const PRODUCTS_A_SUM: usize = 32;
        /// The patches may always have this many elements, and more if the filter is as large.
        const ROOM: usize = 1 << 24;
        let channels = self.groups * self.inputs;
        let pixels = product(&self.sliding.input_shape()[..4]).estimate() as usize;
        let positions = self.sliding.positions().estimate() as usize;
        let lanes = if self.inputs == 1 { channels } else { self.inputs };
        let as_convolution = pixels as f64 * (self.outputs * lanes.next_multiple_of(LANES)) as f64;
        let as_patches = positions as f64 * ((self.outputs + PRODUCTS_A_SUM) * lanes) as f64;
        let fits = positions <= self.outputs || positions.saturating_mul(self.sliding.taps() * channels) <= ROOM;
        pixels >= 2 * positions && as_patches < as_convolution && fits
    }

    /// Whether one vector holds the outputs of all the window's rows, and those are long enough to gain by it.
    pub(super) fn has_spare_lanes(&self) -> bool {
        let window = &self.sliding.window;
        let [depth, height, width] = window.size;
        let shares_rows = depth == 1 && height > 2 && window.strides[1] == 1;
        let is_tall = self.sliding.output[1].estimate() as usize >= height * window.dilations[1];
        let fits = height * self.outputs <= LANES && width * self.inputs >= 2 * LANES * self.outputs;
        self.groups == 1 && shares_rows && is_tall && fits
    }

    /// Convolves each line with every row of the filter at once, and adds up the rows' results from their lines.
    pub(super) fn rows_as_channels(&self, b: &mut Builder, x: Val, filter: Val) -> Result<Val> {
        let Self { sliding, inputs, outputs, .. } = self;
        let [_, rows, width] = sliding.window.size;
        let dilation = sliding.window.dilations[1];
        let filter = b.reshape(filter, &[rows, width * inputs, *outputs])?;
        let filter = b.transpose(filter, &[1, 0, 2])?;
        let filter = b.reshape(filter, &[width * inputs, rows * outputs])?;
        let Sliding { mut window, output: mut sizes, .. } = sliding.clone();
        window.size[1] = 1;
        sizes[1] = sizes[1] + (rows - 1) * dilation;
        let by_row = b.conv(x, filter, &window, sizes)?;
        sum_of(b, rows, |b, row| {
            let lines = b.slice(by_row, 2, row * dilation, sliding.output[1])?;
            b.slice(lines, 4, row * outputs, *outputs)
        })
    }

    /// Makes the groups the batch of a matrix product, with one product for each row of the window.
    pub(super) fn groups_as_batch(&self, b: &mut Builder, x: Val, filter: Val) -> Result<Val> {
        /// With more rows, the windows are copied whole for one product.
        const MOST_ROWS: usize = 7;
        let &Self { ref sliding, groups, inputs, outputs } = self;
        let [batch, depth, height, width, _] = sliding.input_shape();
        let apart = Sliding { batch: batch * groups, channels: inputs.into(), ..sliding.clone() };
        let x = b.reshape(x, &[batch, depth, height, width, groups.into(), inputs.into()])?;
        let x = b.move_axis(x, 4, 0)?;
        let x = b.reshape(x, &apart.input_shape())?;
        // The taps of a row then lie side by side.
        let x = if sliding.taps() > 1 { b.dense(x)? } else { x };
        let rows = match sliding.window.size {
            [1, rows, width] if rows <= MOST_ROWS && width > 1 => rows,
            _ => 1,
        };
        let run = sliding.taps() / rows * inputs;
        let patches = apart.patches(b, x, 0.0)?;
        let patches =
            b.reshape(patches, &joined(&[&[groups.into(), batch], &sliding.output, &[rows, run].map(Size::from)]))?;
        let filter = b.reshape(filter, &[rows, run, groups, outputs])?;
        let filter = b.transpose(filter, &[0, 2, 1, 3])?;
        let filter = b.dense(filter)?;
        let filter = b.reshape(filter, &[rows, groups, 1, 1, 1, run, outputs])?;
        let sums = sum_of(b, rows, |b, row| {
            let patches = b.pick(patches, 5, row)?;
            let filter = b.pick(filter, 0, row)?;
            b.matmul(patches, filter)
        })?;
        let sums = b.move_axis(sums, 0, 4)?;
        b.reshape(sums, &sliding.output_shape(groups * outputs))
    }
}

/// The sum of `count` terms, which is at least one.
pub(super) fn sum_of(b: &mut Builder, count: usize, term: impl Fn(&mut Builder, usize) -> Result<Val>) -> Result<Val> {
    let mut sum = term(b, 0)?;
    for number in 1..count {
        let next = term(b, number)?;
        sum = b.add(sum, next)?;
    }
    Ok(sum)
}
