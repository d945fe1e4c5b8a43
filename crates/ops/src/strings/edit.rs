//! Case, length and parts of strings.

use super::{elementwise, expect_strings, for_each_row, map_strings, measure, trim};
use crate::math::indices;
use crate::{Call, OpDef, op};
use base::error::{Result, bail, error};
use base::tensor::{DType, Str};
use ir::{Builder, Kernel, Val};
use runtime::TextWriter;

pub const OPS: &[OpDef] = &[
    op("StringLower(input: string) -> (output: string) {encoding=''}", |b, c| change_case(b, c, Case::Lower)),
    op("StringUpper(input: string) -> (output: string) {encoding=''}", |b, c| change_case(b, c, Case::Upper)),
    op("StringStrip(input: string) -> (output: string)", |b, c| {
        map_strings(b, c[0], |string, _| Ok(Str::new(trim(string))))
    }),
    op("StringLength(input: string) -> (output: int32) {unit='BYTE'}", |b, c| {
        let unit = Unit::of(c)?;
        measure(b, c[0], DType::I32, move |string| {
            i32::try_from(unit.count(string)).map_err(|_| error!(Failed, "its length does not fit in int32"))
        })
    }),
    op("Substr(input: string, pos: T, len: T) -> (output: string) {unit='BYTE'}", substring),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Case {
    Lower,
    Upper,
}

impl Case {
    fn of_ascii<'a>(self, string: &[u8], text: &mut TextWriter<'_, 'a>) -> Result<Str<'a>> {
        let copy = text.extend(string.len())?;
        copy.copy_from_slice(string);
        match self {
            Self::Lower => copy.make_ascii_lowercase(),
            Self::Upper => copy.make_ascii_uppercase(),
        }
        Ok(text.finish())
    }

    /// As in TensorFlow, what is not UTF-8 becomes a replacement character, and a NUL ends the text.
    fn of_unicode<'a>(self, string: &[u8], text: &mut TextWriter<'_, 'a>) -> Result<Str<'a>> {
        let string = &string[..memchr::memchr(0, string).unwrap_or(string.len())];
        if string.is_ascii() {
            return self.of_ascii(string, text);
        }
        for chunk in string.utf8_chunks() {
            let mut characters = chunk.valid().chars();
            match self {
                // A sigma's small form depends on its neighbours.
                Self::Lower if chunk.valid().contains('Σ') => text.push(chunk.valid().to_lowercase().as_bytes())?,
                Self::Lower => characters.try_for_each(|character| write!(text, "{}", character.to_lowercase()))?,
                Self::Upper => characters.try_for_each(|character| write!(text, "{}", character.to_uppercase()))?,
            }
            if !chunk.invalid().is_empty() {
                text.push_char(char::REPLACEMENT_CHARACTER)?;
            }
        }
        Ok(text.finish())
    }
}

fn change_case(b: &mut Builder, c: &Call<'_>, case: Case) -> Result<Val> {
    match c.text("encoding")? {
        "" => map_strings(b, c[0], move |string, text| case.of_ascii(string, text)),
        "utf-8" => map_strings(b, c[0], move |string, text| case.of_unicode(string, text)),
        other => bail!(InvalidArgument, "the encoding is \"\" or \"utf-8\", not \"{other}\""),
    }
}

/// What positions and lengths count.
#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Byte,
    Character,
}

fn starts_character(byte: u8) -> bool {
    byte & 0xC0 != 0x80
}

impl Unit {
    fn of(c: &Call<'_>) -> Result<Self> {
        match c.text("unit")? {
            "BYTE" => Ok(Self::Byte),
            "UTF8_CHAR" => Ok(Self::Character),
            other => bail!(InvalidArgument, "the unit is BYTE or UTF8_CHAR, not \"{other}\""),
        }
    }

    fn count(self, string: &[u8]) -> usize {
        match self {
            Self::Byte => string.len(),
            Self::Character => string.iter().filter(|&&byte| starts_character(byte)).count(),
        }
    }

    /// Where each unit starts, and then where the string ends.
    fn boundaries(string: &[u8]) -> impl DoubleEndedIterator<Item = usize> {
        (0..=string.len()).filter(|&at| at == 0 || string.get(at).is_none_or(|&byte| starts_character(byte)))
    }

    /// The `len` units from `position`, which counts from the end if it is negative.
    fn part(self, string: &[u8], position: i64, len: i64) -> Option<&[u8]> {
        let distance = position.unsigned_abs() as usize;
        if self == Self::Byte {
            let rest = string.get(if position < 0 { string.len().checked_sub(distance)? } else { distance }..)?;
            // A negative length takes all the rest.
            return Some(&rest[..rest.len().min(len as usize)]);
        }
        let mut boundaries = Self::boundaries(string);
        let rest = &string[if position < 0 { boundaries.nth_back(distance) } else { boundaries.nth(distance) }?..];
        Some(&rest[..Self::boundaries(rest).nth(len.max(0) as usize).unwrap_or(rest.len())])
    }
}

fn substring(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let unit = Unit::of(c)?;
    expect_strings(b, c[0])?;
    b.same_shape(&c.inputs[1..])?;
    let shape = b.common_shape(&c.inputs[..2])?;
    let inputs = [c[0], indices(b, c[1])?, indices(b, c[2])?];
    let inputs = inputs.into_iter().map(|input| b.broadcast(input, &shape)).collect::<Result<Vec<_>>>()?;
    let kernel = Kernel::new(move |io| {
        let (strings, positions, lens) = (io.strings(0)?, io.input::<i64>(1)?, io.input::<i64>(2)?);
        let out = io.string_output()?;
        for_each_row(io, strings.len(), |row, _| {
            let (string, position) = (strings[row], positions[row]);
            let part = unit.part(string.bytes(), position, lens[row]);
            out[row] = Str::new(part.ok_or_else(|| error!(Failed, "position {position} is outside {string:#?}"))?);
            Ok(())
        })
    });
    elementwise(b, kernel, &inputs, DType::String)
}
