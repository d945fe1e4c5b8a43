//! Reads a model's file without its large weights, so that each of those is read once, into its own tensor.

use bytes::Bytes;
use prost::encoding::{WireType, decode_key, decode_varint, message};

use super::schema::{Extent, damaged};
use crate::formats::folder::{InputFile, reserve};
use base::error::{Result, ensure};
use base::tensor::Buffer;

/// A field of fewer bytes is copied whole.
const LARGE: u64 = 4096;

/// How much is read at once to find fields in.
const WINDOW: u64 = 16 << 10;

/// The most bytes of a key and a varint.
const HEADER: u64 = 20;

/// Messages that nest deeper are copied whole.
const MOST_DEPTH: usize = 32;

const GRAPH_FIELD: u32 = 7;
const EXTENT_FIELD: u32 = 1000;

/// The messages on the way to a weight.
#[derive(Clone, Copy, PartialEq)]
enum MessageKind {
    Model,
    Graph,
    Node,
    Attribute,
    Tensor,
    RawData,
}

impl MessageKind {
    fn of_field(self, number: u32) -> Option<Self> {
        Some(match (self, number) {
            (Self::Model, GRAPH_FIELD) | (Self::Attribute, 6) => Self::Graph,
            (Self::Graph, 1) => Self::Node,
            (Self::Node, 5) => Self::Attribute,
            (Self::Graph | Self::Attribute, 5) => Self::Tensor,
            (Self::Tensor, 9) => Self::RawData,
            _ => return None,
        })
    }
}

/// Where the parts of a field lie in the file. Only one that is length-delimited has a length before its value.
struct FieldSpan {
    number: u32,
    is_delimited: bool,
    length_at: u64,
    value_at: u64,
    end: u64,
}

struct Scanner<'s, 'a> {
    source: &'s mut InputFile<'a>,
    window: Vec<u8>,
    window_at: u64,
}

impl<'s, 'a> Scanner<'s, 'a> {
    fn new(source: &'s mut InputFile<'a>) -> Self {
        Self { source, window: Vec::new(), window_at: 0 }
    }

    /// At most [`WINDOW`] bytes, which lie within the file.
    fn bytes(&mut self, at: u64, len: u64) -> Result<&[u8]> {
        if at < self.window_at || at + len > self.window_at + self.window.len() as u64 {
            self.window.resize(WINDOW.min(self.source.len() - at) as usize, 0);
            self.window_at = at;
            self.source.read_into(at, &mut self.window)?;
        }
        Ok(&self.window[(at - self.window_at) as usize..][..len as usize])
    }

    /// The field that starts at `at`. Its end may lie past the file's.
    fn field(&mut self, at: u64) -> Result<FieldSpan> {
        let header = self.bytes(at, HEADER.min(self.source.len() - at))?;
        let mut rest = header;
        let position = |rest: &[u8]| at + (header.len() - rest.len()) as u64;
        let (number, wire_type) = decode_key(&mut rest).map_err(damaged)?;
        let length_at = position(rest);
        let length = match wire_type {
            WireType::LengthDelimited => decode_varint(&mut rest).map_err(damaged)?,
            WireType::Varint => decode_varint(&mut rest).map(|_| 0).map_err(damaged)?,
            WireType::SixtyFourBit => 8,
            WireType::ThirtyTwoBit => 4,
            WireType::StartGroup | WireType::EndGroup => return Err(damaged("it has a group")),
        };
        let (value_at, is_delimited) = (position(rest), wire_type == WireType::LengthDelimited);
        Ok(FieldSpan { number, is_delimited, length_at, value_at, end: value_at.saturating_add(length) })
    }
}

/// Whether a file is an ONNX model. Like a SavedModel it starts with a number, and unlike one it has a field 7.
pub fn is_model(source: &mut InputFile<'_>) -> bool {
    const MOST_FIELDS: usize = 64;
    let (len, mut scanner, mut at) = (source.len(), Scanner::new(source), 0);
    if len == 0 || !scanner.bytes(0, 1).is_ok_and(|start| start == [0x08]) {
        return false;
    }
    for _ in 0..MOST_FIELDS {
        match scanner.field(at) {
            Ok(field) if field.number == GRAPH_FIELD => return field.is_delimited,
            Ok(field) if field.end < len => at = field.end,
            _ => break,
        }
    }
    false
}

/// The model's message, in which each large `raw_data` has become an [`Extent`].
pub fn read(source: &mut InputFile<'_>) -> Result<Bytes> {
    // The pages that are never written take no memory.
    let (len, out) = (source.len(), reserve(source.len())?);
    let mut copier = Copier { scanner: Scanner::new(source), out, written: 0 };
    copier.message(MessageKind::Model, 0, len, 0)?;
    Ok(Bytes::from_owner(copier.out).slice(..copier.written))
}

/// Copies messages. No field grows, so the copy fits in the size of the file.
struct Copier<'s, 'a> {
    scanner: Scanner<'s, 'a>,
    out: Buffer,
    written: usize,
}

impl Copier<'_, '_> {
    fn copy(&mut self, from: u64, to: u64) -> Result<()> {
        let out = &mut self.out.bytes_mut()[self.written..][..(to - from) as usize];
        self.written += out.len();
        if to - from > WINDOW {
            return self.scanner.source.read_into(from, out);
        }
        self.scanner.bytes(from, to - from).map(|bytes| out.copy_from_slice(bytes))
    }

    fn message(&mut self, kind: MessageKind, mut at: u64, end: u64, depth: usize) -> Result<()> {
        while at < end {
            let field = self.scanner.field(at)?;
            ensure!(field.end <= end, Format, "it is a damaged ONNX model, or one cut short");
            let is_opened = field.is_delimited && field.end - field.value_at >= LARGE && depth < MOST_DEPTH;
            match kind.of_field(field.number).filter(|_| is_opened) {
                None => self.copy(at, field.end)?,
                Some(MessageKind::RawData) => {
                    let extent = Extent { offset: field.value_at, length: field.end - field.value_at };
                    message::encode(EXTENT_FIELD, &extent, &mut &mut self.out.bytes_mut()[self.written..]);
                    self.written += message::encoded_len(EXTENT_FIELD, &extent);
                }
                Some(inner) => {
                    self.copy(at, field.value_at)?;
                    let (start, width) = (self.written, (field.value_at - field.length_at) as usize);
                    self.message(inner, field.value_at, field.end, depth + 1)?;
                    fill_with_varint(&mut self.out.bytes_mut()[start - width..start], self.written - start);
                }
            }
            at = field.end;
        }
        Ok(())
    }
}

/// Writes a varint that takes all of `bytes`, which are enough for it.
fn fill_with_varint(bytes: &mut [u8], mut value: usize) {
    let last = bytes.len() - 1;
    for (position, byte) in bytes.iter_mut().enumerate() {
        *byte = value as u8 & 0x7f | u8::from(position < last) << 7;
        value >>= 7;
    }
}
