//! Changes an ONNX model field by field, so that it is still a message. It needs no schema.

use fastrand::Rng;
use graphstate::ops::onnx_families;
use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};

use super::mutate::{float, integer};

/// How deep messages are taken apart.
const MOST_DEPTH: usize = 16;

#[derive(Clone)]
enum Value {
    Integer(u64),
    Float([u8; 4]),
    Bytes(Vec<u8>),
    Message(Vec<Field>),
}

type Field = (u32, Value);

fn is_word(bytes: &[u8]) -> bool {
    bytes.iter().all(u8::is_ascii_graphic)
}

fn parse(mut bytes: &[u8], depth: usize) -> Option<Vec<Field>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let (number, wire_type) = decode_key(&mut bytes).ok()?;
        let value = match wire_type {
            WireType::Varint => Value::Integer(decode_varint(&mut bytes).ok()?),
            WireType::ThirtyTwoBit => Value::Float(bytes.split_off(..4)?.try_into().ok()?),
            WireType::LengthDelimited => {
                let len = decode_varint(&mut bytes).ok()?;
                let inner = bytes.split_off(..len as usize)?;
                let message = (depth < MOST_DEPTH && !is_word(inner)).then(|| parse(inner, depth + 1)).flatten();
                message.map_or_else(|| Value::Bytes(inner.into()), Value::Message)
            }
            _ => return None,
        };
        fields.push((number, value));
    }
    Some(fields)
}

fn write(fields: &[Field]) -> Vec<u8> {
    let mut out = Vec::new();
    for (number, value) in fields {
        let delimited = |bytes: &[u8], out: &mut Vec<u8>| {
            encode_key(*number, WireType::LengthDelimited, out);
            encode_varint(bytes.len() as u64, out);
            out.extend(bytes);
        };
        match value {
            Value::Integer(value) => prost::encoding::uint64::encode(*number, value, &mut out),
            Value::Float(bytes) => prost::encoding::float::encode(*number, &f32::from_le_bytes(*bytes), &mut out),
            Value::Bytes(bytes) => delimited(bytes, &mut out),
            Value::Message(fields) => delimited(&write(fields), &mut out),
        }
    }
    out
}

/// The path to each field, at any depth, with its value if that is a word.
fn survey(fields: &[Field], path: &[usize], found: &mut Vec<(Vec<usize>, Option<Vec<u8>>)>) {
    for (position, (_, value)) in fields.iter().enumerate() {
        let path = [path, &[position]].concat();
        if let Value::Message(inner) = value {
            survey(inner, &path, found);
        }
        found.push((path, if let Value::Bytes(bytes) = value { is_word(bytes).then(|| bytes.clone()) } else { None }));
    }
}

/// Another op of the same family, if the word is an op's name.
fn other_op(rng: &mut Rng, word: &[u8]) -> Option<Vec<u8>> {
    let families = onnx_families();
    let (_, family) = families.iter().find(|(_, ops)| ops.iter().any(|op| op.name.as_bytes() == word))?;
    let family = if rng.bool() { family } else { &rng.choice(&families)?.1 };
    Some(rng.choice(family)?.name.into())
}

fn alter(rng: &mut Rng, value: &mut Value, words: &[&Vec<u8>]) {
    match value {
        Value::Integer(old) => *old = if rng.bool() { integer(rng) as u64 } else { rng.u64(..30) },
        Value::Float(old) => *old = (float(rng) as f32).to_le_bytes(),
        Value::Bytes(word) if is_word(word) => {
            *word = other_op(rng, word).or_else(|| Some(rng.choice(words)?.to_vec())).unwrap_or_default();
        }
        Value::Bytes(data) => {
            let new =
                if rng.bool() { integer(rng).to_le_bytes().to_vec() } else { (float(rng) as f32).to_le_bytes().into() };
            let at = rng.usize(..data.len()) / new.len() * new.len();
            data[at..].iter_mut().zip(new).for_each(|(old, new)| *old = new);
        }
        Value::Message(fields) => rng.shuffle(fields),
    }
}

/// Drops, repeats or alters one field.
fn change(rng: &mut Rng, mut fields: &mut Vec<Field>) -> Option<()> {
    let mut found = Vec::new();
    survey(fields, &[], &mut found);
    let words: Vec<_> = found.iter().filter_map(|(_, word)| word.as_ref()).collect();
    let (&position, parents) = rng.choice(&found)?.0.split_last()?;
    for &parent in parents {
        let Value::Message(inner) = &mut fields[parent].1 else { return None };
        fields = inner;
    }
    match rng.u8(..8) {
        0 => drop(fields.remove(position)),
        1 => fields.insert(position, fields[position].clone()),
        _ => alter(rng, &mut fields[position].1, &words),
    }
    Some(())
}

/// A model with a few changes.
pub fn file(file: &[u8], rng: &mut Rng) -> Option<Vec<u8>> {
    let mut fields = parse(file, 0)?;
    (0..rng.u8(1..3)).try_for_each(|_| change(rng, &mut fields))?;
    Some(write(&fields))
}
