//! Weights that are quantised in blocks, with several codes in a byte.

use super::super::attention::count;
use super::super::quantised::{Grid, Weights};
use super::{refuse_attrs, refuse_inputs};
use crate::Call;
use crate::math::{indices, wide_float};
use crate::shared::joined;
use base::error::{Result, ensure};
use base::tensor::{self, DType};
use ir::{Builder, Size, Val, calc, require};
use kernels::IndexMode;

fn bits(c: &Call<'_>) -> Result<usize> {
    let bits = c.int("bits")?;
    ensure!(matches!(bits, 2 | 4 | 8), Unsupported, "attribute \"bits\" is {bits}, not 2, 4 or 8");
    Ok(bits as usize)
}

/// The first `length` codes of each row of bytes. A byte has its first code in its low bits.
fn unpack(b: &mut Builder, bytes: Val, bits: usize, length: usize) -> Result<Val> {
    ensure!(b.dtype(bytes) == DType::U8, DType, "packed codes are uint8, not {}", b.dtype(bytes));
    let (mut shape, last) = (b.sizes(bytes), b.rank(bytes) - 1);
    let field = |shift: usize| match bits {
        8 => Ok(bytes),
        _ => calc!(b, And(RightShift(bytes, { shift as f64 }), { f64::from((1 << bits) - 1) })),
    };
    let fields = (0..8).step_by(bits).map(field).collect::<Result<Vec<_>>>()?;
    let codes = b.stack(&fields, last + 1)?;
    shape[last] = shape[last] * fields.len();
    let codes = b.reshape(codes, &shape)?;
    b.slice(codes, last, 0, length)
}

/// The zero point of packed codes that have none: the middle one.
fn middle(b: &mut Builder, bits: usize, scale: Val) -> Result<Val> {
    b.full(DType::U8, &b.sizes(scale), f64::from(1 << (bits - 1)))
}

pub fn matmul_n_bits(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    refuse_inputs(c, &[(4, "g_idx")])?;
    refuse_attrs(c, &["weight_prepacked"])?;
    let (inner, columns, block_size, bits) = (count(c, "K")?, count(c, "N")?, count(c, "block_size")?, bits(c)?);
    let is_allowed = block_size.is_power_of_two() && block_size >= 16;
    ensure!(is_allowed, InvalidArgument, "attribute \"block_size\" is {block_size}, not a power of two from 16");
    let (blocks, in_byte) = (inner.div_ceil(block_size), 8 / bits);
    let rows = |b: &mut Builder, x: Val, length: usize, what: &str| {
        b.reshape(x, &[columns, length]).map_err(|error| error.within(what))
    };
    let packed = rows(b, c[1], blocks * (block_size / in_byte), "B")?;
    let codes = unpack(b, packed, bits, blocks * block_size)?;
    let codes = b.reshape(codes, &[columns, blocks, block_size])?;
    let scale = rows(b, c[2], blocks, "scales")?;
    let zero = match c.optional(3) {
        Some(zero) if b.dtype(zero).is_float() => rows(b, zero, blocks, "zero_points")?,
        Some(zero) => {
            rows(b, zero, blocks.div_ceil(in_byte), "zero_points").and_then(|x| unpack(b, x, bits, blocks))?
        }
        None => middle(b, bits, scale)?,
    };
    // A zero point may have a fraction, so both it and the codes become floats first.
    let scale = wide_float(b, scale).and_then(|scale| b.expand(scale, 2))?;
    let zero = b.cast(zero, b.dtype(scale)).and_then(|zero| b.expand(zero, 2))?;
    let codes = b.cast(codes, b.dtype(scale))?;
    let weights = calc!(b, Mul(Sub(codes, zero), scale))?;
    let weights = b.reshape(weights, &[columns, blocks * block_size])?;
    let weights = b.transpose(weights, &[1, 0])?;
    let x = wide_float(b, c[0])?;
    let given = b.sizes(x).last().copied().unwrap_or(Size::ZERO);
    require!(given.equals(inner), Shape, "inner sizes differ");
    // The input is filled up to whole blocks, since the weights stay packed only in those.
    let mut margins = vec![(0, 0); b.rank(x) - 1];
    margins.push((0, blocks * block_size - inner));
    let fill = b.like(x, 0.0)?;
    let x = b.pad(x, &margins, fill)?;
    let product = Weights::plain(weights).apply(b, x, c.optional(5))?;
    b.cast(product, b.dtype(c[0]))
}

/// Looks rows up first, so that only they are dequantised. An index that is out of range gives zeros.
pub fn gather_blocks(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let rank = b.rank(c[0]);
    let (axis, block_axis) = (tensor::axis(c.int("gather_axis")?, rank)?, tensor::axis(c.int("quantize_axis")?, rank)?);
    ensure!(axis != block_axis, Unsupported, "a gather_axis that is also the quantize_axis is not supported");
    let size = b.dims(c[0])[axis];
    let parameters = [Some(c[2]), c.optional(3)];
    let fits = parameters.iter().flatten().all(|&x| b.rank(x) == rank && b.dims(x)[axis] == size);
    ensure!(fits, Shape, "the scales and zero points must have the rank of the data, and its size on gather_axis");

    let given = indices(b, c[1])?;
    let given = b.reshape(given, &[b.count(given)])?;
    let rows = calc!(b, Select(Less(given, 0.0), Add(given, { size as f64 }), given))?;
    let look_up = |b: &mut Builder, table: Val| b.gather(table, rows, axis, 0, IndexMode::Lenient);
    let mut codes = look_up(b, c[0])?;
    let mut grid = Grid { scale: c[2], zero: c.optional(3) }.map(b, look_up)?;
    if c.bits(0).is_none() {
        ensure!(block_axis == rank - 1, InvalidArgument, "codes in uint8 have their blocks along the last axis");
        let bits = bits(c)?;
        codes = unpack(b, codes, bits, b.size(codes, block_axis).number() * (8 / bits))?;
        grid.zero = Some(match grid.zero {
            Some(zero) => unpack(b, zero, bits, b.size(grid.scale, block_axis).number())?,
            None => middle(b, bits, grid.scale)?,
        });
    }
    let real = grid.by_blocks(b, codes, block_axis, count(c, "block_size")?, |b, codes, grid| grid.decode(b, codes))?;
    let shape = b.sizes(real);
    let real = b.reshape(real, &joined(&[&shape[..axis], &b.sizes(c[1]), &shape[axis + 1..]]))?;
    b.cast(real, b.dtype(c[2]))
}
