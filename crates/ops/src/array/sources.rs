//! Tensors that are made from a shape and a few scalars.

use super::{scalar, shape_from};
use crate::stateful::tensor_lists;
use crate::{Call, OpDef, op};
use base::error::{Result, bail, ensure};
use base::tensor::{DType, Element, bf16, f16};
use ir::{Builder, Kernel, Prim, Size, Ty, Val, Vals, calc, require};
use kernels::Func;
use runtime::Io;

pub const OPS: &[OpDef] = &[
    op("Fill(dims: index_type, value: T) -> (output: T) {index_type=int32}", |b, c| {
        let (shape, value) = (shape_from(b, c[0])?, scalar(b, c[1])?);
        b.broadcast(value, &shape)
    }),
    op("ZerosLike(x: T) -> (y: T)", |b, c| b.full(b.dtype(c[0]), &b.sizes(c[0]), 0.0))
        .on_lists(tensor_lists::zeros_like),
    op("OnesLike(x: T) -> (y: T)", |b, c| b.full(b.dtype(c[0]), &b.sizes(c[0]), 1.0)),
    // Zeros serve whether or not `init` asks for them.
    op("Empty(shape: int32) -> (output: dtype) {init=false}", |b, c| {
        let shape = shape_from(b, c[0])?;
        b.full(c.dtype("dtype")?, &shape, 0.0)
    }),
    op("Range(start: Tidx, limit: Tidx, delta: Tidx) -> (output: Tidx) {Tidx=int32}", |b, c| {
        range(b, c.inputs, Receding::Fails)
    }),
    op("LinSpace(start: T, stop: T, num: Tidx) -> (output: T) {Tidx=int32}", lin_space),
];

/// What becomes of a range whose steps lead away from its limit.
#[derive(Clone, Copy, PartialEq)]
pub enum Receding {
    Fails,
    IsEmpty,
}

/// The values from a start up to a limit, a delta apart.
pub fn range(b: &mut Builder, bounds: &[Val], receding: Receding) -> Result<Val> {
    let dtype = b.same_dtype(bounds)?;
    let bounds = bounds.iter().map(|&bound| scalar(b, bound)).collect::<Result<Vals>>()?;
    let (start, limit, delta) = (bounds[0], bounds[1], bounds[2]);
    // From i to i + k the length is known, even if i is not.
    if let Some((Prim::Map(Func::Add), &[x, y])) = b.prim(limit)
        && let Some(span) = [(x, y), (y, x)].iter().find(|pair| pair.0 == start).map(|pair| pair.1)
        && dtype.is_integer()
        && b.is_static(span)
        && b.is_const(delta)
    {
        let zero = b.scalar(dtype, 0.0)?;
        let steps = sequence(b, [zero, span, delta], receding)?;
        return b.add(start, steps);
    }
    sequence(b, [start, limit, delta], receding)
}

fn sequence(b: &mut Builder, [start, mut limit, delta]: [Val; 3], receding: Receding) -> Result<Val> {
    if !(b.is_const(start) && b.is_const(limit))
        && let [Some(start), Some(limit), Some(step)] = [b.elements(start)?, b.elements(limit)?, b.elements(delta)?]
        && let Some(step) = step[0].known().filter(|&step| step != 0)
    {
        return progression(b, b.dtype(delta), [start[0], limit[0]], step, receding);
    }
    if receding == Receding::IsEmpty {
        limit = calc!(b, Select(Less(delta, 0.0), Minimum(start, limit), Maximum(start, limit)))?;
    }
    let kernel = match b.dtype(start) {
        DType::F16 => Kernel::new(float_range::<f16>),
        DType::BF16 => Kernel::new(float_range::<bf16>),
        DType::F32 => Kernel::new(float_range::<f32>),
        DType::F64 => Kernel::new(float_range::<f64>),
        DType::I8 => Kernel::new(|io| integer_range(io, |x| x as i8)),
        DType::I16 => Kernel::new(|io| integer_range(io, |x| x as i16)),
        DType::I32 => Kernel::new(|io| integer_range(io, |x| x as i32)),
        DType::I64 => Kernel::new(|io| integer_range(io, |x| x)),
        DType::U16 => Kernel::new(|io| integer_range(io, |x| x as u16)),
        DType::U32 => Kernel::new(|io| integer_range(io, |x| x as u32)),
        other => bail!(DType, "there is no range of {other}"),
    };
    let values = b.kernel(kernel, &[start, limit, delta], &[Ty::Any])?[0];
    b.typed(values, b.dtype(start), &[None])
}

/// A range whose ends are sizes, and whose length is therefore a formula.
fn progression(b: &mut Builder, dtype: DType, [start, limit]: [Size; 2], step: i64, receding: Receding) -> Result<Val> {
    let mut distance = (limit - start) * step.signum();
    match receding {
        Receding::Fails => require!(distance.at_least(0), Failed, "steps of {step} from {start} never reach {limit}"),
        Receding::IsEmpty => distance = distance.max(0),
    }
    let len = distance.ceil_div(step.abs());
    if (start, step) == (Size::ZERO, 1) {
        return b.iota(dtype, len);
    }
    let counts = b.iota(DType::I64, len)?;
    let [start, step] = [start, step.into()].map(|size| b.sized_scalar(DType::I64, size));
    let values = calc!(b, Add(Mul(counts, { step? }), { start? }))?;
    b.cast(values, dtype)
}

fn range_bounds<T: Element + PartialOrd>(io: &Io<'_>) -> Result<[T; 3]> {
    let [start, limit, delta] = [io.input::<T>(0)?[0], io.input(1)?[0], io.input(2)?[0]];
    let arrives = delta > T::default() && start <= limit || delta < T::default() && start >= limit;
    ensure!(arrives, Failed, "steps of {delta:?} from {start:?} never reach {limit:?}");
    Ok([start, limit, delta])
}

fn integer_range<T: Element + bytemuck::Pod + Ord + Into<i64>>(
    io: &mut Io<'_>,
    narrow: impl Fn(i64) -> T,
) -> Result<()> {
    let [mut value, limit, delta] = range_bounds::<T>(io)?.map(Into::<i64>::into);
    let len = limit.abs_diff(value).div_ceil(delta.unsigned_abs()) as usize;
    for out in io.sized_output(T::DTYPE, &[len])? {
        *out = narrow(value);
        value = value.wrapping_add(delta);
    }
    Ok(())
}

fn float_range<T: Element + bytemuck::Pod + PartialOrd>(io: &mut Io<'_>) -> Result<()> {
    let [start, limit, delta] = range_bounds::<T>(io)?.map(T::to_f64);
    // The length is sensitive to rounding, so each step rounds as arithmetic in `T` would.
    let rounded = |x: f64| T::from_f64(x).to_f64();
    let len = rounded(rounded(limit - start) / delta).ceil() as usize;
    for (count, out) in io.sized_output(T::DTYPE, &[len])?.iter_mut().enumerate() {
        *out = T::from_f64(start + rounded(count as f64 * delta));
    }
    Ok(())
}

fn lin_space(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let start = scalar(b, c[0])?;
    let stop = scalar(b, c[1])?;
    let count = b.size_in(c[2])?;
    ensure!(b.same_dtype(&[start, stop])?.is_float(), DType, "the ends are floats, not {}", b.dtype(start));
    require!(count.at_least(1), InvalidArgument, "num is {count}, and must be positive");
    if count == Size::ONE {
        return b.expand(start, 0);
    }
    let span = b.sub(stop, start)?;
    let counts = b.iota(b.dtype(start), count - 1)?;
    let step = calc!(b, Div(span, { b.sized_scalar(b.dtype(span), count - 1)? }))?;
    let steps = b.mul(counts, step)?;
    let pieces = [b.add(start, steps)?, b.expand(stop, 0)?];
    b.concat(&pieces, 0)
}
