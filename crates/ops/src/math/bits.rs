//! Ops on the bits of numbers.

use crate::{Call, OpDef, op};
use base::error::{Result, bail, ensure};
use base::tensor::DType;
use ir::{Builder, Kernel, Val, calc};

pub const OPS: &[OpDef] = &[
    op("PopulationCount(x: T) -> (y: uint8)", population),
    op("NextAfter(x1: T, x2: T) -> (output: T) {T=float32}", next_after),
];

fn population(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let dtype = b.dtype(c[0]);
    ensure!(dtype.is_integer(), DType, "expected integers, not {dtype}");
    let kernel = Kernel::new(move |io| {
        for (bytes, out) in io.raw_input::<u8>(0)?.chunks_exact(dtype.size()).zip(io.output::<u8>()?) {
            *out = bytes.iter().map(|byte| byte.count_ones() as u8).sum();
        }
        Ok(())
    });
    b.kernel1(kernel.separately(0..b.rank(c[0])), &[c[0]], DType::U8, &b.sizes(c[0]))
}

/// The neighbours of a float have the neighbouring integers as their bits.
fn next_after(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let dtype = b.same_dtype(c.inputs)?;
    let integers = match dtype {
        DType::F32 => DType::I32,
        DType::F64 => DType::I64,
        other => bail!(DType, "expected float32 or float64, not {other}"),
    };
    let shape = b.common_shape(c.inputs)?;
    let (from, to) = (b.broadcast(c[0], &shape)?, b.broadcast(c[1], &shape)?);
    // Zero takes the sign of its goal, and then moves away from zero as any number does.
    let start = calc!(b, Select(Equal(from, 0.0), Mul(Sign(to), 0.0), from))?;
    let is_inward = calc!(b, Select(Less(from, to), Less(from, 0.0), Less(0.0, from)))?;
    let bits = b.bitcast(start, integers, &shape)?;
    let bits = calc!(b, Select(is_inward, Sub(bits, 1.0), Add(bits, 1.0)))?;
    let next = b.bitcast(bits, dtype, &shape)?;
    calc!(b, Select(Or(Less(from, to), Less(to, from)), next, Select(Equal(from, from), to, from)))
}
