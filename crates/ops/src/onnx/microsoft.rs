//! The ops that ONNX Runtime's optimiser and quantiser leave in files.

mod attention;
mod norms;
mod packed;
mod quantised;

use super::activation::Activation;
use super::convolution::conv;
use super::normalisation::rms_norm;
use super::products::{gemm, matmul};
use super::quantised::{dequantise, quantise};
use super::{Row, multi, op};
use crate::Call;
use crate::math::activation::{gelu, leak, swish, tanh_gelu};
use crate::math::matmul::transposed;
use crate::math::widely;
use crate::shared::expect_shape;
use base::error::{Result, ensure};
use ir::{Builder, Val, calc};
use kernels::Func;

pub const OPS: &[Row] = &[
    op(
        "com.microsoft.FusedConv@1(X, W, B?, Z?) -> (Y) {activation, activation_params, auto_pad='NOTSET', \
         dilations, group=1, kernel_shape, pads, strides}",
        fused_conv,
    ),
    op(
        "com.microsoft.FusedGemm@1(A, B, C?) -> (Y) {activation, activation_alpha, activation_beta, \
         activation_gamma, alpha=1.0, beta=1.0, transA=0, transB=0}",
        fused_gemm,
    ),
    op(
        "com.microsoft.FusedMatMul@1(A, B) -> (Y) {alpha=1.0, transA=0, transB=0, transBatchA=0, transBatchB=0}",
        fused_matmul,
    ),
    op("com.microsoft.Gelu@1(X) -> (Y)", |b, c| gelu(b, c[0])),
    op("com.microsoft.BiasGelu@1(A, B) -> (C)", |b, c| biased(b, c, gelu)),
    op("com.microsoft.FastGelu@1(X, bias?) -> (Y)", |b, c| biased(b, c, tanh_gelu)),
    op("com.microsoft.QuickGelu@1(X) -> (Y) {alpha=1.702}", |b, c| swish(b, c[0], c.float("alpha")?)),
    // ONNX Runtime writes this one in the default domain.
    multi(
        "SimplifiedLayerNormalization@1(X, scale) -> (Y, inv_std_var?) {axis=-1, epsilon=1e-05, stash_type=1}",
        |b, c| rms_norm(b, c, c[0], c[1]),
    ),
    multi(
        "com.microsoft.SkipLayerNormalization@1(input, skip, gamma, beta?, bias?) -> (output, mean?, inv_std_var?, \
         input_skip_bias_sum?) {epsilon=1e-12}",
        norms::skip_norm,
    ),
    multi(
        "com.microsoft.SkipSimplifiedLayerNormalization@1(input, skip, gamma, bias?) -> (output, mean?, \
         inv_std_var?, input_skip_bias_sum?) {epsilon=1e-12}",
        norms::skip_rms_norm,
    ),
    // `mask_index_type` only tells ONNX Runtime's shape inference whether the node has that output.
    multi(
        "com.microsoft.EmbedLayerNormalization@1(input_ids, segment_ids?, word_embedding, position_embedding, \
         segment_embedding?, gamma, beta, mask?, position_ids?) -> (output, mask_index?, embedding_sum?) \
         {epsilon=1e-12, mask_index_type}",
        norms::embed_norm,
    ),
    multi(
        "com.microsoft.QEmbedLayerNormalization@1(input_ids, segment_ids?, word_embedding_quant, \
         position_embedding_quant, segment_embedding?, gamma_quant, beta_quant, mask?, word_embedding_scale, \
         position_embedding_scale, segment_embedding_scale?, gamma_scale, beta_scale, word_embedding_zero_point, \
         position_embedding_zero_point, segment_embedding_zero_point?, gamma_zero_point, beta_zero_point) -> \
         (layernorm_out, mask_index_out) {epsilon=1e-12}",
        norms::quantised_embed_norm,
    ),
    multi(
        "com.microsoft.Attention@1(input, weights, bias?, mask_index?, past?, attention_bias?, \
         past_sequence_length?) -> (output, present?) {do_rotary=0, mask_filter_value=-10000.0, num_heads, \
         past_present_share_buffer=0, qkv_hidden_sizes, rotary_embedding_dim=0, scale=0.0, unidirectional=0}",
        attention::attention,
    ),
    multi(
        "com.microsoft.QAttention@1(input, weight, bias, input_scale, weight_scale, mask_index?, input_zero_point?, \
         weight_zero_point?, past?) -> (output, present?) {do_rotary=0, mask_filter_value=-10000.0, num_heads, \
         past_present_share_buffer=0, scale=0.0, unidirectional=0}",
        attention::quantised_attention,
    ),
    multi(
        "com.microsoft.MultiHeadAttention@1(query, key?, value?, bias?, key_padding_mask?, attention_bias?, \
         past_key?, past_value?, past_sequence_length?, cache_indirection?) -> (output, present_key?, \
         present_value?, qk?) {mask_filter_value=-10000.0, num_heads, scale=0.0, unidirectional=0}",
        attention::multi_head_attention,
    ),
    multi(
        "com.microsoft.GroupQueryAttention@1(query, key?, value?, past_key?, past_value?, seqlens_k, \
         #total_sequence_length, cos_cache?, sin_cache?, position_ids?, attention_bias?, head_sink?, k_scale?, \
         v_scale?, q_norm_weight?, k_norm_weight?, query_seqlens?) -> (output, present_key?, present_value?, \
         output_qk?) {causal=1, do_rotary=0, k_quant_type='NONE', kv_cache_bit_width=0, kv_num_heads, \
         local_window_size=-1, num_heads, qk_norm_epsilon=1e-06, qk_output=0, rotary_interleaved=0, scale=0.0, \
         sliding_window_cache=0, smooth_softmax=-1, softcap=0.0, v_quant_type='NONE'}",
        attention::group_query_attention,
    ),
    op(
        "com.microsoft.RotaryEmbedding@1(input, position_ids, cos_cache, sin_cache) -> (output) {interleaved=0, \
         is_packed_batching=0, num_heads=0, rotary_embedding_dim=0, scale=1.0}",
        attention::rotary_embedding,
    ),
    // `accuracy_level` is the least accuracy that will do, and float32 is the highest.
    op(
        "com.microsoft.MatMulNBits@1(A, B, scales, zero_points?, g_idx?, bias?) -> (Y) {K, N, accuracy_level=0, \
         bits=4, block_size, weight_prepacked=0}",
        packed::matmul_n_bits,
    ),
    op(
        "com.microsoft.GatherBlockQuantized@1(data, indices, scales, zero_points?) -> (output) {bits=4, \
         block_size=128, gather_axis=0, quantize_axis=1}",
        packed::gather_blocks,
    )
    .narrow(),
    op("com.microsoft.QuantizeLinear@1(x, y_scale, y_zero_point?) -> (y) {axis=1}", quantise).narrow(),
    op("com.microsoft.DequantizeLinear@1(x, x_scale, x_zero_point?) -> (y) {axis=1}", dequantise).narrow(),
    op("com.microsoft.DynamicQuantizeMatMul@1(A, B, b_scale, b_zero_point?, bias?) -> (Y)", quantised::dynamic_matmul),
    op(
        "com.microsoft.MatMulIntegerToFloat@1(A, B, a_scale, b_scale, a_zero_point?, b_zero_point?, bias?) -> (Y)",
        quantised::matmul_to_float,
    ),
    op(
        "com.microsoft.QGemm@1(A, a_scale, a_zero_point, B, b_scale, b_zero_point, C?, y_scale?, y_zero_point?) -> \
         (Y) {alpha=1.0, transA=0, transB=0}",
        quantised::gemm,
    ),
    op(
        "com.microsoft.QLinearConv@1(x, x_scale, x_zero_point, w, w_scale, w_zero_point, y_scale, y_zero_point, B?) \
         -> (y) {auto_pad='NOTSET', channels_last=0, dilations, group=1, kernel_shape, pads, strides}",
        quantised::conv,
    ),
    op(
        "com.microsoft.QLinearAdd@1(A, A_scale, A_zero_point?, B, B_scale, B_zero_point?, C_scale, C_zero_point?) \
         -> (C)",
        |b, c| quantised::binary(b, c, Func::Add),
    ),
    op(
        "com.microsoft.QLinearMul@1(A, A_scale, A_zero_point?, B, B_scale, B_zero_point?, C_scale, C_zero_point?) \
         -> (C)",
        |b, c| quantised::binary(b, c, Func::Mul),
    ),
    op(
        "com.microsoft.QLinearWhere@1(condition, X, x_scale, x_zero_point, Y, y_scale, y_zero_point, z_scale, \
         z_zero_point) -> (Z)",
        quantised::select,
    ),
    op("com.microsoft.QLinearSigmoid@1(X, X_scale, X_zero_point?, Y_scale, Y_zero_point?) -> (Y)", |b, c| {
        quantised::unary(b, c, |b, x| calc!(b, Sigmoid(x)))
    }),
    op(
        "com.microsoft.QLinearLeakyRelu@1(X, X_scale, X_zero_point?, Y_scale, Y_zero_point?) -> (Y) {alpha=0.01}",
        |b, c| quantised::unary(b, c, |b, x| leak(b, c.float("alpha")?, x, x)),
    ),
    op(
        "com.microsoft.QLinearSoftmax@1(X, X_scale, x_zero_point?, y_scale, y_zero_point) -> (Y) {axis=-1, opset}",
        quantised::quantised_softmax,
    ),
    op("com.microsoft.QLinearConcat@1(Y_scale, Y_zero_point, inputs*) -> (Y) {axis}", quantised::concat),
    op(
        "com.microsoft.QLinearAveragePool@1(X, x_scale, x_zero_point?, y_scale, y_zero_point?) -> (Y) \
         {auto_pad='NOTSET', ceil_mode=0, channels_last=0, count_include_pad=0, kernel_shape, pads, strides}",
        quantised::average_pool,
    ),
    op(
        "com.microsoft.QLinearGlobalAveragePool@1(X, x_scale, x_zero_point, y_scale, y_zero_point) -> (Y) \
         {channels_last=0}",
        quantised::global_average_pool,
    ),
];

/// Fails if the node has one of these inputs, each given by its position and its name.
fn refuse_inputs(c: &Call<'_>, inputs: &[(usize, &str)]) -> Result<()> {
    for &(position, name) in inputs {
        ensure!(c.optional(position).is_none(), Unsupported, "input \"{name}\" is not supported");
    }
    Ok(())
}

/// Fails unless each of these integer attributes is zero.
fn refuse_attrs(c: &Call<'_>, names: &[&str]) -> Result<()> {
    for name in names {
        ensure!(!c.is_set(name)?, Unsupported, "attribute \"{name}\" is not supported");
    }
    Ok(())
}

/// An activation of the first input plus the second, if there is one.
fn biased(b: &mut Builder, c: &Call<'_>, activation: fn(&mut Builder, Val) -> Result<Val>) -> Result<Val> {
    let Some(bias) = c.optional(1) else { return activation(b, c[0]) };
    expect_shape(b, bias, "the bias", &b.sizes(c[0])[b.rank(c[0]).saturating_sub(1)..])?;
    widely(b, c[0], |b, x| {
        let bias = b.cast(bias, b.dtype(x))?;
        let sum = b.add(x, bias)?;
        activation(b, sum)
    })
}

/// Applies the node's `activation`, if it has one.
fn activate(b: &mut Builder, c: &Call<'_>, x: Val, parameters: [Option<f64>; 2]) -> Result<Val> {
    match c.text_or("activation", "")? {
        "" => Ok(x),
        name => Activation::named(name, |number| parameters[number])?.apply(b, x),
    }
}

fn fused_conv(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let mut y = conv(b, c, c[0], c[1], c.optional(2))?;
    if let Some(residual) = c.optional(3) {
        expect_shape(b, residual, "Z", &b.sizes(y))?;
        y = b.add(y, residual)?;
    }
    let parameters = if c.has("activation_params") { c.floats("activation_params")? } else { Vec::new() };
    activate(b, c, y, [0, 1].map(|number| parameters.get(number).copied()))
}

fn fused_gemm(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let y = gemm(b, c)?;
    let second = c.float_if_given("activation_beta")?.or(c.float_if_given("activation_gamma")?);
    activate(b, c, y, [c.float_if_given("activation_alpha")?, second])
}

fn fused_matmul(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let [left, right] = [(c[0], "transBatchA", "transA"), (c[1], "transBatchB", "transB")].map(|(x, batch, matrix)| {
        if b.rank(x) < 2 {
            return Ok(x);
        }
        // The first axis becomes that of the rows.
        let x = if c.is_set(batch)? { b.move_axis(x, 0, b.rank(x) - 2)? } else { x };
        transposed(b, x, c.is_set(matrix)?)
    });
    let product = matmul(b, left?, right?)?;
    widely(b, product, |b, product| calc!(b, Mul(product, { c.float("alpha")? })))
}
