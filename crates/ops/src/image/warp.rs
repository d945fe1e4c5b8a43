//! Projective transforms of images: rotations, shears, zooms and changes of perspective.

use super::resize::height_and_width;
use crate::array::indices::copy_row;
use crate::array::scalar;
use crate::shared::{axes_of, with_small};
use crate::{Call, OpDef, op};
use base::error::{Result, bail};
use base::tensor::DType;
use ir::{Builder, Kernel, Size, Val, require};
use runtime::Io;

pub const OPS: &[OpDef] = &[
    op(
        "ImageProjectiveTransformV2(images: dtype, transforms: float32, output_shape: int32) \
         -> (transformed_images: dtype) {interpolation, fill_mode='CONSTANT'}",
        transform,
    ),
    op(
        "ImageProjectiveTransformV3(images: dtype, transforms: float32, output_shape: int32, fill_value: float32) \
         -> (transformed_images: dtype) {interpolation, fill_mode='CONSTANT'}",
        transform,
    ),
];

/// What lies beyond an image's edges.
#[derive(Clone, Copy, PartialEq)]
enum Outside {
    Constant,
    Reflect,
    Wrap,
    Nearest,
}

impl Outside {
    /// The position on an axis of `len` pixels that stands for `position`. The periods are TensorFlow's.
    #[inline]
    fn fold(self, position: f32, len: usize) -> f32 {
        let (size, last) = (len as f32, len as f32 - 1.0);
        if self == Self::Constant || (0.0..=last).contains(&position) {
            return position;
        }
        let folded = match self {
            _ if len <= 1 => 0.0,
            Self::Reflect => match position - 2.0 * size * (position / (2.0 * size)).trunc() {
                near if near < -size => near + 2.0 * size,
                near if position < 0.0 => -near - 1.0,
                near if near >= size => 2.0 * size - near - 1.0,
                near => near,
            },
            Self::Wrap if position < 0.0 => position + size * ((-position / last).trunc() + 1.0),
            Self::Wrap => position - size * (position / last).trunc(),
            _ => position,
        };
        folded.min(last).max(0.0)
    }
}

#[derive(Clone, Copy)]
struct Warp {
    from: [usize; 2],
    to: [usize; 2],
    outside: Outside,
}

impl Warp {
    fn of(io: &Io<'_>, outside: Outside) -> Result<Self> {
        let [from, to] = [io.view(0)?.shape(), io.output_shape()?].map(|shape| [shape[1], shape[2]]);
        Ok(Self { from, to, outside })
    }

    /// Calls `visit` with each output pixel's number, its image, and the row and column that it comes from.
    #[inline(always)]
    fn each(self, io: &Io<'_>, mut visit: impl FnMut(usize, usize, [f32; 2])) -> Result<()> {
        let transforms = io.input::<f32>(1)?.as_chunks::<8>().0.iter().cycle();
        let [height, width] = self.to;
        for (image, t) in (0..io.view(0)?.shape()[0]).zip(transforms) {
            for row in 0..height {
                io.cancellation().check()?;
                for column in 0..width {
                    let (x, y) = (column as f32, row as f32);
                    let depth = t[6] * x + t[7] * y + 1.0;
                    let down = self.outside.fold((t[3] * x + t[4] * y + t[5]) / depth, self.from[0]);
                    let across = self.outside.fold((t[0] * x + t[1] * y + t[2]) / depth, self.from[1]);
                    let source = if depth == 0.0 { [-1.0; 2] } else { [down, across] };
                    visit((image * height + row) * width + column, image, source);
                }
            }
        }
        Ok(())
    }

    /// The number of the pixel at a whole row and column, if they are inside the image.
    #[inline(always)]
    fn pixel(self, image: usize, row: f32, column: f32) -> Option<usize> {
        let [height, width] = self.from;
        let is_inside = (0.0..height as f32).contains(&row) && (0.0..width as f32).contains(&column);
        is_inside.then(|| (image * height + row as usize) * width + column as usize)
    }

    fn nearest(self, io: &mut Io<'_>) -> Result<()> {
        let (x, fill, out) = (io.raw_input(0)?, io.raw_input::<u8>(2)?, io.output()?);
        self.each(io, |to, image, [row, column]| match self.pixel(image, row.round(), column.round()) {
            Some(from) => copy_row(out, to, x, from, fill.len()),
            None => copy_row(out, to, fill, 0, fill.len()),
        })
    }

    fn bilinear(self, io: &mut Io<'_>) -> Result<()> {
        let (x, fill, out) = (io.input::<f32>(0)?, io.input::<f32>(2)?, io.output::<f32>()?);
        let channels = fill.len();
        with_small!(channels in [3] => self.each(io, |to, image, [row, column]| {
            let (top, left) = (row.floor(), column.floor());
            let (bottom, right) = (top + 1.0, left + 1.0);
            let read = |row, column| self.pixel(image, row, column).map_or(fill, |at| &x[at * channels..][..channels]);
            let [a, b, c, d] = [read(top, left), read(top, right), read(bottom, left), read(bottom, right)];
            for (at, out) in out[to * channels..][..channels].iter_mut().enumerate() {
                let upper = (right - column) * a[at] + (column - left) * b[at];
                let lower = (right - column) * c[at] + (column - left) * d[at];
                *out = (bottom - row) * upper + (row - top) * lower;
            }
        }))
    }
}

fn transform(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let [batch, height, width, channels] = axes_of(b, call[0], "the images")?;
    let [count, numbers] = b.sizes(call[1])[..].try_into().unwrap_or([Size::ZERO; 2]);
    for misfit in [numbers - 8, (count - 1) * (count - batch)] {
        require!(misfit.equals(0), Shape, "expected a row of 8 numbers, or one for each image");
    }
    let to = height_and_width(b, call[2])?;
    for side in to {
        require!(side.at_least(1), InvalidArgument, "the results have no pixels");
    }
    [height, width].into_iter().chain(to).try_for_each(super::sampling::check_side)?;
    let outside = match call.text("fill_mode")? {
        "CONSTANT" => Outside::Constant,
        "REFLECT" => Outside::Reflect,
        "WRAP" => Outside::Wrap,
        "NEAREST" => Outside::Nearest,
        other => bail!(InvalidArgument, "fill_mode \"{other}\" is none of CONSTANT, REFLECT, WRAP and NEAREST"),
    };
    let dtype = b.dtype(call[0]);
    let (kernel, computed) = match call.text("interpolation")? {
        "NEAREST" => (Kernel::new(move |io| Warp::of(io, outside)?.nearest(io)), dtype),
        "BILINEAR" => (Kernel::new(move |io| Warp::of(io, outside)?.bilinear(io)), DType::F32),
        other => bail!(InvalidArgument, "interpolation \"{other}\" is neither NEAREST nor BILINEAR"),
    };
    let shape = [batch, to[0], to[1], channels];
    if shape.contains(&Size::ZERO) {
        return b.full(dtype, &shape, 0.0);
    }
    let fill = match call.inputs.get(3) {
        Some(&fill) => scalar(b, fill)?,
        None => b.scalar(dtype, 0.0)?,
    };
    let fill = b.cast(fill, dtype)?;
    let fill = b.cast(fill, computed)?;
    let inputs = [b.cast(call[0], computed)?, call[1], b.broadcast(fill, &[channels])?];
    let warped = b.kernel1(kernel, &inputs, computed, &shape)?;
    b.cast(warped, dtype)
}
