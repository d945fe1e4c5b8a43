//! The kernels of the distributions, which stateful and stateless ops share.

use super::philox::{Philox, normal_f32, normal_f64, unit_bf16, unit_f16, unit_f32, unit_f64, wide_words};
use crate::math::{indices, room, size};
use base::error::{Result, bail, ensure};
use base::tensor::{DType, with_width};
use ir::{Builder, Kernel, Size, Val, require};
use runtime::Io;

/// The blocks that TensorFlow sets aside for each value, which is where a seeded op's next run starts.
pub const BLOCKS_A_VALUE: usize = 256;

/// Where a stream starts: one integer of key and two of counter, each of 64 bits.
pub type Start = [Val; 2];

/// Random values, and how many blocks of their stream count as used.
pub type Drawn = (Val, Size);

/// A distribution, given the start, the op's other inputs and the dtype that its attributes ask for.
pub type Draw = fn(&mut Builder, Start, &[Val], Option<DType>) -> Result<Drawn>;

pub fn stream(io: &Io<'_>) -> Result<Philox> {
    let (key, counter) = (io.raw_input::<u64>(0)?, io.raw_input::<u64>(1)?);
    Ok(Philox::new(key[0], [counter[0], counter[1]]))
}

type Fill = fn(Philox, &mut Io<'_>) -> Result<()>;

/// A tensor of independent values. `inputs` are its shape, then what `fill` reads from its input 2 on.
fn filled(b: &mut Builder, start: Start, inputs: &[Val], dtype: DType, fill: Fill) -> Result<Drawn> {
    ensure!(b.rank(inputs[0]) == 1, Shape, "the shape must be a vector");
    let shape = b.shape_in(inputs[0])?;
    let kernel = Kernel::new(move |io| fill(stream(io)?, io));
    let values = b.kernel1(kernel, &[&start, &inputs[1..]].concat(), dtype, &shape)?;
    Ok((values, b.count(values) * BLOCKS_A_VALUE))
}

fn float(dtype: Option<DType>) -> Result<DType> {
    let dtype = dtype.unwrap_or(DType::F32);
    ensure!(dtype.is_float(), Unsupported, "this distribution cannot give {dtype}");
    Ok(dtype)
}

pub fn uniform(b: &mut Builder, start: Start, inputs: &[Val], dtype: Option<DType>) -> Result<Drawn> {
    let dtype = float(dtype)?;
    let fill: Fill = match dtype {
        DType::F16 => |stream, io| io.output().map(|out| stream.fill(out, |words| words.map(unit_f16))),
        DType::BF16 => |stream, io| io.output().map(|out| stream.fill(out, |words| words.map(unit_bf16))),
        DType::F32 => |stream, io| io.output().map(|out| stream.fill(out, |words| words.map(unit_f32))),
        _ => |stream, io| io.output().map(|out| stream.fill(out, |[a, b, c, d]| [unit_f64(a, b), unit_f64(c, d)])),
    };
    filled(b, start, inputs, dtype, fill)
}

/// Draws float32 or float64 with the `fills` for those two; a narrower float is float32, rounded.
fn rounded(b: &mut Builder, start: Start, inputs: &[Val], dtype: Option<DType>, fills: [Fill; 2]) -> Result<Drawn> {
    let dtype = float(dtype)?;
    let (wide, fill) = if dtype == DType::F64 { (dtype, fills[1]) } else { (DType::F32, fills[0]) };
    let (values, used) = filled(b, start, inputs, wide, fill)?;
    Ok((b.cast(values, dtype)?, used))
}

pub fn normal(b: &mut Builder, start: Start, inputs: &[Val], dtype: Option<DType>) -> Result<Drawn> {
    let single: Fill = |stream, io| io.output().map(|out| stream.fill(out, normal_f32));
    rounded(b, start, inputs, dtype, [single, |stream, io| io.output().map(|out| stream.fill(out, normal_f64))])
}

pub fn truncated(b: &mut Builder, start: Start, inputs: &[Val], dtype: Option<DType>) -> Result<Drawn> {
    let single: Fill = |stream, io| io.output().map(|out| truncate(stream, out, normal_f32));
    rounded(b, start, inputs, dtype, [single, |stream, io| io.output().map(|out| truncate(stream, out, normal_f64))])
}

/// Each group of `N` values has a stretch of the stream to itself, and takes the first that lie within 2 of zero.
fn truncate<T: Copy + Into<f64>, const N: usize>(stream: Philox, out: &mut [T], normal: fn([u32; 4]) -> [T; N]) {
    for (number, group) in out.chunks_mut(N).enumerate() {
        let mut own = stream.skip(number * N * BLOCKS_A_VALUE / 4);
        let candidates = std::iter::repeat_with(|| normal(own.block())).flatten();
        group.iter_mut().zip(candidates.filter(|&x| x.into().abs() < 2.0)).for_each(|(out, x)| *out = x);
    }
}

/// Integers between the second input and the third, or any integers if there are no such inputs.
pub fn integers(b: &mut Builder, start: Start, inputs: &[Val], dtype: Option<DType>) -> Result<Drawn> {
    let bounds = &inputs[1..];
    let bounded = inputs.len() > 1;
    ensure!(bounds.iter().all(|&bound| b.rank(bound) == 0), Shape, "the bounds must be scalars");
    let dtype = if bounded { b.same_dtype(bounds)? } else { dtype.unwrap_or(DType::U64) };
    let fill: Fill = match (dtype, bounded) {
        (DType::I32 | DType::U32, false) => |stream, io| io.output().map(|out| stream.fill(out, |words| words)),
        (DType::I64 | DType::U64, false) => |stream, io| io.output().map(|out| stream.fill(out, wide_words)),
        (DType::I32, true) => |stream, io| {
            let out = io.output::<i32>()?;
            let (low, span) = range::<i32>(io, out.len())?;
            stream.fill(out, |words| words.map(|word| low.wrapping_add_unsigned(word % span as u32)));
            Ok(())
        },
        (DType::I64, true) => |stream, io| {
            let out = io.output::<i64>()?;
            let (low, span) = range::<i64>(io, out.len())?;
            stream.fill(out, |words| wide_words(words).map(|word| low.wrapping_add_unsigned(word % span)));
            Ok(())
        },
        _ => bail!(Unsupported, "this distribution cannot give {dtype}"),
    };
    filled(b, start, inputs, dtype, fill)
}

/// The lower bound and the count of possible values. The bounds may be anything if no value is drawn.
fn range<T: bytemuck::Pod + Into<i64>>(io: &Io<'_>, drawn: usize) -> Result<(T, u64)> {
    let first = io.raw_input::<T>(2)?[0];
    let (low, high): (i64, i64) = (first.into(), io.raw_input::<T>(3)?[0].into());
    ensure!(low < high || drawn == 0, Failed, "minval is {low}, which is not less than maxval, {high}");
    Ok((first, high.abs_diff(low).max(1)))
}

/// The rows of a tensor in a random order.
pub fn shuffle(b: &mut Builder, start: Start, inputs: &[Val], _: Option<DType>) -> Result<Drawn> {
    let x = inputs[0];
    let shape = b.sizes(x);
    if b.count(x).at_most(1).is_certain() {
        return Ok((x, Size::ZERO));
    }
    let used = (shape[0] - 1).ceil_div(4).lesser(b.count(x));
    let kernel = with_width!(b.dtype(x).size(), T => Kernel::new(move |io| {
        let mut stream = stream(io)?;
        let rows = io.output_shape()?[0];
        let out = io.output::<T>()?;
        let width = out.len() / rows.max(1);
        for row in (0..rows.saturating_sub(1)).take(out.len()) {
            let later = stream.word() as usize % (rows - row);
            if later > 0 {
                let (this, others) = out[row * width..].split_at_mut(later * width);
                this[..width].swap_with_slice(&mut others[..width]);
            }
        }
        Ok(())
    }));
    Ok((b.kernel1(kernel.in_place(), &[x, start[0], start[1]], b.dtype(x), &shape)?, used))
}

/// Classes drawn from each row of logits. One that is not finite is never drawn.
pub fn multinomial(b: &mut Builder, start: Start, inputs: &[Val], dtype: Option<DType>) -> Result<Drawn> {
    const WORDS_A_SAMPLE: usize = 2;
    let [rows, classes] = <[Size; 2]>::try_from(&b.sizes(inputs[0])[..]).unwrap_or([Size::ZERO; 2]);
    require!(classes.at_least(1), Shape, "the logits must be a matrix with columns");
    let samples = size(b, inputs[1])?;
    let kernel = Kernel::new(move |io| {
        let mut stream = stream(io)?;
        let (classes, samples) = (io.view(2)?.shape()[1], io.output_shape()?[1]);
        let totals = io.scratch::<f64>(classes)?;
        for (logits, out) in io.input::<f64>(2)?.chunks(classes).zip(io.output::<i64>()?.chunks_mut(samples.max(1))) {
            let greatest = logits.iter().copied().filter(|logit| logit.is_finite()).fold(f64::MIN, f64::max);
            let mut total = 0.0;
            for (so_far, logit) in totals.iter_mut().zip(logits) {
                total += if logit.is_finite() { (logit - greatest).exp() } else { 0.0 };
                *so_far = total;
            }
            for out in out {
                let point = unit_f64(stream.word(), stream.word()) * total;
                *out = totals.partition_point(|&so_far| so_far <= point) as i64;
            }
        }
        Ok(())
    });
    let logits = b.cast(inputs[0], DType::F64)?;
    let kernel = kernel.scratch(room::<f64>(classes)?);
    let drawn = b.kernel1(kernel, &[start[0], start[1], logits], DType::I64, &[rows, samples])?;
    Ok((b.cast(drawn, dtype.unwrap_or(DType::I64))?, rows * samples.ceil_div(4) * 4 * WORDS_A_SAMPLE * BLOCKS_A_VALUE))
}

/// The start that a stateless op's two seeds stand for. They are scrambled, so that close seeds give unrelated streams.
pub fn scrambled(b: &mut Builder, seed: Val) -> Result<Start> {
    ensure!(b.dims(seed) == [2], Shape, "the seed must be a vector of two integers");
    let kernel = Kernel::new(|io| {
        let seed = io.raw_input::<u64>(0)?;
        let [key, high] = wide_words(Philox::new(0x0246_1e29_3ec8_f720, [seed[0], seed[1]]).block());
        io.output()?.copy_from_slice(&[key, 0, high]);
        Ok(())
    });
    let seed = indices(b, seed)?;
    let start = b.kernel1(kernel, &[seed], DType::U64, &[3])?;
    Ok([b.slice(start, 0, 0, 1)?, b.slice(start, 0, 1, 2)?])
}
