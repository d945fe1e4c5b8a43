//! Asserts, checks for NaN, and the debugging ops, which print nothing.

use bytemuck::Pod;

use super::wide_float;
use crate::lower::{Item, Items, Lowering, one};
use crate::shared::with_type;
use crate::{Call, OpDef, op, stateful};
use base::error::{Result, bail};
use base::tensor::{DType, Element, Object, Tensor, with_number};
use graph::Attr;
use ir::{Builder, Kernel, Val};

pub const OPS: &[OpDef] = &[
    stateful("Assert(condition: bool, data: *T) -> () {summarize=3}", assert).effect(),
    op("CheckNumerics(tensor: T) -> (output: T) {message}", check_numerics).effect(),
    op("CheckNumericsV2(tensor: T) -> (output: T) {message}", check_numerics).effect(),
    stateful("Print(input: T, data: *U) -> (output: T) {message='', first_n=-1, summarize=3}", |lw, c| {
        one(lw.dereferenced(&c[0])?)
    }),
    stateful("PrintV2(input: string) -> () {output_stream='stderr', end='\n'}", |_, _| Ok(Items::new())),
];

/// The most elements of one tensor that an assert's message shows.
const MOST_SHOWN: usize = 1024;

fn text<T>(c: &Call<'_, T>, name: &str) -> Result<String> {
    let Attr::Bytes(bytes) = c.attr(name)? else { bail!(InvalidArgument, "attribute \"{name}\" is not text") };
    Ok(String::from_utf8_lossy(bytes).into_owned())
}

/// The first `most` elements in brackets.
fn summary(tensor: &Tensor, most: usize) -> Result<String> {
    let shown: Vec<String> = with_number!(tensor.dtype(), T => {
        tensor.values::<T>()?.iter().take(most).map(T::to_string).collect()
    }, _ => tensor.strings().iter().take(most).map(ToString::to_string).collect());
    Ok(format!(" [{}{}]", shown.join(" "), if tensor.len() > most { "..." } else { "" }))
}

fn assert(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let holds = lw.scalar(&c[0], DType::Bool)?;
    if lw.b.splat(holds) == Some(1.0) {
        return Ok(Items::new());
    }
    let most = usize::try_from(c.int("summarize")?).map_or(MOST_SHOWN, |most| most.min(MOST_SHOWN));
    let mut inputs = vec![holds];
    let mut constants = Vec::new();
    for item in &c.inputs[1..] {
        let value = lw.value(item)?;
        if lw.b.is_const(value) {
            constants.push(Some(lw.b.tensor(value)?));
        } else {
            constants.push(None);
            inputs.push(value);
        }
    }
    let kernel = Kernel::new(move |io| {
        if io.raw_input::<u8>(0)?[0] != 0 {
            return Ok(());
        }
        let mut message = String::new();
        let mut input = 0;
        for constant in &constants {
            let shown = match constant {
                Some(tensor) => Object::Tensor(tensor.clone()),
                None => {
                    input += 1;
                    io.object(input)?
                }
            };
            if let Object::Tensor(data) = shown {
                message += &summary(&data, most)?;
            }
        }
        bail!(Failed, "assertion failed:{message}")
    });
    lw.b.kernel(kernel.effect(), &inputs, &[])?;
    Ok(Items::new())
}

/// It has no early exit, so that it vectorises.
pub(super) fn all_finite<T: Pod + PartialEq + std::ops::Mul<Output = T>>(values: &[T]) -> bool {
    values.iter().fold(true, |all, &x| all & (x * T::zeroed() == T::zeroed()))
}

fn check_numerics(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let x = wide_float(b, c[0])?;
    let message = text(c, "message")?;
    let kernel = with_type!(b.dtype(x), T in [f32, f64] => Kernel::new(move |io| {
        let values = io.input::<T>(0)?;
        if all_finite(values) {
            return Ok(());
        }
        let kinds = [("Inf", f64::is_infinite as fn(f64) -> bool), ("NaN", f64::is_nan)];
        let found = kinds.iter().filter(|(_, is)| values.iter().any(|&x| is(x.to_f64()))).map(|(name, _)| *name);
        bail!(Failed, "{message}: the tensor has {} values", found.collect::<Vec<_>>().join(" and "))
    }));
    b.kernel(kernel.effect(), &[x], &[])?;
    Ok(c[0])
}
