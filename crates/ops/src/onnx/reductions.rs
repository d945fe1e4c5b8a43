//! Reductions, running sums, softmax and ranking.

use super::elementwise::in_floats;
use super::{Row, multi, op};
use crate::Call;
use crate::array::shapes::reverse;
use crate::math::rank::top_k;
use crate::math::reduce::mean;
use crate::math::scan::Scan;
use crate::math::softmax::{log_softmax, softmax};
use crate::math::widely;
use crate::shared::distinct_axes;
use base::error::Result;
use base::tensor::{self, DType, Shape};
use ir::{Builder, Val, Vals, calc};
use kernels::{Func, IndexMode, Reducer};

/// The two rows of each reduction, whose axes are an attribute up to one opset and an input from the next, then others.
macro_rules! with_reductions {
    ($($name:literal, $last:literal, $first:literal: $rule:expr;)* [$($other:expr,)*]) => {
        &[
            $(
                op(concat!($name, "@1-", $last, "(data) -> (reduced) {axes, keepdims=1}"), |b, c| {
                    $rule(&Reduction::of(b, c)?, b, c[0])
                }),
                op(
                    concat!($name, "@", $first, "(data, #axes?) -> (reduced) {keepdims=1, noop_with_empty_axes=0}"),
                    |b, c| $rule(&Reduction::of(b, c)?, b, c[0]),
                ),
            )*
            $($other),*
        ]
    };
}

pub const OPS: &[Row] = with_reductions! {
    "ReduceSum", 12, 13: Reduction::sum;
    "ReduceProd", 17, 18: Reduction::product;
    "ReduceMax", 17, 18: Reduction::max;
    "ReduceMin", 17, 18: Reduction::min;
    "ReduceMean", 17, 18: Reduction::mean;
    "ReduceSumSquare", 17, 18: Reduction::sum_of_squares;
    "ReduceL1", 17, 18: Reduction::l1_norm;
    "ReduceL2", 17, 18: Reduction::l2_norm;
    "ReduceLogSum", 17, 18: Reduction::log_sum;
    "ReduceLogSumExp", 17, 18: Reduction::log_sum_exp;
    [
        op("ArgMax@1(data) -> (reduced) {axis=0, keepdims=1, select_last_index=0}", |b, c| find(b, c, Reducer::ArgMax)),
        op("ArgMin@1(data) -> (reduced) {axis=0, keepdims=1, select_last_index=0}", |b, c| find(b, c, Reducer::ArgMin)),
        op("CumSum@11(x, #axis) -> (y) {exclusive=0, reverse=0}", |b, c| scan(b, c)?.sums(b, c[0])),
        op("CumProd@26(x, #axis) -> (y) {exclusive=0, reverse=0}", |b, c| scan(b, c)?.products(b, c[0])),
        op("LogCumSumExp@29(X) -> (Y) {axis=0}", |b, c| {
            Scan { axis: axis(b, c)?, exclusive: false, reverse: false }.log_sum_exps(b, c[0])
        }),
        op("Softmax@1-12(input) -> (output) {axis=1}", |b, c| softmax(b, c[0], &class_axes(b, c)?)),
        op("Softmax@13(input) -> (output) {axis=-1}", |b, c| softmax(b, c[0], &class_axes(b, c)?)),
        op("LogSoftmax@1-12(input) -> (output) {axis=1}", |b, c| log_softmax(b, c[0], &class_axes(b, c)?)),
        op("LogSoftmax@13(input) -> (output) {axis=-1}", |b, c| log_softmax(b, c[0], &class_axes(b, c)?)),
        op("Hardmax@1-12(input) -> (output) {axis=1}", hardmax),
        op("Hardmax@13(input) -> (output) {axis=-1}", hardmax),
        multi("TopK@1-9(X) -> (Values, Indices) {axis=-1, k}", |b, c| {
            let k = b.array(&[], &[c.int("k")?])?;
            ranked(b, c, k, true)
        }),
        multi("TopK@10(X, #K) -> (Values, Indices) {axis=-1, largest=1, sorted=1}", |b, c| {
            ranked(b, c, c[1], c.is_set("largest")?)
        }),
    ]
};

struct Reduction {
    axes: Shape,
    keep: bool,
}

impl Reduction {
    fn of(b: &mut Builder, c: &Call<'_>) -> Result<Self> {
        let given = c.ints_or_input(b, "axes", 1)?.unwrap_or_default();
        let rank = b.rank(c[0]);
        let is_all = given.is_empty() && !(c.has("noop_with_empty_axes") && c.is_set("noop_with_empty_axes")?);
        let axes = if is_all { (0..rank).collect() } else { distinct_axes(&given, rank)? };
        Ok(Self { axes, keep: c.is_set("keepdims")? })
    }

    fn sum(&self, b: &mut Builder, x: Val) -> Result<Val> {
        b.reduce(Reducer::Sum, x, &self.axes, self.keep)
    }

    fn product(&self, b: &mut Builder, x: Val) -> Result<Val> {
        b.reduce(Reducer::Prod, x, &self.axes, self.keep)
    }

    fn max(&self, b: &mut Builder, x: Val) -> Result<Val> {
        b.reduce(Reducer::Max, x, &self.axes, self.keep)
    }

    fn min(&self, b: &mut Builder, x: Val) -> Result<Val> {
        b.reduce(Reducer::Min, x, &self.axes, self.keep)
    }

    fn mean(&self, b: &mut Builder, x: Val) -> Result<Val> {
        mean(b, x, &self.axes, self.keep)
    }

    fn sum_of_squares(&self, b: &mut Builder, x: Val) -> Result<Val> {
        let formula = |b: &mut Builder, x| b.mul(x, x).and_then(|squares| self.sum(b, squares));
        if b.dtype(x).is_float() { widely(b, x, formula) } else { formula(b, x) }
    }

    fn l1_norm(&self, b: &mut Builder, x: Val) -> Result<Val> {
        let sizes = b.map(Func::Abs, &[x])?;
        self.sum(b, sizes)
    }

    fn l2_norm(&self, b: &mut Builder, x: Val) -> Result<Val> {
        in_floats(b, x, |b, x| calc!(b, Sqrt({ self.sum_of_squares(b, x)? })))
    }

    fn log_sum(&self, b: &mut Builder, x: Val) -> Result<Val> {
        in_floats(b, x, |b, x| calc!(b, Log({ self.sum(b, x)? })))
    }

    fn log_sum_exp(&self, b: &mut Builder, x: Val) -> Result<Val> {
        in_floats(b, x, |b, x| {
            let greatest = b.reduce(Reducer::Max, x, &self.axes, true)?;
            let shift = calc!(b, Select(Less(Abs(greatest), { f64::INFINITY }), greatest, 0.0))?;
            let weights = calc!(b, Exp(Sub(x, shift)))?;
            let total = self.sum(b, weights)?;
            let shift = b.reshape(shift, &b.sizes(total))?;
            calc!(b, Add(Log(total), shift))
        })
    }
}

fn axis(b: &Builder, c: &Call<'_>) -> Result<usize> {
    tensor::axis(c.int("axis")?, b.rank(c[0]))
}

fn find(b: &mut Builder, c: &Call<'_>, reducer: Reducer) -> Result<Val> {
    let (axis, keep) = (axis(b, c)?, c.is_set("keepdims")?);
    if !c.is_set("select_last_index")? {
        return b.reduce(reducer, c[0], &[axis], keep);
    }
    let backwards = reverse(b, c[0], axis)?;
    let from_end = b.reduce(reducer, backwards, &[axis], keep)?;
    calc!(b, Sub({ b.sized_scalar(DType::I64, b.size(c[0], axis) - 1)? }, from_end))
}

fn scan(b: &mut Builder, c: &Call<'_>) -> Result<Scan> {
    Ok(Scan { axis: b.axis(c[1], b.rank(c[0]))?, exclusive: c.is_set("exclusive")?, reverse: c.is_set("reverse")? })
}

/// The axes of one distribution. Before opset 13 they are all those from `axis` on.
fn class_axes(b: &Builder, c: &Call<'_>) -> Result<Shape> {
    let first = axis(b, c)?;
    Ok((first..if c.opset() < 13 { b.rank(c[0]) } else { first + 1 }).collect())
}

fn hardmax(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let (axes, shape) = (class_axes(b, c)?, b.sizes(c[0]));
    let (first, end) = (axes[0], axes[0] + axes.len());
    let [outer, classes, inner] = [&shape[..first], &shape[first..end], &shape[end..]].map(ir::product);
    if classes.equals(0).holds() {
        return Ok(c[0]);
    }
    let rows = b.reshape(c[0], &[outer, classes, inner])?;
    let best = b.reduce(Reducer::ArgMax, rows, &[1], true)?;
    let numbers = b.iota(DType::I64, classes)?;
    let is_best = calc!(b, Equal({ b.expand(numbers, 1)? }, best))?;
    let marks = b.cast(is_best, b.dtype(c[0]))?;
    b.reshape(marks, &shape)
}

/// The `k` greatest or least elements along the node's axis, and their positions. A NaN counts as great.
fn ranked(b: &mut Builder, c: &Call<'_>, k: Val, largest: bool) -> Result<Vals> {
    let axis = axis(b, c)?;
    let last = b.rank(c[0]) - 1;
    let rows = b.move_axis(c[0], axis, last)?;
    let keys = match largest {
        true => rows,
        false if b.dtype(rows).is_float() => calc!(b, Select(Equal(rows, rows), Neg(rows), { f64::NEG_INFINITY }))?,
        false => b.map(Func::Not, &[rows])?,
    };
    let mut found = top_k(b, keys, k, DType::I64)?;
    if !largest {
        found[0] = b.gather_elements(rows, found[1], last, IndexMode::Checked)?;
    }
    found.iter().map(|&output| b.move_axis(output, last, axis)).collect()
}
