//! Taking an image's windows apart, and adding them back together.

use super::sliding::{self, DataFormat, Sliding};
use crate::math::number::extremes;
use crate::shared::{as_float, sizes_of, with_type};
use crate::{Call, OpDef, op};
use base::error::{Result, ensure};
use ir::{Builder, Ty, Val, calc, require};
use kernels::{Func, Reducer, Window, add_rows};

pub const OPS: &[OpDef] = &[
    op("ExtractImagePatches(images: T) -> (patches: T) {ksizes, strides, rates, padding}", |b, call| {
        extract(b, call, 4)
    }),
    op("ExtractVolumePatches(input: T) -> (patches: T) {ksizes, strides, padding}", |b, call| extract(b, call, 5)),
    op("Dilation2D(input: T, filter: T) -> (output: T) {strides, rates, padding}", dilation),
];

fn extract(b: &mut Builder, call: &Call<'_>, rank: usize) -> Result<Val> {
    let format = DataFormat::of(call, rank)?;
    let window = sliding::window(call, format, format.spatial(&call.ints("ksizes")?, "ksizes")?, "rates")?;
    let sliding = Sliding::new(call, format, &b.sizes(call[0]), window)?;
    let x = format.inward(b, call[0])?;
    let patches = sliding.patches(b, x, 0.0)?;
    let patches = b.reshape(patches, &sliding.output_shape(sliding.channels * sliding.taps()))?;
    format.outward(b, patches)
}

/// The greatest sum of a pixel and its tap's weight in each window, NaNs apart, and at least the dtype's lowest value.
fn dilation(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let format = DataFormat::of(call, 4)?;
    let dtype = b.same_dtype(call.inputs)?;
    let [height, width, channels] = sizes_of(b, call[1], "the filter")?;
    ensure!(height * width > 0, Shape, "the filter is empty");
    let window = sliding::window(call, format, [1, height, width], "rates")?;
    let sliding = Sliding::new(call, format, &b.sizes(call[0]), window)?;
    require!(sliding.channels.equals(channels), Shape, "the filter does not fit the input's channels");
    let x = format.inward(b, call[0])?;
    let x = as_float(b, x)?;
    let filter = as_float(b, call[1])?;
    let patches = sliding.patches(b, x, f64::NEG_INFINITY)?;
    let sums = b.map(Func::Add, &[patches, filter])?;
    let lowest = if dtype.is_unsigned() { 0.0 } else { extremes(dtype)[0] };
    let sums = calc!(b, Select(Less(lowest, sums), sums, lowest))?;
    let greatest = b.reduce(Reducer::Max, sums, &[4, 5, 6], false)?;
    let greatest = b.cast(greatest, dtype)?;
    format.outward(b, greatest)
}

/// The image in which each pixel is the sum of the taps that lie on it: the transpose of [`Sliding::patches`].
/// `patches` holds `[positions, taps, channels]` values, of float32 or float64.
pub fn overlap_add(b: &mut Builder, sliding: &Sliding, patches: Val) -> Result<Val> {
    let dtype = b.dtype(patches);
    let types = [Ty::tensor(dtype, &sliding.input_shape())];
    let taps = sliding.taps();
    let outputs = with_type!(dtype, T in [f32, f64] => sliding.walk(b, &[patches], &types, move |io, walk| {
        let channels = walk.channels;
        let patches = io.input::<T>(0)?;
        let image = io.output::<T>()?;
        image.fill(0.0);
        walk.for_each_run(io.cancellation(), |run| {
            let values = &patches[(run.position * taps + run.tap) * channels..][..run.len * channels];
            image[run.pixel * channels..].iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
        })
    }))?;
    Ok(outputs[0])
}

/// As [`overlap_add`] for patches of `[channels, taps, positions]`, whose lines are added whole. The image is a view of
/// planes.
pub fn overlap_add_planes(b: &mut Builder, sliding: &Sliding, patches: Val) -> Result<Val> {
    let dtype = b.dtype(patches);
    let [batch, depth, height, width, channels] = sliding.input_shape();
    let types = [Ty::tensor(dtype, &[channels, batch, depth, height, width])];
    let taps = sliding.taps();
    let outputs = with_type!(dtype, T in [f32, f64] => sliding.walk(b, &[patches], &types, move |io, walk| {
        let patches = io.input::<T>(0)?;
        let image = io.output::<T>()?;
        image.fill(0.0);
        let positions = patches.len() / (walk.channels * taps);
        let planes = image.chunks_exact_mut((image.len() / walk.channels).max(1));
        let Window { size: [.., size], strides: [.., stride], .. } = walk.window;
        for (plane, patches) in planes.zip(patches.chunks_exact(taps * positions)) {
            walk.for_each_line(io.cancellation(), |position, first, pixel| {
                for tap in 0..size {
                    let (reached, column) = walk.reached(tap);
                    let values = &patches[(first + tap) * positions + position..][reached];
                    let Some(sums) = plane.get_mut(pixel + column..).filter(|_| !values.is_empty()) else { continue };
                    if stride == 1 {
                        add_rows(&mut sums[..values.len()], 1, (values, 0));
                    } else {
                        sums.chunks_mut(stride).zip(values).for_each(|(sum, value)| sum[0] += value);
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }))?;
    b.move_axis(outputs[0], 0, 4)
}
