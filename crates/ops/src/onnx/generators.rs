//! Tensors that are made from a shape and a few scalars, and random ones.

use super::{Row, op, stateful};
use crate::Call;
use crate::array::diagonals::set_diagonal;
use crate::array::shapes::{Measure, measure};
use crate::array::sources::{Receding, range};
use crate::array::{scalar, shape_from};
use crate::lower::{Item, Items, Lowering};
use crate::math::{wide_float, widely};
use crate::shared::axes_of;
use base::error::{Result, ensure};
use base::tensor::DType;
use graph::{Attr, Attrs};
use ir::{Builder, Val, Vals, calc};

pub const OPS: &[Row] = &[
    op("ConstantOfShape@9(#shape) -> (output) {value}", |b, c| {
        let shape = shape_from(b, c[0])?;
        let value = if c.has("value") { b.constant(c.tensor("value")?.clone()) } else { b.scalar(DType::F32, 0.0)? };
        let value = scalar(b, value)?;
        b.broadcast(value, &shape)
    }),
    op("Range@11(#start, #limit, #delta) -> (output) {stash_type=1}", sequence),
    op("EyeLike@9(input) -> (output) {dtype, k=0}", eye),
    stateful("RandomUniform@1() -> (output) {dtype=1, high=1.0, low=0.0, seed, shape}", uniform),
    stateful("RandomUniformLike@1(input) -> (output) {dtype, high=1.0, low=0.0, seed}", uniform),
    stateful("RandomNormal@1() -> (output) {dtype=1, mean=0.0, scale=1.0, seed, shape}", normal),
    stateful("RandomNormalLike@1(input) -> (output) {dtype, mean=0.0, scale=1.0, seed}", normal),
    stateful("Bernoulli@15(input) -> (output) {dtype, seed}", bernoulli),
    stateful("Multinomial@7(input) -> (output) {dtype=6, sample_size=1, seed}", |lw, c| {
        let samples = Item::Value(lw.b.array(&[], &[c.int("sample_size")?])?);
        lw.op("Multinomial", seeds(c)?.with("output_dtype", c.onnx_dtype("dtype")?), &[c[0].clone(), samples])
    }),
];

/// Floats of 16 bits are counted in the dtype `stash_type`.
fn sequence(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let dtype = b.same_dtype(c.inputs)?;
    if !dtype.is_float() || dtype.size() > 2 {
        return range(b, c.inputs, Receding::IsEmpty);
    }
    let wide = c.onnx_dtype("stash_type")?;
    ensure!(matches!(wide, DType::F32 | DType::F64), InvalidArgument, "stash_type is {wide}, not float32 or float64");
    let mut bounds = Vals::new();
    for &bound in c.inputs {
        // The last cast needs a range that is no object.
        if !b.measures {
            b.tensor(bound)?;
        }
        bounds.push(b.cast(bound, wide)?);
    }
    let values = range(b, &bounds, Receding::IsEmpty)?;
    b.cast(values, dtype)
}

fn asked_dtype<T>(c: &Call<'_, T>) -> Result<Option<DType>> {
    c.has("dtype").then(|| c.onnx_dtype("dtype")).transpose()
}

fn eye(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let [rows, columns] = axes_of(b, c[0], "the input")?;
    let dtype = asked_dtype(c)?.unwrap_or(b.dtype(c[0]));
    let (zeros, one) = (b.full(dtype, &[rows, columns], 0.0)?, b.scalar(dtype, 1.0)?);
    set_diagonal(b, zeros, c.int("k")?.clamp(-i64::MAX, i64::MAX), one)
}

/// The attributes that seed one of TensorFlow's random ops as this node asks. Its seed may be 0, and theirs may not.
fn seeds(c: &Call<'_, Item>) -> Result<Attrs> {
    if !c.has("seed") {
        return Ok(Attrs::new());
    }
    let seed = if let Attr::Int(seed) = c.attr("seed")? { *seed } else { c.float("seed")?.to_bits() as i64 };
    Ok(Attrs::new().with("seed", seed).with("seed2", 1i64))
}

/// What TensorFlow's op `name` draws, in the shape of the node's first input or of its attribute.
fn draw(lw: &mut Lowering<'_>, c: &Call<'_, Item>, name: &str, dtype: DType) -> Result<Item> {
    let shape = match c.get(0) {
        Some(like) => measure(lw, like, Measure::Shape, DType::I64)?,
        None => {
            let sizes = c.ints("shape")?;
            Item::Value(lw.b.array(&[sizes.len()], &sizes)?)
        }
    };
    Ok(lw.op(name, seeds(c)?.with("dtype", dtype), &[shape])?.remove(0))
}

/// `offset + scale * x`, for an `x` that TensorFlow's op `name` draws.
fn spread(lw: &mut Lowering<'_>, c: &Call<'_, Item>, name: &str, offset: f64, scale: f64) -> Result<Items> {
    let asked = asked_dtype(c)?;
    let given = c.get(0).and_then(Item::as_value).filter(|&like| lw.b.is_fixed(like));
    let dtype = asked.or(given.map(|like| lw.b.dtype(like))).unwrap_or(DType::F64);
    let inputs: Items = [draw(lw, c, name, dtype)?].into_iter().chain(c.get(0).cloned()).collect();
    lw.apply(&inputs, 1, false, move |b, inputs| {
        let dtype = asked.unwrap_or_else(|| b.dtype(inputs[1]));
        ensure!(dtype.is_float(), DType, "this distribution cannot give {dtype}");
        let values = widely(b, inputs[0], |b, x| calc!(b, Add(Mul(x, scale), offset)))?;
        Ok(Vals::from_slice(&[b.cast(values, dtype)?]))
    })
}

fn uniform(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    spread(lw, c, "RandomUniform", c.float("low")?, c.float("high")? - c.float("low")?)
}

fn normal(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    spread(lw, c, "RandomStandardNormal", c.float("mean")?, c.float("scale")?)
}

fn bernoulli(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let asked = asked_dtype(c)?;
    let inputs = [draw(lw, c, "RandomUniform", DType::F64)?, c[0].clone()];
    lw.apply(&inputs, 1, false, move |b, inputs| {
        let hits = calc!(b, Less({ inputs[0] }, { b.cast(inputs[1], DType::F64)? }))?;
        Ok(Vals::from_slice(&[b.cast(hits, asked.unwrap_or(b.dtype(inputs[1])))?]))
    })
}

/// It draws nothing where it is known not to train.
pub fn dropout(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let training = c.get(2).map(|training| lw.scalar(training, DType::Bool)).transpose()?;
    let Some(training) = training.filter(|&training| lw.b.splat(training) != Some(0.0)) else {
        let mut outputs: Items = [c[0].clone()].into();
        if c.wants(1) {
            let keep_all =
                |b: &mut Builder, x: &[Val]| Ok(Vals::from_slice(&[b.full(DType::Bool, &b.sizes(x[0]), 1.0)?]));
            outputs.extend(lw.apply(&c.inputs[..1], 1, false, keep_all)?);
        }
        return Ok(outputs);
    };
    let ratio = match c.get(1) {
        Some(ratio) => lw.scalar(ratio, DType::F32)?,
        None => lw.b.scalar(DType::F32, 0.5)?,
    };
    let b = &mut *lw.b;
    let ratio = calc!(b, Select(training, ratio, 0.0))?;
    if let Some(ratio) = b.splat(ratio) {
        ensure!((0.0..1.0).contains(&ratio), InvalidArgument, "the ratio {ratio} is not from 0 up to 1");
    }
    let inputs = [c[0].clone(), Item::Value(ratio), draw(lw, c, "RandomUniform", DType::F32)?];
    lw.apply(&inputs, 2, false, |b, inputs| {
        let (x, ratio) = (wide_float(b, inputs[0])?, inputs[1]);
        let mask = b.less_equal(ratio, inputs[2])?;
        let ratio = b.cast(ratio, b.dtype(x))?;
        let kept = calc!(b, Select(mask, Mul(x, Div(1.0, Sub(1.0, ratio))), 0.0))?;
        Ok(Vals::from_slice(&[b.cast(kept, b.dtype(inputs[0]))?, mask]))
    })
}
