//! Random ops. With the same seeds they give the numbers that TensorFlow's CPU kernels give.

mod draw;
pub mod generator;
mod philox;
mod rejection;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use draw::{Draw, integers, multinomial, normal, scrambled, shuffle, truncated, uniform};
use rejection::{binomial, for_each_parameter, gamma, poisson};

use crate::lower::{CellId, Item, Items, Lowering, one};
use crate::{Call, OpDef, multi, op, stateful};
use base::error::{Result, ensure};
use base::tensor::{DType, Object};
use graph::VariableKey;
use ir::{Builder, Kernel, Ty, Val, Vals};
use kernels::Func;

pub const OPS: &[OpDef] = &[
    stateful("RandomUniform(shape: T) -> (output: dtype) {seed=0, seed2=0}", |lw, c| advancing(lw, c, uniform)),
    stateful("RandomUniformInt(shape: T, minval: Tout, maxval: Tout) -> (output: Tout) {seed=0, seed2=0}", |lw, c| {
        advancing(lw, c, integers)
    }),
    stateful("RandomStandardNormal(shape: T) -> (output: dtype) {seed=0, seed2=0}", |lw, c| advancing(lw, c, normal)),
    stateful("TruncatedNormal(shape: T) -> (output: dtype) {seed=0, seed2=0}", |lw, c| advancing(lw, c, truncated)),
    stateful("RandomShuffle(value: T) -> (output: T) {seed=0, seed2=0}", |lw, c| advancing(lw, c, shuffle)),
    stateful(
        "Multinomial(logits: T, num_samples: int32) -> (output: output_dtype) {seed=0, seed2=0, output_dtype=int64}",
        |lw, c| advancing(lw, c, multinomial),
    ),
    op(
        "StatelessRandomUniform(shape: T, seed: Tseed) -> (output: dtype) {dtype=float32, T=int32, Tseed=int64}",
        |b, c| seeded(b, c, 1, uniform),
    ),
    op(
        "StatelessRandomUniformV2(shape: Tshape, key: uint64, counter: uint64, alg: int32) -> (output: dtype) {dtype=float32, Tshape=int32}",
        |b, c| keyed(b, c, uniform),
    ),
    op(
        "StatelessRandomUniformInt(shape: T, seed: Tseed, minval: dtype, maxval: dtype) -> (output: dtype) {Tseed=int64}",
        |b, c| seeded(b, c, 1, integers),
    ),
    op(
        "StatelessRandomUniformIntV2(shape: Tshape, key: uint64, counter: uint64, alg: int32, minval: dtype, maxval: dtype) -> (output: dtype) {Tshape=int32}",
        |b, c| keyed(b, c, integers),
    ),
    op(
        "StatelessRandomUniformFullInt(shape: T, seed: Tseed) -> (output: dtype) {dtype=uint64, T=int32, Tseed=int64}",
        |b, c| seeded(b, c, 1, integers),
    ),
    op(
        "StatelessRandomUniformFullIntV2(shape: Tshape, key: uint64, counter: uint64, alg: int32) -> (output: dtype) {dtype=uint64, Tshape=int32}",
        |b, c| keyed(b, c, integers),
    ),
    op(
        "StatelessRandomNormal(shape: T, seed: Tseed) -> (output: dtype) {dtype=float32, T=int32, Tseed=int64}",
        |b, c| seeded(b, c, 1, normal),
    ),
    op(
        "StatelessRandomNormalV2(shape: Tshape, key: uint64, counter: uint64, alg: int32) -> (output: dtype) {dtype=float32, Tshape=int32}",
        |b, c| keyed(b, c, normal),
    ),
    op(
        "StatelessTruncatedNormal(shape: T, seed: Tseed) -> (output: dtype) {dtype=float32, T=int32, Tseed=int64}",
        |b, c| seeded(b, c, 1, truncated),
    ),
    op(
        "StatelessTruncatedNormalV2(shape: Tshape, key: uint64, counter: uint64, alg: int32) -> (output: dtype) {dtype=float32, Tshape=int32}",
        |b, c| keyed(b, c, truncated),
    ),
    op(
        "StatelessMultinomial(logits: T, num_samples: int32, seed: Tseed) -> (output: output_dtype) {Tseed=int64, output_dtype=int64}",
        |b, c| seeded(b, c, 2, multinomial),
    ),
    op("StatelessShuffle(value: T, key: uint64, counter: uint64, alg: int32) -> (output: T)", |b, c| {
        keyed(b, c, shuffle)
    }),
    stateful("RandomGamma(shape: S, alpha: T) -> (output: T) {seed=0, seed2=0}", |lw, c| {
        advancing(lw, c, |b, start, inputs, dtype| {
            for_each_parameter(b, inputs).and_then(|it| gamma(b, start, &it, dtype))
        })
    }),
    op("StatelessRandomGammaV2(shape: T, seed: Tseed, alpha: dtype) -> (output: dtype) {Tseed=int64}", |b, c| {
        seeded(b, c, 1, gamma)
    }),
    op(
        "StatelessRandomGammaV3(shape: shape_dtype, key: uint64, counter: uint64, alg: int32, alpha: dtype) \
         -> (output: dtype) {shape_dtype=int32}",
        |b, c| keyed(b, c, gamma),
    ),
    stateful(
        "RandomPoissonV2(shape: S, rate: R) -> (output: dtype) {seed=0, seed2=0, R=float64, dtype=int64}",
        |lw, c| {
            advancing(lw, c, |b, start, inputs, dtype| {
                for_each_parameter(b, inputs).and_then(|it| poisson(b, start, &it, dtype))
            })
        },
    ),
    op("StatelessRandomPoisson(shape: T, seed: Tseed, lam: Rtype) -> (output: dtype) {Tseed=int64}", |b, c| {
        seeded(b, c, 1, poisson)
    }),
    op(
        "StatelessRandomBinomial(shape: S, seed: Tseed, counts: T, probs: T) -> (output: dtype) \
         {Tseed=int64, T=float64, dtype=int64}",
        |b, c| seeded(b, c, 1, binomial),
    ),
    op("StatelessRandomGetAlg() -> (alg: int32)", |b, _| b.array(&[], &[PHILOX])),
    multi("StatelessRandomGetKeyCounter(seed: Tseed) -> (key: uint64, counter: uint64) {Tseed=int64}", |b, c| {
        Ok(Vals::from_slice(&scrambled(b, c[0])?))
    }),
    multi(
        "StatelessRandomGetKeyCounterAlg(seed: Tseed) -> (key: uint64, counter: uint64, alg: int32) {Tseed=int64}",
        |b, c| Ok(scrambled(b, c[0])?.into_iter().chain([b.array(&[], &[PHILOX])?]).collect()),
    ),
];

/// TensorFlow's numbers for algorithms.
const PHILOX: i32 = 1;
const ANY_ALGORITHM: i32 = 3;

fn wanted_dtype<T>(c: &Call<'_, T>) -> Result<Option<DType>> {
    ["dtype", "output_dtype"].into_iter().find(|name| c.has(name)).map(|name| c.dtype(name)).transpose()
}

/// A stateless op whose input number `seed` holds its seeds.
fn seeded(b: &mut Builder, c: &Call<'_>, seed: usize, draw: Draw) -> Result<Val> {
    let start = scrambled(b, c[seed])?;
    Ok(draw(b, start, &[&c.inputs[..seed], &c.inputs[seed + 1..]].concat(), wanted_dtype(c)?)?.0)
}

fn check_algorithm(b: &mut Builder, algorithm: Val) -> Result<()> {
    let algorithm = b.int(algorithm)?;
    let known = [PHILOX, ANY_ALGORITHM].map(i64::from).contains(&algorithm);
    ensure!(known, Unsupported, "random algorithm {algorithm} is not supported; Philox ({PHILOX}) is");
    Ok(())
}

/// A stateless op whose inputs 1 to 3 are a key, a counter and an algorithm.
fn keyed(b: &mut Builder, c: &Call<'_>, draw: Draw) -> Result<Val> {
    check_algorithm(b, c[3])?;
    ensure!(b.len(c[1]) == 1 && b.len(c[2]) >= 2, Shape, "expected a key of one integer and a counter of two");
    ensure!(b.same_dtype(&c.inputs[1..3])? == DType::U64, DType, "the key and the counter are uint64");
    Ok(draw(b, [c[1], c[2]], &[&c.inputs[..1], &c.inputs[4..]].concat(), wanted_dtype(c)?)?.0)
}

/// An op that gives new numbers each time: a hidden variable counts the blocks that it has used.
fn advancing(lw: &mut Lowering<'_>, c: &Call<'_, Item>, draw: Draw) -> Result<Items> {
    let seeds = [c.int("seed")?, c.int("seed2")?];
    let dtype = wanted_dtype(c)?;
    let path = lw.node_path();
    let cell = lw.variable(&VariableKey::RandomCounter(seeds, &path).spelled());
    let seeds = if seeds == [0, 0] { own_seeds(lw, &path)? } else { lw.b.array(&[2], &seeds)? };
    let state = [blocks_used(lw, cell)?, seeds].map(Item::Value);
    let inputs: Items = state.iter().chain(c.inputs).cloned().collect();
    let made = lw.apply(&inputs, 2, false, move |b, inputs| {
        let key = b.slice(inputs[1], 0, 0, 1)?;
        let counter = [b.reshape(inputs[0], &[1])?, b.slice(inputs[1], 0, 1, 1)?];
        let start = [key, b.concat(&counter, 0)?];
        let (values, used) = draw(b, start, &inputs[2..], dtype)?;
        let used = b.sized_scalar(DType::I64, used)?;
        Ok(Vals::from_slice(&[values, b.add(inputs[0], used)?]))
    })?;
    let used = lw.value(&made[1])?;
    let used = lw.b.convert(used, &Ty::tensor(DType::I64, &[]))?;
    lw.write(cell, Item::Value(used));
    one(made[0].clone())
}

/// Seeds that no other op has, in this state or in any other.
fn own_seeds(lw: &mut Lowering<'_>, path: &str) -> Result<Val> {
    let entropy = lw.entropy()?;
    let entropy = lw.value(&entropy)?;
    let salt = [0, 1].map(|half| BuildHasherDefault::<DefaultHasher>::new().hash_one((half, path)) as i64);
    let salt = lw.b.array(&[2], &salt)?;
    lw.b.map(Func::Add, &[entropy, salt])
}

/// What the hidden variable holds; zero while it is unset.
fn blocks_used(lw: &mut Lowering<'_>, cell: CellId) -> Result<Val> {
    let Item::Value(held) = lw.peek(cell) else { return lw.b.scalar(DType::I64, 0.0) };
    if lw.b.is_fixed(held) {
        return Ok(held);
    }
    let read = Kernel::new(|io| match io.object(0)? {
        Object::Unset => io.output::<i64>().map(|zero| zero.fill(0)),
        object => io.put(object),
    });
    lw.b.kernel1(read, &[held], DType::I64, &[])
}
