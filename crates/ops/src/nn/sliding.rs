//! The arithmetic of a window that slides over an image, for convolutions, pools and patches alike.
//!
//! Inside these ops every image is `[batch, depth, height, width, channels]`, whatever its rank and data format.

use std::array;

use crate::Call;
use crate::math::number::extremes;
use crate::shared::joined;
use base::error::{Result, bail, ensure, error};
use base::tensor::{DType, Dims, byte_size};
use ir::{Builder, Size, Sizes, Val, check_shape, product, require, require_same};
use kernels::{Reducer, Window};

/// Which of a node's axes are the batch, the spatial ones and the channels.
#[derive(Clone, Copy)]
pub struct DataFormat {
    pub rank: usize,
    channels_first: bool,
}

impl DataFormat {
    /// The node's `data_format`, for images of `rank` axes. An op without that attribute has its channels last.
    pub fn of(call: &Call<'_>, rank: usize) -> Result<Self> {
        let name = call.text_or("data_format", "CHANNELS_LAST")?;
        let channels_first = match (name, rank) {
            ("NHWC", 4) | ("NDHWC", 5) | ("CHANNELS_LAST", _) => false,
            ("NCHW", 4) | ("NCDHW", 5) | ("CHANNELS_FIRST", _) => true,
            _ => bail!(Unsupported, "data_format \"{name}\" is not supported for rank {rank}"),
        };
        Ok(Self { rank, channels_first })
    }

    /// The format of images that have the batch, the channels, and one to three spatial axes.
    pub fn channels_first(rank: usize) -> Result<Self> {
        ensure!(rank >= 3, Shape, "an image must have at least 3 axes, not {rank}");
        ensure!(rank <= 5, Unsupported, "{} spatial axes are not supported", rank - 2);
        Ok(Self { rank, channels_first: true })
    }

    pub fn channel_axis(self) -> usize {
        if self.channels_first { 1 } else { self.rank - 1 }
    }

    /// One value for each of the node's axes as one for each of the five, with `absent` for those that it lacks.
    pub fn spread<T: Copy>(self, values: &[T], absent: T, what: &str) -> Result<[T; 5]> {
        ensure!(values.len() == self.rank, Shape, "{what} must cover {} axes, not {}", self.rank, values.len());
        let mut all = [values[0], absent, absent, absent, values[self.channel_axis()]];
        all[6 - self.rank..4].copy_from_slice(&values[1 + usize::from(self.channels_first)..][..self.rank - 2]);
        Ok(all)
    }

    /// The reverse of [`DataFormat::spread`], for an image's sizes.
    pub fn gathered(self, batch: Size, spatial: [Size; 3], channels: Size) -> Sizes {
        let mut shape = joined(&[&[batch], &spatial[5 - self.rank..]]);
        shape.insert(self.channel_axis(), channels);
        shape
    }

    /// The depth, height and width among a window's sizes, strides or dilations, which list all of the node's axes.
    pub fn spatial(self, values: &[i64], what: &str) -> Result<[usize; 3]> {
        let positive = values.iter().all(|&value| (1..=i32::MAX.into()).contains(&value));
        ensure!(positive, InvalidArgument, "{what} {} must be positive 32-bit integers", Dims(values));
        let [1, depth, height, width, 1] = self.spread(values, 1, what)? else {
            bail!(Unsupported, "{what} {} must be 1 along the batch and the channels", Dims(values))
        };
        Ok([depth, height, width].map(|value| value as usize))
    }

    /// One of the node's images, with five axes.
    pub fn inward(self, b: &mut Builder, x: Val) -> Result<Val> {
        let shape = self.spread(&b.sizes(x), Size::ONE, "an image")?;
        let x = b.move_axis(x, self.channel_axis(), self.rank - 1)?;
        b.reshape(x, &shape)
    }

    /// The reverse of [`DataFormat::inward`].
    pub fn outward(self, b: &mut Builder, x: Val) -> Result<Val> {
        let mut shape = b.sizes(x);
        shape.drain(1..6 - self.rank);
        let x = b.reshape(x, &shape)?;
        b.move_axis(x, self.rank - 1, self.channel_axis())
    }
}

/// The padding before and after the depth, the height and the width.
pub type WindowPads = [[Size; 2]; 3];

/// A window, the images that it slides over, and the positions that it takes in each.
#[derive(Clone)]
pub struct Sliding {
    pub format: DataFormat,
    pub window: Window,
    /// The padding before each axis where it depends on the size, so that the window cannot hold it.
    pub margins: [Size; 3],
    /// The most that a window reaches past the end of each axis.
    pub after: [Size; 3],
    pub batch: Size,
    pub input: [Size; 3],
    pub output: [Size; 3],
    pub channels: Size,
}

impl Sliding {
    /// The same on lines, if the images are columns of one pixel's width and of known height.
    pub fn turned(&self) -> Option<Self> {
        fn swapped<T>([depth, height, width]: [T; 3]) -> [T; 3] {
            [depth, width, height]
        }
        let Window { size, strides, dilations, before } = self.window;
        let is_column = [self.input[2], self.output[2]] == [Size::ONE; 2] && size[2] == 1;
        let is_tall = self.input[1].known().is_some_and(|height| height > 1);
        let [size, strides, dilations, before] = [size, strides, dilations, before].map(swapped);
        let [margins, after, input, output] = [self.margins, self.after, self.input, self.output].map(swapped);
        let window = Window { size, strides, dilations, before };
        (is_column && is_tall).then(|| Self { window, margins, after, input, output, ..self.clone() })
    }

    /// Places a window on images of `shape`, which is in the node's format, as the node's padding says.
    pub fn new(call: &Call<'_>, format: DataFormat, shape: &[Size], window: Window) -> Result<Self> {
        let padding = call.text("padding")?;
        let amounts = explicit_padding(call, format, padding)?.map(|pair| pair.map(Size::from));
        match padding {
            "SAME" => Self::same(format, shape, window, true),
            _ => Self::padded(format, shape, window, amounts),
        }
    }

    /// Places a window on images of `shape`, with this padding.
    pub fn padded(format: DataFormat, shape: &[Size], window: Window, pads: WindowPads) -> Result<Self> {
        let [_, input @ .., _] = format.spread(shape, Size::ONE, "an image")?;
        byte_size(DType::U8, &window.size)?;
        let mut output = [Size::ZERO; 3];
        for (axis, [before, after]) in pads.into_iter().enumerate() {
            let size = input[axis];
            let stride = window.strides[axis];
            let reach = reach(&window, axis)?;
            let room = before + size + after - reach + stride;
            require!((room + stride).at_least(1), Shape, "a window of {reach} does not fit an axis of size {size}");
            output[axis] = if stride == 1 { room } else { room.max(0).floor_div(stride) };
        }
        Self::placed(format, shape, window, pads, output)
    }

    /// Places a window with the padding that gives a position for each stride. An odd pixel goes after if `upper`.
    pub fn same(format: DataFormat, shape: &[Size], window: Window, upper: bool) -> Result<Self> {
        let [_, input @ .., _] = format.spread(shape, Size::ONE, "an image")?;
        let mut pads = [[Size::ZERO; 2]; 3];
        for (axis, stride) in window.strides.into_iter().enumerate() {
            let last_step = (input[axis] - 1).modulo(stride) + 1;
            let total = (Size::from(reach(&window, axis)?) - last_step).greater(0);
            let before = if upper { total.floor_div(2) } else { total.ceil_div(2) };
            pads[axis] = [before, total - before];
        }
        byte_size(DType::U8, &window.size)?;
        let output = array::from_fn(|axis| input[axis].ceil_div(window.strides[axis]));
        Self::placed(format, shape, window, pads, output)
    }

    /// A window that takes `output` positions on images of `shape`, and stays within this padding.
    pub fn placed(
        format: DataFormat,
        shape: &[Size],
        mut window: Window,
        pads: WindowPads,
        output: [Size; 3],
    ) -> Result<Self> {
        let [batch, input @ .., channels] = format.spread(shape, Size::ONE, "an image")?;
        window.before = pads.map(|[before, _]| before.known().unwrap_or(0) as usize);
        let margins = array::from_fn(|axis| pads[axis][0] - window.before[axis]);
        let after = pads.map(|[_, after]| after);
        let sliding = Self { format, window, margins, after, batch, input, output, channels };
        check_shape(DType::U8, &sliding.output_shape(1))?;
        Ok(sliding)
    }

    /// A window that holds its padding, and takes `output` positions on `x`, which has five axes.
    pub fn over(b: &Builder, x: Val, format: DataFormat, window: Window, output: [Size; 3]) -> Self {
        let [batch, input @ .., channels] = [0, 1, 2, 3, 4].map(|axis| b.size(x, axis));
        let margins = [Size::ZERO; 3];
        let sliding = Self { format, window, margins, after: margins, batch, input, output, channels };
        Self { after: array::from_fn(|axis| sliding.excess(axis).greater(0)), ..sliding }
    }

    pub fn input_shape(&self) -> [Size; 5] {
        let [depth, height, width] = self.input;
        [self.batch, depth, height, width, self.channels]
    }

    pub fn output_shape(&self, channels: impl Into<Size>) -> [Size; 5] {
        let [depth, height, width] = self.output;
        [self.batch, depth, height, width, channels.into()]
    }

    /// The count of the window's positions in the whole batch.
    pub fn positions(&self) -> Size {
        product(&self.output_shape(1))
    }

    pub fn taps(&self) -> usize {
        self.window.size.iter().product()
    }

    /// All the padding before an axis.
    pub fn before(&self, axis: usize) -> Size {
        self.margins[axis] + self.window.before[axis]
    }

    /// How far the last window reaches past the end of an axis.
    fn excess(&self, axis: usize) -> Size {
        let Window { size, strides, dilations, .. } = &self.window;
        let covered = (self.output[axis] - 1) * strides[axis] + (size[axis] - 1) * dilations[axis] + 1;
        covered - self.before(axis) - self.input[axis]
    }

    /// Padding after an axis that is enough for the last window.
    pub fn overhang(&self, axis: usize) -> Size {
        let excess = self.excess(axis);
        if excess.is_known() || excess.at_most(0).is_certain() { excess.greater(0) } else { self.after[axis] }
    }

    /// The same windows with all their padding in [`Sliding::window`], over `x` with its margins of `fill`.
    pub fn with_margins(&self, b: &mut Builder, x: Val, fill: Val) -> Result<(Self, Val)> {
        if self.margins == [Size::ZERO; 3] {
            return Ok((self.clone(), x));
        }
        let [depth, height, width] = self.margins;
        let x = b.dense(x)?;
        let x =
            b.pad_by(x, &[Size::ZERO, depth, height, width, Size::ZERO].map(|before| (before, Size::ZERO)), fill)?;
        let input = array::from_fn(|axis| self.margins[axis] + self.input[axis]);
        Ok((Self { margins: [Size::ZERO; 3], input, ..self.clone() }, x))
    }

    /// The greatest element or the sum in each window.
    pub fn pool(&self, b: &mut Builder, reducer: Reducer, x: Val) -> Result<Val> {
        let fill = match b.dtype(x) {
            dtype if reducer == Reducer::Sum || dtype.is_unsigned() => 0.0,
            dtype if dtype.is_integer() => extremes(dtype)[0],
            _ => f64::NEG_INFINITY,
        };
        let fill = b.like(x, fill)?;
        let (sliding, x) = self.with_margins(b, x, fill)?;
        b.pool(reducer, x, &sliding.window, sliding.output)
    }

    /// One of the node's inputs that has `channels` values for each position, with five axes.
    pub fn per_position(&self, b: &mut Builder, x: Val, channels: impl Into<Size>) -> Result<Val> {
        let x = self.format.inward(b, x)?;
        let shape = self.output_shape(channels);
        let [want, got] = [&shape[..], &b.sizes(x)].map(|shape| [&shape[..1], &shape[6 - self.format.rank..]].concat());
        require_same(&want, &got, &|| {
            error!(Shape, "with channels last, the windows give {}, not {}", Dims(&want), Dims(&got))
        })?;
        b.conform(x, &shape)
    }

    /// What each window sees of `x`, padded with `fill`: the batch, three axes of positions, three of taps, and the
    /// channels. It is a view.
    pub fn patches(&self, b: &mut Builder, x: Val, fill: f64) -> Result<Val> {
        let Window { size, strides, dilations, .. } = &self.window;
        let shape = joined(&[&[self.batch], &self.output, &size.map(Size::from), &[self.channels]]);
        check_shape(b.dtype(x), &shape)?;
        if shape.contains(&Size::ZERO) {
            return b.full(b.dtype(x), &shape, fill);
        }
        let [depth, height, width] = [0, 1, 2].map(|axis| (self.before(axis), self.overhang(axis)));
        let none = (Size::ZERO, Size::ZERO);
        let fill = b.like(x, fill)?;
        let padded = b.pad_by(x, &[none, depth, height, width, none], fill)?;
        let memory = b.strided(padded).strides;
        let steps = [&[1], &strides[..], dilations, &[1]].concat();
        let axes = shape.iter().zip(steps).zip([0, 1, 2, 3, 1, 2, 3, 4]);
        let layout = axes.map(|((&len, step), axis)| (len, memory[axis] * if len == Size::ONE { 0 } else { step }));
        b.view(padded, 0, layout.collect())
    }
}

/// The pixels from a window's first tap along `axis` to its last. The window is not empty.
pub fn reach(window: &Window, axis: usize) -> Result<usize> {
    let reach = (window.size[axis] as i128 - 1) * window.dilations[axis] as i128 + 1;
    ensure!(reach <= i32::MAX.into(), InvalidArgument, "a window of {reach} is past 32 bits");
    Ok(reach as usize)
}

/// A window of `size` that is not yet placed, with the node's strides and with the dilations of attribute `dilations`.
pub fn window(call: &Call<'_>, format: DataFormat, size: [usize; 3], dilations: &str) -> Result<Window> {
    let listed = if call.has(dilations) { call.ints(dilations)? } else { Vec::new() };
    let dilations = if listed.is_empty() { [1; 3] } else { format.spatial(&listed, dilations)? };
    Ok(Window { size, strides: format.spatial(&call.ints("strides")?, "strides")?, dilations, before: [0; 3] })
}

/// The padding before and after each spatial axis that the node spells out.
fn explicit_padding(call: &Call<'_>, format: DataFormat, padding: &str) -> Result<[[i64; 2]; 3]> {
    let amounts = if call.has("explicit_paddings") { call.ints("explicit_paddings")? } else { Vec::new() };
    if matches!(padding, "SAME" | "VALID") {
        ensure!(amounts.is_empty(), InvalidArgument, "explicit_paddings must be empty when padding is {padding}");
        return Ok([[0; 2]; 3]);
    }
    ensure!(padding == "EXPLICIT", InvalidArgument, "padding \"{padding}\" is not SAME, VALID or EXPLICIT");
    let (pairs, odd) = amounts.as_chunks();
    let valid = odd.is_empty() && amounts.iter().all(|&amount| (0..=i32::MAX.into()).contains(&amount));
    ensure!(valid, InvalidArgument, "explicit_paddings {} must be pairs of sizes", Dims(&amounts));
    let [[0, 0], spatial @ .., [0, 0]] = format.spread(pairs, [0; 2], "explicit_paddings")? else {
        bail!(InvalidArgument, "explicit_paddings must be 0 along the batch and the channels")
    };
    Ok(spatial)
}
