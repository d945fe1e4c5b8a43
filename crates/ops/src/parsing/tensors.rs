//! A tensor as a serialised `TensorProto`, in a string.

use super::wire::{Value, field, varint};
use crate::strings::only_string;
use crate::strings::output::Elements;
use crate::{Call, OpDef, op};
use base::error::{Result, bail, ensure};
use base::limits::REPEATED_BYTES;
use base::tensor::{DType, Dims, Shape, Str, byte_size, check_axes};
use ir::{Builder, Kernel, Ty, Val};
use runtime::{Io, TextWriter};

pub const OPS: &[OpDef] = &[
    op("ParseTensor(serialized: string) -> (output: out_type)", parse),
    op("SerializeTensor(tensor: T) -> (serialized: string)", |b, c| {
        b.kernel1(Kernel::new(serialise), c.inputs, DType::String, &[])
    }),
];

const DTYPE: u64 = 1;
const SHAPE: u64 = 2;
const CONTENT: u64 = 4;
/// The fields of a shape, and of one of its axes.
const AXIS: u64 = 2;
const SIZE: u64 = 1;

/// The field that lists the values of a dtype.
fn list_field(dtype: DType) -> u64 {
    match dtype {
        DType::F32 => 5,
        DType::F64 => 6,
        DType::String => 8,
        DType::C64 => 9,
        DType::I64 => 10,
        DType::Bool => 11,
        DType::C128 => 12,
        DType::U32 => 16,
        DType::U64 => 17,
        _ if dtype.is_float() => 13,
        _ => 7,
    }
}

/// Calls `each` with every value of one field of a message.
fn for_each<'a>(mut message: &'a [u8], wanted: u64, each: &mut dyn FnMut(Value<'a>) -> Result<()>) -> Result<()> {
    while !message.is_empty() {
        let (number, value) = field(&mut message)?;
        if number == wanted {
            each(value)?;
        }
    }
    Ok(())
}

/// The last integer, and the last bytes, that a message has for a field.
fn last(message: &[u8], wanted: u64) -> Result<(u64, &[u8])> {
    let mut found = (0, &[][..]);
    for_each(message, wanted, &mut |value| {
        match value {
            Value::Varint(integer) => found.0 = integer,
            Value::Bytes(bytes) => found.1 = bytes,
            _ => bail!(Failed, "field {wanted} is malformed"),
        }
        Ok(())
    })?;
    Ok(found)
}

fn shape_of(message: &[u8]) -> Result<Shape> {
    let mut shape = Shape::new();
    for_each(last(message, SHAPE)?.1, AXIS, &mut |axis| {
        let Value::Bytes(axis) = axis else { bail!(Failed, "its shape is malformed") };
        shape.push(last(axis, SIZE)?.0 as usize);
        check_axes(shape.len())
    })?;
    Ok(shape)
}

/// Fills `out` from a list, whose last value repeats. Values past its end are dropped.
fn read_numbers(message: &[u8], dtype: DType, out: &mut [u8]) -> Result<()> {
    let size = dtype.size();
    let is_packed_raw = matches!(dtype.real(), DType::F32 | DType::F64);
    let mut filled = 0;
    let mut push = |bytes: &[u8]| {
        let len = bytes.len().min(out.len() - filled);
        out[filled..][..len].copy_from_slice(&bytes[..len]);
        filled += len;
    };
    for_each(message, list_field(dtype), &mut |value| {
        match value {
            Value::Bytes(bytes) | Value::Fixed32(bytes) | Value::Fixed64(bytes) if is_packed_raw => push(bytes),
            Value::Varint(integer) if !is_packed_raw => push(&integer.to_le_bytes()[..size]),
            Value::Bytes(mut packed) => {
                while !packed.is_empty() {
                    push(&varint(&mut packed)?.to_le_bytes()[..size]);
                }
            }
            _ => bail!(Failed, "its list of {dtype} is malformed"),
        }
        Ok(())
    })?;
    ensure!(filled.is_multiple_of(size), Failed, "its list of {dtype} is cut short");
    for start in (filled..out.len()).step_by(size).filter(|_| filled > 0) {
        out.copy_within(filled - size..filled, start);
    }
    Ok(())
}

fn read_strings<'a>(message: &'a [u8], out: &mut [Str<'a>]) -> Result<()> {
    let mut slots = out.iter_mut();
    let mut last = Str::default();
    for_each(message, list_field(DType::String), &mut |value| {
        let Value::Bytes(string) = value else { bail!(Failed, "its list of strings is malformed") };
        last = Str::new(string);
        slots.by_ref().take(1).for_each(|slot| *slot = last);
        Ok(())
    })?;
    slots.for_each(|slot| *slot = last);
    Ok(())
}

fn read(io: &mut Io<'_>, dtype: DType) -> Result<()> {
    let message = only_string(io, 0, "the message")?;
    let code = last(message, DTYPE)?.0;
    let held = i32::try_from(code).ok().and_then(DType::from_code).unwrap_or(DType::Other(0));
    ensure!(held == dtype, Failed, "it holds {held}, not {dtype}");
    let shape = shape_of(message)?;
    let size = byte_size(dtype, &shape)?;
    let is_bounded = size <= REPEATED_BYTES + dtype.size() * message.len();
    ensure!(is_bounded, Limit, "{} is past the limit of {REPEATED_BYTES} bytes of repeated values", Dims(&shape));
    match (Elements::output(io, dtype, &shape)?, last(message, CONTENT)?.1) {
        (Elements::Strings(out), []) => read_strings(message, out)?,
        (Elements::Strings(_), _) => bail!(Unsupported, "strings in tensor_content are not supported"),
        (Elements::Numbers(out, _), content) => {
            match content.len() {
                0 => read_numbers(message, dtype, out)?,
                len if len == size => out.copy_from_slice(content),
                len => bail!(Failed, "{dtype}{} takes {size} bytes, not {len}", Dims(&shape)),
            }
            if dtype == DType::Bool {
                out.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
            }
        }
    }
    Ok(())
}

fn parse(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let dtype = c.dtype("out_type")?;
    ensure!(dtype.size() > 0, Unsupported, "tensors of {dtype} are not supported");
    let kernel = Kernel::new(move |io| read(io, dtype).map_err(|error| error.within("the serialised tensor")));
    Ok(b.kernel(kernel, c.inputs, &[Ty::Any])?[0])
}

fn varint_len(number: usize) -> usize {
    number.max(1).ilog2() as usize / 7 + 1
}

/// Pushes a field's tag, and then its integer or the length of its bytes.
fn push_head(text: &mut TextWriter<'_, '_>, field: u64, has_bytes: bool, number: usize) -> Result<()> {
    text.push(&[(field as u8) << 3 | if has_bytes { 2 } else { 0 }])?;
    let len = varint_len(number);
    for (position, byte) in text.extend(len)?.iter_mut().enumerate() {
        *byte = (number >> (7 * position)) as u8 & 0x7F | if position + 1 < len { 0x80 } else { 0 };
    }
    Ok(())
}

fn serialise(io: &mut Io<'_>) -> Result<()> {
    let tensor = io.view(0)?;
    let out = io.string_output()?;
    let text = &mut io.text();
    // A field that is 0 is left out.
    let axis_len = |size: usize| if size == 0 { 0 } else { 1 + varint_len(size) };
    push_head(text, DTYPE, false, tensor.dtype().code() as usize)?;
    push_head(text, SHAPE, true, tensor.shape().iter().map(|&size| 2 + axis_len(size)).sum())?;
    for &size in tensor.shape() {
        push_head(text, AXIS, true, axis_len(size))?;
        if size > 0 {
            push_head(text, SIZE, false, size)?;
        }
    }
    if let Ok(strings) = tensor.strings() {
        for string in strings {
            push_head(text, list_field(DType::String), true, string.len())?;
            text.push(string)?;
        }
    } else if !tensor.bytes().is_empty() {
        push_head(text, CONTENT, true, tensor.bytes().len())?;
        text.push(tensor.bytes())?;
    }
    out[0] = text.finish();
    Ok(())
}
