//! Products of matrices, and determinants.

use super::{Row, op};
use crate::Call;
use crate::linalg::solvers::determinant;
use crate::math::einsum::{Notation, einsum};
use crate::math::matmul::transposed;
use crate::math::wide_float;
use crate::shared::{axes_of, expect_shape};
use base::error::Result;
use base::tensor::DType;
use ir::{Builder, Size, Val, calc, require};
use kernels::{Func, IndexMode};

pub const OPS: &[Row] = &[
    op("MatMul@1(A, B) -> (Y)", |b, c| matmul(b, c[0], c[1])),
    op("Gemm@7(A, B, C?) -> (Y) {alpha=1.0, beta=1.0, transA=0, transB=0}", gemm),
    op("GroupedMatMul@29(input, weights, group_indices, bias?) -> (output) {transB=0}", grouped),
    op("Einsum@12(Inputs*) -> (Output) {equation}", |b, c| einsum(b, c.text("equation")?, c.inputs, Notation::Onnx)),
    op("Det@11(X) -> (Y)", |b, c| Ok(determinant(b, c[0], false)?[0])),
];

/// The product as NumPy has it: a vector is a row on the left and a column on the right, and that axis is dropped.
pub fn matmul(b: &mut Builder, left: Val, right: Val) -> Result<Val> {
    with_vectors(b, left, right, Builder::matmul)
}

/// As [`matmul`], by a product that takes only matrices.
pub fn with_vectors(
    b: &mut Builder,
    left: Val,
    right: Val,
    multiply: impl FnOnce(&mut Builder, Val, Val) -> Result<Val>,
) -> Result<Val> {
    let (is_row, is_column) = (b.rank(left) == 1, b.rank(right) == 1);
    let left = if is_row { b.expand(left, 0)? } else { left };
    let right = if is_column { b.expand(right, 1)? } else { right };
    let product = multiply(b, left, right)?;
    let mut shape = b.sizes(product);
    if is_row {
        shape.remove(shape.len() - 2);
    }
    if is_column {
        shape.pop();
    }
    b.reshape(product, &shape)
}

/// Floats in the dtype that kernels compute in, so that a product and its bias round once. Integers stay as they are.
fn operand(b: &mut Builder, x: Val) -> Result<Val> {
    if b.dtype(x).is_float() { wide_float(b, x) } else { Ok(x) }
}

pub fn gemm(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let dtype = b.same_dtype(c.inputs)?;
    let (alpha, beta) = (c.float("alpha")?, c.float("beta")?);
    axes_of::<2>(b, c[1], "B")?;
    if c.opset() < 29 {
        axes_of::<2>(b, c[0], "A")?;
    }
    let (left, right) = (operand(b, c[0])?, operand(b, c[1])?);
    let left = if b.rank(left) == 1 { left } else { transposed(b, left, c.is_set("transA")?)? };
    let right = transposed(b, right, c.is_set("transB")?)?;
    let product = matmul(b, left, right)?;
    let has_fractions = dtype.is_integer() && (alpha.fract() != 0.0 || beta.fract() != 0.0);
    let wide = if has_fractions { DType::F64 } else { b.dtype(product) };
    let mut result = scaled(b, product, wide, alpha)?;
    if let Some(bias) = c.optional(2).filter(|_| beta != 0.0) {
        let bias = scaled(b, bias, wide, beta)?;
        let bias = b.broadcast(bias, &b.sizes(result))?;
        result = b.add(result, bias)?;
    }
    b.cast(result, dtype)
}

fn scaled(b: &mut Builder, x: Val, dtype: DType, factor: f64) -> Result<Val> {
    let x = b.cast(x, dtype)?;
    if factor == 1.0 { Ok(x) } else { b.with(Func::Mul, x, factor) }
}

/// A loop over the selections, so that the weights are neither copied for each nor all multiplied.
fn grouped(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let dtype = b.same_dtype(&[c[0], c[1], c.optional(3).unwrap_or(c[0])])?;
    let (tokens, weights) = (operand(b, c[0])?, operand(b, c[1])?);
    let weights = transposed(b, weights, c.is_set("transB")?)?;
    let [groups, inner, columns] = axes_of(b, weights, "the weights")?;
    let [rows, selections] = axes_of(b, c[2], "the group indices")?;
    expect_shape(b, tokens, "the input", &[rows, inner])?;
    let count = rows * selections;
    require!((groups * count).at_least(count), Shape, "there is no group to select");
    let choices = b.reshape(c[2], &[count])?;
    let mut products = b.full(b.dtype(tokens), &[count, columns], 0.0)?;
    if !b.is_empty(products) && inner != Size::ZERO {
        let trips = b.sized_scalar(DType::I64, count)?;
        products = b.counted_loop(trips, &[products], |b, trip, so_far| {
            let token = calc!(b, Div(trip, { b.sized_scalar(DType::I64, selections)? }))?;
            let token = b.row(tokens, token)?;
            let group = b.row(choices, trip)?;
            let matrix = b.row(weights, group)?;
            let product = matmul(b, token, matrix)?;
            Ok(vec![b.update(so_far[0], trip, product)?])
        })?[0];
    }
    if let Some(bias) = c.optional(3) {
        expect_shape(b, bias, "the bias", &[groups, columns])?;
        let bias = operand(b, bias)?;
        let chosen = b.gather(bias, choices, 0, 0, IndexMode::Checked)?;
        products = b.add(products, chosen)?;
    }
    let products = b.reshape(products, &[rows, selections, columns])?;
    b.cast(products, dtype)
}
