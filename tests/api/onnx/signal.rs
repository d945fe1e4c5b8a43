//! Fourier transforms and filter banks.

use graphstate::ErrorKind;
use graphstate::graph::Attrs;

use super::model::run_node;
use crate::support::{assert_close, assert_fails, tensor};

#[test]
fn dft_length_pads_the_signal_with_zeros() {
    let inputs = [tensor(&[1, 2, 1], &[1.0f64, 2.0]), tensor(&[], &[4i64])];
    let y = run_node(20, "y = DFT(x, n)", Attrs::new().with("onesided", 1i64), &inputs).unwrap();
    assert_close(&y[0], &tensor(&[1, 3, 2], &[3.0f64, 0.0, 1.0, -2.0, -1.0, 0.0]), 1e-12);
}

#[test]
fn frames_of_a_complex_signal_are_windowed() {
    let signal = tensor(&[1, 3, 2], &[1.0f32, 0.0, 0.0, 1.0, 2.0, 0.0]);
    let inputs = [signal, tensor(&[], &[1i64]), tensor(&[2], &[1.0f32, 2.0])];
    let y = run_node(17, "y = STFT(x, step, w)", Attrs::new().with("onesided", 0i64), &inputs).unwrap();
    assert_close(&y[0], &tensor(&[1, 2, 2, 2], &[1.0f32, 2.0, 1.0, -2.0, 4.0, 1.0, -4.0, 1.0]), 1e-6);
}

#[test]
fn a_signal_shorter_than_a_frame_has_no_frames_and_a_step_of_zero_is_refused() {
    let stft = |step: i64| {
        let inputs = [tensor(&[1, 2], &[1.0f32, 2.0]), tensor(&[], &[step]), tensor(&[], &[4i64])];
        run_node(17, "y = STFT(x, step, , n)", Attrs::new(), &inputs)
    };
    assert_eq!(stft(1).unwrap()[0].shape(), [1, 0, 3, 2]);
    assert_fails(stft(0), ErrorKind::InvalidArgument, "frame_step");
}

#[test]
fn mel_bands_past_half_the_rate_are_refused() {
    let [bands, len, rate] = [8i64, 16, 8000].map(|count| tensor(&[], &[count]));
    let inputs = [bands, len, rate, tensor(&[], &[0.0f32]), tensor(&[], &[16000.0f32])];
    let result = run_node(17, "y = MelWeightMatrix(m, n, r, low, high)", Attrs::new(), &inputs);
    assert_fails(result, ErrorKind::InvalidArgument, "upper_edge_hertz");
}
