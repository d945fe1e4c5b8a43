//! Ops on quantised numbers.

use graphstate::graph::Attrs;
use graphstate::{DType, ErrorKind};

use super::model::{Graph, run, run_node};
use crate::support::{assert_fails, tensor};

#[test]
fn long_sums_of_full_range_products_are_exact() {
    for inner in [257, 259, 3001, 20001] {
        let inputs = [
            tensor(&[1, inner], &vec![255u8; inner]),
            tensor(&[inner, 2], &vec![-128i8; 2 * inner]),
            tensor(&[2], &[127i8, -1]),
        ];
        let results = run_node(10, "y = MatMulInteger(a, b, , zeros)", Attrs::new(), &inputs).unwrap();
        assert_eq!(results[0], tensor(&[1, 2], &[-255, -127].map(|code| 255 * code * inner as i32)));
    }
}

#[test]
fn a_convolution_that_suits_winograds_method_is_exact() {
    let graph = Graph::new().input("x", DType::U8, &[1, 63, 26, 26]);
    let graph = graph.constant("w", &tensor(&[64, 63, 3, 3], &vec![255u8; 64 * 63 * 9]));
    let state = graph.node("y = ConvInteger(x, w)").load(10).unwrap();
    let results = run(&state, &[("x", &tensor(&[1, 63, 26, 26], &vec![255u8; 63 * 26 * 26]))], "y").unwrap();
    assert_eq!(results[0], tensor(&[1, 64, 24, 24], &vec![255 * 255 * 63 * 9; 64 * 24 * 24]));
}

#[test]
fn each_row_may_have_its_own_zero_point() {
    let inputs = [tensor(&[2, 2], &[5u8, 6, 7, 9]), tensor(&[2, 2], &[1u8, 0, 1, 2]), tensor(&[2], &[5u8, 10])];
    let results = run_node(10, "y = MatMulInteger(a, b, zeros)", Attrs::new(), &inputs).unwrap();
    assert_eq!(results[0], tensor(&[2, 2], &[1, 2, -4, -2]));
}

#[test]
fn codes_of_four_bits_saturate_and_the_last_block_may_be_short() {
    let inputs = [tensor(&[5], &[2.5f32, 100.0, -100.0, 3.0, 12.0]), tensor(&[3], &[1f32, 2.0, 4.0])];
    let attrs = Attrs::new().with("axis", 0i64).with("block_size", 2i64).with("output_dtype", 22i64);
    let results = run_node(21, "y = QuantizeLinear(x, scales)", attrs, &inputs).unwrap();
    assert_eq!(results[0], tensor(&[5], &[2i8, 7, -8, 2, 3]));
    assert_fails(run_node(10, "y = QuantizeLinear(x, scales)", Attrs::new(), &inputs), ErrorKind::Shape, "one number");
}

#[test]
fn an_empty_tensor_has_a_scale_of_one() {
    let results = run_node(11, "y, scale, zero = DynamicQuantizeLinear(x)", Attrs::new(), &[tensor::<f32>(&[0], &[])]);
    assert_eq!(results.unwrap(), [tensor::<u8>(&[0], &[]), tensor(&[], &[1f32]), tensor(&[], &[0u8])]);
}

#[test]
fn a_block_format_is_decoded_or_refused_by_name() {
    // A scale of 2 in float16, and then signed bytes.
    let block: Vec<u8> = [0x00, 0x40].into_iter().chain((-16..16).map(i8::cast_unsigned)).collect();
    let run = |format: &str| {
        let attrs = Attrs::new().with("format", format).with("shape", vec![32i64]);
        run_node(29, "y = DequantizePacked(x)", attrs, &[tensor(&[34], &block)])
    };
    let want: Vec<f32> = (-16i8..16).map(|code| 2.0 * f32::from(code)).collect();
    assert_eq!(run("gguf:q8_0").unwrap()[0], tensor(&[32], &want));
    assert_fails(run("gguf:q4_0"), ErrorKind::Shape, "uint8[18]");
    assert_fails(run("gguf:iq2_xs"), ErrorKind::Unsupported, "gguf:iq2_xs");
}
