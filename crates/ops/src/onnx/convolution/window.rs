//! The attributes that place a window on an image, which convolutions and pools share.

use crate::Call;
use crate::nn::sliding::{DataFormat, Sliding, WindowPads, reach};
use base::error::{Result, bail, ensure};
use base::tensor::{DType, Dims, byte_size};
use ir::{Size, check_shape, require};
use kernels::Window;

/// What `auto_pad` and `pads` ask for.
pub enum Pads {
    Explicit(WindowPads),
    /// As many positions as strides fit in the image, with an odd pixel of padding at the end if `upper`.
    Same {
        upper: bool,
    },
}

/// One value of at least `least` for each spatial axis, as three with `least` for the axes that the images lack.
pub fn spatial(format: DataFormat, values: &[i64], least: usize, what: &str) -> Result<[usize; 3]> {
    let axes = format.rank - 2;
    ensure!(values.len() == axes, Shape, "{what} {} must cover {axes} spatial axes", Dims(values));
    let in_range = values.iter().all(|value| (least as i64..=i32::MAX.into()).contains(value));
    ensure!(in_range, InvalidArgument, "{what} {} must be in {least} to 2^31", Dims(values));
    let mut all = [least; 3];
    all[3 - axes..].iter_mut().zip(values).for_each(|(to, &value)| *to = value as usize);
    Ok(all)
}

/// A list of integers, which is empty if the node leaves it out.
pub fn listed(call: &Call<'_>, name: &str) -> Result<Vec<i64>> {
    if call.has(name) { call.ints(name) } else { Ok(Vec::new()) }
}

/// An attribute as [`spatial`] gives it. By default it is `least` along each axis.
pub fn per_axis(call: &Call<'_>, format: DataFormat, name: &str, least: usize) -> Result<[usize; 3]> {
    let values = listed(call, name)?;
    if values.is_empty() { Ok([least; 3]) } else { spatial(format, &values, least, name) }
}

/// A window with these sizes and the node's strides and dilations, which is not yet placed.
pub fn window(call: &Call<'_>, format: DataFormat, sizes: &[i64]) -> Result<Window> {
    let size = spatial(format, sizes, 1, "the kernel's shape")?;
    byte_size(DType::U8, &size)?;
    let strides = per_axis(call, format, "strides", 1)?;
    let dilations = per_axis(call, format, "dilations", 1)?;
    Ok(Window { size, strides, dilations, before: [0; 3] })
}

impl Pads {
    pub fn of(call: &Call<'_>, format: DataFormat) -> Result<Self> {
        let mode = call.text_or("auto_pad", "NOTSET")?;
        let pads = listed(call, "pads")?;
        let is_automatic = !matches!(mode, "NOTSET" | "");
        let is_padded = pads.iter().any(|&amount| amount != 0);
        ensure!(!(is_automatic && is_padded), InvalidArgument, "auto_pad {mode} excludes pads {}", Dims(&pads));
        match mode {
            "SAME_UPPER" | "SAME_LOWER" => return Ok(Self::Same { upper: mode == "SAME_UPPER" }),
            "NOTSET" | "" | "VALID" => {}
            _ => bail!(InvalidArgument, "auto_pad \"{mode}\" is not NOTSET, SAME_UPPER, SAME_LOWER or VALID"),
        }
        if pads.is_empty() {
            return Ok(Self::Explicit([[Size::ZERO; 2]; 3]));
        }
        let axes = format.rank - 2;
        ensure!(pads.len() == 2 * axes, Shape, "pads {} must have two values for each of {axes} axes", Dims(&pads));
        let before = spatial(format, &pads[..axes], 0, "pads")?;
        let after = spatial(format, &pads[axes..], 0, "pads")?;
        Ok(Self::Explicit([0, 1, 2].map(|axis| [before[axis], after[axis]].map(Size::from))))
    }
}

/// Places a window on images of `shape` as the node says, and gives the padding that it asks for.
pub fn slide(call: &Call<'_>, shape: &[Size], sizes: &[i64]) -> Result<(Sliding, WindowPads)> {
    let format = DataFormat::channels_first(shape.len())?;
    let window = window(call, format, sizes)?;
    let padding = match Pads::of(call, format)? {
        Pads::Explicit(padding) => padding,
        Pads::Same { upper } => {
            let sliding = Sliding::same(format, shape, window, upper)?;
            let padding = [0, 1, 2].map(|axis| [sliding.before(axis), sliding.after[axis]]);
            return Ok((sliding, padding));
        }
    };
    if !(call.has("ceil_mode") && call.is_set("ceil_mode")?) {
        return Ok((Sliding::padded(format, shape, window, padding)?, padding));
    }
    let overhung = [0, 1, 2].map(|axis| [padding[axis][0], padding[axis][1] + window.strides[axis] - 1]);
    let mut sliding = Sliding::padded(format, shape, window, overhung)?;
    for (axis, [before, after]) in overhung.into_iter().enumerate() {
        // The last window is dropped if it starts past the image.
        if after.at_least(reach(&sliding.window, axis)?).holds() {
            let inside = (before + sliding.input[axis]).ceil_div(sliding.window.strides[axis]);
            sliding.output[axis] = sliding.output[axis].lesser(inside.greater(sliding.output[axis] - 1));
        }
    }
    Ok((sliding, padding))
}

/// The windows of the convolution that gives images of `shape`, over the images of `channels` that it would read.
pub fn slide_back(call: &Call<'_>, shape: &[Size], sizes: &[i64], channels: usize) -> Result<Sliding> {
    let format = DataFormat::channels_first(shape.len())?;
    let [batch, output @ .., _] = format.spread(shape, Size::ONE, "an image")?;
    let window = window(call, format, sizes)?;
    let pads = Pads::of(call, format)?;
    let extra = per_axis(call, format, "output_padding", 0)?;
    let wanted = match listed(call, "output_shape")? {
        sizes if sizes.is_empty() => None,
        // Some exporters list the batch and the channels too.
        sizes if sizes.len() == format.rank => Some(spatial(format, &sizes[2..], 1, "output_shape")?),
        sizes => Some(spatial(format, &sizes, 1, "output_shape")?),
    };
    let mut input = [Size::ZERO; 3];
    let mut padding = [[Size::ZERO; 2]; 3];
    for axis in 0..3 {
        let stride = window.strides[axis];
        let covered = (output[axis] - 1) * stride + reach(&window, axis)? + extra[axis];
        let cropped_to = |size: Size| {
            let total = (covered - size).greater(0);
            let before =
                if matches!(pads, Pads::Same { upper: true }) { total.floor_div(2) } else { total.ceil_div(2) };
            (size, [before, total - before])
        };
        (input[axis], padding[axis]) = match (wanted, &pads) {
            (Some(sizes), _) => cropped_to(sizes[axis].into()),
            (None, Pads::Same { .. }) => cropped_to(output[axis] * stride),
            (None, Pads::Explicit(padding)) => (covered - padding[axis][0] - padding[axis][1], padding[axis]),
        };
        require!(input[axis].at_least(0), Shape, "the pads are more than the {covered} pixels that the windows cover");
        if let Some(side) = input[axis].greater(covered).known() {
            ensure!(side <= i32::MAX.into(), Limit, "a side of {side} is past 32 bits");
        }
    }
    let image = format.gathered(batch, input, channels.into());
    check_shape(DType::U8, &image)?;
    Sliding::placed(format, &image, window, padding, output)
}
