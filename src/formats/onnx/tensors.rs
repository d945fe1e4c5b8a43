//! Stored tensors: raw, in typed fields, sparse, or in a file beside the model.

use std::path::{Component, Path};

use bytes::Bytes;

use super::schema::{self, decode};
use crate::formats::folder::{Folder, InputFile};
use base::error::{Result, bail, ensure, error};
use base::limits::{self, check_rank};
use base::tensor::{ALIGN, DType, Dims, Shape, Tensor, byte_size};

/// A smaller external tensor is copied, so that no model uses up the mappings that a process may have.
const LEAST_MAPPED: usize = 1 << 20;

const EXTERNAL: i32 = 1;

/// A tensor of a file.
#[derive(Clone)]
pub enum FileTensor {
    Plain(Tensor),
    /// Integers of fewer than 8 bits, the first in the low bits of the first byte. The dtype of `bytes` has their sign.
    Packed {
        bytes: Tensor,
        bits: u32,
        shape: Shape,
    },
    /// It has the dtype of this name, which nothing computes with.
    Lacking(String),
}

/// Where the bytes of tensors come from.
pub struct Tensors<'a> {
    model: InputFile<'a>,
    folder: Folder<'a>,
    /// The file of external data that was last used.
    external: Option<(String, InputFile<'a>)>,
    /// The bytes that were made beyond those that the file spells out.
    repeated: usize,
}

fn read_shape(dims: &[i64]) -> Result<Shape> {
    check_rank(dims.len())?;
    let shape: Option<Shape> = dims.iter().map(|&size| size.try_into().ok()).collect();
    shape.ok_or_else(|| error!(Format, "a size in {} is negative", Dims(dims)))
}

fn check_filled(have: u64, need: usize, what: &str) -> Result<()> {
    ensure!(have == need as u64, Format, "it has {have} {what}, but its dtype and shape need {need}");
    Ok(())
}

impl<'a> Tensors<'a> {
    pub fn new(model: InputFile<'a>, folder: Folder<'a>) -> Self {
        Self { model, folder, external: None, repeated: 0 }
    }

    /// Counts bytes that the file stands for without holding them.
    pub fn repeat(&mut self, bytes: usize) -> Result<()> {
        self.repeated = self.repeated.saturating_add(bytes);
        let most = limits::REPEATED_BYTES;
        ensure!(self.repeated <= most, Limit, "sparse tensors and functions expand past the limit of {most} bytes");
        Ok(())
    }

    /// A dense tensor, and its name.
    pub fn dense(&mut self, bytes: &Bytes) -> Result<(String, FileTensor)> {
        let def: schema::Tensor = decode(bytes)?;
        let stored = self.stored(&def).map_err(|cause| cause.within(format_args!("tensor \"{}\"", def.name)))?;
        Ok((def.name, stored))
    }

    /// A sparse tensor with its zeros filled in, and its name.
    pub fn sparse(&mut self, bytes: &Bytes) -> Result<(String, FileTensor)> {
        let def: schema::SparseTensor = decode(bytes)?;
        let (values, indices) = (def.values.unwrap_or_default(), def.indices.unwrap_or_default());
        let stored = self.scattered(&values, &indices, &def.dims);
        let stored = stored.map_err(|cause| cause.within(format_args!("sparse tensor \"{}\"", values.name)))?;
        Ok((values.name, stored))
    }

    fn scattered(&mut self, values: &schema::Tensor, indices: &schema::Tensor, dims: &[i64]) -> Result<FileTensor> {
        let values = match self.stored(values)? {
            FileTensor::Plain(values) if values.dtype().is_numeric() => values,
            _ => return Ok(FileTensor::Lacking(format!("sparse {}", ops::onnx::dtype_name(values.dtype.into())))),
        };
        let (shape, size) = (read_shape(dims)?, values.dtype().size());
        self.repeat(byte_size(values.dtype(), &shape)?)?;
        let mut dense = Tensor::zeros(values.dtype(), &shape)?;
        if values.is_empty() {
            return Ok(FileTensor::Plain(dense));
        }
        let FileTensor::Plain(indices) = self.stored(indices)? else { bail!(Format, "its indices are no integers") };
        // An index is a position among all the elements, or a row of coordinates.
        let bounds = if indices.shape().len() == 1 { &[dense.len()][..] } else { &shape };
        let fits = !bounds.is_empty() && indices.len() == values.len() * bounds.len();
        ensure!(fits, Format, "indices of shape {} do not place {} values", Dims(indices.shape()), values.len());
        let out = dense.bytes_mut()?;
        for (index, value) in indices.view().to_i64s()?.chunks(bounds.len()).zip(values.bytes().chunks(size)) {
            let mut position = 0;
            for (&coordinate, &bound) in index.iter().zip(bounds) {
                ensure!((0..bound as i64).contains(&coordinate), Format, "index {} is out of range", Dims(index));
                position = position * bound + coordinate as usize;
            }
            out[position * size..][..size].copy_from_slice(value);
        }
        Ok(FileTensor::Plain(dense))
    }

    fn stored(&mut self, def: &schema::Tensor) -> Result<FileTensor> {
        let (shape, number) = (read_shape(&def.dims)?, def.dtype.into());
        if def.segment.is_some() {
            return Ok(FileTensor::Lacking("a tensor in segments".into()));
        }
        if let Some((dtype, bits)) = ops::onnx::narrow_dtype(number) {
            let len = (byte_size(dtype, &shape)? * bits as usize).div_ceil(8);
            return Ok(FileTensor::Packed { bytes: self.numbers(def, dtype, &[len])?, bits, shape });
        }
        Ok(match ops::onnx::dtype(number) {
            Ok(DType::String) => {
                FileTensor::Plain(Tensor::collect_strings(&shape, def.strings.iter().map(|string| &string[..]))?)
            }
            Ok(dtype) => FileTensor::Plain(self.numbers(def, dtype, &shape)?),
            Err(_) => FileTensor::Lacking(ops::onnx::dtype_name(number)),
        })
    }

    fn numbers(&mut self, def: &schema::Tensor, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let mut tensor = if def.location == EXTERNAL {
            self.external(&def.external_data, dtype, shape)?
        } else if let Some(extent) = def.extent {
            check_filled(extent.length, byte_size(dtype, shape)?, "bytes")?;
            copied(&mut self.model, extent.offset, dtype, shape)?
        } else {
            inline(def, dtype, shape)?
        };
        if dtype == DType::Bool {
            tensor.bytes_mut()?.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(tensor)
    }

    fn external(&mut self, entries: &[schema::Entry], dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let entry = |key: &str| entries.iter().rfind(|entry| entry.key == key).map(|entry| &*entry.value);
        let number = |key: &str| {
            let parse = |text: &str| text.parse::<u64>().map_err(|_| error!(Format, "its {key} is \"{text}\""));
            entry(key).map(parse).transpose()
        };
        let (size, offset) = (byte_size(dtype, shape)?, number("offset")?.unwrap_or(0));
        // Some writers give a length of 0 for one that they leave open.
        if let Some(length @ 1..) = number("length")? {
            check_filled(length, size, "bytes")?;
        }
        let location = entry("location").unwrap_or_default();
        let source = self.open(location)?;
        let is_mapped = size >= LEAST_MAPPED && offset.is_multiple_of(ALIGN as u64);
        let tensor = source.check_range(offset, size as u64).and_then(|()| match source.file() {
            Some(file) if is_mapped => Tensor::mapped(file, offset, dtype, shape),
            _ => copied(source, offset, dtype, shape),
        });
        tensor.map_err(|cause| cause.within(format_args!("\"{location}\"")))
    }

    fn open(&mut self, location: &str) -> Result<&mut InputFile<'a>> {
        let open = match self.external.take().filter(|(name, _)| name == location) {
            Some(open) => open,
            None => {
                let name = location.trim_start_matches("./");
                let is_inside = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
                ensure!(is_inside && !name.is_empty(), Io, "\"{location}\" is no file in the model's folder");
                let Some(source) = self.folder.open(name)? else {
                    bail!(Io, "its values are in \"{location}\", and there is no such file beside the model")
                };
                (location.into(), source)
            }
        };
        Ok(&mut self.external.insert(open).1)
    }
}

fn copied(source: &mut InputFile<'_>, offset: u64, dtype: DType, shape: &[usize]) -> Result<Tensor> {
    source.check_range(offset, byte_size(dtype, shape)? as u64)?;
    let mut tensor = Tensor::zeros(dtype, shape)?;
    source.read_into(offset, tensor.bytes_mut()?).map(|()| tensor)
}

/// A tensor whose values are in its message. In a typed field, each narrower number is the low bytes of a wider one.
fn inline(def: &schema::Tensor, dtype: DType, shape: &[usize]) -> Result<Tensor> {
    let (size, width) = (byte_size(dtype, shape)?, dtype.real().size());
    let (values, stride): (&[u8], usize) = match (&def.raw, dtype.real()) {
        (Some(raw), _) if !raw.is_empty() => (raw, width),
        (_, DType::F32) => (bytemuck::cast_slice(&def.floats), 4),
        (_, DType::F64) => (bytemuck::cast_slice(&def.doubles), 8),
        (_, DType::I64) => (bytemuck::cast_slice(&def.int64s), 8),
        (_, DType::U32 | DType::U64) => (bytemuck::cast_slice(&def.uint64s), 8),
        _ => (bytemuck::cast_slice(&def.int32s), 4),
    };
    if stride == width {
        check_filled(values.len() as u64, size, "bytes")?;
    } else {
        check_filled((values.len() / stride) as u64, size / width, "values")?;
    }
    let mut tensor = Tensor::zeros(dtype, shape)?;
    let out = tensor.bytes_mut()?;
    if stride == width {
        out.copy_from_slice(values);
    } else {
        out.chunks_mut(width).zip(values.chunks(stride)).for_each(|(out, value)| out.copy_from_slice(&value[..width]));
    }
    Ok(tensor)
}
