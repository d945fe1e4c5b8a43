//! Protobuf's fields, and the messages of a tf.Example, read in place. A general decoder would allocate for each feature.
//!
//! ```text
//! Example          1: Features                  SequenceExample  1: Features, 2: FeatureLists
//! Features         1: (1: key, 2: Feature)*     FeatureLists     1: (1: key, 2: (1: Feature)*)*
//! Feature          1: (1: bytes*) | 2: (1: float*) | 3: (1: int64*)
//! ```

use crate::strings::output::Elements;
use base::error::{Error, Result, bail, ensure, error};
use base::tensor::{DType, Str};

/// The value of a field.
pub enum Value<'a> {
    Varint(u64),
    Fixed32(&'a [u8]),
    Fixed64(&'a [u8]),
    Bytes(&'a [u8]),
}

#[cold]
fn malformed(what: &str) -> Error {
    error!(Failed, "the message is malformed: {what}")
}

#[inline]
pub fn varint(bytes: &mut &[u8]) -> Result<u64> {
    let mut value = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let Some(&byte) = bytes.split_off_first() else { return Err(malformed("a number is cut short")) };
        value |= u64::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(malformed("a number is too long"))
}

/// Takes a field, with its number, from the front of a message.
#[inline]
pub fn field<'a>(message: &mut &'a [u8]) -> Result<(u64, Value<'a>)> {
    let take = |message: &mut &'a [u8], len| message.split_off(..len).ok_or_else(|| malformed("a field is cut short"));
    let tag = varint(message)?;
    let value = match tag & 7 {
        _ if tag >> 3 == 0 => return Err(malformed("a field has no number")),
        0 => Value::Varint(varint(message)?),
        1 => Value::Fixed64(take(message, 8)?),
        2 => Value::Bytes(varint(message).and_then(|len| take(message, len as usize))?),
        5 => Value::Fixed32(take(message, 4)?),
        _ => return Err(malformed("a field is of no known kind")),
    };
    Ok((tag >> 3, value))
}

/// Calls `each` with the number and the bytes of every field of a message that has fields up to number `last`. Below the
/// example itself TensorFlow takes an unknown field for damage, so that a feature is not silently missed.
#[inline]
fn for_each_field<'a>(
    mut message: &'a [u8],
    last: u64,
    mut each: impl FnMut(usize, &'a [u8]) -> Result<()>,
) -> Result<()> {
    while !message.is_empty() {
        match field(&mut message)? {
            (number, Value::Bytes(bytes)) if number <= last => each(number as usize, bytes)?,
            _ => return Err(malformed("a field is not one of its message's")),
        }
    }
    Ok(())
}

/// Calls `each` with the items of a message whose field 1 repeats.
#[inline]
pub fn for_each_item<'a>(message: &'a [u8], mut each: impl FnMut(&'a [u8]) -> Result<()>) -> Result<()> {
    for_each_field(message, 1, |_, item| each(item))
}

/// One of an example's two maps.
#[derive(Clone, Copy, PartialEq)]
pub enum Map {
    Features = 1,
    FeatureLists = 2,
}

/// Calls `each` with the key and the value of every entry of a map.
pub fn for_each_entry<'a>(mut example: &'a [u8], map: Map, mut each: impl FnMut(&'a [u8], &'a [u8])) -> Result<()> {
    let mut read_entry = |entry| {
        let mut parts = [&[][..]; 2];
        for_each_field(entry, 2, |number, bytes| {
            parts[number - 1] = bytes;
            Ok(())
        })?;
        each(parts[0], parts[1]);
        Ok(())
    };
    while !example.is_empty() {
        match field(&mut example)? {
            (number, Value::Bytes(entries)) if number == map as u64 => for_each_item(entries, &mut read_entry)?,
            _ => {}
        }
    }
    Ok(())
}

/// The values of a feature, which have been checked.
#[derive(Clone, Copy, Default)]
pub struct List<'a> {
    message: &'a [u8],
    pub len: usize,
}

impl<'a> List<'a> {
    /// The feature's values, which must be of `dtype`, unless it has no list at all.
    pub fn of(feature: &'a [u8], dtype: DType) -> Result<Option<Self>> {
        let mut found = None;
        for_each_field(feature, 3, |number, message| {
            found = Some(([DType::String, DType::F32, DType::I64][number - 1], message));
            Ok(())
        })?;
        let Some((kind, message)) = found else { return Ok(None) };
        ensure!(kind == dtype, Failed, "it holds {kind}, not {dtype}");
        let mut len = 0;
        Self::for_each_run(message, dtype, |run| len += run.count(dtype))?;
        Ok(Some(Self { message, len }))
    }

    /// Calls `each` with every string, or with runs of numbers as a tensor holds them.
    #[inline]
    fn for_each_run(mut message: &'a [u8], dtype: DType, mut each: impl FnMut(Run<'a, '_>)) -> Result<()> {
        while !message.is_empty() {
            match (field(&mut message)?, dtype) {
                ((1, Value::Bytes(string)), DType::String) => each(Run::String(string)),
                ((1, Value::Bytes(floats) | Value::Fixed32(floats)), DType::F32) if floats.len() % 4 == 0 => {
                    each(Run::Numbers(floats));
                }
                ((1, Value::Varint(integer)), DType::I64) => each(Run::Numbers(&integer.to_ne_bytes())),
                ((1, Value::Bytes(mut packed)), DType::I64) => {
                    while !packed.is_empty() {
                        each(Run::Numbers(&varint(&mut packed)?.to_ne_bytes()));
                    }
                }
                _ => bail!(Failed, "its list of {dtype} is malformed"),
            }
        }
        Ok(())
    }

    /// Writes the values from element `at` on.
    pub fn write(self, out: &mut Elements<'a>, mut at: usize) -> Result<()> {
        let dtype = if let Elements::Numbers(_, dtype) = out { *dtype } else { DType::String };
        Self::for_each_run(self.message, dtype, |run| {
            match (&mut *out, run) {
                (Elements::Strings(out), Run::String(string)) => out[at] = Str::new(string),
                (Elements::Numbers(out, _), Run::Numbers(bytes)) => {
                    out[at * dtype.size()..][..bytes.len()].copy_from_slice(bytes);
                }
                _ => {}
            }
            at += run.count(dtype);
        })
    }
}

#[derive(Clone, Copy)]
enum Run<'a, 'n> {
    String(&'a [u8]),
    Numbers(&'n [u8]),
}

impl Run<'_, '_> {
    fn count(self, dtype: DType) -> usize {
        if let Self::Numbers(bytes) = self { bytes.len() / dtype.size() } else { 1 }
    }
}
