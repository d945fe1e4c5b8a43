//! Resize and Upsample, which work on the axes in the order that memory has them.

use super::scaling::{Coordinates, Filter, Rounding, Scale, Scaling};
use crate::Call;
use crate::image::resize::{blend_pixels, pick_pixels, weigh_pixels};
use crate::image::sampling::check_side;
use crate::math::number::extremes;
use crate::onnx::convolution::window::listed;
use crate::shared::as_float;
use base::error::{Result, bail, ensure};
use base::limits::Table;
use base::tensor::{self, DType, Shape, byte_size};
use ir::{Builder, Val, calc};

fn floats(b: &mut Builder, x: Val) -> Result<Vec<f64>> {
    b.tensor(x)?.view().to_f64s()
}

/// An axis that grows by a factor.
fn scaled(from: usize, scale: f64, coordinates: Coordinates) -> Result<Scaling> {
    ensure!(scale > 0.0 && scale.is_finite(), InvalidArgument, "scale {scale} is not positive and finite");
    let to = if scale == 1.0 { from } else { (from as f32 * scale as f32) as usize };
    Ok(Scaling { to, scale: Scale::Given(scale as f32), coordinates, ..Scaling::unchanged(from) })
}

/// The axes, whose sizes are `from`, that are asked to have the sizes `to`.
fn sized(call: &Call<'_>, from: &[usize], to: &[usize], coordinates: Coordinates) -> Result<Vec<Scaling>> {
    let ratios = || to.iter().zip(from).map(|(&to, &from)| Scale::Ratio(to, from));
    let by_value = |a: &Scale, b: &Scale| a.value().total_cmp(&b.value());
    let common = match call.text_or("keep_aspect_ratio_policy", "stretch")? {
        "stretch" => None,
        "not_larger" => ratios().min_by(by_value),
        "not_smaller" => ratios().max_by(by_value),
        other => bail!(Unsupported, "keep_aspect_ratio_policy \"{other}\" is not supported"),
    };
    let axis = |(&from, &to): (&usize, &usize)| {
        let scale = common.unwrap_or(Scale::Ratio(to, from));
        let to = common.map_or(to, |scale| (scale.value() * from as f64).round() as usize);
        Scaling { to, scale, coordinates, ..Scaling::unchanged(from) }
    };
    Ok(from.iter().zip(to).map(axis).collect())
}

pub fn by_second_input(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let scales = floats(b, call[1])?;
    by_scales(b, call, &scales)
}

/// The ops before opset 11, which have a scale for each axis and no shift of half a pixel.
pub fn by_scales(b: &mut Builder, call: &Call<'_>, scales: &[f64]) -> Result<Val> {
    let from = b.shape(call[0]);
    ensure!(scales.len() == from.len(), Shape, "{} scales do not fit rank {}", scales.len(), from.len());
    let axes = from.iter().zip(scales).map(|(&from, &scale)| scaled(from, scale, Coordinates::Asymmetric));
    apply(b, call, axes.collect::<Result<_>>()?)
}

pub fn resize(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let shape = b.shape(call[0]);
    let coordinates = Coordinates::of(call)?;
    let mut numbers = Shape::new();
    for axis in listed(call, "axes")? {
        let axis = tensor::axis(axis, shape.len())?;
        ensure!(!numbers.contains(&axis), InvalidArgument, "axis {axis} is listed twice");
        numbers.push(axis);
    }
    if numbers.is_empty() {
        numbers.extend(0..shape.len());
    }
    let from: Shape = numbers.iter().map(|&axis| shape[axis]).collect();
    let count = from.len();
    // Opset 11 cannot leave an input out, so an empty one stands for none.
    let [region, scales, sizes] = [1, 2, 3].map(|position| call.optional(position).filter(|&x| b.len(x) > 0));
    let mut chosen = match (scales, sizes) {
        (Some(scales), None) => {
            ensure!(b.len(scales) == count, Shape, "{} scales do not fit {count} axes", b.len(scales));
            let scales = floats(b, scales)?;
            from.iter().zip(scales).map(|(&from, scale)| scaled(from, scale, coordinates)).collect::<Result<_>>()?
        }
        (None, Some(sizes)) => {
            ensure!(b.len(sizes) == count, Shape, "{} sizes do not fit {count} axes", b.len(sizes));
            sized(call, &from, &crate::shared::numbers_in(b, sizes)?, coordinates)?
        }
        _ => bail!(InvalidArgument, "it needs either scales or sizes"),
    };
    if coordinates == Coordinates::Crop {
        let Some(region) = region.filter(|&region| b.len(region) == 2 * count) else {
            bail!(Shape, "roi must have a start and an end for each of {count} axes")
        };
        let edges = floats(b, region)?;
        chosen.iter_mut().enumerate().for_each(|(number, axis)| axis.region = [edges[number], edges[count + number]]);
    }
    let mut axes: Vec<Scaling> = shape.iter().map(|&size| Scaling::unchanged(size)).collect();
    numbers.into_iter().zip(chosen).for_each(|(number, axis)| axes[number] = axis);
    apply(b, call, axes)
}

/// The node's filter, unless it picks the nearest pixel.
fn filter(call: &Call<'_>) -> Result<Option<Filter>> {
    let is_set = |name: &str| if call.has(name) { call.is_set(name) } else { Ok(false) };
    let antialias = is_set("antialias")?;
    let cubic = match call.text("mode")? {
        "nearest" if antialias => bail!(InvalidArgument, "antialias does not apply to mode \"nearest\""),
        "nearest" => return Ok(None),
        "linear" => None,
        "bilinear" if call.opset() < 11 => None,
        "cubic" if call.opset() >= 11 => Some(call.float("cubic_coeff_a")?),
        other => bail!(Unsupported, "mode \"{other}\" is not supported"),
    };
    Ok(Some(Filter { cubic, antialias, exclude_outside: is_set("exclude_outside")? }))
}

fn apply(b: &mut Builder, call: &Call<'_>, mut axes: Vec<Scaling>) -> Result<Val> {
    let x = call[0];
    let dtype = b.dtype(call[0]);
    let filter = filter(call)?;
    let rounding = Rounding::of(call)?;
    let shape: Shape = axes.iter().map(|axis| axis.to).collect();
    if byte_size(dtype, &shape)? == 0 {
        return b.full(dtype, &shape, 0.0);
    }
    ensure!(b.len(x) > 0, Shape, "an empty tensor cannot grow");
    for axis in &mut axes {
        match axis.changes() {
            true => check_side(axis.from.max(axis.to))?,
            false => *axis = Scaling::unchanged(axis.from),
        }
    }
    if !axes.iter().any(Scaling::changes) {
        return Ok(x);
    }
    let last = axes.len() - 1;
    let innermost = b.displaced_axis(x).unwrap_or(last);
    axes[innermost..].rotate_left(1);
    let x = b.unrounded(x)?;
    let x = b.move_axis(x, innermost, last)?;
    let y = match filter {
        Some(filter) => interpolate(b, x, &axes, filter)?,
        None => in_pairs(b, x, &axes, |b, x, [down, across]| {
            pick_pixels(b, x, down.nearest(rounding)?, across.nearest(rounding)?)
        })?,
    };
    let y = b.round_lazily(y, dtype)?;
    let y = extrapolate(b, call, y, &axes)?;
    b.move_axis(y, last, innermost)
}

/// Resizes neighbouring axes two at a time, which `resize` gets as the height and the width of images.
fn in_pairs(
    b: &mut Builder,
    mut x: Val,
    axes: &[Scaling],
    resize: impl Fn(&mut Builder, Val, [Scaling; 2]) -> Result<Val>,
) -> Result<Val> {
    let mut end = axes.len();
    while let Some(last) = axes[..end].iter().rposition(Scaling::changes) {
        end = if last > 0 && axes[last - 1].changes() { last - 1 } else { last };
        let pair = [if end < last { axes[end] } else { Scaling::unchanged(1) }, axes[last]];
        let mut shape = b.shape(x);
        let [outer, inner] = [&shape[..end], &shape[last + 1..]].map(|sizes| sizes.iter().product());
        let images = b.reshape(x, &[outer, pair[0].from, pair[1].from, inner])?;
        let images = resize(b, images, pair)?;
        (end..=last).for_each(|axis| shape[axis] = axes[axis].to);
        x = b.reshape(images, &shape)?;
    }
    Ok(x)
}

/// The result is a float. For an input of integers it is whole, and within their range.
fn interpolate(b: &mut Builder, x: Val, axes: &[Scaling], filter: Filter) -> Result<Val> {
    let dtype = b.dtype(x);
    ensure!(dtype.is_float() || dtype.is_integer(), DType, "interpolation does not apply to {dtype}");
    let mut y = if dtype == DType::U8 { x } else { as_float(b, x)? };
    let widens = filter.antialias && axes.iter().any(|axis| axis.scale.value() < 1.0);
    if filter.cubic.is_none() && !widens && b.dtype(y) != DType::F64 {
        y = in_pairs(b, y, axes, |b, x, [down, across]| blend_pixels(b, x, down.between()?, across.between()?))?;
    } else {
        // The axes that shrink most go first, so that no step is larger than both ends.
        let mut order: Shape = (0..axes.len()).filter(|&number| axes[number].changes()).collect();
        order.sort_by(|&a, &b| axes[a].scale.value().total_cmp(&axes[b].scale.value()));
        for number in order {
            y = weigh_pixels(b, y, number, axes[number].to, axes[number].taps(filter)?)?;
        }
    }
    if dtype.is_integer() {
        let [least, greatest] = if dtype == DType::U64 { [0.0, u64::MAX as f64] } else { extremes(dtype) };
        y = calc!(b, Minimum(Maximum(Round(y), least), greatest))?;
    }
    Ok(y)
}

/// `y` with the node's `extrapolation_value` wherever a crop leaves the input.
fn extrapolate(b: &mut Builder, call: &Call<'_>, mut y: Val, axes: &[Scaling]) -> Result<Val> {
    for (number, axis) in axes.iter().enumerate().filter(|(_, axis)| axis.coordinates == Coordinates::Crop) {
        let outside = Table::of((0..axis.to).map(|pixel| axis.is_outside(pixel)))?;
        if outside.contains(&true) {
            let shape: Shape = (number..axes.len()).map(|other| if other == number { axis.to } else { 1 }).collect();
            let outside = b.array(&shape, &outside)?;
            let fill = b.like(y, call.float("extrapolation_value")?)?;
            y = b.select(outside, fill, y)?;
        }
    }
    Ok(y)
}
