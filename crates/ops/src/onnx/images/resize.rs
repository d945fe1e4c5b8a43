//! Resize and Upsample, which work on the axes in the order that memory has them.

use super::scaling::{Coordinates, Filter, Mapping, Rounding, Scale};
use crate::Call;
use crate::image::pixels::{Sides, blend_pixels, blends, pick_pixels, picks, weigh_pixels, weights};
use crate::image::sampling::check_side;
use crate::image::upsample::{upsample, whole_factors};
use crate::math::number::extremes;
use crate::onnx::convolution::window::listed;
use crate::shared::as_float;
use base::error::{Result, bail, ensure};
use base::sort::ColdSort;
use base::tensor::{self, DType, Shape};
use ir::{Builder, Size, Sizes, Val, calc, check_shape, numbers, product, require};

#[derive(Clone, Copy)]
struct ResizedAxis {
    sides: Sides,
    mapping: Mapping,
}

impl ResizedAxis {
    fn unchanged(size: Size) -> Self {
        Self { sides: [size; 2], mapping: Mapping::IDENTITY }
    }

    fn changes(&self) -> bool {
        self.sides[0] != self.sides[1] || !self.mapping.is_neutral()
    }

    /// Its likely scale, for choices of method.
    fn growth(&self) -> f64 {
        let [from, to] = self.sides.map(|side| side.estimate() as f64);
        self.mapping.scale.map_or(to / from, Scale::value)
    }

    /// Whether a whole `factor` is its scale, and puts all the pixels of a phase alike.
    fn has_phases(&self, factor: usize) -> bool {
        let Mapping { scale, coordinates, .. } = self.mapping;
        scale.is_none_or(|scale| scale.value() == factor as f64)
            && !matches!(coordinates, Coordinates::AlignCorners | Coordinates::Crop)
    }
}

fn floats(b: &mut Builder, x: Val) -> Result<Vec<f64>> {
    b.tensor(x)?.view().to_f64s()
}

/// An axis that grows by a factor, which is applied in float32.
fn scaled(b: &mut Builder, from: Size, scale: f64, coordinates: Coordinates) -> Result<ResizedAxis> {
    /// A scale that is a whole count of these parts gives exact products up to a size that it decides.
    const PARTS: usize = 64;
    ensure!(scale > 0.0 && scale.is_finite(), InvalidArgument, "scale {scale} is not positive and finite");
    let single = scale as f32;
    let mut denominators = (0..=PARTS.ilog2()).map(|power| 1 << power);
    let to = match (from.known(), denominators.find(|&parts: &usize| (single * parts as f32).fract() == 0.0)) {
        _ if scale == 1.0 => from,
        (Some(from), _) => ((from as f32 * single) as usize).into(),
        (None, Some(parts))
            if let product = from * (single * parts as f32) as usize
                && (parts == 1 || product.at_most(1 << f32::MANTISSA_DIGITS).decide() == Some(true)) =>
        {
            product.floor_div(parts)
        }
        _ => {
            let to = calc!(b, Mul({ b.sized_scalar(DType::F32, from)? }, scale))?;
            let to = b.cast(to, DType::I64)?;
            b.size_in(to)?
        }
    };
    let mapping = Mapping { scale: Some(Scale::Given(single)), coordinates, ..Mapping::IDENTITY };
    Ok(ResizedAxis { sides: [from, to], mapping })
}

/// The axes, whose sizes are `from`, that are asked to have the sizes `to`.
fn sized(call: &Call<'_>, from: &[Size], to: &[Size], coordinates: Coordinates) -> Result<Vec<ResizedAxis>> {
    let ratios = || numbers(to).into_iter().zip(numbers(from)).map(|(to, from)| Scale::Ratio(to, from));
    let by_value = |a: &Scale, b: &Scale| a.value().total_cmp(&b.value());
    let scale = match call.text_or("keep_aspect_ratio_policy", "stretch")? {
        "stretch" => None,
        "not_larger" => ratios().min_by(by_value),
        "not_smaller" => ratios().max_by(by_value),
        other => bail!(Unsupported, "keep_aspect_ratio_policy \"{other}\" is not supported"),
    };
    let axis = |(&from, &to): (&Size, &Size)| {
        let to = scale.map_or(to, |scale| ((scale.value() * from.number() as f64).round() as usize).into());
        ResizedAxis { sides: [from, to], mapping: Mapping { scale, coordinates, ..Mapping::IDENTITY } }
    };
    Ok(from.iter().zip(to).map(axis).collect())
}

pub fn by_second_input(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let scales = floats(b, call[1])?;
    by_scales(b, call, &scales)
}

/// The ops before opset 11, which have a scale for each axis and no shift of half a pixel.
pub fn by_scales(b: &mut Builder, call: &Call<'_>, scales: &[f64]) -> Result<Val> {
    let from = b.sizes(call[0]);
    ensure!(scales.len() == from.len(), Shape, "{} scales do not fit rank {}", scales.len(), from.len());
    let axes = from.iter().zip(scales).map(|(&from, &scale)| scaled(b, from, scale, Coordinates::Asymmetric));
    let axes = axes.collect::<Result<_>>()?;
    apply(b, call, axes)
}

pub fn resize(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let shape = b.sizes(call[0]);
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
    let from: Sizes = numbers.iter().map(|&axis| shape[axis]).collect();
    let count = from.len();
    // Opset 11 cannot leave an input out, so an empty one stands for none.
    let [region, scales, sizes] = [1, 2, 3].map(|position| call.optional(position).filter(|&x| b.len(x) > 0));
    let mut chosen = match (scales, sizes) {
        (Some(scales), None) => {
            ensure!(b.len(scales) == count, Shape, "{} scales do not fit {count} axes", b.len(scales));
            let scales = floats(b, scales)?;
            from.iter().zip(scales).map(|(&from, scale)| scaled(b, from, scale, coordinates)).collect::<Result<_>>()?
        }
        (None, Some(sizes)) => {
            ensure!(b.len(sizes) == count, Shape, "{} sizes do not fit {count} axes", b.len(sizes));
            sized(call, &from, &b.shape_in(sizes)?, coordinates)?
        }
        _ => bail!(InvalidArgument, "it needs either scales or sizes"),
    };
    if coordinates == Coordinates::Crop {
        let Some(region) = region.filter(|&region| b.len(region) == 2 * count) else {
            bail!(Shape, "roi must have a start and an end for each of {count} axes")
        };
        let edges = floats(b, region)?;
        chosen
            .iter_mut()
            .enumerate()
            .for_each(|(number, axis)| axis.mapping.region = [edges[number], edges[count + number]]);
    }
    let mut axes: Vec<_> = shape.iter().map(|&size| ResizedAxis::unchanged(size)).collect();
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

fn apply(b: &mut Builder, call: &Call<'_>, mut axes: Vec<ResizedAxis>) -> Result<Val> {
    let x = call[0];
    let dtype = b.dtype(call[0]);
    let filter = filter(call)?;
    let rounding = Rounding::of(call)?;
    let shape: Sizes = axes.iter().map(|axis| axis.sides[1]).collect();
    check_shape(dtype, &shape)?;
    let vanishes = |axis: &ResizedAxis| axis.changes() && axis.sides[1].equals(0).decide() == Some(true);
    if shape.contains(&Size::ZERO) || axes.iter().any(vanishes) {
        return b.full(dtype, &shape, 0.0);
    }
    for axis in &mut axes {
        let [from, to] = axis.sides;
        if axis.changes() {
            require!(from.at_least(to.lesser(1)), Shape, "an empty tensor cannot grow");
            [to, from].into_iter().try_for_each(check_side)?;
        } else {
            *axis = ResizedAxis::unchanged(from);
        }
    }
    if !axes.iter().any(ResizedAxis::changes) {
        return Ok(x);
    }
    let last = axes.len() - 1;
    let innermost = b.displaced_axis(x).unwrap_or(last);
    axes[innermost..].rotate_left(1);
    let x = b.unrounded(x)?;
    let x = b.move_axis(x, innermost, last)?;
    let y = match filter {
        Some(filter) => interpolate(b, x, &axes, filter)?,
        None => pick(b, x, &axes, rounding)?,
    };
    let y = b.round_lazily(y, dtype)?;
    let y = extrapolate(b, call, y, &axes)?;
    b.move_axis(y, last, innermost)
}

/// Each axis that changes with its factor, if [`upsample`] can do the work.
fn phased(axes: &[ResizedAxis]) -> Option<Vec<(usize, usize)>> {
    let changing: Shape = (0..axes.len()).rev().filter(|&number| axes[number].changes()).collect();
    let factors = whole_factors(&Vec::from_iter(changing.iter().map(|&number| axes[number].sides)))?;
    let phased: Vec<_> = changing.into_iter().zip(factors).collect();
    phased.iter().all(|&(number, factor)| axes[number].has_phases(factor)).then_some(phased)
}

fn pick(b: &mut Builder, x: Val, axes: &[ResizedAxis], rounding: Rounding) -> Result<Val> {
    if let Some(phased) = phased(axes) {
        return phased.into_iter().try_fold(x, |x, (number, factor)| {
            let first = axes[number].mapping.along([1, factor]);
            upsample(b, x, number, factor, |phase| first.rounded(rounding, first.position(phase)))
        });
    }
    in_pairs(b, x, axes, pick_pixels, |b, ResizedAxis { sides, mapping }| {
        picks(b, sides, move |sides, pixel| mapping.along(sides).nearest(rounding, pixel))
    })
}

/// Resizes neighbouring axes two at a time, which `resize` gets as the height and the width of images, with a `table`
/// for each.
fn in_pairs(
    b: &mut Builder,
    mut x: Val,
    axes: &[ResizedAxis],
    resize: fn(&mut Builder, Val, [Val; 2]) -> Result<Val>,
    table: impl Fn(&mut Builder, ResizedAxis) -> Result<Val>,
) -> Result<Val> {
    let mut end = axes.len();
    while let Some(last) = axes[..end].iter().rposition(ResizedAxis::changes) {
        end = if last > 0 && axes[last - 1].changes() { last - 1 } else { last };
        let pair = [if end < last { axes[end] } else { ResizedAxis::unchanged(Size::ONE) }, axes[last]];
        let mut shape = b.sizes(x);
        let [outer, inner] = [&shape[..end], &shape[last + 1..]].map(product);
        let images = b.reshape(x, &[outer, pair[0].sides[0], pair[1].sides[0], inner])?;
        let tables = [table(b, pair[0])?, table(b, pair[1])?];
        let images = resize(b, images, tables)?;
        (end..=last).for_each(|axis| shape[axis] = axes[axis].sides[1]);
        x = b.reshape(images, &shape)?;
    }
    Ok(x)
}

/// The result is a float. For an input of integers it is whole, and within their range.
fn interpolate(b: &mut Builder, x: Val, axes: &[ResizedAxis], filter: Filter) -> Result<Val> {
    let dtype = b.dtype(x);
    ensure!(dtype.is_float() || dtype.is_integer(), DType, "interpolation does not apply to {dtype}");
    let mut y = if dtype == DType::U8 { x } else { as_float(b, x)? };
    let may_shrink = |&ResizedAxis { sides: [from, to], mapping }: &ResizedAxis| {
        mapping.scale.map_or(!to.at_least(from).is_certain(), |scale| scale.value() < 1.0)
    };
    let is_linear = filter.cubic.is_none() && !(filter.antialias && axes.iter().any(may_shrink));
    if is_linear && let Some(phased) = phased(axes) {
        y = as_float(b, y)?;
        for (number, factor) in phased {
            let first = axes[number].mapping.along([1, factor]);
            y = upsample(b, y, number, factor, |phase| first.position(phase))?;
        }
    } else if is_linear && b.dtype(y) != DType::F64 {
        y = in_pairs(b, y, axes, blend_pixels, |b, ResizedAxis { sides, mapping }| {
            blends(b, sides, move |sides, pixel| mapping.along(sides).position(pixel) as f32)
        })?;
    } else {
        // The axes that shrink most go first, so that no step is larger than both ends.
        let mut order: Shape = (0..axes.len()).filter(|&number| axes[number].changes()).collect();
        order.cold_sort_by(|&a, &b| axes[a].growth().total_cmp(&axes[b].growth()));
        for number in order {
            let ResizedAxis { sides, mapping } = axes[number];
            let room = mapping.most_taps(filter, sides);
            let weights = weights(b, sides, room, move |sides, list| mapping.along(sides).taps(filter, list))?;
            y = weigh_pixels(b, y, number, sides[1], weights)?;
        }
    }
    if dtype.is_integer() {
        let [least, greatest] = if dtype == DType::U64 { [0.0, u64::MAX as f64] } else { extremes(dtype) };
        y = calc!(b, Minimum(Maximum(Round(y), least), greatest))?;
    }
    Ok(y)
}

/// `y` with the node's `extrapolation_value` wherever a crop leaves the input.
fn extrapolate(b: &mut Builder, call: &Call<'_>, mut y: Val, axes: &[ResizedAxis]) -> Result<Val> {
    for (number, &ResizedAxis { sides, mapping }) in axes.iter().enumerate() {
        if mapping.coordinates == Coordinates::Crop {
            let outside = picks(b, sides, move |sides, pixel| mapping.along(sides).is_outside(pixel).into())?;
            let outside = b.cast(outside, DType::Bool)?;
            let mut shape = Sizes::from_elem(Size::ONE, axes.len() - number);
            shape[0] = sides[1];
            let outside = b.reshape(outside, &shape)?;
            let fill = b.like(y, call.float("extrapolation_value")?)?;
            y = b.select(outside, fill, y)?;
        }
    }
    Ok(y)
}
