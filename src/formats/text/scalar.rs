//! Single values, from their text to their binary form.

use super::FieldKind;
use crate::formats::values::write_length;

/// Appends a number, a flag or an enum's value, or gives `None` if `word` is not of this kind.
pub fn word(kind: FieldKind, word: &str, binary: &mut Vec<u8>) -> Option<()> {
    let float = || word.parse::<f64>().ok().or_else(|| word.strip_suffix(['f', 'F'])?.parse().ok());
    match kind {
        FieldKind::Float => binary.extend((float()? as f32).to_le_bytes()),
        FieldKind::Double => binary.extend(float()?.to_le_bytes()),
        FieldKind::Integer(least, most) => {
            write_length(binary, integer(word).filter(|value| (least.into()..=most.into()).contains(value))? as usize);
        }
        FieldKind::Bool => binary.push(match word {
            "false" | "False" | "f" | "0" => 0,
            "true" | "True" | "t" | "1" => 1,
            _ => return None,
        }),
        FieldKind::Enum(values) => {
            let named = values.iter().find(|(name, _)| *name == word).map(|&(_, number)| number);
            write_length(binary, named.or_else(|| word.parse().ok())? as usize);
        }
        FieldKind::Bytes | FieldKind::Message(_) => return None,
    }
    Some(())
}

/// Decimal, hexadecimal after `0x`, or octal after `0`.
fn integer(word: &str) -> Option<i128> {
    let (sign, digits) = word.strip_prefix('-').map_or((1, word), |digits| (-1, digits));
    let (radix, digits) = match digits.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &digits[2..]),
        [b'0', ..] => (8, digits),
        _ => (10, digits),
    };
    Some(sign * i128::from(u64::from_str_radix(digits, radix).ok()?))
}

/// Appends the bytes that the inside of a string means, or gives `None` if it has a malformed escape.
pub fn unescape(mut text: &[u8], bytes: &mut Vec<u8>) -> Option<()> {
    while let Some(at) = text.iter().position(|&byte| byte == b'\\') {
        bytes.extend(&text[..at]);
        let letter = *text.get(at + 1)?;
        text = &text[at + if letter.is_ascii_digit() { 1 } else { 2 }..];
        let mut number = |radix: u32, most: usize| {
            let len = text.iter().take(most).take_while(|&&digit| char::from(digit).is_digit(radix)).count();
            u32::from_str_radix(str::from_utf8(text.split_off(..len)?).ok()?, radix).ok()
        };
        match letter {
            b'0'..=b'9' => bytes.push(number(8, 3)?.try_into().ok()?),
            b'x' | b'X' => bytes.push(number(16, 2)? as u8),
            b'u' | b'U' => {
                let character = char::from_u32(number(16, if letter == b'u' { 4 } else { 8 })?)?;
                bytes.extend(character.encode_utf8(&mut [0; 4]).bytes());
            }
            b'\\' | b'\'' | b'"' | b'?' => bytes.push(letter),
            // These letters stand for the codes from 7 on.
            _ => bytes.push(7 + b"abtnvfr".iter().position(|&known| known == letter)? as u8),
        }
    }
    bytes.extend(text);
    Some(())
}
