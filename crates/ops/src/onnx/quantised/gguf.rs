//! The block formats of GGUF files, but for those that need a codebook of vectors.

use half::f16;

use crate::Call;
use base::error::{Result, bail, ensure};
use base::tensor::{DType, Dims, Shape, byte_size};
use ir::{Builder, Kernel, Val};

/// A name, the elements and the bytes of a block, and the element at a position of a block.
type BlockFormat = (&'static str, usize, usize, fn(&[u8], usize) -> f32);

const FORMATS: &[BlockFormat] = &[
    ("q1_0", 128, 18, |x, i| half(x, 0) * (2.0 * field(&x[2..], 1, 1, i) - 1.0)),
    ("q2_0", 64, 18, |x, i| half(x, 0) * (field(&x[2..], 2, 1, i) - 1.0)),
    ("q4_0", 32, 18, |x, i| half(x, 0) * (field(&x[2..], 4, 16, i) - 8.0)),
    ("q4_1", 32, 20, |x, i| half(x, 0) * field(&x[4..], 4, 16, i) + half(x, 2)),
    ("q5_0", 32, 22, |x, i| half(x, 0) * (five_bits(&x[2..], i) - 16.0)),
    ("q5_1", 32, 24, |x, i| half(x, 0) * five_bits(&x[4..], i) + half(x, 2)),
    ("q8_0", 32, 34, |x, i| half(x, 0) * signed(x[2 + i])),
    ("q8_1", 32, 36, |x, i| half(x, 0) * signed(x[4 + i])),
    ("q2_k", 256, 84, |x, i| {
        let pair = &x[i / 16..];
        half(x, 80) * field(pair, 4, 1, 0) * field(&x[16..], 2, 32, i) - half(x, 82) * field(pair, 4, 1, 1)
    }),
    ("q3_k", 256, 110, |x, i| {
        let scale = field(&x[96..], 4, 8, i / 16) + 16.0 * field(&x[104..], 2, 4, i / 16) - 32.0;
        half(x, 108) * scale * (field(&x[32..], 2, 32, i) + 4.0 * field(x, 1, 32, i) - 4.0)
    }),
    ("q4_k", 256, 144, |x, i| on_six_bit_grid(x, i, field(&x[16..], 4, 32, i))),
    ("q5_k", 256, 176, |x, i| on_six_bit_grid(x, i, field(&x[48..], 4, 32, i) + 16.0 * field(&x[16..], 1, 32, i))),
    ("q6_k", 256, 210, |x, i| {
        half(x, 208) * signed(x[192 + i / 16]) * (field(x, 4, 64, i) + 16.0 * field(&x[128..], 2, 32, i) - 32.0)
    }),
    ("q8_k", 256, 292, |x, i| f32::from_le_bytes([x[0], x[1], x[2], x[3]]) * signed(x[4 + i])),
    ("iq4_nl", 32, 18, |x, i| half(x, 0) * uneven(field(&x[2..], 4, 16, i))),
    ("iq4_xs", 256, 136, |x, i| {
        let scale = field(&x[4..], 4, 1, i / 32) + 16.0 * field(&x[2..], 2, 1, i / 32) - 32.0;
        half(x, 0) * scale * uneven(field(&x[8..], 4, 16, i))
    }),
    ("tq1_0", 256, 54, |x, i| half(x, 52) * (trit(x, i) - 1.0)),
    ("tq2_0", 256, 66, |x, i| half(x, 64) * (field(x, 2, 32, i) - 1.0)),
    ("mxfp4", 32, 17, |x, i| libm::ldexpf(float4(field(&x[1..], 4, 16, i)), i32::from(x[0]) - 127)),
    ("nvfp4", 64, 36, |x, i| float8(x[i / 16]) * float4(field(&x[4..], 4, 8, i))),
];

fn half(block: &[u8], at: usize) -> f32 {
    f16::from_le_bytes([block[at], block[at + 1]]).into()
}

fn signed(byte: u8) -> f32 {
    byte.cast_signed().into()
}

/// Field `i` of `bits` each. A run of `group` bytes has its first fields in the low bits of all, and so on upwards.
fn field(bytes: &[u8], bits: usize, group: usize, i: usize) -> f32 {
    let (plane, planes) = (i / group, 8 / bits);
    let byte = bytes[plane / planes * group + i % group];
    (byte >> (plane % planes * bits) & ((1 << bits) - 1)).into()
}

/// Four bytes of high bits, and then the low nibbles.
fn five_bits(bytes: &[u8], i: usize) -> f32 {
    16.0 * field(bytes, 1, 1, i) + field(&bytes[4..], 4, 16, i)
}

/// The value of a code in a block that has a scale and an offset, of six bits each, for every 32 elements.
fn on_six_bit_grid(block: &[u8], i: usize, code: f32) -> f32 {
    let six_bits = |which: usize| {
        let byte = block[4 + 4 * which + i / 32 % 4];
        if i < 128 {
            f32::from(byte & 63)
        } else {
            field(&block[8 + i / 32..], 4, 1, which) + f32::from(byte >> 6 << 4)
        }
    };
    half(block, 0) * six_bits(0) * code - half(block, 2) * six_bits(1)
}

/// One of sixteen levels that are closer together near zero.
fn uneven(code: f32) -> f32 {
    const LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
    LEVELS[code as usize].into()
}

/// Digit `i`, where each byte is a fraction in base three, in runs of 32, 16 and 4 bytes.
fn trit(block: &[u8], i: usize) -> f32 {
    let (start, group, i) = match i {
        ..160 => (0, 32, i),
        160..240 => (32, 16, i - 160),
        _ => (48, 4, i - 240),
    };
    let fraction = block[start + i % group].wrapping_mul(3u8.pow((i / group) as u32));
    ((u16::from(fraction) * 3) >> 8).into()
}

/// A sign, two bits of exponent and one of fraction.
fn float4(code: f32) -> f32 {
    let magnitude = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][code as usize % 8];
    if code > 8.0 { -magnitude } else { magnitude }
}

/// Four bits of exponent and three of fraction. The code for NaN counts as zero.
fn float8(code: u8) -> f32 {
    let (exponent, fraction) = (i32::from(code >> 3 & 15), f32::from(code & 7));
    match exponent {
        _ if code == 127 => 0.0,
        0 => libm::ldexpf(fraction, -9),
        _ => libm::ldexpf(8.0 + fraction, exponent - 10),
    }
}

pub fn dequantise_packed(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let name = c.text("format")?;
    let Some(&(_, elements, bytes, decode)) =
        FORMATS.iter().find(|format| name.strip_prefix("gguf:") == Some(format.0))
    else {
        bail!(Unsupported, "format \"{name}\" is not supported")
    };
    let dtype = c.onnx_dtype("output_dtype")?;
    ensure!(dtype.is_float(), DType, "attribute \"output_dtype\" is {dtype}, which is no float");
    let sizes = c.ints("shape")?;
    let Ok(shape) = sizes.iter().map(|&size| usize::try_from(size)).collect::<Result<Shape, _>>() else {
        bail!(InvalidArgument, "a size in {} is negative", Dims(&sizes))
    };
    let fills_blocks = shape.last().is_some_and(|size| size.is_multiple_of(elements));
    ensure!(fills_blocks, Shape, "the rows of {} are not whole blocks of {elements}", Dims(&shape));
    let blocks = byte_size(DType::U8, &shape)? / elements;
    let fits = b.dtype(c[0]) == DType::U8 && b.dims(c[0]) == [blocks * bytes];
    ensure!(fits, Shape, "x must be uint8[{}]", blocks * bytes);
    let kernel = Kernel::new(move |io| {
        let (packed, values) = (io.input::<u8>(0)?, io.output::<f32>()?);
        for (block, values) in packed.chunks_exact(bytes).zip(values.chunks_exact_mut(elements)) {
            values.iter_mut().enumerate().for_each(|(position, value)| *value = decode(block, position));
        }
        Ok(())
    });
    let values = b.kernel1(kernel, &[c[0]], DType::F32, &shape)?;
    b.cast(values, dtype)
}
