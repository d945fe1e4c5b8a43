//! Strings to and from code points.

use super::{expect_strings, for_each_row, map_strings};
use crate::found::{finding, found};
use crate::math::indices;
use crate::shared::axes_of;
use crate::sparse::{IndexWriter, Partition};
use crate::{Call, OpDef, multi, op};
use base::error::{Result, bail, ensure};
use base::tensor::{DType, Str};
use ir::{Builder, Kernel, Ty, Val, Vals};
use runtime::TextWriter;

pub const OPS: &[OpDef] = &[
    multi(
        "UnicodeDecode(input: string) -> (row_splits: Tsplits, char_values: int32) {input_encoding, errors='replace', replacement_char=65533, replace_control_characters=false, Tsplits=int64}",
        decode,
    ),
    multi(
        "UnicodeDecodeWithOffsets(input: string) -> (row_splits: Tsplits, char_values: int32, char_to_byte_starts: int64) {input_encoding, errors='replace', replacement_char=65533, replace_control_characters=false, Tsplits=int64}",
        decode,
    ),
    op(
        "UnicodeEncode(input_values: int32, input_splits: Tsplits) -> (output: string) {errors='replace', output_encoding, replacement_char=65533, Tsplits=int64}",
        encode,
    ),
    op(
        "UnicodeTranscode(input: string) -> (output: string) {input_encoding, output_encoding, errors='replace', replacement_char=65533, replace_control_characters=false}",
        |b, c| {
            let decoder = Decoder::of(c)?;
            let encoding = Encoding::of_output(c)?;
            map_strings(b, c[0], move |string, text| {
                // Unlike the decoders, it takes a control character that is to be replaced for a fault.
                if decoder.replaces_controls && decoder.policy.is_strict {
                    Decoder { replaces_controls: false, ..decoder }.for_each(string, &mut |character, at| {
                        ensure!(character >= ' ', Failed, "it has a control character at byte {at}");
                        Ok(())
                    })?;
                }
                decoder.for_each(string, &mut |character, _| encoding.push(character, text))?;
                Ok(text.finish())
            })
        },
    ),
];

#[derive(Clone, Copy, PartialEq)]
enum Encoding {
    Utf8,
    Utf16 { is_big_endian: bool },
    Utf32 { is_big_endian: bool },
    Ascii,
    Latin1,
}

impl Encoding {
    fn named(name: &str) -> Result<Self> {
        let key: String = name.chars().filter(char::is_ascii_alphanumeric).collect();
        Ok(match &*key.to_ascii_lowercase() {
            "utf8" => Self::Utf8,
            "utf16be" => Self::Utf16 { is_big_endian: true },
            "utf16le" => Self::Utf16 { is_big_endian: false },
            "utf32be" => Self::Utf32 { is_big_endian: true },
            "utf32le" => Self::Utf32 { is_big_endian: false },
            "ascii" | "usascii" => Self::Ascii,
            "latin1" | "iso88591" => Self::Latin1,
            _ => bail!(Unsupported, "the encoding \"{name}\" is not supported"),
        })
    }

    fn of_output(c: &Call<'_>) -> Result<Self> {
        match c.text("output_encoding")? {
            name @ ("UTF-8" | "UTF-16-BE" | "UTF-32-BE") => Self::named(name),
            other => bail!(InvalidArgument, "the output is UTF-8, UTF-16-BE or UTF-32-BE, not \"{other}\""),
        }
    }

    /// The first character of some bytes, unless they start with none, and how many bytes that or the fault takes.
    fn first(self, bytes: &[u8]) -> (Option<char>, usize) {
        let unit = |at: usize, width: usize, is_big_endian: bool| {
            let bytes = bytes.get(at..at + width)?.iter().map(|&byte| u32::from(byte));
            let append = |code, byte| code << 8 | byte;
            Some(if is_big_endian { bytes.fold(0, append) } else { bytes.rev().fold(0, append) })
        };
        match self {
            Self::Latin1 => (Some(bytes[0].into()), 1),
            Self::Ascii | Self::Utf8 if bytes[0].is_ascii() => (Some(bytes[0].into()), 1),
            Self::Ascii => (None, 1),
            Self::Utf8 => {
                let chunk = bytes[..bytes.len().min(4)].utf8_chunks().next();
                let character = chunk.as_ref().and_then(|chunk| chunk.valid().chars().next());
                (character, character.map_or(chunk.map_or(1, |chunk| chunk.invalid().len()), char::len_utf8))
            }
            Self::Utf16 { is_big_endian } => match (unit(0, 2, is_big_endian), unit(2, 2, is_big_endian)) {
                (Some(high @ 0xD800..0xDC00), Some(low @ 0xDC00..0xE000)) => {
                    (char::from_u32(0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00)), 4)
                }
                (Some(0xD800..0xDC00) | None, None) => (None, bytes.len()),
                (code, _) => (code.and_then(char::from_u32), 2),
            },
            Self::Utf32 { is_big_endian } => (unit(0, 4, is_big_endian).and_then(char::from_u32), bytes.len().min(4)),
        }
    }

    /// It is one of those that [`Encoding::of_output`] gives.
    fn push(self, character: char, text: &mut TextWriter<'_, '_>) -> Result<()> {
        match self {
            Self::Utf16 { .. } => {
                character.encode_utf16(&mut [0; 2]).iter().try_for_each(|unit| text.push(&unit.to_be_bytes()))
            }
            Self::Utf32 { .. } => text.push(&u32::from(character).to_be_bytes()),
            _ => text.push_char(character),
        }
    }
}

/// What becomes of bytes or numbers that are no character.
#[derive(Clone, Copy)]
struct Policy {
    is_strict: bool,
    replacement: Option<char>,
}

impl Policy {
    fn of(c: &Call<'_>) -> Result<Self> {
        let code = c.int("replacement_char")?;
        let replacement = u32::try_from(code).ok().and_then(char::from_u32);
        ensure!(replacement.is_some(), InvalidArgument, "replacement_char is {code}, which is no character");
        match c.text("errors")? {
            "strict" => Ok(Self { is_strict: true, replacement }),
            "replace" => Ok(Self { is_strict: false, replacement }),
            "ignore" => Ok(Self { is_strict: false, replacement: None }),
            other => bail!(InvalidArgument, "errors is strict, replace or ignore, not \"{other}\""),
        }
    }
}

#[derive(Clone, Copy)]
struct Decoder {
    encoding: Encoding,
    policy: Policy,
    replaces_controls: bool,
}

impl Decoder {
    fn of(c: &Call<'_>) -> Result<Self> {
        let encoding = Encoding::named(c.text("input_encoding")?)?;
        Ok(Self { encoding, policy: Policy::of(c)?, replaces_controls: c.flag("replace_control_characters")? })
    }

    /// Calls `each` with each character and the byte that it starts at.
    fn for_each(self, string: &[u8], each: &mut dyn FnMut(char, usize) -> Result<()>) -> Result<()> {
        let mut at = 0;
        while at < string.len() {
            let (found, len) = self.encoding.first(&string[at..]);
            let is_allowed = found.is_some() || !self.policy.is_strict;
            ensure!(is_allowed, Failed, "{:#?} has no valid character at byte {at}", Str::new(string));
            let kept = found.filter(|&character| !self.replaces_controls || character >= ' ');
            if let Some(character) = kept.or(self.policy.replacement) {
                each(character, at)?;
            }
            at += len;
        }
        Ok(())
    }
}

fn decode(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    expect_strings(b, c[0])?;
    let decoder = Decoder::of(c)?;
    let index_type = c.dtype("Tsplits")?;
    let has_offsets = c.outputs > 2;
    let kernel = Kernel::new(move |io| {
        let strings = io.strings(0)?;
        let mut total = 0;
        for_each_row(io, strings.len(), |row, _| {
            decoder.for_each(&strings[row], &mut |_, _| {
                total += 1;
                Ok(())
            })
        })?;
        let mut ends = IndexWriter::new(io, index_type, strings.len() + 1, total)?;
        let codes = io.sized_output::<i32>(DType::I32, &[total])?;
        let offsets = if has_offsets { io.sized_output::<i64>(DType::I64, &[total])? } else { &mut [] };
        let mut count = 0;
        ends.push(0);
        for string in strings {
            decoder.for_each(string, &mut |character, at| {
                codes[count] = character as i32;
                if has_offsets {
                    offsets[count] = at as i64;
                }
                count += 1;
                Ok(())
            })?;
            ends.push(count);
        }
        Ok(())
    });
    let [codes, offsets] = [DType::I32, DType::I64].map(|dtype| Ty::tensor(dtype, &[found(0)]));
    finding(b, kernel, c.inputs, &[Ty::tensor(index_type, &[b.count(c[0]) + 1]), codes, offsets][..c.outputs], &[])
}

fn encode(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    axes_of::<1>(b, c[0], "the code points")?;
    let [splits] = axes_of(b, c[1], "the splits")?;
    let encoding = Encoding::of_output(c)?;
    let policy = Policy::of(c)?;
    let kernel = Kernel::new(move |io| {
        let codes = io.input::<i32>(0)?;
        let rows = Partition::splits(io.input(1)?, Some(codes.len()))?;
        let out = io.string_output()?;
        for_each_row(io, out.len(), |row, text| {
            for &code in &codes[rows.items(row..row + 1)] {
                let found = char::from_u32(code as u32);
                ensure!(found.is_some() || !policy.is_strict, Failed, "{code} is no code point");
                if let Some(character) = found.or(policy.replacement) {
                    encoding.push(character, text)?;
                }
            }
            out[row] = text.finish();
            Ok(())
        })
    });
    let inputs = [c[0], indices(b, c[1])?];
    b.kernel1(kernel, &inputs, DType::String, &[(splits - 1).max(0)])
}
