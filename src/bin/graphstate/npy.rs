//! NumPy's `.npy` files.

use std::path::Path;

use graphstate::{DType, Tensor, TensorView, formats};
use npyz::{Endianness, NpyHeader, Order, WriterBuilder};

use crate::{Result, text};

/// Each dtype, with NumPy's letter for its kind.
const KINDS: [(&str, &[DType]); 5] = [
    ("b", &[DType::Bool]),
    ("i", &[DType::I8, DType::I16, DType::I32, DType::I64]),
    ("u", &[DType::U8, DType::U16, DType::U32, DType::U64]),
    ("f", &[DType::F16, DType::F32, DType::F64]),
    ("c", &[DType::C64, DType::C128]),
];

/// Reads an array in either order of axes and of bytes.
pub fn read(path: &Path) -> Result<Tensor> {
    let tensor = std::fs::read(path).map_err(Into::into).and_then(decode);
    tensor.map_err(|cause| format!("\"{}\": {cause}", path.display()).into())
}

/// Respells what NumPy reads and `npyz` does not: the `1L` of Python 2, and `=` for the machine's byte order.
fn modernise_header(file: &mut [u8]) -> Option<()> {
    let header = match file {
        [0x93, b'N', b'U', b'M', b'P', b'Y', 1, _, a, b, rest @ ..] => {
            rest.get_mut(..u16::from_le_bytes([*a, *b]).into())
        }
        [0x93, b'N', b'U', b'M', b'P', b'Y', _, _, a, b, c, d, rest @ ..] => {
            rest.get_mut(..u32::from_le_bytes([*a, *b, *c, *d]) as usize)
        }
        _ => None,
    }?;
    for at in 1..header.len() {
        match header[at] {
            b'L' if header[at - 1].is_ascii_digit() => header[at] = b' ',
            b'=' => header[at] = if cfg!(target_endian = "little") { b'<' } else { b'>' },
            _ => {}
        }
    }
    Some(())
}

fn decode(mut file: Vec<u8>) -> Result<Tensor> {
    if file.starts_with(b"version https://git-lfs") {
        return Err("it is a Git LFS pointer, not the array itself; fetch that with `git lfs pull`".into());
    }
    if file.starts_with(b"PK") {
        return Err("it is a .npz archive; save the one array with numpy.save".into());
    }
    modernise_header(&mut file);
    let mut file = &file[..];
    let header = NpyHeader::from_reader(&mut file).map_err(|cause| format!("it is not a .npy file ({cause})"))?;
    let unsupported = || match &*header.dtype().descr() {
        "'|O'" => "it holds Python objects; save strings with astype(str) or astype(bytes)".into(),
        other => format!("its dtype, {other}, is no number, bool or string"),
    };
    let npyz::DType::Plain(kind) = header.dtype() else { return Err(unsupported().into()) };
    let count = kind.size_field() as usize;
    // The bytes of an element, and of each part of it that has a byte order.
    let (dtype, size, part) = match kind.type_char().to_str() {
        "S" => (DType::String, count, 1),
        "U" => (DType::String, count.saturating_mul(size_of::<char>()), size_of::<char>()),
        letter => {
            let dtypes = KINDS.iter().filter(|(own, _)| *own == letter).flat_map(|(_, dtypes)| *dtypes);
            let dtype = dtypes.copied().find(|dtype| dtype.size() == count).ok_or_else(unsupported)?;
            (dtype, count, dtype.real().size())
        }
    };

    let shape = Vec::from_iter(header.shape().iter().map(|&size| size as usize));
    if shape.iter().try_fold(size, |bytes, &size| bytes.checked_mul(size)) != Some(file.len()) {
        return Err(
            format!("its {} bytes of data do not make {dtype} {shape:?}; it may be cut short", file.len()).into()
        );
    }
    // Words give the bytes the alignment of any dtype.
    let mut words = vec![0u64; file.len().div_ceil(size_of::<u64>())];
    let bytes = &mut bytemuck::cast_slice_mut::<_, u8>(&mut words)[..file.len()];
    if header.order() == Order::C || file.is_empty() {
        bytes.copy_from_slice(file);
    } else {
        for (position, element) in bytes.chunks_exact_mut(size).enumerate() {
            let mut rest = position;
            let mut from = 0;
            for (&len, &stride) in shape.iter().zip(header.strides()).rev() {
                from += rest % len * stride as usize;
                rest /= len;
            }
            element.copy_from_slice(&file[from * size..][..size]);
        }
    }
    if ![Endianness::of_machine(), Endianness::Irrelevant].contains(&kind.endianness()) {
        bytes.chunks_exact_mut(part).for_each(<[u8]>::reverse);
    }
    if dtype == DType::String {
        return text::from_padded(&shape, bytes, size, part);
    }
    Ok(TensorView::from_bytes(dtype, &shape, bytes)?.to_tensor()?)
}

/// The tensor as `dtype`, if one of the two is bfloat16, which NumPy lacks, and the other the float32 that stands for it.
pub fn standing_for(view: TensorView<'_>, dtype: DType) -> Result<Option<Tensor>> {
    if !matches!((view.dtype(), dtype), (DType::BF16, DType::F32) | (DType::F32, DType::BF16)) {
        return Ok(None);
    }
    Ok(Some(Tensor::from_f64s(dtype, view.shape(), &view.to_f64s()?)?))
}

/// Writes a file, which is replaced in one step.
pub fn write(path: &Path, view: TensorView<'_>) -> Result {
    if let Some(wide) = standing_for(view, DType::F32)? {
        return write(path, wide.view());
    }
    let dtype = view.dtype();
    let padded = view.strings().ok().map(text::to_padded).transpose()?;
    let (kind, data) = match &padded {
        Some((size, elements)) => (format!("|S{size}"), &elements[..]),
        None => {
            let (letter, _) =
                KINDS.iter().find(|(_, dtypes)| dtypes.contains(&dtype)).ok_or(format!("NumPy has no {dtype}"))?;
            let order = if dtype.size() == 1 { Endianness::Irrelevant } else { Endianness::of_machine() };
            (format!("{order}{letter}{}", dtype.size()), view.bytes())
        }
    };
    let kind = npyz::DType::Plain(kind.parse()?);
    let shape: Vec<u64> = view.shape().iter().map(|&size| size as u64).collect();
    let mut file =
        npyz::WriteOptions::new_header_only().dtype(kind).shape(&shape).writer(Vec::new()).write_header_only()?;
    file.extend_from_slice(data);
    Ok(formats::write_file(path, &file)?)
}
