//! Fourier transforms, windows and filter banks. A signal's last axis has its real part, and perhaps an imaginary one.

use rustfft::FftDirection::{self, Forward, Inverse};

use super::{Row, op};
use crate::Call;
use crate::shared::{as_float, axes_of, expect_shape, joined};
use crate::signal::audio::{HANN, cosine_window, hertz, mel};
use crate::signal::fourier::{along, framed};
use base::error::{Result, bail, ensure};
use base::tensor::{self, DType, Tensor};
use ir::{Builder, Val};

pub const OPS: &[Row] = &[
    op("DFT@17-19(input, #dft_length?) -> (output) {axis=1, inverse=0, onesided=0}", |b, c| dft(b, c, c.int("axis")?)),
    op("DFT@20(input, #dft_length?, #axis?) -> (output) {inverse=0, onesided=0}", |b, c| {
        let axis = c.optional(2).map_or(Ok(-2), |axis| b.int(axis))?;
        dft(b, c, axis)
    }),
    op("STFT@17(signal, #frame_step, window?, #frame_length?) -> (output) {onesided=1}", stft),
    op("HannWindow@17(#size) -> (output) {output_datatype=1, periodic=1}", |b, c| window(b, c, &HANN)),
    op("HammingWindow@17-28(#size) -> (output) {output_datatype=1, periodic=1}", |b, c| {
        window(b, c, &[25.0 / 46.0, -21.0 / 46.0])
    }),
    op("HammingWindow@29(#size) -> (output) {alpha=0.54, beta=0.46, output_datatype=1, periodic=1}", |b, c| {
        window(b, c, &[c.float("alpha")?, -c.float("beta")?])
    }),
    op("BlackmanWindow@17(#size) -> (output) {output_datatype=1, periodic=1}", |b, c| {
        window(b, c, &[0.42, -0.5, 0.08])
    }),
    op(
        "MelWeightMatrix@17(#num_mel_bins, #dft_length, #sample_rate, #lower_edge_hertz, #upper_edge_hertz) \
         -> (output) {output_datatype=1}",
        mel_weights,
    ),
];

/// An input that is one count of at least `least`.
fn count(b: &mut Builder, x: Val, what: &str, least: i64) -> Result<usize> {
    let value = b.int(x)?;
    ensure!(value >= least, InvalidArgument, "{what} {value} is less than {least}");
    Ok(value as usize)
}

/// The node's signal as float32 or float64.
fn samples(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    ensure!(b.dtype(call[0]).is_float(), DType, "a signal holds floats, not {}", b.dtype(call[0]));
    as_float(b, call[0])
}

/// The transform of `len` points along an axis of a signal of float32 or float64.
fn transform(b: &mut Builder, x: Val, axis: usize, len: usize, direction: FftDirection, onesided: bool) -> Result<Val> {
    let shape = b.sizes(x);
    let real = b.dtype(x);
    let complex = if real == DType::F32 { DType::C64 } else { DType::C128 };
    let sizes = &shape[..shape.len() - 1];
    let parts = shape[shape.len() - 1].number();
    let halves = onesided && (direction == Inverse || parts == 1);
    let x = match parts {
        1 => b.reshape(x, sizes)?,
        2 => b.bitcast(x, complex, sizes)?,
        _ => bail!(Shape, "a signal's last axis has size 1 or 2, not {parts}"),
    };
    let x = if halves && direction == Forward { x } else { b.cast(x, complex)? };
    let mut y = along(b, x, axis, len, halves, direction)?;
    if onesided && !halves {
        y = b.slice(y, axis, 0, len / 2 + 1)?;
    }
    if b.dtype(y) == real {
        return b.expand(y, sizes.len());
    }
    b.bitcast(y, real, &joined(&[&b.sizes(y), &[2.into()]]))
}

fn dft(b: &mut Builder, call: &Call<'_>, axis: i64) -> Result<Val> {
    let x = samples(b, call)?;
    let axis = tensor::axis(axis, b.rank(x))?;
    ensure!(axis + 1 < b.rank(x), InvalidArgument, "axis {axis} holds the real and imaginary parts");
    let direction = if call.is_set("inverse")? { Inverse } else { Forward };
    let onesided = call.is_set("onesided")?;
    let len = match call.optional(1) {
        Some(len) => count(b, len, "dft_length", 1)?,
        None if onesided && direction == Inverse => 2 * b.size(x, axis).number().saturating_sub(1),
        None => b.size(x, axis).number(),
    };
    ensure!(len > 0, Shape, "the transform has no points");
    let y = transform(b, x, axis, len, direction, onesided)?;
    b.round_lazily(y, b.dtype(call[0]))
}

fn stft(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let x = samples(b, call)?;
    // Exporters leave out the last axis of a real signal.
    let x = if b.rank(x) == 2 { b.expand(x, 2)? } else { x };
    let [_, total, _] = axes_of(b, x, "the signal")?;
    let step = count(b, call[1], "frame_step", 1)?;
    let len = match (call.optional(3), call.optional(2)) {
        (Some(len), _) => count(b, len, "frame_length", 1)?,
        (None, Some(window)) => b.len(window),
        (None, None) => total.number(),
    };
    ensure!(len > 0, Shape, "a frame has no samples");
    let mut x = framed(b, x, 1, len, step)?;
    if let Some(window) = call.optional(2) {
        expect_shape(b, window, "the window", &[len])?;
        let window = b.cast(window, b.dtype(x))?;
        let window = b.expand(window, 1)?;
        x = b.mul(x, window)?;
    }
    let y = transform(b, x, 2, len, Forward, call.is_set("onesided")?)?;
    b.round_lazily(y, b.dtype(call[0]))
}

fn window(b: &mut Builder, call: &Call<'_>, weights: &[f64]) -> Result<Val> {
    let size = count(b, call[0], "size", 0)?;
    let period = if call.is_set("periodic")? { size } else { size.saturating_sub(1) };
    let mut window = Tensor::zeros(DType::F64, &[size])?;
    for (at, sample) in window.values_mut()?.iter_mut().enumerate() {
        *sample = cosine_window(weights, at, period);
    }
    let window = b.constant(window);
    b.cast(window, call.onnx_dtype("output_datatype")?)
}

fn frequency(b: &mut Builder, x: Val) -> Result<f64> {
    ensure!(b.len(x) == 1, Shape, "expected one frequency, not {}", b.len(x));
    Ok(b.tensor(x)?.view().to_f64s()?[0])
}

/// Triangles whose corners are evenly spaced on the mel scale, and then moved down to whole bins.
fn mel_weights(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let bands = count(b, call[0], "num_mel_bins", 0)?;
    let len = count(b, call[1], "dft_length", 1)?;
    let rate = count(b, call[2], "sample_rate", 1)?;
    let low = frequency(b, call[3])?;
    let high = frequency(b, call[4])?;
    ensure!(0.0 <= low && low <= high, InvalidArgument, "the edges {low} and {high} are no range of frequencies");
    let bins = len / 2 + 1;
    let spacing = (mel(high) - mel(low)) / (bands + 2) as f64;
    let corner = |number: usize| ((len + 1) as f64 * hertz(mel(low) + number as f64 * spacing) / rate as f64) as usize;
    let fits = high.is_finite() && corner(bands) < bins && corner(bands + 1) <= bins;
    ensure!(fits, InvalidArgument, "upper_edge_hertz {high} is past half the sample rate {rate}");
    let mut matrix = Tensor::zeros(DType::F64, &[bins, bands])?;
    let weights = matrix.values_mut::<f64>()?;
    for band in 0..bands {
        let [left, peak, right] = [band, band + 1, band + 2].map(corner);
        for bin in left..peak {
            weights[bin * bands + band] = (bin - left) as f64 / (peak - left) as f64;
        }
        weights[peak * bands + band] = 1.0;
        for bin in peak..right {
            weights[bin * bands + band] = (right - bin) as f64 / (right - peak) as f64;
        }
    }
    let matrix = b.constant(matrix);
    b.cast(matrix, call.onnx_dtype("output_datatype")?)
}
