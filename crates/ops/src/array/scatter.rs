//! Writing the rows that indices name, in place if nothing reads the old tensor later.

use std::ops::{Add, Div, Mul, Sub};

use bytemuck::Pod;

use super::indices::{BadIndices, Indices, Rows, copy_row, prepared};
use super::shape_from;
use crate::math::number::{narrow_ordered, widen, widen_ordered};
use crate::shared::joined;
use crate::{Call, OpDef, op};
use base::error::{Result, ensure};
use base::tensor::{DType, Dims};
use ir::{Builder, Kernel, Val};
use kernels::Func;
use runtime::Io;

macro_rules! tensor_scatter {
    ($name:literal, $combine:ident) => {
        op(
            concat!($name, "(tensor: T, indices: Tindices, updates: T) -> (output: T) {bad_indices_policy=''}"),
            |b, c| scatter_nd(b, Combine::$combine, c[0], c[1], c[2], BadIndices::of(c)?),
        )
    };
}

pub const OPS: &[OpDef] = &[
    op("ScatterNd(indices: Tindices, updates: T, shape: Tindices) -> (output: T) {bad_indices_policy=''}", |b, c| {
        let shape = shape_from(b, c[2])?;
        let zeros = b.full(b.dtype(c[1]), &shape, 0.0)?;
        scatter_nd(b, Combine::Add, zeros, c[0], c[1], BadIndices::of(c)?)
    }),
    tensor_scatter!("TensorScatterUpdate", Replace),
    tensor_scatter!("TensorScatterAdd", Add),
    tensor_scatter!("TensorScatterSub", Sub),
    tensor_scatter!("TensorScatterMin", Min),
    tensor_scatter!("TensorScatterMax", Max),
    op("InplaceUpdate(x: T, i: int32, v: T) -> (y: T)", |b, c| inplace(b, c, Combine::Replace)),
    op("InplaceAdd(x: T, i: int32, v: T) -> (y: T)", |b, c| inplace(b, c, Combine::Add)),
    op("InplaceSub(x: T, i: int32, v: T) -> (y: T)", |b, c| inplace(b, c, Combine::Sub)),
];

/// How an update meets the value that is there. Updates of one row take effect in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Combine {
    Replace,
    Add,
    Sub,
    Mul,
    Div,
    Min,
    Max,
}

impl Combine {
    fn func(self) -> Option<Func> {
        match self {
            Self::Replace => None,
            Self::Add => Some(Func::Add),
            Self::Sub => Some(Func::Sub),
            Self::Mul => Some(Func::Mul),
            Self::Div => Some(Func::Div),
            Self::Min => Some(Func::Minimum),
            Self::Max => Some(Func::Maximum),
        }
    }
}

/// These ops take their indices modulo the count of rows.
fn inplace(b: &mut Builder, c: &Call<'_>, combine: Combine) -> Result<Val> {
    ensure!(b.rank(c[0]) > 0 && b.rank(c[1]) == 1, Shape, "expected a tensor with rows and a vector of indices");
    let indices = b.with(Func::FloorMod, c[1], b.dims(c[0])[0].max(1) as f64)?;
    scatter(b, combine, c[0], indices, c[2])
}

/// `x` with `updates`, or one scalar, combined into the rows `indices` of its first axis.
pub fn scatter(b: &mut Builder, combine: Combine, x: Val, indices: Val, updates: Val) -> Result<Val> {
    ensure!(b.rank(x) > 0, Shape, "a scalar has no rows");
    let shape = joined(&[b.dims(indices), &b.dims(x)[1..]]);
    let updates = if b.rank(updates) == 0 { b.broadcast(updates, &shape)? } else { updates };
    let tuples = b.expand(indices, b.rank(indices))?;
    scatter_nd(b, combine, x, tuples, updates, BadIndices::Fail)
}

/// `x` with `updates` combined into the rows that the tuples along the last axis of `indices` name.
pub fn scatter_nd(
    b: &mut Builder,
    combine: Combine,
    x: Val,
    indices: Val,
    updates: Val,
    bad: BadIndices,
) -> Result<Val> {
    let (dtype, mut indices) = (b.same_dtype(&[x, updates])?, prepared(b, indices)?);
    // A vector is one tuple, unless the updates have a row for each of its elements.
    if b.rank(indices) == 1 && b.rank(x) > 0 && b.dims(updates) == &*joined(&[b.dims(indices), &b.dims(x)[1..]]) {
        indices = b.expand(indices, 1)?;
    }
    let (rows, shape) = Rows::named(b.dims(x), b.dims(indices), bad)?;
    ensure!(
        *shape == *b.dims(updates),
        Shape,
        "the updates have shape {}, not {}",
        Dims(b.dims(updates)),
        Dims(&shape)
    );
    if rows.count == 0 {
        return Ok(x);
    }
    if dtype.is_complex() && matches!(combine, Combine::Add | Combine::Sub) {
        let (x, updates) = (b.parts(x)?, b.parts(updates)?);
        let [re, im] = [0, 1].map(|part| scatter_nd(b, combine, x[part], indices, updates[part], bad));
        return b.complex(re?, im?);
    }
    if rows.count == 1
        && rows.sizes.len() == 1
        && bad == BadIndices::Fail
        && (dtype != DType::Bool || combine == Combine::Replace)
    {
        let mut row = b.reshape(updates, &b.shape(x)[1..])?;
        if let Some(func) = combine.func() {
            let old = b.row(x, indices)?;
            row = b.map(func, &[old, row])?;
        }
        return b.update(x, indices, row);
    }
    ensure!((dtype, combine) != (DType::U64, Combine::Div), Unsupported, "dividing rows of uint64 is not supported");
    let compares = matches!(combine, Combine::Min | Combine::Max);
    let [wide, updates] = [x, updates].map(|x| match combine {
        Combine::Replace => Ok(x),
        _ if compares => widen_ordered(b, x),
        _ => widen(b, x),
    });
    let inputs = [wide?, indices, updates?];
    let native = b.dtype(inputs[0]);
    let len: usize = b.dims(x)[rows.sizes.len()..].iter().product();
    let kernel = Kernel::new(move |io| {
        let indices = Indices::of(io, 0)?;
        rows.check(indices)?;
        let pairs = &mut (0..if len == 0 { 0 } else { rows.count })
            .filter_map(|tuple| Some((rows.find(indices, tuple)?, tuple)));
        match native {
            _ if combine == Combine::Replace => {
                let (updates, out) = (io.raw_input(1)?, io.output()?);
                pairs.for_each(|(row, tuple)| copy_row(out, row, updates, tuple, len * native.size()));
                Ok(())
            }
            DType::F32 => combine_rows::<f32>(io, combine, pairs, len),
            DType::F64 => combine_rows::<f64>(io, combine, pairs, len),
            DType::I32 => combine_rows::<i32>(io, combine, pairs, len),
            _ => combine_rows::<i64>(io, combine, pairs, len),
        }
    });
    let result = b.kernel1(kernel.in_place(), &inputs, native, &b.shape(x))?;
    if compares { narrow_ordered(b, result, dtype) } else { b.cast(result, dtype) }
}

/// The arithmetic of the elementwise ops: integers wrap, and a NaN wins a comparison.
trait Number: Pod + PartialEq {
    const IS_INTEGER: bool;

    fn combined(self, combine: Combine, update: Self) -> Self;
}

macro_rules! numbers {
    ($($t:ty),*: $integer:literal, $add:ident, $sub:ident, $mul:ident, $div:ident) => {$(
        impl Number for $t {
            const IS_INTEGER: bool = $integer;

            #[inline(always)]
            fn combined(self, combine: Combine, update: Self) -> Self {
                let unordered = update.partial_cmp(&update).is_none();
                match combine {
                    Combine::Replace => update,
                    Combine::Add => self.$add(update),
                    Combine::Sub => self.$sub(update),
                    Combine::Mul => self.$mul(update),
                    Combine::Div => self.$div(update),
                    Combine::Min => if update < self || unordered { update } else { self },
                    Combine::Max => if update > self || unordered { update } else { self },
                }
            }
        }
    )*};
}

numbers!(f32, f64: false, add, sub, mul, div);
numbers!(i32, i64: true, wrapping_add, wrapping_sub, wrapping_mul, wrapping_div);

/// Combines row `.1` of the updates into row `.0` of the output, for each of `pairs`.
fn combine_rows<T: Number>(
    io: &mut Io<'_>,
    combine: Combine,
    pairs: &mut impl Iterator<Item = (usize, usize)>,
    len: usize,
) -> Result<()> {
    let (updates, out) = (io.raw_input::<T>(1)?, io.output::<T>()?);
    ensure!(
        !(T::IS_INTEGER && combine == Combine::Div && updates.contains(&T::zeroed())),
        Failed,
        "integer division by zero"
    );
    for (row, tuple) in pairs {
        let (out, updates) = (&mut out[row * len..][..len], &updates[tuple * len..][..len]);
        macro_rules! loops {
            ($($case:ident),*) => { match combine {
                $(Combine::$case => out.iter_mut().zip(updates).for_each(|(x, &y)| *x = x.combined(Combine::$case, y)),)*
            } };
        }
        loops!(Replace, Add, Sub, Mul, Div, Min, Max);
    }
    Ok(())
}
