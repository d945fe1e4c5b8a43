//! Tensors as people type and read them: `3`, `[[1, 2], [3, 4]]`.

use std::str::FromStr;

use graphstate::tensor::{Complex32, Complex64, Element, bf16, f16};
use graphstate::{DType, Tensor, TensorView, limits};

use crate::Result;

/// Past this many elements, only both ends of each axis are printed.
const MOST_PRINTED: usize = 1000;
const EDGE: usize = 3;

/// Reads one element, or nested lists of them. The outermost brackets may be left out.
pub fn parse(text: &str, dtype: DType) -> Result<Tensor> {
    let mut rest = text;
    let mut words = Vec::new();
    let mut shapes = items(&mut rest, &mut words, 0)?;
    if !rest.is_empty() || shapes.is_empty() {
        return Err(format!("\"{text}\" is neither a .npy file nor a literal such as 3 or [[1,2],[3,4]]").into());
    }
    let shape = if shapes.len() == 1 { shapes.remove(0) } else { stacked(&shapes)? };
    match dtype {
        DType::F16 => convert::<f16>(&shape, &words),
        DType::BF16 => convert::<bf16>(&shape, &words),
        DType::F32 => convert::<f32>(&shape, &words),
        DType::F64 => convert::<f64>(&shape, &words),
        DType::I8 => convert::<i8>(&shape, &words),
        DType::I16 => convert::<i16>(&shape, &words),
        DType::I32 => convert::<i32>(&shape, &words),
        DType::I64 => convert::<i64>(&shape, &words),
        DType::U8 => convert::<u8>(&shape, &words),
        DType::U16 => convert::<u16>(&shape, &words),
        DType::U32 => convert::<u32>(&shape, &words),
        DType::U64 => convert::<u64>(&shape, &words),
        DType::C64 => convert::<Complex32>(&shape, &words),
        DType::C128 => convert::<Complex64>(&shape, &words),
        DType::Bool => convert::<bool>(&shape, &words),
        _ => Err(format!("tensors of {dtype} cannot be fed").into()),
    }
}

/// Reads items that commas part, up to a closing bracket or the end, and gives the shape of each.
fn items<'a>(rest: &mut &'a str, words: &mut Vec<&'a str>, depth: usize) -> Result<Vec<Vec<usize>>> {
    if depth > limits::RANK {
        return Err(format!("the lists nest deeper than the limit of {}", limits::RANK).into());
    }
    let mut shapes = Vec::new();
    loop {
        *rest = rest.trim_start();
        if rest.is_empty() || rest.starts_with(']') {
            return Ok(shapes);
        }
        if let Some(inner) = rest.strip_prefix('[') {
            *rest = inner;
            shapes.push(stacked(&items(rest, words, depth + 1)?)?);
            *rest = rest.strip_prefix(']').ok_or("a list lacks a comma or its closing bracket")?.trim_start();
        } else {
            let (word, after) = rest.split_at(rest.find([',', '[', ']']).unwrap_or(rest.len()));
            words.push(word.trim_end());
            shapes.push(Vec::new());
            *rest = after;
        }
        let Some(after) = rest.strip_prefix(',') else { return Ok(shapes) };
        *rest = after;
    }
}

pub fn stacked(shapes: &[Vec<usize>]) -> Result<Vec<usize>> {
    let first = shapes.first().cloned().unwrap_or_default();
    match shapes.iter().find(|shape| **shape != first) {
        Some(other) => Err(format!("a list has items of shapes {first:?} and {other:?}").into()),
        None => Ok([vec![shapes.len()], first].concat()),
    }
}

fn convert<T: Element + FromStr>(shape: &[usize], words: &[&str]) -> Result<Tensor> {
    let element = |word: &&str| word.to_lowercase().parse().map_err(|_| format!("\"{word}\" is no {}", T::DTYPE));
    Ok(Tensor::new::<T>(shape, &words.iter().map(element).collect::<Result<Vec<_>, _>>()?)?)
}

/// The parts of each element as float64: one, or two of a complex number.
pub fn numbers(view: TensorView<'_>) -> Result<Vec<f64>> {
    let real = view.dtype().real();
    Ok(TensorView::from_bytes(real, &[view.bytes().len() / real.size()], view.bytes())?.to_f64s()?)
}

/// One element, in the fewest digits that read back as it.
pub fn element(view: TensorView<'_>, position: usize) -> Result<String> {
    if let Ok(strings) = view.strings() {
        return Ok(format!("{:?}", strings[position]));
    }
    let dtype = view.dtype();
    let size = view.dtype().size();
    let one = TensorView::from_bytes(dtype, &[], &view.bytes()[position * size..][..size])?;
    let float = |x: f64| if dtype.real() == DType::F64 { format!("{x:?}") } else { format!("{:?}", x as f32) };
    Ok(match (dtype, &numbers(one)?[..]) {
        (DType::Bool, parts) => (parts[0] != 0.0).to_string(),
        (DType::U64, _) => one.values::<u64>()?[0].to_string(),
        _ if dtype.is_integer() => one.to_i64s()?[0].to_string(),
        (_, &[re, im]) => format!("{}{}{}j", float(re), if im.is_sign_negative() { '-' } else { '+' }, float(im.abs())),
        (_, parts) => float(parts[0]),
    })
}

/// Nested lists, with a row a line.
pub fn show(view: TensorView<'_>) -> Result<String> {
    if view.bytes().is_empty() { Ok("[]".into()) } else { show_axis(view, 0, 0) }
}

fn show_axis(view: TensorView<'_>, axis: usize, start: usize) -> Result<String> {
    let shape = view.shape();
    let Some(&size) = shape.get(axis) else { return element(view, start) };
    let stride: usize = shape[axis + 1..].iter().product();
    let is_cut = shape.iter().product::<usize>() > MOST_PRINTED && size > 2 * EDGE;
    let (head, tail) = if is_cut { (0..EDGE, size - EDGE..size) } else { (0..size, 0..0) };
    let items = head.chain(tail).map(|index| show_axis(view, axis + 1, start + index * stride));
    let mut items = items.collect::<Result<Vec<_>>>()?;
    if is_cut {
        items.insert(EDGE, "...".into());
    }
    let gap = if axis + 1 == shape.len() { ", ".into() } else { format!(",\n{}", " ".repeat(axis + 1)) };
    Ok(format!("[{}]", items.join(&gap)))
}
