//! Pooling regions of interest, and choosing the boxes that do not overlap.

use std::ops::Range;

use crate::Call;
use crate::found::{finding, found};
use crate::image::boxes::Suppression;
use crate::image::sampling::Between;
use crate::nn::sliding::DataFormat;
use crate::nn::walk::poll;
use crate::onnx::convolution::window::spatial;
use crate::shared::{as_float, axes_of, expect_shape, with_type};
use base::error::{Result, bail, ensure};
use base::tensor::DType;
use ir::{Builder, Kernel, Size, Ty, Val, calc, require};
use runtime::{Io, in_range};

/// What the ops that pool regions share.
struct RegionPooling {
    count: Size,
    shape: [Size; 4],
    scale: f32,
}

impl RegionPooling {
    /// For a node whose second input has `fields` numbers for each region.
    fn of(b: &Builder, call: &Call<'_>, fields: usize, bins: &[i64]) -> Result<Self> {
        let [_, channels, _, _] = axes_of(b, call[0], "the input")?;
        ensure!(b.dtype(call[0]).is_float(), DType, "pooling does not apply to {}", b.dtype(call[0]));
        let [count, _] = axes_of(b, call[1], "rois")?;
        expect_shape(b, call[1], "rois", &[count, fields.into()])?;
        let [_, rows, columns] = spatial(DataFormat::channels_first(4)?, bins, 1, "the pooled shape")?.map(Size::from);
        Ok(Self { count, shape: [count, rows, columns, channels], scale: call.float("spatial_scale")? as f32 })
    }

    /// Runs the kernel for a float dtype on the images, the regions as float32 and `more`. All have channels last.
    fn pool(self, b: &mut Builder, call: &Call<'_>, more: &[Val], kernel: impl FnOnce(DType) -> Kernel) -> Result<Val> {
        let x = as_float(b, call[0])?;
        let inputs = [&[b.move_axis(x, 1, 3)?, b.cast(call[1], DType::F32)?], more].concat();
        let y = b.kernel1(kernel(b.dtype(x)), &inputs, b.dtype(x), &self.shape)?;
        let y = b.round_lazily(y, b.dtype(call[0]))?;
        b.move_axis(y, 3, 1)
    }
}

/// The sizes of such a pooling in the run.
#[derive(Clone, Copy)]
struct Regions {
    /// The images' batch, height, width and channels.
    images: [usize; 4],
    /// The rows and columns of bins in each region.
    bins: [usize; 2],
}

impl Regions {
    /// If the images are empty it gives none, and fills the output with zeros.
    fn of(io: &mut Io<'_>) -> Result<Option<Self>> {
        let images = io.view(0)?.shape().as_chunks().0[0];
        let [_, bins @ .., _] = io.output_shape()?.as_chunks::<4>().0[0];
        if images.contains(&0) {
            io.output::<u8>()?.fill(0);
            return Ok(None);
        }
        Ok(Some(Self { images, bins }))
    }

    /// The region, the row and the column of one of all the bins.
    fn bin(self, number: usize) -> [usize; 3] {
        let [rows, columns] = self.bins;
        [number / columns / rows, number / columns % rows, number % columns]
    }

    /// Where a pixel's channels start.
    fn offset(self, image: usize, row: usize, column: usize) -> usize {
        let [_, height, width, channels] = self.images;
        ((image * height + row) * width + column) * channels
    }
}

/// The evenly spaced samples of one bin along an axis of `len` pixels.
struct Samples {
    start: f64,
    step: f64,
    count: usize,
    len: usize,
}

impl Samples {
    /// Those of one of the `bins` between two edges: `ratio` of them or, if that is 0, about one for each pixel.
    fn new([start, end]: [f32; 2], bin: usize, bins: usize, ratio: usize, len: usize) -> Self {
        let size = (end - start) / bins as f32;
        let count = if ratio > 0 { ratio } else { size.ceil() as usize };
        Self { start: (start + bin as f32 * size).into(), step: f64::from(size) / count as f64, count, len }
    }

    /// Each sample that is within a pixel of the axis, as its two neighbours with their weights.
    fn taps(&self) -> impl Iterator<Item = [(usize, f32); 2]> {
        let low = -1.0;
        let high = self.len as f64;
        // A region can be far larger than the image, so the samples off it are not visited.
        let number = |position: f64| ((position - self.start) / self.step) as usize;
        let near = match self.step > 0.0 {
            true => number(low).saturating_sub(1)..number(high).saturating_add(1).min(self.count),
            false => 0..self.count,
        };
        let positions = near.map(|number| self.start + (number as f64 + 0.5) * self.step);
        positions.filter(move |position| (low..=high).contains(position)).map(move |position| {
            let Between { low, high, fraction } = Between::new(position.min(high - 1.0) as f32, self.len);
            [(low, 1.0 - fraction), (high, fraction)]
        })
    }
}

pub fn align(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let pooling = RegionPooling::of(b, call, 4, &[call.int("output_height")?, call.int("output_width")?])?;
    let scale = pooling.scale;
    expect_shape(b, call[2], "batch_indices", &[pooling.count])?;
    let averages = match call.text("mode")? {
        "avg" => true,
        "max" => false,
        other => bail!(InvalidArgument, "mode \"{other}\" is not avg or max"),
    };
    let half_pixel = match call.text_or("coordinate_transformation_mode", "output_half_pixel")? {
        "half_pixel" => true,
        "output_half_pixel" => false,
        other => bail!(Unsupported, "coordinate_transformation_mode \"{other}\" is not supported"),
    };
    let ratio = call.int("sampling_ratio")?.max(0) as usize;
    let edges = move |start: f32, end: f32| match half_pixel {
        true => [start * scale - 0.5, end * scale - 0.5],
        false => [start * scale, (end * scale).max(start * scale + 1.0)],
    };
    let images = b.cast(call[2], DType::I64)?;
    pooling.pool(b, call, &[images], |dtype| {
        with_type!(dtype, T in [f32, f64] => Kernel::new(move |io| {
            let Some(regions) = Regions::of(io)? else { return Ok(()) };
            let Regions { images: [batch, height, width, channels], bins } = regions;
            let x = io.input::<T>(0)?;
            let boxes = io.input::<f32>(1)?.as_chunks().0;
            let images = io.input::<i64>(2)?;
            for (number, out) in io.output::<T>()?.chunks_exact_mut(channels).enumerate() {
                let [region, row, column] = regions.bin(number);
                let [left, top, right, bottom] = boxes[region];
                let image = in_range(images[region], batch)?;
                ensure!(boxes[region].iter().all(|edge| (edge * scale).is_finite()), Failed, "roi {region} is not finite");
                let down = Samples::new(edges(top, bottom), row, bins[0], ratio, height);
                let across = Samples::new(edges(left, right), column, bins[1], ratio, width);
                let total = down.count.saturating_mul(across.count).max(1);
                let mut seen = 0;
                out.fill(if averages { 0.0 } else { T::NEG_INFINITY });
                for rows in down.taps() {
                    io.cancellation().check()?;
                    for columns in across.taps() {
                        poll(io.cancellation(), seen)?;
                        seen += 1;
                        for ((row, deep), (column, wide)) in [0, 1, 2, 3].map(|at| (rows[at / 2], columns[at % 2])) {
                            let pairs = out.iter_mut().zip(&x[regions.offset(image, row, column)..]);
                            let weight = T::from(deep * wide);
                            match averages {
                                true => pairs.for_each(|(sum, value)| *sum += weight * value),
                                false => pairs.for_each(|(most, value)| *most = most.max(weight * value)),
                            }
                        }
                    }
                }
                // A sample off the image is zero.
                if averages {
                    out.iter_mut().for_each(|sum| *sum /= total as T);
                } else if seen < total {
                    out.iter_mut().for_each(|most| *most = most.max(0.0));
                }
            }
            Ok(())
        }))
    })
}

/// The pixels of one of the `bins` that cover a region from its first pixel to its last, on an axis of `len`.
fn covered([first, last]: [f32; 2], bin: usize, bins: usize, len: usize) -> Range<usize> {
    let size = (last - first + 1.0).max(1.0) / bins as f32;
    let edge = |offset: f32| ((first + offset) as usize).min(len);
    edge((bin as f32 * size).floor())..edge(((bin + 1) as f32 * size).ceil())
}

pub fn max_pool(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let pooling = RegionPooling::of(b, call, 5, &call.ints("pooled_shape")?)?;
    let scale = pooling.scale;
    pooling.pool(b, call, &[], |dtype| {
        with_type!(dtype, T in [f32, f64] => Kernel::new(move |io| {
            let Some(regions) = Regions::of(io)? else { return Ok(()) };
            let Regions { images: [batch, height, width, channels], bins } = regions;
            let x = io.input::<T>(0)?;
            let boxes = io.input::<f32>(1)?.as_chunks::<5>().0;
            for (number, out) in io.output::<T>()?.chunks_exact_mut(channels).enumerate() {
                io.cancellation().check()?;
                let [region, row, column] = regions.bin(number);
                let [image, edges @ ..] = boxes[region];
                let image = in_range(image as i64, batch)?;
                let [left, top, right, bottom] = edges.map(|edge| (edge * scale).round());
                let rows = covered([top, bottom], row, bins[0], height);
                let columns = covered([left, right], column, bins[1], width);
                out.fill(if rows.is_empty() || columns.is_empty() { 0.0 } else { T::NEG_INFINITY });
                for start in rows.flat_map(|row| columns.clone().map(move |column| regions.offset(image, row, column))) {
                    out.iter_mut().zip(&x[start..]).for_each(|(most, &value)| *most = most.max(value));
                }
            }
            Ok(())
        }))
    })
}

/// The two corners of boxes that are given as a centre and a size.
fn corners(b: &mut Builder, boxes: Val) -> Result<Val> {
    let centres = b.slice(boxes, 2, 0, 2)?;
    let sizes = b.slice(boxes, 2, 2, 2)?;
    let halves = calc!(b, Mul(sizes, 0.5))?;
    let corners = [b.sub(centres, halves)?, b.add(centres, halves)?];
    b.concat(&corners, 2)
}

pub fn suppress(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let [batch, classes, count] = axes_of(b, call[1], "scores")?;
    expect_shape(b, call[0], "boxes", &[batch, count, 4.into()])?;
    let boxes = b.cast(call[0], DType::F32)?;
    let boxes = if call.is_set("center_point_box")? { corners(b, boxes)? } else { boxes };
    let mut inputs = vec![boxes, b.cast(call[1], DType::F32)?];
    for (position, dtype) in [(2, DType::I64), (3, DType::F32), (4, DType::F32)] {
        inputs.push(match call.optional(position) {
            Some(given) => {
                require!(b.count(given).at_most(1), Shape, "input {position} has {} values, not one", b.count(given));
                b.cast(given, dtype)?
            }
            None => b.full(dtype, &[0], 0.0)?,
        });
    }
    let scratch = Suppression::scratch(count)? + b.count(call[1]) * size_of::<usize>() + 16;
    let kernel = Kernel::new(|io| {
        let [_, classes, count] = io.view(1)?.shape().as_chunks().0[0];
        let boxes = io.input::<f32>(0)?.as_chunks().0;
        let scores = io.input::<f32>(1)?;
        let most = io.input::<i64>(2)?.first().map_or(0, |&most| most.max(0) as usize);
        let limit = io.input::<f32>(3)?.first().copied().unwrap_or(0.0);
        let least = io.input::<f32>(4)?.first().copied();
        let mut suppression = Suppression::new(io, count, limit, least, 0.0)?;
        // The places in `scores` of the boxes that were chosen so far.
        let places = io.scratch::<usize>(scores.len())?;
        let mut len = 0;
        for (row, scores) in scores.chunks_exact(count.max(1)).enumerate() {
            let boxes = &boxes[row / classes * count..][..count];
            for &index in suppression.choose(io.cancellation(), boxes, scores, most)?.0 {
                places[len] = row * count + index as usize;
                len += 1;
            }
        }
        for (out, &place) in io.sized_output::<[i64; 3]>(DType::I64, &[len, 3])?.iter_mut().zip(&*places) {
            *out = [place / count / classes, place / count % classes, place % count].map(|index| index as i64);
        }
        Ok(())
    });
    let most = if b.is_static(inputs[2]) && b.is_single(inputs[2]) { b.size_in(inputs[2])? } else { count };
    let bound = batch * classes * most.greater(0).lesser(count);
    let types = [Ty::tensor(DType::I64, &[found(0), 3.into()])];
    Ok(finding(b, kernel.scratch(scratch), &inputs, &types, &[bound])?[0])
}
