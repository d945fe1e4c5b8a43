//! The arithmetic of a window that slides over an image, for convolutions, pools and patches alike.
//!
//! Inside these ops every image is `[batch, depth, height, width, channels]`, whatever its rank and data format.

use std::array;
use std::ops::Range;

use crate::Call;
use base::error::{Result, bail, ensure};
use base::tensor::{DType, Dims, Shape, byte_size};
use ir::{Builder, Val};
use kernels::Window;
use runtime::CancellationToken;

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
        let shape = self.spread(b.dims(x), 1, "an image")?;
        let x = b.move_axis(x, self.channel_axis(), self.rank - 1)?;
        b.reshape(x, &shape)
    }

    /// The reverse of [`DataFormat::inward`].
    pub fn outward(self, b: &mut Builder, x: Val) -> Result<Val> {
        let mut shape = b.shape(x);
        shape.drain(1..6 - self.rank);
        let x = b.reshape(x, &shape)?;
        b.move_axis(x, self.rank - 1, self.channel_axis())
    }
}

/// A window, the images that it slides over, and the positions that it takes in each.
#[derive(Clone)]
pub struct Sliding {
    pub format: DataFormat,
    pub window: Window,
    pub batch: usize,
    pub input: [usize; 3],
    pub output: [usize; 3],
    pub channels: usize,
}

/// Taps of one window that lie side by side in the image. Each field counts in row-major order, without channels.
pub struct Run {
    /// The window's position, among those of the whole batch.
    pub position: usize,
    pub tap: usize,
    pub pixel: usize,
    pub len: usize,
}

impl Sliding {
    /// Places a window on images of `shape`, which is in the node's format, as the node's padding says.
    pub fn new(call: &Call<'_>, format: DataFormat, shape: &[usize], window: Window) -> Result<Self> {
        let padding = call.text("padding")?;
        let mut amounts = explicit_padding(call, format, padding)?.map(|pair| pair.map(|amount| amount as usize));
        if padding == "SAME" {
            amounts = same_padding(format, shape, &window)?;
        }
        Self::padded(format, shape, window, amounts)
    }

    /// Places a window on images of `shape`, with this padding before and after each spatial axis.
    pub fn padded(format: DataFormat, shape: &[usize], mut window: Window, amounts: [[usize; 2]; 3]) -> Result<Self> {
        let [batch, input @ .., channels] = format.spread(shape, 1, "an image")?;
        byte_size(DType::U8, &window.size)?;
        let mut output = [0; 3];
        for axis in 0..3 {
            let size = input[axis] as i128;
            let stride = window.strides[axis] as i128;
            let reach = reach(&window, axis)? as i128;
            let [before, after] = amounts[axis].map(|amount| amount as i128);
            let count = (before + size + after - reach + stride) / stride;
            ensure!(count >= 0, Shape, "a window of {reach} does not fit an axis of size {size}");
            window.before[axis] = before as usize;
            output[axis] = count as usize;
        }
        let sliding = Self { format, window, batch, input, output, channels };
        byte_size(DType::U8, &sliding.output_shape(1))?;
        Ok(sliding)
    }

    pub fn input_shape(&self) -> [usize; 5] {
        let [depth, height, width] = self.input;
        [self.batch, depth, height, width, self.channels]
    }

    pub fn output_shape(&self, channels: usize) -> [usize; 5] {
        let [depth, height, width] = self.output;
        [self.batch, depth, height, width, channels]
    }

    /// The count of the window's positions in the whole batch.
    pub fn positions(&self) -> usize {
        self.output_shape(1).iter().product()
    }

    pub fn taps(&self) -> usize {
        self.window.size.iter().product()
    }

    /// One of the node's inputs that has `channels` values for each position, with five axes.
    pub fn per_position(&self, b: &mut Builder, x: Val, channels: usize) -> Result<Val> {
        let x = self.format.inward(b, x)?;
        let (want, got) = (self.output_shape(channels), b.dims(x));
        let [want, got] = [&want[..], got].map(|shape| [&shape[..1], &shape[6 - self.format.rank..]].concat());
        ensure!(want == got, Shape, "with channels last, the windows give {}, not {}", Dims(&want), Dims(&got));
        Ok(x)
    }

    /// The taps along `axis` that are not in the padding when the window is at `position`, and the first one's pixel.
    pub fn inside(&self, axis: usize, position: usize) -> (Range<usize>, usize) {
        let (before, dilation) = (self.window.before[axis], self.window.dilations[axis]);
        let start = position * self.window.strides[axis];
        let below = |edge: usize| {
            let distance = edge.saturating_sub(start);
            self.window.size[axis].min(if dilation == 1 { distance } else { distance.div_ceil(dilation) })
        };
        let taps = below(before)..below(before + self.input[axis]);
        let pixel = (start + taps.start * dilation).saturating_sub(before);
        (taps, pixel)
    }

    /// For each line of positions and each row of its taps that is not in the padding, calls `visit` with the first
    /// position, the first tap, and the first pixel of the image's row.
    pub fn for_each_line(
        &self,
        cancellation: &CancellationToken,
        mut visit: impl FnMut(usize, usize, usize) -> Result<()>,
    ) -> Result<()> {
        // An image without channels takes no memory, however many lines it has.
        if self.channels == 0 {
            return Ok(());
        }
        let [depth, height, width] = self.output;
        let Window { size, dilations, .. } = &self.window;
        let along = |axis: usize, position: usize| {
            let (taps, pixel) = self.inside(axis, position);
            taps.zip((pixel..).step_by(dilations[axis]))
        };
        for line in 0..if width == 0 { 0 } else { self.batch * depth * height } {
            cancellation.check()?;
            let image = line / height / depth;
            for (d, z) in along(0, line / height % depth) {
                for (h, y) in along(1, line % height) {
                    let pixel = ((image * self.input[0] + z) * self.input[1] + y) * self.input[2];
                    visit(line * width, (d * size[1] + h) * size[2], pixel)?;
                }
            }
        }
        Ok(())
    }

    /// Calls `visit` on all the taps that are not in the padding, in row-major order.
    pub fn for_each_run(&self, cancellation: &CancellationToken, mut visit: impl FnMut(Run)) -> Result<()> {
        let dilation = self.window.dilations[2];
        self.for_each_line(cancellation, |first, tap, pixel| {
            for column in 0..self.output[2] {
                poll(cancellation, column)?;
                let position = first + column;
                let (taps, x) = self.inside(2, column);
                let (runs, len) = if dilation == 1 { (taps.len().min(1), taps.len()) } else { (taps.len(), 1) };
                for run in 0..runs {
                    visit(Run { position, tap: tap + taps.start + run, pixel: pixel + x + run * dilation, len });
                }
            }
            Ok(())
        })
    }

    /// What each window sees of `x`, padded with `fill`: the batch, three axes of positions, three of taps, and the
    /// channels. It is a view.
    pub fn patches(&self, b: &mut Builder, x: Val, fill: f64) -> Result<Val> {
        let Window { size, strides, dilations, before } = &self.window;
        let shape: Shape = [&[self.batch], &self.output[..], size, &[self.channels]].concat().into();
        if byte_size(b.dtype(x), &shape)? == 0 {
            return b.full(b.dtype(x), &shape, fill);
        }
        let amounts: [_; 3] = array::from_fn(|axis| {
            let covered = (self.output[axis] - 1) * strides[axis] + (size[axis] - 1) * dilations[axis] + 1;
            (before[axis], covered.saturating_sub(before[axis] + self.input[axis]))
        });
        let fill = b.like(x, fill)?;
        let padded = b.pad(x, &[(0, 0), amounts[0], amounts[1], amounts[2], (0, 0)], fill)?;
        let memory = b.layout(padded).strides;
        let steps = [&[1], &strides[..], dilations, &[1]].concat();
        let axes = shape.iter().zip(steps).zip([0, 1, 2, 3, 1, 2, 3, 4]);
        let layout = axes.map(|((&len, step), axis)| (len, if len > 1 { memory[axis] * step as isize } else { 0 }));
        b.view(padded, 0, ir::symbolic(&layout.collect()))
    }
}

/// The pixels from a window's first tap along `axis` to its last. The window is not empty.
pub fn reach(window: &Window, axis: usize) -> Result<usize> {
    let reach = (window.size[axis] as i128 - 1) * window.dilations[axis] as i128 + 1;
    ensure!(reach <= i32::MAX.into(), InvalidArgument, "a window of {reach} is past 32 bits");
    Ok(reach as usize)
}

/// The padding before and after each spatial axis that gives a position for each stride. An odd pixel goes after.
pub fn same_padding(format: DataFormat, shape: &[usize], window: &Window) -> Result<[[usize; 2]; 3]> {
    let [_, input @ .., _] = format.spread(shape, 1, "an image")?;
    let mut amounts = [[0; 2]; 3];
    for (axis, stride) in window.strides.into_iter().enumerate() {
        let last_step = stride - (input[axis].next_multiple_of(stride) - input[axis]);
        let total = reach(window, axis)?.saturating_sub(last_step);
        amounts[axis] = [total / 2, total - total / 2];
    }
    Ok(amounts)
}

/// Checks the cancellation token now and then along a line, whose work is the product of its positions and its taps.
#[inline(always)]
pub fn poll(cancellation: &CancellationToken, step: usize) -> Result<()> {
    const STEPS_A_CHECK: usize = 256;
    if (step + 1).is_multiple_of(STEPS_A_CHECK) { cancellation.check() } else { Ok(()) }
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
