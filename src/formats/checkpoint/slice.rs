//! The boxes that a partitioned variable is cut into.

use std::ops::Range;

use crate::formats::schema::{TensorSlice, tensor_slice::Extent};
use base::error::{Result, ensure, error};
use base::tensor::{DType, Dims, Shape, byte_size};

/// A range along each axis of a tensor.
#[derive(Clone, Debug, PartialEq)]
pub struct Hyperslab(Vec<Range<usize>>);

impl Hyperslab {
    pub fn whole(shape: &[usize]) -> Self {
        Self(shape.iter().map(|&size| 0..size).collect())
    }

    /// The part of a tensor of `shape` that `slice` means.
    pub fn new(slice: &TensorSlice, shape: &[usize]) -> Result<Self> {
        let range = |(extent, &size): (&Extent, &usize)| {
            let Some(length) = extent.length else { return Some(0..size) };
            let start = usize::try_from(extent.start).ok()?;
            Some(start..start.checked_add(usize::try_from(length).ok()?).filter(|&end| end <= size)?)
        };
        let ranges = slice.extent.iter().zip(shape).map(range).collect::<Option<_>>();
        let ranges = ranges.filter(|_| slice.extent.len() == shape.len());
        ranges.map(Self).ok_or_else(|| error!(Format, "a slice lies outside the shape {}", Dims(shape)))
    }

    /// The part of a tensor of `shape` that `text` means in a restore op's notation.
    pub fn parse(text: &str, shape: &[usize]) -> Result<Self> {
        let Some((sizes, slice)) = parse(text)? else { return Ok(Self::whole(shape)) };
        let (wanted, held) = (Dims(&sizes), Dims(shape));
        ensure!(sizes[..] == *shape, Shape, "the graph expects a slice of {wanted}, but the checkpoint has {held}");
        Self::new(&slice, shape)
    }

    pub fn shape(&self) -> Shape {
        self.0.iter().map(Range::len).collect()
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(Range::len).product()
    }

    pub fn overlap(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end)).collect())
    }

    /// Where each of this region's rows lies, in elements, within the dense values of a region that contains it.
    pub fn rows_within<'a>(&'a self, outer: &'a Self) -> impl Iterator<Item = Range<usize>> + 'a {
        let width = self.0.last().map_or(1, Range::len);
        (0..self.len()).step_by(width.max(1)).map(move |mut element| {
            let (mut start, mut stride) = (0, 1);
            for (inner, outer) in self.0.iter().zip(&outer.0).rev() {
                start += (inner.start - outer.start + element % inner.len()) * stride;
                element /= inner.len();
                stride *= outer.len();
            }
            start..start + width
        })
    }
}

/// The whole's shape and the slice, unless `text` means all of a tensor. In a restore op's notation, `4 6 0,2:-` is the
/// first two rows of a 4 x 6 matrix.
pub fn parse(text: &str) -> Result<Option<(Shape, TensorSlice)>> {
    let Some((sizes, extents)) = text.rsplit_once(' ') else { return Ok(None) };
    let extent = |text: &str| match text.split_once(',') {
        Some((start, length)) => Some(Extent { start: start.parse().ok()?, length: Some(length.parse().ok()?) }),
        None => (text == "-").then(Extent::default),
    };
    let shape: Option<Shape> = sizes.split(' ').map(|size| size.parse().ok()).collect();
    let extents: Option<Vec<_>> = extents.split(':').map(extent).collect();
    let (shape, extent) = shape.zip(extents).ok_or_else(|| error!(Format, "\"{text}\" is no slice"))?;
    byte_size(DType::U8, &shape)?;
    Ok(Some((shape, TensorSlice { extent })))
}

/// The key under which one slice of the tensor `name` is stored, in TensorFlow's order-preserving code.
pub fn key(name: &[u8], slice: &TensorSlice) -> Vec<u8> {
    let mut key = vec![0];
    for &byte in name {
        key.push(byte);
        if byte == 0 || byte == 0xff {
            key.push(!byte);
        }
    }
    key.extend([0, 1]);
    match slice.extent.len() {
        0 => key.push(0),
        rank => key.extend([1, rank as u8]),
    }
    for number in slice.extent.iter().flat_map(|extent| [extent.start, extent.length.unwrap_or(-1)]) {
        // Each byte of a number holds seven bits of it, and adds one bit to a header that counts the bytes.
        let bits = 65 - (if number < 0 { !number } else { number }).leading_zeros() as usize;
        let len = bits.div_ceil(7);
        let header = ((1i128 << len) - 1) << (7 * len);
        key.extend(&(i128::from(number) ^ header).to_be_bytes()[16 - len..]);
    }
    key
}
