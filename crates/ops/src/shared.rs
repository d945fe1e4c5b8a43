//! What the rules of several families use.

use base::error::{Error, Result, ensure, error};
use base::tensor::{self, DType, Dims, INLINE_RANK, PartialShape, Shape};
use ir::{Builder, Size, Sizes, ToSizes, Val, require_same};
use smallvec::SmallVec;

/// Evaluates `$body` with `$T` as the first of the listed types whose dtype is `$dtype`, else as the last.
macro_rules! with_type {
    ($dtype:expr, $T:ident in [$last:ty] => $body:expr) => {{
        type $T = $last;
        $body
    }};
    ($dtype:expr, $T:ident in [$first:ty, $($rest:ty),+] => $body:expr) => {
        if $dtype == <$first as base::tensor::Element>::DTYPE {
            type $T = $first;
            $body
        } else {
            $crate::shared::with_type!($dtype, $T in [$($rest),+] => $body)
        }
    };
}

pub(super) use with_type;

/// Evaluates `$body` with `$n` as a constant if it is a usual count of channels, so that a pixel takes no loop.
macro_rules! with_small {
    ($n:ident in [$($small:literal),*] => $body:expr) => {
        match $n {
            $($small => {
                let $n = $small;
                $body
            })*
            _ => $body,
        }
    };
}

pub(super) use with_small;

/// `x` as float32 if that holds its values exactly, and otherwise as float64.
pub fn as_float(b: &mut Builder, x: Val) -> Result<Val> {
    let x = b.unrounded(x)?;
    let dtype = b.dtype(x);
    b.cast(x, if dtype == DType::F32 || dtype.size() <= 2 { DType::F32 } else { DType::F64 })
}

/// The sizes of `x`, which is called `what` in the error if it has another rank.
pub fn axes_of<const RANK: usize>(b: &Builder, x: Val, what: &str) -> Result<[Size; RANK]> {
    ensure!(b.rank(x) == RANK, Shape, "{what} must have rank {RANK}, not {}", b.rank(x));
    Ok(std::array::from_fn(|axis| b.size(x, axis)))
}

/// As [`axes_of`], in numbers, to which that commits the program.
pub fn sizes_of<const RANK: usize>(b: &Builder, x: Val, what: &str) -> Result<[usize; RANK]> {
    Ok(axes_of(b, x, what)?.map(Size::number))
}

/// Fails, now or in the run, unless `x`, which is called `what`, has this shape.
pub fn expect_shape(b: &Builder, x: Val, what: &str, shape: &(impl ToSizes + ?Sized)) -> Result<()> {
    let (given, shape) = (b.sizes(x), shape.to_sizes());
    require_same(&given, &shape, &|| error!(Shape, "{what} must have shape {}, not {}", Dims(&shape), Dims(&given)))
}

/// The axes that these numbers name, each once.
pub fn distinct_axes(given: &[i64], rank: usize) -> Result<Shape> {
    let mut axes = Shape::new();
    for &axis in given {
        let axis = tensor::axis(axis, rank)?;
        ensure!(!axes.contains(&axis), InvalidArgument, "axis {axis} is listed twice");
        axes.push(axis);
    }
    Ok(axes)
}

/// The elements of an integer tensor as the numbers of a shape. It waits for the run unless they are known.
pub fn numbers_in(b: &mut Builder, value: Val) -> Result<Shape> {
    let constant = b.tensor(value)?;
    let constant = b.constant(constant);
    Ok(ir::numbers(&b.shape_in(constant)?))
}

/// Several runs of sizes as one shape.
pub fn joined<T: Copy>(parts: &[&[T]]) -> SmallVec<[T; INLINE_RANK]> {
    parts.iter().copied().flatten().copied().collect()
}

/// Fails with `error`, now or in the run, unless `x` has all that is known of `shape`. It gives `x` with those numbers.
pub fn conform_partly(b: &mut Builder, x: Val, shape: &PartialShape, error: &dyn Fn() -> Error) -> Result<Val> {
    let Some(declared) = shape.sizes() else { return Ok(x) };
    let own = b.sizes(x);
    let size = |(axis, &size): (usize, &i64)| own.get(axis).copied().filter(|_| size < 0).unwrap_or(size.into());
    let sizes: Sizes = declared.iter().enumerate().map(size).collect();
    require_same(&own, &sizes, error)?;
    b.conform(x, &sizes)
}

/// The integer in a tensor of one element, if it follows from the sizes of the inputs.
pub fn given_size(b: &mut Builder, value: Val) -> Result<Option<Size>> {
    Ok(b.is_static(value).then(|| b.size_in(value)).transpose()?.filter(|size| !size.is_measured()))
}

/// Whether two shapes are the same, to which that commits the program.
pub fn are_same(a: &[Size], b: &[Size]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, &b)| a.equals(b).holds())
}

/// Numbers as sizes.
pub fn as_sizes(numbers: &[i64]) -> Sizes {
    numbers.iter().map(|&number| number.into()).collect()
}

/// Fails with `error`, now or in the run, unless `shape` starts with `leading`. It gives the sizes that follow.
pub fn after_prefix(shape: &[Size], leading: &[Size], error: &dyn Fn() -> Error) -> Result<Sizes> {
    let (first, rest) = shape.split_at_checked(leading.len()).ok_or_else(error)?;
    require_same(first, leading, error)?;
    Ok(rest.into())
}

/// The row of each element of a matrix of these sizes, in row-major order, as int64.
pub fn row_of_each(b: &mut Builder, rows: Size, width: Size) -> Result<Val> {
    let numbers = b.iota(DType::I64, rows)?;
    let column = b.expand(numbers, 1)?;
    let matrix = b.broadcast(column, &[rows, width])?;
    b.reshape(matrix, &[rows * width])
}
