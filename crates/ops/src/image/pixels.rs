//! The closures that make a resized image's pixels. Where those come from is in tables, which are constants unless a
//! side's size varies.

use std::ops::{AddAssign, Mul};

use bytemuck::Pod;

use super::sampling::{Between, Tap, mix};
use crate::shared::{axes_of, with_small, with_type};
use base::error::{Result, ensure};
use base::tensor::{DType, Element};
use ir::{Builder, Kernel, Size, Val, check_shape};
use kernels::vectorised;

/// The sizes of an axis before and after it is resized.
pub type Sides = [Size; 2];

/// A table of `rows` rows of `N` words, which `fill` makes from the numbers of `sides`.
fn table<const N: usize>(
    b: &mut Builder,
    sides: Sides,
    rows: Size,
    fill: impl Fn([usize; 2], &mut [[u32; N]]) -> Result<()> + Send + Sync + 'static,
) -> Result<Val> {
    let sides = b.listed(DType::I64, &[2], &sides)?;
    let kernel = Kernel::new(move |io| {
        let sides = io.input::<i64>(0)?;
        fill([sides[0] as usize, sides[1] as usize], io.output::<u32>()?.as_chunks_mut().0)
    });
    b.kernel1(kernel, &[sides], DType::U32, &[rows, N.into()])
}

/// The table for [`pick_pixels`], from the old pixel that each new one is.
pub fn picks(
    b: &mut Builder,
    sides: Sides,
    source: impl Fn([usize; 2], usize) -> usize + Send + Sync + 'static,
) -> Result<Val> {
    table(b, sides, sides[1], move |sides, rows| {
        rows.iter_mut().enumerate().for_each(|(pixel, row)| *row = [source(sides, pixel) as u32]);
        Ok(())
    })
}

/// The table for [`blend_pixels`], from each new pixel's position among the old ones.
pub fn blends(
    b: &mut Builder,
    sides: Sides,
    position: impl Fn([usize; 2], usize) -> f32 + Send + Sync + 'static,
) -> Result<Val> {
    table(b, sides, sides[1], move |sides, rows| {
        for (pixel, row) in rows.iter_mut().enumerate() {
            let Between { low, high, fraction } = Between::new(position(sides, pixel), sides[0]);
            *row = [low as u32, high as u32, fraction.to_bits()];
        }
        Ok(())
    })
}

#[inline(always)]
fn between([low, high, fraction]: [u32; 3]) -> Between {
    Between { low: low as usize, high: high as usize, fraction: f32::from_bits(fraction) }
}

/// The float32 images whose pixels lie between these rows and columns of `x`, which is uint8 or float32.
pub fn blend_pixels(b: &mut Builder, x: Val, [rows, columns]: [Val; 2]) -> Result<Val> {
    let [batch, _, _, channels] = axes_of(b, x, "the images")?;
    let shape = [batch, b.size(rows, 0), b.size(columns, 0), channels];
    check_shape(DType::F32, &shape[2..])?;
    let kernel = with_type!(b.dtype(x), T in [u8, f32] => Kernel::new(|io| {
        let [_, height, width, channels] = io.view(0)?.shape().as_chunks().0[0];
        let x = io.input::<T>(0)?;
        let (rows, columns) = (io.input::<u32>(1)?.as_chunks().0, io.input::<u32>(2)?.as_chunks().0);
        let line = columns.len() * channels;
        // An even and an odd row of the input are kept stretched, since neighbouring outputs share them.
        let stretched = [io.scratch(line)?, io.scratch(line)?];
        let mut kept = [None; 2];
        for (number, out) in io.output::<f32>()?.chunks_exact_mut(line.max(1)).enumerate() {
            let Between { low, high, fraction } = between(rows[number % rows.len()]);
            let [low, high] = [low, high].map(|row| number / rows.len() * height + row);
            for row in [low, high] {
                if kept[row % 2] != Some(row) {
                    kept[row % 2] = Some(row);
                    stretch(stretched[row % 2], &x[row * width * channels..], columns, channels);
                }
            }
            vectorised(#[inline(always)] || mix(out, stretched[low % 2], stretched[high % 2], fraction));
        }
        Ok(())
    }));
    let scratch = (shape[2] * channels * size_of::<f32>() + 16) * 2;
    b.kernel1(kernel.separately([0]).scratch(scratch), &[x, rows, columns], DType::F32, &shape)
}

/// Fills `line` with one pixel for each of `columns`, taken from between two pixels of `row`.
fn stretch<T: Copy + Into<f32>>(line: &mut [f32], row: &[T], columns: &[[u32; 3]], channels: usize) {
    with_small!(channels in [1, 3] => for (out, &column) in line.chunks_exact_mut(channels).zip(columns) {
        let Between { low, high, fraction } = between(column);
        mix(out, &row[low * channels..], &row[high * channels..], fraction);
    });
}

/// The images that have these rows and columns of `x`.
pub fn pick_pixels(b: &mut Builder, x: Val, [rows, columns]: [Val; 2]) -> Result<Val> {
    let [batch, _, _, channels] = axes_of(b, x, "the images")?;
    let shape = [batch, b.size(rows, 0), b.size(columns, 0), channels];
    let element = b.dtype(x).size();
    let kernel = Kernel::new(move |io| {
        let [_, height, width, channels] = io.view(0)?.shape().as_chunks().0[0];
        let (x, rows, columns) = (io.raw_input::<u8>(0)?, io.input::<u32>(1)?, io.input::<u32>(2)?);
        let out = io.output::<u8>()?;
        let pixel = channels * element;
        let line = columns.len() * pixel;
        let mut previous = None;
        for number in 0..out.len().checked_div(line).unwrap_or(0) {
            let row = number / rows.len() * height + rows[number % rows.len()] as usize;
            let start = number * line;
            let is_repeat = previous == Some(row);
            previous = Some(row);
            if is_repeat {
                out.copy_within(start - line..start, start);
                continue;
            }
            let x = &x[row * width * pixel..];
            let out = &mut out[start..][..line];
            with_small!(pixel in [1, 3, 4, 12] => for (out, &column) in out.chunks_exact_mut(pixel).zip(columns) {
                out.copy_from_slice(&x[column as usize * pixel..][..pixel]);
            });
        }
        Ok(())
    });
    b.kernel1(kernel.separately([0]), &[x, rows, columns], b.dtype(x), &shape)
}

/// The table for [`weigh_pixels`], from the taps that `list` gives, of which there are at most `room`. The first row
/// has their count.
pub fn weights(
    b: &mut Builder,
    sides: Sides,
    room: Size,
    list: impl Fn([usize; 2], &mut dyn FnMut(Tap)) + Send + Sync + 'static,
) -> Result<Val> {
    table(b, sides, room + 1, move |sides, rows| {
        rows.fill([0; 3]);
        let mut count = 0;
        list(sides, &mut |Tap { from, to, weight }| {
            count += 1;
            if let Some(row) = rows.get_mut(count) {
                *row = [from as u32, to as u32, weight.to_bits()];
            }
        });
        ensure!(count < rows.len().min(u32::MAX as usize), Limit, "{count} taps are too many");
        rows[0][0] = count as u32;
        Ok(())
    })
}

/// Multiplies one axis by a sparse matrix.
fn weighted_sums<T, Sum>(axis: usize) -> Kernel
where
    T: Element,
    Sum: Pod + From<T> + From<f32> + AddAssign + Mul<Output = Sum>,
{
    Kernel::new(move |io| {
        let shape = io.view(0)?.shape();
        let (from, to) = (shape[axis], io.output_shape()?[axis]);
        let inner: usize = shape[axis + 1..].iter().product();
        let x = io.input::<T>(0)?;
        let table = io.input::<u32>(1)?.as_chunks::<3>().0;
        let taps = &table[1..=table[0][0] as usize];
        for (number, out) in io.output::<Sum>()?.chunks_exact_mut((to * inner).max(1)).enumerate() {
            let x = &x[number * from * inner..];
            out.fill(Sum::zeroed());
            with_small!(inner in [1, 3] => for &[from, to, weight] in taps {
                let pairs = out[to as usize * inner..][..inner].iter_mut().zip(&x[from as usize * inner..][..inner]);
                pairs.for_each(|(sum, &x)| *sum += Sum::from(x) * Sum::from(f32::from_bits(weight)));
            });
        }
        Ok(())
    })
}

/// Gives an axis of `x`, which is uint8, float32 or float64, `to` pixels that are the sums of their taps.
pub fn weigh_pixels(b: &mut Builder, x: Val, axis: usize, to: Size, weights: Val) -> Result<Val> {
    let mut shape = b.sizes(x);
    shape[axis] = to;
    let (kernel, dtype) = match b.dtype(x) {
        DType::U8 => (weighted_sums::<u8, f32>(axis), DType::F32),
        DType::F32 => (weighted_sums::<f32, f32>(axis), DType::F32),
        _ => (weighted_sums::<f64, f64>(axis), DType::F64),
    };
    b.kernel1(kernel.separately((0..shape.len()).filter(|&other| other != axis)), &[x, weights], dtype, &shape)
}
