//! Base64, and strings whose bytes are numbers.

use crate::found::{finding, found};
use base64::Engine;
use base64::engine::{GeneralPurpose, general_purpose};

use crate::shared::joined;
use crate::strings::{expect_strings, for_each_row, map_strings};
use crate::{Call, OpDef, op};
use base::error::{Result, ensure, error};
use base::tensor::DType;
use ir::{Builder, Kernel, Ty, Val};

pub const OPS: &[OpDef] = &[
    op("DecodeBase64(input: string) -> (output: string)", decode_base64),
    op("EncodeBase64(input: string) -> (output: string) {pad=false}", encode_base64),
    op("DecodeRaw(bytes: string) -> (output: out_type) {little_endian=true}", |b, c| decode_raw(b, c, None)),
    op(
        "DecodePaddedRaw(input_bytes: string, fixed_length: int32) -> (output: out_type) {little_endian=true}",
        |b, c| {
            let len = b.int(c[1])?;
            ensure!(len > 0, InvalidArgument, "fixed_length is {len}, and must be positive");
            decode_raw(b, c, Some(len as usize))
        },
    ),
];

fn decode_base64(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let config = general_purpose::NO_PAD_INDIFFERENT.with_decode_allow_trailing_bits(true);
    let engine = GeneralPurpose::new(&base64::alphabet::URL_SAFE, config);
    map_strings(b, c[0], move |string, text| {
        let room = base64::decoded_len_estimate(string.len());
        let len = engine.decode_slice(string, text.extend(room)?);
        text.retract(room - len.map_err(|cause| error!(Failed, "it is not web-safe Base64, with - and _: {cause}"))?);
        Ok(text.finish())
    })
}

fn encode_base64(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let engine = if c.flag("pad")? { general_purpose::URL_SAFE } else { general_purpose::URL_SAFE_NO_PAD };
    map_strings(b, c[0], move |string, text| {
        let room = 4 * string.len().div_ceil(3);
        let len = engine.encode_slice(string, text.extend(room)?);
        text.retract(room - len.map_err(|cause| error!(Internal, "{cause}"))?);
        Ok(text.finish())
    })
}

/// With a `fixed` length, each string is cut or filled with zeros to that.
fn decode_raw(b: &mut Builder, c: &Call<'_>, fixed: Option<usize>) -> Result<Val> {
    expect_strings(b, c[0])?;
    let dtype = c.dtype("out_type")?;
    ensure!(dtype.is_numeric(), DType, "bytes cannot be read as {dtype}");
    let is_swapped = !c.flag("little_endian")?;
    let kernel = Kernel::new(move |io| {
        let strings = io.strings(0)?;
        let len = fixed.or(strings.first().map(|first| first.len())).unwrap_or(0);
        ensure!(len.is_multiple_of(dtype.size()), Failed, "{len} bytes are no whole count of {dtype}");
        let out = io.sized_output::<u8>(dtype, &joined(&[io.view(0)?.shape(), &[len / dtype.size()]]))?;
        for_each_row(io, strings.len(), |row, _| {
            let own = strings[row].len();
            ensure!(fixed.is_some() || own == len, Failed, "it has {own} bytes, and the first has {len}");
            let (copy, rest) = out[row * len..][..len].split_at_mut(own.min(len));
            copy.copy_from_slice(&strings[row][..own.min(len)]);
            rest.fill(0);
            Ok(())
        })?;
        if dtype == DType::Bool {
            out.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        } else if is_swapped {
            out.chunks_exact_mut(dtype.real().size()).for_each(<[u8]>::reverse);
        }
        Ok(())
    });
    let ty =
        Ty::tensor(dtype, &joined(&[&b.sizes(c[0]), &[fixed.map_or(found(0), |len| (len / dtype.size()).into())]]));
    Ok(finding(b, kernel, &[c[0]], &[ty], &[])?[0])
}
