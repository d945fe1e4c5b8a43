//! Spectrograms and mel-frequency cepstral coefficients.

use std::f64::consts::{PI, TAU};

use rustfft::FftDirection;

use super::fourier::framed;
use super::transform::Transform;
use crate::shared::axes_of;
use crate::{Call, OpDef, op};
use base::error::{Result, ensure};
use base::limits::Table;
use base::tensor::{DType, Tensor};
use ir::{Builder, Kernel, Val};
use kernels::Func;

pub const OPS: &[OpDef] = &[
    op(
        "AudioSpectrogram(input: float32) -> (spectrogram: float32) {window_size, stride, magnitude_squared=false}",
        spectrogram,
    ),
    op(
        "Mfcc(spectrogram: float32, sample_rate: int32) -> (output: float32) {upper_frequency_limit=4000.0, \
         lower_frequency_limit=20.0, filterbank_channel_count=40, dct_coefficient_count=13}",
        mfcc,
    ),
];

/// An attribute that is a count of at least `least`.
fn count(call: &Call<'_>, name: &str, least: i64) -> Result<usize> {
    let value = call.int(name)?;
    ensure!((least..=i32::MAX.into()).contains(&value), InvalidArgument, "{name} {value} is not in {least} to 2^31");
    Ok(value as usize)
}

pub const HANN: [f64; 2] = [0.5, -0.5];

/// A sample of the window that has these weights for the cosines of 0, 1, 2 and so on turns in a `period`.
pub fn cosine_window(weights: &[f64], at: usize, period: usize) -> f64 {
    let angle = TAU * at as f64 / period as f64;
    weights.iter().enumerate().map(|(turns, weight)| weight * (turns as f64 * angle).cos()).sum()
}

fn spectrogram(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let [_, channels] = axes_of(b, call[0], "the audio")?;
    ensure!(b.dtype(call[0]) == DType::F32, DType, "the audio is float32, not {}", b.dtype(call[0]));
    let size = count(call, "window_size", 2)?;
    let stride = count(call, "stride", 1)?;
    let len = size.next_power_of_two();
    let x = b.transpose(call[0], &[1, 0])?;
    let frames = framed(b, x, 1, size, stride)?;
    let bins = len / 2 + 1;
    let shape = [channels, b.size(frames, 1), bins.into()];
    let squared = call.flag("magnitude_squared")?;
    if b.is_empty(frames) {
        return b.full(DType::F32, &shape, 0.0);
    }
    let transform = Transform::new(len, true, FftDirection::Forward)?;
    let hann = Table::of((0..size).map(|at| cosine_window(&HANN, at, size)))?;
    let kernel = transform.kernel::<f32>(
        bins,
        move |x, number, row| {
            let frame = x[number * size..].iter().zip(&*hann);
            row.iter_mut().zip(frame).for_each(|(to, (&x, weight))| *to = f64::from(x) * weight);
            row[size..].fill(0.0);
        },
        |bins, out| out.iter_mut().zip(bins.as_chunks().0).for_each(|(to, [re, im])| *to = (re * re + im * im) as f32),
    );
    let power = b.kernel1(kernel.separately([0, 1]), &[frames], DType::F32, &shape)?;
    if squared { Ok(power) } else { b.map(Func::Sqrt, &[power]) }
}

pub fn mel(hertz: f64) -> f64 {
    1127.0 * (hertz / 700.0).ln_1p()
}

pub fn hertz(mel: f64) -> f64 {
    700.0 * (mel / 1127.0).exp_m1()
}

/// The `[bins, bands]` weights of triangular filters that are evenly spaced on the mel scale. It is a constant if the
/// sample rate is.
fn filterbank(b: &mut Builder, call: &Call<'_>, bins: usize, bands: usize) -> Result<Val> {
    let (low, high) = (call.float("lower_frequency_limit")?, call.float("upper_frequency_limit")?);
    ensure!(0.0 <= low && low < high, InvalidArgument, "the frequency limits {low} and {high} are no range");
    let bottom = mel(low);
    let spacing = (mel(high) - mel(low)) / (bands + 1) as f64;
    let kernel = Kernel::new(move |io| {
        let rate = io.input::<i32>(0)?[0];
        let weights = io.output::<f32>()?;
        let step = 0.5 * f64::from(rate) / (bins - 1) as f64;
        let (first, last) = ((1.5 + low / step) as usize, (high / step) as usize);
        ensure!(rate > 0 && last < bins, Failed, "upper_frequency_limit {high} is past half the sample rate {rate}");
        weights.fill(0.0);
        for (bin, weights) in weights.chunks_exact_mut(bands).enumerate().take(last + 1).skip(first) {
            // Band `n` peaks at position `n + 1`.
            let position = (mel(bin as f64 * step) - bottom) / spacing;
            let rising = (position as usize).min(bands);
            for (band, weight) in weights.iter_mut().enumerate().take(rising + 1).skip(rising.saturating_sub(1)) {
                *weight = (1.0 - (position - (band + 1) as f64).abs()).max(0.0) as f32;
            }
        }
        Ok(())
    });
    let rate = b.reshape(call[1], &[])?;
    b.kernel1(kernel, &[rate], DType::F32, &[bins, bands])
}

/// The first `coefficients` columns of the discrete cosine transform.
fn cosines(bands: usize, coefficients: usize) -> Result<Tensor> {
    let mut matrix = Tensor::zeros(DType::F32, &[bands, coefficients])?;
    let norm = (2.0 / bands as f64).sqrt();
    for (at, entry) in matrix.values_mut()?.iter_mut().enumerate() {
        let (band, order) = ((at / coefficients) as f64, (at % coefficients) as f64);
        *entry = (norm * (order * PI * (band + 0.5) / bands as f64).cos()) as f32;
    }
    Ok(matrix)
}

fn mfcc(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    const LEAST_ENERGY: f64 = 1e-12;
    let bins = axes_of::<3>(b, call[0], "the spectrogram")?[2].number();
    let (bands, coefficients) = (count(call, "filterbank_channel_count", 1)?, count(call, "dct_coefficient_count", 1)?);
    ensure!(bins >= 2, Shape, "the spectrogram must have at least two frequencies");
    ensure!(coefficients <= bands, InvalidArgument, "dct_coefficient_count is past filterbank_channel_count");
    let magnitudes = b.map(Func::Sqrt, &[call[0]])?;
    let filters = filterbank(b, call, bins, bands)?;
    let energies = b.matmul(magnitudes, filters)?;
    let energies = b.with(Func::Maximum, energies, LEAST_ENERGY)?;
    let logarithms = b.map(Func::Log, &[energies])?;
    let cosines = b.constant(cosines(bands, coefficients)?);
    b.matmul(logarithms, cosines)
}
