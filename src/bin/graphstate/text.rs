//! Tensors of strings, as people type them and as NumPy stores them.

use graphstate::tensor::PartialShape;
use graphstate::{Str, Tensor};
use serde_json::Value;

use crate::{Result, literal};

/// Reads JSON's strings and lists of them, the bytes of the file `@PATH`, or else the text as it stands. One string
/// takes the `declared` rank.
pub fn parse(text: &str, declared: &PartialShape) -> Result<Tensor> {
    let mut strings = Vec::new();
    let mut shape = Vec::new();
    if let Some(path) = text.strip_prefix('@') {
        strings.push(std::fs::read(path).map_err(|cause| format!("\"{path}\": {cause}"))?);
    } else if text.starts_with(['[', '"']) {
        let no_json = |cause| format!("it starts as JSON such as [\"a\",\"b\"] does, and is none: {cause}");
        shape = flatten(serde_json::from_str(text).map_err(no_json)?, &mut strings)?;
    } else {
        strings.push(text.into());
    }
    if shape.is_empty() {
        shape = vec![1; declared.rank().unwrap_or(0)];
    }
    Ok(Tensor::from_strings(&shape, strings)?)
}

/// Appends a value's strings, and gives its shape.
fn flatten(value: Value, strings: &mut Vec<Vec<u8>>) -> Result<Vec<usize>> {
    match value {
        Value::String(string) => {
            strings.push(string.into());
            Ok(Vec::new())
        }
        Value::Array(items) => {
            literal::stacked(&items.into_iter().map(|item| flatten(item, strings)).collect::<Result<Vec<_>>>()?)
        }
        other => Err(format!("{other} is no string; put it in double quotes").into()),
    }
}

/// From elements of `size` bytes that zeros fill up. Their units are bytes, or else code points.
pub fn from_padded(shape: &[usize], elements: &[u8], size: usize, unit: usize) -> Result<Tensor> {
    if elements.is_empty() {
        return Ok(Tensor::zeros(graphstate::DType::String, shape)?);
    }
    let string = |element: &[u8]| -> Result<Vec<u8>> {
        let used = &element[..element.iter().rposition(|&byte| byte != 0).map_or(0, |last| (last / unit + 1) * unit)];
        if unit == 1 {
            return Ok(used.into());
        }
        let characters = used.as_chunks().0.iter().map(|&code| char::from_u32(u32::from_ne_bytes(code)));
        Ok(characters.collect::<Option<String>>().ok_or("a string holds a number that is no character")?.into())
    };
    Ok(Tensor::from_strings(shape, elements.chunks(size).map(string).collect::<Result<_>>()?)?)
}

/// The size of the elements that hold these strings, and those elements.
pub fn to_padded(strings: &[Str<'_>]) -> Result<(usize, Vec<u8>)> {
    if let Some(position) = strings.iter().position(|string| string.ends_with(&[0])) {
        return Err(format!("string {position} ends in a NUL, which NumPy would drop").into());
    }
    let size = strings.iter().map(|string| string.len()).fold(1, usize::max);
    let padded = |string: &Str<'_>| [string, &vec![0; size - string.len()][..]].concat();
    Ok((size, strings.iter().flat_map(padded).collect()))
}
