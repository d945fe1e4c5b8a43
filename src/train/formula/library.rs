//! The functions that formulas call. Those in Rust use what is known of a type to add fewer nodes.

use super::{Clause, Evaluated, Evaluator, Resolver, formula};
use crate::builder::{Builder, Value};
use base::error::{Result, bail};
use base::process::Lazy;
use base::sort::ColdSort;
use base::tensor::{DType, axis};
use graph::Attr;

const DEFINITIONS: &[&str] = &[
    "where(condition, a, b) is SelectV2(condition, a, b)",
    "flat(x) is Reshape(x, [-1])",
    "total(x) is Sum(x, Range(0, rank(x), 1))",
    "count(x) is Prod(shape(x), 0)",
    "positive(x) is is_complex(x) ? x != 0 : x > 0",
    // Parts of vectors. A negative position counts from the end.
    "item(v, k) is StridedSlice(v, [k], [k + 1], [1], shrink_axis_mask=1)",
    "from(v, k) is StridedSlice(v, [k], [0], [1], end_mask=1)",
    "upto(v, k) is StridedSlice(v, [0], [k], [1], begin_mask=1)",
    "size(x, k) is item(shape(x), k)",
    "row_shape(x) is from(shape(x), 1)",
    // The position of each element of a tensor of these sizes, counted from `first`.
    "numbered(sizes, first) is Reshape(Range(0, Prod(sizes, 0), 1) + first, sizes)",
    // `v`, whose axes are the first ones of `x`, ready to broadcast against it.
    "leading(v, x) is Reshape(v, [..shape(v), ..Fill([rank(x) - rank(v)], 1)])",
    // For each axis of `x`, whether it is among `axes`.
    "reduced(x, axes) is Any(column(FloorMod(flat(axes), Maximum(rank(x), 1))) == Range(0, rank(x), 1), 0)",
    // A tensor that has the shape of a reduction's result, ready to broadcast against the reduction's input.
    "spread(t, x, axes) is $keep_dims ? t : unreduce(t, x, axes)",
    // The rows of `t` that `ids` name, with zeros for negative ids.
    "picked(t, ids) is Gather(ConcatV2(Fill([1, ..row_shape(t)], like(0, t)), t, 0), Maximum(ids, -1) + 1)",
    // `t`, cut or filled with zeros at the end of each axis.
    "fitted(t, sizes) is none = ZerosLike(sizes);
        Slice(Pad(t, Pack(none, Maximum(sizes - shape(t), 0), axis=1)), none, sizes)",
    // The sum of the rows of `t`, each added to the row of `x` that it was gathered from.
    "scattered(t, ids, x) is has_so_far
        ? TensorScatterAdd(so_far, Reshape(ids, [Size(ids), 1]), Reshape(t, [Size(ids), ..row_shape(x)]))
        : UnsortedSegmentSum(t, ids, size(x, 0))",
    // Gathering positions in the same way tells where each slice came from.
    "ungathered(t, ids, x, axis) is at = FloorMod(int(axis), rank(x)); outer = upto(shape(x), at + 1);
        known(axis) == 0 ? scattered(t, ids, x) : Reshape(UnsortedSegmentSum(
            t, GatherV2(numbered(outer, 0), ids, at, batch_dims=$batch_dims), Prod(outer, 0)), shape(x))",
    "softmax_gradient(t, p) is (t - Sum(t * p, -1, keep_dims=true)) * p",
    // Batches of matrices.
    "column(v) is ExpandDims(v, -1)",
    "row(v) is ExpandDims(v, -2)",
    "adjoint(a) is conj(Einsum(a, equation='...ij->...ji'))",
    "dot(a, b) is BatchMatMulV2(a, b)",
    "tdot(a, b) is BatchMatMulV2(a, b, adj_x=true)",
    "dott(a, b) is BatchMatMulV2(a, b, adj_y=true)",
    "lower(a) is MatrixBandPart(a, -1, 0)",
    "half_lower(a) is lower(MatrixSetDiag(a, 0.5 * MatrixDiagPart(a)))",
    "skew(a) is a - adjoint(a)",
    // The reciprocals of the differences between eigenvalues, with zeros on the diagonal.
    "gaps(e) is DivNoNan(1, row(e) - column(e))",
    // The channels of images, by the node's `data_format`.
    "channels_first() is $data_format == 'NCHW' | $data_format == 'NCDHW'",
    "channel(v, x) is channels_first() ? Reshape(v, [-1, ..Fill([rank(x) - 2], 1)]) : v",
    "pixel_axes(x) is channels_first() ? [0, ..Range(2, rank(x), 1)] : Range(0, rank(x) - 1, 1)",
];

static PARSED: Lazy<Vec<Clause>> = Lazy::new(|| DEFINITIONS.iter().copied().map(Clause::of_table).collect());

/// Calls the function of this name.
pub fn call(b: &mut Builder<'_>, resolver: &mut dyn Resolver, name: &str, args: Vec<Evaluated>) -> Result<Evaluated> {
    if let Some(clause) = PARSED.iter().find(|clause| clause.names[0] == name && clause.params.len() == args.len()) {
        let known = clause.params.iter().copied().zip(args).collect();
        return Evaluator { body: &clause.body, resolver, known }.eval(b, &clause.body.results[0]);
    }
    let cast = |b: &mut Builder<'_>, term: &Evaluated, dtype| {
        term.tensor(b, Some(dtype), dtype).and_then(|x| b.cast(x, dtype))
    };
    Ok(Evaluated::Tensor(match (name, &args[..]) {
        ("shape", &[Evaluated::Tensor(x)]) => shape(b, x)?,
        ("zeros", &[Evaluated::Tensor(x)]) => zeros(b, x)?,
        ("conj", &[Evaluated::Tensor(x)]) if b.dtype(x)?.is_complex() => b.call("Conj", &[x])?,
        ("conj", &[Evaluated::Tensor(x)]) => x,
        ("int", [known @ Evaluated::Known(_)]) => return Ok(known.clone()),
        ("int", [x]) => cast(b, x, DType::I32)?,
        ("like", [x, Evaluated::Tensor(other)]) => b.dtype(*other).and_then(|dtype| cast(b, x, dtype))?,
        ("unbroadcast", &[Evaluated::Tensor(t), Evaluated::Tensor(x)]) => unbroadcast(b, t, t, x)?,
        ("unreduce", &[Evaluated::Tensor(t), Evaluated::Tensor(x), Evaluated::Tensor(axes)]) => {
            unreduce(b, t, x, axes)?
        }
        ("dtype", &[Evaluated::Tensor(x)]) => return Ok(Evaluated::Known(b.dtype(x)?.into())),
        ("is_complex", &[Evaluated::Tensor(x)]) => return Ok(Evaluated::flag(b.dtype(x)?.is_complex())),
        ("rank", &[Evaluated::Tensor(x)]) => match b.shape(x)?.rank() {
            Some(rank) => return Ok(Evaluated::int(rank as i64)),
            None => formula(b, "Size(shape(x))", &[("x", x)])?,
        },
        // An integer that is known while building, or else `_`.
        ("known", [known @ Evaluated::Known(Attr::Int(_))]) => return Ok(known.clone()),
        ("known", &[Evaluated::Tensor(x)]) => {
            return Ok(if let Some(&[int]) = b.ty(x)?.known_ints().as_deref() {
                Evaluated::int(int)
            } else {
                Evaluated::Nothing
            });
        }
        ("refuse", [Evaluated::Known(Attr::Bytes(what))]) => {
            bail!(Unsupported, "it is not supported {}", String::from_utf8_lossy(what))
        }
        _ => bail!(Internal, "a formula calls {name} on {args:?}"),
    }))
}

/// The shape of a tensor, or of a variable, which is not read.
pub fn shape(b: &mut Builder<'_>, x: Value) -> Result<Value> {
    match b.shape(x)?.known() {
        Some(sizes) => b.sizes(&sizes),
        None => b.call(if b.ty(x)?.dtype == Some(DType::Resource) { "VariableShape" } else { "Shape" }, &[x]),
    }
}

/// The gradient of a tensor, a list or a variable that nothing depends on.
pub fn zeros(b: &mut Builder<'_>, x: Value) -> Result<Value> {
    match b.dtype(x)? {
        DType::Variant => b.call("ZerosLike", &[x]),
        dtype => {
            let inputs = [shape(b, x)?, b.number(dtype, 0.0)?];
            b.call("Fill", &inputs)
        }
    }
}

/// Sums `t`, which has the shape of `wide`, along the axes on which `x` was broadcast to that.
pub fn unbroadcast(b: &mut Builder<'_>, t: Value, wide: Value, x: Value) -> Result<Value> {
    let (from, to) = (b.shape(wide)?, b.shape(x)?);
    if to.known().is_some() && from == to {
        return Ok(t);
    }
    let text = match to.rank() {
        Some(0) => "total(t)",
        _ => "own = shape(x); Reshape(Sum(t, BroadcastGradientArgs(own, shape(t))), own)",
    };
    formula(b, text, &[("t", t), ("x", x)])
}

/// Puts back, with size 1, the `axes` that a reduction took from `x`.
fn unreduce(b: &mut Builder<'_>, t: Value, x: Value, axes: Value) -> Result<Value> {
    let (Some(rank), Some(known)) = (b.shape(x)?.rank(), b.ty(axes)?.known_ints()) else {
        return formula(b, "Reshape(t, where(reduced(x, axes), 1, shape(x)))", &[("t", t), ("x", x), ("axes", axes)]);
    };
    let mut known = known.into_iter().map(|own| axis(own, rank)).collect::<Result<Vec<_>>>()?;
    known.cold_sort();
    known.dedup();
    let mut expanded = t;
    for axis in known {
        let axis = b.scalar(axis as i32)?;
        expanded = b.call("ExpandDims", &[expanded, axis])?;
    }
    Ok(expanded)
}
