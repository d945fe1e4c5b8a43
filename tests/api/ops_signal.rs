//! Fourier transforms and audio features.

use graphstate::ErrorKind;
use graphstate::graph::Attrs;
use graphstate::tensor::{Complex32, DType};

use crate::ops_nn::{first, floats, random, sizes};
use crate::support::{assert_close, run_op, tensor};

#[test]
fn a_real_signal_is_cut_or_padded_to_the_length() {
    let x = floats(&[3], &[1.0, 2.0, 3.0]);
    for (len, want) in [(4, &[(6.0, 0.0), (-2.0, -2.0), (2.0, 0.0)][..]), (2, &[(3.0, 0.0), (-1.0, 0.0)])] {
        let want: Vec<_> = want.iter().map(|&(re, im)| Complex32::new(re, im)).collect();
        assert_close(&first("RFFT", &Attrs::new(), &[&x, &sizes(&[len])]), &tensor(&[want.len()], &want), 1e-6);
    }
}

#[test]
fn inverse_transforms_give_the_signal_back() {
    let (rng, none) = (&mut fastrand::Rng::with_seed(1), Attrs::new());
    for (suffix, shape) in [("", &[2, 1][..]), ("", &[2, 97]), ("2D", &[2, 3, 8]), ("3D", &[2, 4, 3, 5])] {
        for (dtype, tolerance) in [(DType::F32, 1e-5), (DType::F64, 1e-12)] {
            let (x, lengths) = (random(rng, dtype, shape), sizes(&shape[1..]));
            let half = first(&format!("RFFT{suffix}"), &none, &[&x, &lengths]);
            assert_close(&first(&format!("IRFFT{suffix}"), &none, &[&half, &lengths]), &x, tolerance);
            let twice = first(&format!("FFT{suffix}"), &none, &[&half]);
            assert_close(&first(&format!("IFFT{suffix}"), &none, &[&twice]), &half, tolerance);
        }
    }
}

#[test]
fn a_transform_past_the_limit_is_refused() {
    let error = run_op("RFFT", Attrs::new(), &[floats(&[1], &[1.0]), sizes(&[1 << 30])]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Limit);
}

#[test]
fn a_spectrogram_has_whole_frames_of_each_channel() {
    let attrs = Attrs::new().with("window_size", 4).with("stride", 3);
    let y = first("AudioSpectrogram", &attrs, &[&floats(&[6, 2], &[1.0, -3.0].repeat(6))]);
    assert_close(&y, &floats(&[2, 1, 3], &[2.0, 1.0, 0.0, 6.0, 3.0, 0.0]), 1e-6);
    assert_eq!(first("AudioSpectrogram", &attrs, &[&floats(&[3, 1], &[0.0; 3])]).shape(), [1, 0, 3]);
}

#[test]
fn silence_has_the_floor_as_its_first_coefficient() {
    let (attrs, silence) = (Attrs::new().with("dct_coefficient_count", 2), floats(&[1, 1, 129], &[0.0; 129]));
    let want = floats(&[1, 1, 2], &[80f32.sqrt() * 1e-12f32.ln(), 0.0]);
    assert_close(&first("Mfcc", &attrs, &[&silence, &tensor(&[], &[16000])]), &want, 1e-4);
    assert_eq!(run_op("Mfcc", attrs, &[silence, tensor(&[], &[4000])]).unwrap_err().kind(), ErrorKind::Failed);
}
