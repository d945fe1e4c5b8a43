//! Dtypes, shapes and tensors, to and from their messages.

use bytemuck::cast_slice;
use bytes::Bytes;

use super::schema;
use base::error::{Result, bail, ensure, error};
use base::limits;
use base::tensor::{DType, Dims, PartialShape, Shape, Tensor, byte_size};

const _: () =
    assert!(cfg!(target_endian = "little"), "the bytes of tensors are read and written as they lie in memory");

/// What TensorFlow adds to a dtype's number to mean a reference to a variable.
const REF_OFFSET: i32 = 100;

pub fn read_dtype(code: i32) -> Result<DType> {
    let plain = if code > REF_OFFSET { code - REF_OFFSET } else { code };
    DType::from_code(plain).ok_or_else(|| error!(Format, "{code} is not the number of a dtype"))
}

pub fn read_shape(shape: &schema::TensorShape) -> Result<PartialShape> {
    limits::check_rank(shape.dim.len())?;
    let sizes: Vec<i64> = shape.dim.iter().map(|dim| dim.size).collect();
    Ok(if shape.unknown_rank { PartialShape::unknown() } else { PartialShape::new(&sizes) })
}

/// The shape of a stored tensor. One that is absent is a scalar's.
pub fn read_whole_shape(shape: Option<&schema::TensorShape>) -> Result<Shape> {
    let Some(shape) = shape.map(read_shape).transpose()? else { return Ok(Shape::new()) };
    shape.known().ok_or_else(|| error!(Format, "a stored tensor has the shape {shape}, which is not fully known"))
}

pub fn write_shape(shape: &PartialShape) -> schema::TensorShape {
    let dim = shape.sizes().unwrap_or_default().iter().map(|&size| schema::tensor_shape::Dim { size }).collect();
    schema::TensorShape { dim, unknown_rank: shape.sizes().is_none() }
}

/// A few values of a common dtype are listed, so that a text file shows them.
pub fn write_tensor(tensor: &Tensor) -> Result<schema::Tensor> {
    const MOST_LISTED: usize = 16;
    let tensor_shape = Some(write_shape(&tensor.shape().into()));
    let mut proto = schema::Tensor { dtype: tensor.dtype().code(), tensor_shape, ..Default::default() };
    match (tensor.dtype(), tensor.len() <= MOST_LISTED) {
        (DType::String, _) => {
            proto.string_val = tensor.strings().iter().map(|string| Bytes::copy_from_slice(string)).collect()
        }
        (DType::F32, true) => proto.float_val = tensor.values()?.to_vec(),
        (DType::F64, true) => proto.double_val = tensor.values()?.to_vec(),
        (DType::I32, true) => proto.int_val = tensor.values()?.to_vec(),
        (DType::I64, true) => proto.int64_val = tensor.values()?.to_vec(),
        (DType::Bool, true) => proto.bool_val = tensor.values()?.to_vec(),
        _ => proto.tensor_content = Bytes::from_owner(Content(tensor.clone())),
    }
    Ok(proto)
}

/// Lends a tensor's bytes to a message.
struct Content(Tensor);

impl AsRef<[u8]> for Content {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

/// Whether a [`Tensor`] can hold this dtype.
pub fn is_storable(dtype: DType) -> bool {
    dtype.size() > 0
}

/// Makes every bool 0 or 1, which a file does not promise.
pub fn normalise(dtype: DType, bytes: &mut [u8]) {
    if dtype == DType::Bool {
        bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
}

/// Reads the constants of one file, and counts the memory that they take beyond what the file spells out.
#[derive(Default)]
pub struct ConstantReader {
    repeated_bytes: usize,
}

impl ConstantReader {
    fn spend(&mut self, bytes: usize, dtype: DType, shape: &[usize]) -> Result<()> {
        self.repeated_bytes = self.repeated_bytes.saturating_add(bytes);
        ensure!(
            self.repeated_bytes <= limits::REPEATED_BYTES,
            Limit,
            "{dtype}{} takes the file's constants past the limit of {} bytes of repeated values",
            Dims(shape),
            limits::REPEATED_BYTES
        );
        Ok(())
    }

    /// A short list of values repeats its last one, and an empty one means zeros.
    pub fn read(&mut self, proto: &schema::Tensor, dtype: DType) -> Result<Tensor> {
        let shape = read_whole_shape(proto.tensor_shape.as_ref())?;
        let size = byte_size(dtype, &shape)?;
        check_fields(proto, dtype)?;
        if dtype == DType::String {
            return self.read_strings(proto, &shape);
        }
        let narrowed: Vec<u8>;
        let given: &[u8] = match dtype {
            _ if !proto.tensor_content.is_empty() => {
                let got = proto.tensor_content.len();
                ensure!(got == size, Format, "{dtype}{} takes {size} bytes, but the file has {got}", Dims(&shape));
                &proto.tensor_content
            }
            DType::F32 => cast_slice(&proto.float_val),
            DType::F64 => cast_slice(&proto.double_val),
            DType::C64 => cast_slice(&proto.scomplex_val),
            DType::C128 => cast_slice(&proto.dcomplex_val),
            DType::I64 => cast_slice(&proto.int64_val),
            DType::U32 => cast_slice(&proto.uint32_val),
            DType::U64 => cast_slice(&proto.uint64_val),
            DType::Bool => cast_slice(&proto.bool_val),
            _ => {
                let wide = if dtype.is_half() { &proto.half_val } else { &proto.int_val };
                narrowed = wide.iter().flat_map(|value| value.to_le_bytes().into_iter().take(dtype.size())).collect();
                &narrowed
            }
        };
        let fits = given.len() <= size && given.len().is_multiple_of(dtype.size());
        ensure!(fits, Format, "the values do not fit {dtype}{}", Dims(&shape));
        self.spend(size - given.len(), dtype, &shape)?;

        let mut tensor = Tensor::zeros(dtype, &shape)?;
        let (head, tail) = tensor.bytes_mut()?.split_at_mut(given.len());
        head.copy_from_slice(given);
        normalise(dtype, head);
        if let Some(last) = head.rchunks(dtype.size()).next().filter(|last| last.iter().any(|&byte| byte != 0)) {
            tail.chunks_exact_mut(last.len()).for_each(|element| element.copy_from_slice(last));
        }
        Ok(tensor)
    }

    fn read_strings(&mut self, proto: &schema::Tensor, shape: &[usize]) -> Result<Tensor> {
        let count: usize = shape.iter().product();
        if !proto.tensor_content.is_empty() {
            let mut content = &proto.tensor_content[..];
            let lengths = read_lengths(&mut content, count)?;
            return split_strings(shape, content, &lengths);
        }
        let given = proto.string_val.iter().map(|string| &string[..]);
        ensure!(given.len() <= count, Format, "the values do not fit string{}", Dims(shape));
        let last = given.clone().next_back().unwrap_or_default();
        let repeats = count - given.len();
        self.spend(repeats.saturating_mul(DType::String.size() + last.len()), DType::String, shape)?;
        Tensor::collect_strings(shape, given.chain(std::iter::repeat_n(last, repeats)))
    }
}

/// Fails if values are listed in another field than the dtype's own.
fn check_fields(proto: &schema::Tensor, dtype: DType) -> Result<()> {
    let own = match dtype {
        DType::F16 | DType::BF16 => "half_val",
        DType::F32 => "float_val",
        DType::F64 => "double_val",
        DType::C64 => "scomplex_val",
        DType::C128 => "dcomplex_val",
        DType::I64 => "int64_val",
        DType::U32 => "uint32_val",
        DType::U64 => "uint64_val",
        DType::Bool => "bool_val",
        DType::String => "string_val",
        _ => "int_val",
    };
    let counts = [
        ("half_val", proto.half_val.len()),
        ("float_val", proto.float_val.len()),
        ("double_val", proto.double_val.len()),
        ("scomplex_val", proto.scomplex_val.len()),
        ("dcomplex_val", proto.dcomplex_val.len()),
        ("int_val", proto.int_val.len()),
        ("int64_val", proto.int64_val.len()),
        ("uint32_val", proto.uint32_val.len()),
        ("uint64_val", proto.uint64_val.len()),
        ("bool_val", proto.bool_val.len()),
        ("string_val", proto.string_val.len()),
        ("float8_val", proto.float8_val.len()),
        ("resource_handle_val", proto.resource_handle_val.len()),
        ("variant_val", proto.variant_val.len()),
    ];
    match counts.into_iter().find(|&(field, count)| count > 0 && field != own) {
        Some((field, _)) => bail!(Format, "the values in \"{field}\" are not of type {dtype}, which uses \"{own}\""),
        None => Ok(()),
    }
}

/// Takes `count` varints from the front of `bytes`.
pub fn read_lengths(bytes: &mut &[u8], count: usize) -> Result<Vec<usize>> {
    (0..count).map(|_| read_length(bytes)).collect()
}

/// Takes a varint from the front of `bytes`.
pub fn read_length(bytes: &mut &[u8]) -> Result<usize> {
    prost::decode_length_delimiter(bytes).map_err(|_| error!(Format, "it is damaged: a length is cut short"))
}

/// Appends a varint.
pub fn write_length(bytes: &mut Vec<u8>, length: usize) {
    prost::encode_length_delimiter(length, bytes).expect("a vector grows as needed");
}

/// Cuts all of `bytes` into a tensor of strings.
pub fn split_strings(shape: &[usize], bytes: &[u8], lengths: &[usize]) -> Result<Tensor> {
    let total = lengths.iter().try_fold(0usize, |total, &length| total.checked_add(length));
    ensure!(total == Some(bytes.len()), Format, "it is damaged: the strings are not as long as it says");
    Tensor::collect_strings(shape, lengths.iter().scan(bytes, |rest, &length| rest.split_off(..length)))
}
