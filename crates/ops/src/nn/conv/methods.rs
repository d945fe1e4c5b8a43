//! Which method suits a convolution or its transpose.

use super::Convolution;
use crate::nn::sliding::Sliding;
use ir::product;

/// The float32 lanes of the widest vectors, which run along the output channels.
const LANES: usize = 16;

/// The patches of a transpose may always have this many elements, and more if the filter is as large.
const MOST_PATCHES: usize = 1 << 24;

impl Convolution {
    /// Whether each group is worth a step of its own, which reads packed weights.
    pub(super) fn has_few_wide_groups(&self) -> bool {
        self.groups <= 4 && self.outputs >= 2 * LANES
    }

    /// Whether it is a depthwise convolution of each channel once for each of its outputs, which are too few for a vector.
    pub(super) fn repeats_channels(&self) -> bool {
        self.inputs == 1 && self.groups > 1 && self.outputs < LANES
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
        let channels = self.groups * self.inputs;
        let pixels = product(&self.sliding.input_shape()[..4]).estimate() as usize;
        let positions = self.sliding.positions().estimate() as usize;
        let lanes = if self.inputs == 1 { channels } else { self.inputs };
        let as_convolution = pixels as f64 * (self.outputs * lanes.next_multiple_of(LANES)) as f64;
        let as_patches = positions as f64 * ((self.outputs + PRODUCTS_A_SUM) * lanes) as f64;
        let fits =
            positions <= self.outputs || positions.saturating_mul(self.sliding.taps() * channels) <= MOST_PATCHES;
        pixels >= 2 * positions && as_patches < as_convolution && fits
    }

    /// Whether the transpose has so few channels that its patches are best made and added with vectors along the lines.
    pub(super) fn transposes_by_planes(&self) -> bool {
        let Sliding { window, input, output, .. } = &self.sliding;
        let patches = (self.sliding.positions().estimate() as usize).saturating_mul(self.sliding.taps() * self.inputs);
        let is_long = output[2].known().is_some_and(|len| len >= LANES as i64);
        let is_fixed = input.iter().chain(output).all(|size| size.is_known()) && self.sliding.batch.is_known();
        let beats_phases = window.strides != [1; 3] || self.outputs >= 8 * self.inputs;
        self.groups == 1 && self.inputs <= 4 && is_long && is_fixed && beats_phases && patches <= MOST_PATCHES
    }
}
