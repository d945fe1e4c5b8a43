//! The ops that ONNX Runtime's optimiser and quantiser leave in files.

use graphstate::ErrorKind;
use graphstate::graph::Attrs;

use super::model::run_node;
use crate::support::{assert_close, assert_fails, tensor};

#[test]
fn each_member_of_a_batch_appends_to_its_own_part_of_a_cache() {
    let (new_zeros, old_zeros) = (tensor(&[2, 1, 1], &[0f32; 2]), tensor(&[2, 1, 4, 1], &[0f32; 8]));
    let past = tensor(&[2, 1, 4, 1], &[1f32, 2.0, 9.0, 9.0, 4.0, 9.0, 9.0, 9.0]);
    let run = |last: [i32; 2], attrs: Attrs| {
        let new = tensor(&[2, 1, 1], &[6f32, 8.0]);
        let inputs = [
            new_zeros.clone(),
            new_zeros.clone(),
            new,
            old_zeros.clone(),
            past.clone(),
            tensor(&[2], &last),
            tensor(&[], &[3]),
        ];
        let line = "y, keys, values = com.microsoft.GroupQueryAttention(q, k, v, past_k, past_v, last, total)";
        run_node(17, line, attrs.with("num_heads", 1i64).with("kv_num_heads", 1i64), &inputs)
    };
    let results = run([2, 1], Attrs::new()).unwrap();
    assert_close(&results[0], &tensor(&[2, 1, 1], &[3f32, 6.0]), 1e-6);
    assert_eq!(results[2], tensor(&[2, 1, 4, 1], &[1f32, 2.0, 6.0, 0.0, 4.0, 8.0, 0.0, 0.0]));
    let windowed = run([2, 1], Attrs::new().with("local_window_size", 2i64)).unwrap();
    assert_close(&windowed[0], &tensor(&[2, 1, 1], &[4f32, 6.0]), 1e-6);
    assert_fails(run([2, 4], Attrs::new()), ErrorKind::Failed, "does not fit the cache");
    let refused = run([2, 1], Attrs::new().with("sliding_window_cache", 1i64));
    assert_fails(refused, ErrorKind::Unsupported, "sliding_window_cache");
}

#[test]
fn codes_of_two_bits_start_in_the_low_bits_and_centre_on_two() {
    let attrs = Attrs::new().with("K", 3i64).with("N", 1i64).with("bits", 2i64).with("block_size", 16i64);
    let mut inputs = vec![
        tensor(&[1, 3], &[1f32, 10.0, 100.0]),
        tensor(&[1, 1, 4], &[0b11_01_00u8, 0, 0, 0]),
        tensor(&[1], &[0.5f32]),
    ];
    let results = run_node(17, "y = com.microsoft.MatMulNBits(a, b, scales)", attrs.clone(), &inputs).unwrap();
    assert_eq!(results[0], tensor(&[1, 1], &[44f32]));
    inputs.push(tensor(&[3], &[0; 3]));
    let refused = run_node(17, "y = com.microsoft.MatMulNBits(a, b, scales, , groups)", attrs, &inputs);
    assert_fails(refused, ErrorKind::Unsupported, "g_idx");
}

#[test]
fn a_quantised_pool_may_have_its_channels_last() {
    let image = tensor(&[1, 2, 2], &[10u8, 200, 14, 250]);
    let inputs = [image, tensor(&[], &[1f32]), tensor(&[], &[10u8]), tensor(&[], &[0.5f32]), tensor(&[], &[1u8])];
    let line = "y = com.microsoft.QLinearGlobalAveragePool(x, x_scale, x_zero, y_scale, y_zero)";
    let results = run_node(13, line, Attrs::new().with("channels_last", 1i64), &inputs).unwrap();
    assert_eq!(results[0], tensor(&[1, 1, 2], &[5u8, 255]));
}

#[test]
fn a_fused_activation_is_applied_or_refused_by_name() {
    let inputs = [tensor(&[1, 1], &[2f32]), tensor(&[1, 2], &[-4f32, 4.0])];
    let run = |name: &str| {
        let attrs = Attrs::new().with("activation", name).with("activation_alpha", 0.25f32);
        run_node(13, "y = com.microsoft.FusedGemm(a, b)", attrs, &inputs)
    };
    assert_eq!(run("LeakyRelu").unwrap()[0], tensor(&[1, 2], &[-2f32, 8.0]));
    assert_fails(run("ScaledTanh"), ErrorKind::InvalidArgument, "needs 2 parameters");
    assert_fails(run("Cube"), ErrorKind::Unsupported, "\"Cube\"");
}
