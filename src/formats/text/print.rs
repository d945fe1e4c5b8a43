//! From the binary format to text.

use super::{COUNTED, FieldKind, Message};
use crate::formats::values::read_length;
use base::error::{Result, error};
use base::limits::Limit;

const INDENT: &str = "  ";

/// The text form of a message that the library wrote.
pub fn from_binary(binary: &[u8], message: &Message) -> Result<String> {
    let mut text = String::new();
    let printed = print(binary, message, "", &mut text);
    printed.map(|()| text).ok_or_else(|| error!(Unsupported, "a constant has fields that only a binary file can keep"))
}

fn print(mut binary: &[u8], message: &Message, indent: &str, text: &mut String) -> Option<()> {
    // A constant that stayed encoded can nest to any depth.
    Limit::MessageNesting.check(indent.len() / INDENT.len(), "a message").ok()?;
    while !binary.is_empty() {
        let tag = read_length(&mut binary).ok()?;
        let field = message.0.iter().find(|field| field.number == tag >> 3)?;
        let mut line = |value: &str| text.extend([indent, field.name, value, "\n"]);
        if tag & 7 != COUNTED {
            line(&number(field.kind, &mut binary)?);
            continue;
        }
        let len = read_length(&mut binary).ok()?;
        let mut content = binary.split_off(..len)?;
        match field.kind {
            FieldKind::Bytes => line(&string(content)),
            FieldKind::Message(inner) => {
                line(" {");
                print(content, inner, &format!("{indent}{INDENT}"), text)?;
                text.extend([indent, "}\n"]);
            }
            kind => {
                while !content.is_empty() {
                    line(&number(kind, &mut content)?);
                }
            }
        }
    }
    Some(())
}

/// Takes one value from the front of `binary`, and gives it after a colon.
fn number(kind: FieldKind, binary: &mut &[u8]) -> Option<String> {
    let value = match kind {
        FieldKind::Float => {
            let value = f32::from_le_bytes(binary.split_off(..4)?.try_into().ok()?);
            // Readers parse a double and narrow it, which for a few floats rounds the shortest form to a neighbour.
            let survives = |text: &String| text.parse::<f64>().is_ok_and(|wide| wide as f32 == value);
            Some(format!("{value:?}")).filter(survives).unwrap_or_else(|| format!("{:?}", f64::from(value)))
        }
        FieldKind::Double => format!("{:?}", f64::from_le_bytes(binary.split_off(..8)?.try_into().ok()?)),
        FieldKind::Bool => (read_length(binary).ok()? != 0).to_string(),
        FieldKind::Integer(0, _) => read_length(binary).ok()?.to_string(),
        FieldKind::Integer(..) => (read_length(binary).ok()? as i64).to_string(),
        FieldKind::Enum(values) => {
            let number = read_length(binary).ok()? as i32;
            values
                .iter()
                .find(|(_, known)| *known == number)
                .map_or_else(|| number.to_string(), |(name, _)| name.to_string())
        }
        FieldKind::Bytes | FieldKind::Message(_) => return None,
    };
    Some(format!(": {value}"))
}

/// The bytes in quotes, after a colon.
fn string(bytes: &[u8]) -> String {
    let mut text = String::from(": \"");
    for &byte in bytes {
        match byte {
            b'"' | b'\\' => text.extend(['\\', byte.into()]),
            b' '..=b'~' => text.push(byte.into()),
            _ => text.extend([b'\\', b'0' + (byte >> 6), b'0' + (byte >> 3 & 7), b'0' + (byte & 7)].map(char::from)),
        }
    }
    text + "\""
}
