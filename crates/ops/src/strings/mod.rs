//! Ops that read or make the text of strings. Those that only move strings are the ones that move numbers.

pub mod cross;
pub mod edit;
mod format;
pub mod hash;
mod join;
pub mod numbers;
pub mod output;
pub mod patterns;
mod re2;
mod scripts;
pub mod split;
mod unicode;

use bytemuck::Pod;

use crate::{Call, OpDef};
use base::error::{Error, Result, bail, ensure};
use base::limits::Table;
use base::tensor::{DType, Str};
use graph::Attr;
use ir::{Builder, Kernel, Val};
use runtime::{Io, TextWriter};

/// The family's tables.
pub const TABLES: &[&[OpDef]] = &[
    edit::OPS,
    join::OPS,
    split::OPS,
    patterns::OPS,
    numbers::OPS,
    format::OPS,
    unicode::OPS,
    scripts::OPS,
    hash::OPS,
    cross::OPS,
];

/// How many strings a kernel goes through between two looks at its cancellation token.
const POLL_EVERY: usize = 256;

impl<'a, T> Call<'a, T> {
    /// A text attribute that need not be UTF-8.
    pub fn bytes(&self, name: &str) -> Result<&'a [u8]> {
        let Attr::Bytes(bytes) = self.attr(name)? else { bail!(InvalidArgument, "attribute \"{name}\" is not text") };
        Ok(bytes)
    }

    /// The items of an attribute that is a list.
    pub fn list(&self, name: &str) -> Result<&'a [Attr]> {
        let Attr::List(items) = self.attr(name)? else { bail!(InvalidArgument, "attribute \"{name}\" is no list") };
        Ok(items)
    }

    /// The items of an attribute that lists text.
    pub fn byte_strings(&self, name: &str) -> Result<Vec<&'a [u8]>> {
        let bytes = |item: &'a Attr| match item {
            Attr::Bytes(bytes) => Ok(&bytes[..]),
            _ => bail!(InvalidArgument, "attribute \"{name}\" is no list of text"),
        };
        self.list(name)?.iter().map(bytes).collect()
    }

    /// The inputs of the argument that has this name in the op's signature.
    pub fn argument(&self, name: &str) -> Result<&'a [T]> {
        let mut rest = self.inputs;
        let mut found = &[][..];
        for arg in &self.signature.inputs {
            let len = self.signature.arg_len(arg, &self.node.attrs)?;
            let Some(own) = len.and_then(|len| rest.split_off(..len)) else {
                bail!(Graph, "its attributes do not count the inputs of \"{}\"", arg.name)
            };
            if arg.name == name {
                found = own;
            }
        }
        ensure!(rest.is_empty(), Graph, "it has {} more inputs than its attributes count", rest.len());
        Ok(found)
    }
}

pub fn expect_strings(b: &Builder, x: Val) -> Result<()> {
    ensure!(b.dtype(x) == DType::String, DType, "expected strings, not {}", b.dtype(x));
    Ok(())
}

/// Calls `each` with the position of each of `count` strings, which an error then names.
#[inline]
pub fn for_each_row<'a>(
    io: &mut Io<'a>,
    count: usize,
    mut each: impl FnMut(usize, &mut TextWriter<'_, 'a>) -> Result<()>,
) -> Result<()> {
    for start in (0..count).step_by(POLL_EVERY) {
        io.cancellation().check()?;
        let mut text = io.text();
        for row in start..count.min(start + POLL_EVERY) {
            each(row, &mut text).map_err(|error| in_row(error, row))?;
        }
    }
    Ok(())
}

/// The error with the position of its string, in row-major order, in front.
#[cold]
pub fn in_row(error: Error, row: usize) -> Error {
    error.within(format_args!("row {row}"))
}

/// Runs a kernel whose one output has the shape of its first input.
pub fn elementwise(b: &mut Builder, kernel: Kernel, inputs: &[Val], dtype: DType) -> Result<Val> {
    b.kernel1(kernel, inputs, dtype, &b.sizes(inputs[0]))
}

/// Gives a string for a string: a part of it, or a new one.
pub trait Rewrite: for<'a> Fn(&'a [u8], &mut TextWriter<'_, 'a>) -> Result<Str<'a>> {}

impl<F: for<'a> Fn(&'a [u8], &mut TextWriter<'_, 'a>) -> Result<Str<'a>>> Rewrite for F {}

/// Makes the next output the rewritten strings of input 0.
pub fn rewrite_all(io: &mut Io<'_>, rewrite: &dyn Rewrite) -> Result<()> {
    let strings = io.strings(0)?;
    let out = io.sized_strings(io.view(0)?.shape())?;
    for_each_row(io, strings.len(), |row, text| {
        out[row] = rewrite(strings[row].bytes(), text)?;
        Ok(())
    })
}

/// Each string of `x`, rewritten.
pub fn map_strings(
    b: &mut Builder,
    x: Val,
    rewrite: impl for<'a> Fn(&'a [u8], &mut TextWriter<'_, 'a>) -> Result<Str<'a>> + Send + Sync + 'static,
) -> Result<Val> {
    expect_strings(b, x)?;
    elementwise(b, Kernel::new(move |io| rewrite_all(io, &rewrite)), &[x], DType::String)
}

/// Makes the next output a number of `dtype` for each string of input 0.
pub fn measure_all<T: Pod>(io: &mut Io<'_>, dtype: DType, measure: &dyn Fn(&[u8]) -> Result<T>) -> Result<()> {
    let strings = io.strings(0)?;
    let out = io.sized_output(dtype, io.view(0)?.shape())?;
    for_each_row(io, strings.len(), |row, _| {
        out[row] = measure(&strings[row])?;
        Ok(())
    })
}

/// A number of `dtype` for each string of `x`.
pub fn measure<T: Pod>(
    b: &mut Builder,
    x: Val,
    dtype: DType,
    measure: impl Fn(&[u8]) -> Result<T> + Send + Sync + 'static,
) -> Result<Val> {
    expect_strings(b, x)?;
    elementwise(b, Kernel::new(move |io| measure_all(io, dtype, &measure)), &[x], dtype)
}

/// The one string of an input.
pub fn only_string<'a>(io: &Io<'a>, input: usize, what: &str) -> Result<&'a [u8]> {
    match io.strings(input)? {
        [string] => Ok(string.bytes()),
        strings => bail!(Shape, "{what} must be one string, not {}", strings.len()),
    }
}

/// The string as text.
pub fn utf8(string: &[u8]) -> Result<&str> {
    match str::from_utf8(string) {
        Ok(text) => Ok(text),
        Err(cause) => bail!(Failed, "{:#?} is not UTF-8 at byte {}", Str::new(string), cause.valid_up_to()),
    }
}

/// Whether C calls it a space.
#[inline]
pub fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

pub fn trim_start(string: &[u8]) -> &[u8] {
    &string[string.iter().take_while(|&&byte| is_space(byte)).count()..]
}

pub fn trim(string: &[u8]) -> &[u8] {
    let string = trim_start(string);
    &string[..string.len() - string.iter().rev().take_while(|&&byte| is_space(byte)).count()]
}

/// Integers that are equal and ordered as the strings of `x` are.
pub fn ranks(b: &mut Builder, x: Val) -> Result<Val> {
    let kernel = Kernel::new(|io| {
        let strings = io.strings(0)?;
        let mut order = Table::of(strings.iter().map(|string| string.bytes()).zip(0..strings.len()))?;
        order.items.sort_unstable();
        let out = io.output::<i64>()?;
        for (rank, equals) in order.chunk_by(|a, b| a.0 == b.0).enumerate() {
            equals.iter().for_each(|&(_, position)| out[position] = rank as i64);
        }
        Ok(())
    });
    elementwise(b, kernel, &[x], DType::I64)
}
