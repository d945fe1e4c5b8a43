//! Sampling an image at the points of a grid, whose coordinates run from -1 to 1 and list the last axis first.

use crate::Call;
use crate::image::sampling::keys_cubic;
use crate::nn::sliding::DataFormat;
use crate::nn::walk::poll;
use crate::shared::{as_float, expect_shape, joined, with_type};
use base::error::{Result, bail, ensure};
use base::tensor::{DType, Dims};
use ir::{Builder, Kernel, Size, Sizes, Val, calc, product, require};
use kernels::vectorised;

#[derive(Clone, Copy)]
enum Mode {
    Nearest,
    Linear,
    Cubic,
}

/// What lies past an image's edges.
#[derive(Clone, Copy)]
enum Outside {
    Zeros,
    Border,
    Reflection,
}

#[derive(Clone, Copy)]
struct Sampler {
    mode: Mode,
    outside: Outside,
    align_corners: bool,
}

/// Up to four pixels along one axis, with their weights.
#[derive(Clone, Copy)]
struct Taps {
    taps: [(usize, f64); 4],
    len: usize,
}

impl Taps {
    /// Those of an axis that the image lacks.
    const ONLY: Self = Self { taps: [(0, 1.0); 4], len: 1 };

    #[inline(always)]
    fn iter(&self) -> impl Iterator<Item = (usize, f64)> {
        self.taps[..self.len].iter().copied()
    }
}

impl Sampler {
    fn of(call: &Call<'_>) -> Result<Self> {
        let mode = match call.text("mode")? {
            "nearest" => Mode::Nearest,
            "linear" | "bilinear" => Mode::Linear,
            "cubic" | "bicubic" => Mode::Cubic,
            other => bail!(Unsupported, "mode \"{other}\" is not supported"),
        };
        let outside = match call.text("padding_mode")? {
            "zeros" => Outside::Zeros,
            "border" => Outside::Border,
            "reflection" => Outside::Reflection,
            other => bail!(Unsupported, "padding_mode \"{other}\" is not supported"),
        };
        Ok(Self { mode, outside, align_corners: call.is_set("align_corners")? })
    }

    /// The pixel that stands at `at` on an axis of `len`, unless that is a zero.
    #[inline(always)]
    fn pixel(self, at: i64, len: i64) -> Option<i64> {
        match self.outside {
            _ if (0..len).contains(&at) => Some(at),
            Outside::Zeros => None,
            Outside::Border => Some(at.clamp(0, len - 1)),
            Outside::Reflection => {
                // Without `align_corners` the mirror is at a pixel's edge, so that pixel repeats.
                let repeats = i64::from(!self.align_corners);
                let period = (2 * (len - 1 + repeats)).max(1);
                let phase = at.rem_euclid(period);
                Some(if phase < len { phase } else { period - repeats - phase })
            }
        }
    }

    #[inline(always)]
    fn taps(self, coordinate: f64, len: usize, found: &mut Taps) {
        /// Past any image, and small enough to count pixels from.
        const FAR: f64 = 1e15;
        let fraction = (coordinate + 1.0) / 2.0;
        let size = len as f64;
        let position = if self.align_corners { fraction * (size - 1.0) } else { fraction * size - 0.5 };
        let position = position.clamp(-FAR, FAR);
        let (first, count) = match self.mode {
            // The rounding to float32 keeps on a pixel's edge what a float32 grid put there.
            Mode::Nearest => ((position as f32).round_ties_even() as i64, 1),
            Mode::Linear => (position.floor() as i64, 2),
            Mode::Cubic => (position.floor() as i64 - 1, 4),
        };
        found.len = 0;
        for at in first..first + count {
            let Some(pixel) = self.pixel(at, len as i64) else { continue };
            let distance = (at as f64 - position).abs();
            let weight = match self.mode {
                Mode::Nearest => 1.0,
                Mode::Linear => 1.0 - distance,
                Mode::Cubic => keys_cubic(distance, -0.75),
            };
            found.taps[found.len] = (pixel as usize, weight);
            found.len += 1;
        }
    }
}

pub fn sample(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let sampler = Sampler::of(call)?;
    let dtype = b.dtype(call[0]);
    ensure!(!dtype.is_complex(), Unsupported, "{dtype} is not supported");
    ensure!(b.dtype(call[1]).is_float(), DType, "the grid holds floats, not {}", b.dtype(call[1]));
    let format = DataFormat::channels_first(b.rank(call[0]))?;
    let [batch, .., channels] = format.spread(&b.sizes(call[0]), Size::ONE, "the input")?;
    let given = b.sizes(call[1]);
    let axes = format.rank - 2;
    let misfits = if given.len() == format.rank { [given[0] - batch, given[axes + 1] - axes] } else { [Size::ONE; 2] };
    for misfit in misfits {
        require!(
            misfit.equals(0),
            Shape,
            "a grid of shape {} does not fit {batch} images of {axes} axes",
            Dims(&given)
        );
    }
    let shape = joined(&[&given[..=axes], &[channels]]);
    let x = as_float(b, call[0])?;
    let (x, grid) = (format.inward(b, x)?, b.cast(call[1], b.dtype(x))?);
    let kernel = with_type!(b.dtype(x), T in [f32, f64] => Kernel::new(move |io| {
        let [_, image @ .., channels] = io.view(0)?.shape().as_chunks::<5>().0[0];
        let points: usize = io.view(1)?.shape()[1..=axes].iter().product();
        let x = io.input::<T>(0)?;
        let grid = io.input::<T>(1)?;
        let out = io.output::<T>()?;
        out.fill(0.0);
        if x.is_empty() {
            return Ok(());
        }
        let images = x.chunks_exact(image.iter().product::<usize>() * channels);
        let results = out.chunks_exact_mut((points * channels).max(1)).zip(grid.chunks_exact((points * axes).max(1)));
        vectorised(#[inline(always)] || {
            for (x, (out, grid)) in images.zip(results) {
                for (number, (out, point)) in out.chunks_exact_mut(channels).zip(grid.chunks_exact(axes)).enumerate() {
                    poll(io.cancellation(), number)?;
                    let mut taps = [Taps::ONLY; 3];
                    for (axis, &coordinate) in (0..3).rev().zip(point) {
                        sampler.taps(coordinate as _, image[axis], &mut taps[axis]);
                    }
                    for (plane, deep) in taps[0].iter() {
                        for (row, down) in taps[1].iter() {
                            for (column, across) in taps[2].iter() {
                                let pixel = &x[((plane * image[1] + row) * image[2] + column) * channels..];
                                let weight = (deep * down * across) as T;
                                out.iter_mut().zip(pixel).for_each(|(sum, value)| *sum += weight * value);
                            }
                        }
                    }
                }
            }
            Ok(())
        })
    }));
    let y = b.kernel1(kernel, &[x, grid], b.dtype(x), &shape)?;
    let y = b.round_lazily(y, dtype)?;
    b.move_axis(y, axes + 1, 1)
}

pub fn affine(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let size = b.shape_in(call[1])?;
    let dtype = b.dtype(call[0]);
    ensure!(matches!(size.len(), 4 | 5), Shape, "size must cover 4 or 5 axes, not {}", size.len());
    ensure!(dtype.is_float(), DType, "theta holds floats, not {dtype}");
    let image = &size[2..];
    let axes = size.len() - 2;
    expect_shape(b, call[0], "theta", &[size[0], axes.into(), (axes + 1).into()])?;
    let shape = joined(&[&size[..1], image, &[axes.into()]]);
    if shape.contains(&Size::ZERO) {
        return b.full(dtype, &shape, 0.0);
    }
    let theta = as_float(b, call[0])?;
    let corner = usize::from(call.is_set("align_corners")?);
    let mut coordinates = Vec::new();
    for (axis, &len) in image.iter().enumerate().rev() {
        let sizes: Sizes = (axis..axes).map(|other| if other == axis { len } else { Size::ONE }).collect();
        let pixels = b.iota(DType::F64, len)?;
        let [last, span] = [len - 1, (len - corner).greater(1)].map(|size| b.sized_scalar(DType::F64, size));
        let along = calc!(b, Div(Sub(Mul(pixels, 2.0), { last? }), { span? }))?;
        let along = b.reshape(along, &sizes)?;
        let along = b.cast(along, b.dtype(theta))?;
        coordinates.push(b.broadcast(along, image)?);
    }
    coordinates.push(b.full(b.dtype(theta), image, 1.0)?);
    let points = b.stack(&coordinates, axes)?;
    let points = b.reshape(points, &[product(image), (axes + 1).into()])?;
    let theta = b.transpose(theta, &[0, 2, 1])?;
    let grid = b.matmul(points, theta)?;
    let grid = b.reshape(grid, &shape)?;
    b.round_lazily(grid, dtype)
}
