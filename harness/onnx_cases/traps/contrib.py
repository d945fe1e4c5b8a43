"""What ONNX Runtime's optimiser writes."""

import numpy as np

from ..record import Arrays
from .draw import Draw, Trap, case


@case
def contrib_fused_conv(d: Draw) -> Trap:
    """FusedConv names its activation in a string, and adds its fourth input before that."""
    return d.trap(
        13,
        f"""(float[1,2,A,5] x, float[1,3,A,5] z) => (residual, clipped, leaky, hard) {{
        residual = com.microsoft.FusedConv<activation="Relu", pads=[1, 1, 1, 1]>(x, w, bias, z)
        clipped = com.microsoft.FusedConv<activation="Clip", activation_params=[0.0, 6.0], pads=[1, 0, 1, 0]>(x, w)
        leaky = com.microsoft.FusedConv<activation="LeakyRelu", activation_params=[{d.real(0.1, 0.3)}],
            pads=[1, 1, 1, 1], strides=[2, 2]>(x, w, bias)
        hard = com.microsoft.FusedConv<activation="HardSigmoid", activation_params=[{d.real(0.1, 0.18)}, 0.5],
            pads=[1, 0, 1, 0]>(x, w, bias)
    }}""",
        w=d.floats(3, 2, 3, 3),
        bias=d.floats(3),
    )


@case
def contrib_fused_matmul_and_gemm(d: Draw) -> Trap:
    """FusedMatMul folds in a scale and transposes, of the batch too; FusedGemm folds in an activation."""
    return d.trap(
        13,
        f"""(float[2,T,4] q, float[2,A,4] k, float[T,2,4] first, float[N,4] x) => (s, t, u, y) {{
        s = com.microsoft.FusedMatMul<transB=1, alpha={d.real(0.2, 0.6)}>(q, k)
        t = com.microsoft.FusedMatMul<transA=1>(s, q)
        u = com.microsoft.FusedMatMul<transBatchA=1, transB=1>(first, k)
        y = com.microsoft.FusedGemm<transB=1, activation="LeakyRelu", activation_alpha={d.real(0.1, 0.3)}>(x, w, bias)
    }}""",
        w=d.floats(6, 4),
        bias=d.floats(6),
    )


@case
def contrib_gelus(d: Draw) -> Trap:
    """Gelu and BiasGelu use erf, FastGelu uses tanh, and QuickGelu a sigmoid that alpha=1 turns into SiLU."""
    return d.trap(
        13,
        """(float[N,T,8] x) => (exact, biased, fast, fast_biased, quick, silu) {
        exact = com.microsoft.Gelu(x)
        biased = com.microsoft.BiasGelu(x, bias)
        fast = com.microsoft.FastGelu(x)
        fast_biased = com.microsoft.FastGelu(x, bias)
        quick = com.microsoft.QuickGelu(x)
        silu = com.microsoft.QuickGelu<alpha=1.0>(x)
    }""",
        bias=d.floats(8),
    )


@case
def contrib_layer_norms(d: Draw) -> Trap:
    """Skip norms return their sum fourth; the simplified norm and this early plain one are in ONNX's own domain."""
    epsilon = f"epsilon={d.real(0.01, 0.1)}"
    return d.trap(
        d.choice(12, 14),
        f"""(float[N,T,8] x, float[N,T,8] skip) => (y, sum, rms, skip_rms, early) {{
        y, "", "", sum = com.microsoft.SkipLayerNormalization<{epsilon}>(x, skip, gamma, beta, bias)
        rms = SimplifiedLayerNormalization<axis=-1, {epsilon}>(sum, gamma)
        skip_rms = com.microsoft.SkipSimplifiedLayerNormalization<{epsilon}>(x, skip, gamma)
        early = LayerNormalization<axis=-1, {epsilon}>(x, gamma, beta)
    }}""",
        gamma=d.floats(8),
        beta=d.floats(8),
        bias=d.floats(8),
    )


@case
def contrib_embed_layer_norm(d: Draw) -> Trap:
    """EmbedLayerNormalization sums three tables, counts positions itself, and turns the mask into lengths."""
    steps = [
        {
            "ids": d.integers(0, 9, 2, t, dtype="i4"),
            "segments": d.integers(0, 1, 2, t, dtype="i4"),
            "mask": d.padding_mask(t),
        }
        for t in (3, 6)
    ]
    return d.trap(
        13,
        """(int32[2,T] ids, int32[2,T] segments, int32[2,T] mask) => (y, lengths) {
        y, lengths = com.microsoft.EmbedLayerNormalization<epsilon=0.01>
            (ids, segments, words, positions, kinds, gamma, beta, mask)
    }""",
        steps,
        words=d.floats(10, 8),
        positions=d.floats(7, 8),
        kinds=d.floats(2, 8),
        gamma=d.floats(8),
        beta=d.floats(8),
    )


@case
def contrib_attention(d: Draw) -> Trap:
    """Attention projects by packed weights; its mask is lengths at rank 1, and ones and zeros at rank 2."""
    steps = [{"T": t, "lengths": np.array([d.integer(1, t - 1), t], "i4"), "mask": d.padding_mask(t)} for t in (3, 5)]
    heads = f"num_heads={d.choice(2, 4)}"
    return d.trap(
        13,
        f"""(float[2,T,6] x, int32[2] lengths, int32[2,T] mask) => (by_length, by_mask, causal) {{
        by_length = com.microsoft.Attention<{heads}>(x, w, bias, lengths)
        by_mask = com.microsoft.Attention<{heads}, qkv_hidden_sizes=[4, 4, 16]>(x, w, bias, mask)
        causal = com.microsoft.Attention<{heads}, unidirectional=1, scale={d.real(0.2, 0.4)}>(x, w, bias)
    }}""",
        steps,
        w=d.floats(6, 24, scale=0.5),
        bias=d.floats(24, scale=0.5),
    )


@case
def contrib_multi_head_attention(d: Draw) -> Trap:
    """MultiHeadAttention adds a packed bias, masks padded keys, and offsets its causal mask by the past's length."""
    steps = [{"A": a, "T": t, "P": p, "mask": d.padding_mask(a)} for a, t, p in ((3, 2, 3), (5, 1, 4))]
    return d.trap(
        14,
        """(float[2,T,8] q, float[2,A,8] k, float[2,A,8] v, int32[2,A] mask, float[1,2,T,A] offsets,
            float[2,T,8] new_k, float[2,T,8] new_v, float[2,2,P,4] past_k, float[2,2,P,4] past_v)
            => (cross, causal, all_k, all_v) {
        cross = com.microsoft.MultiHeadAttention<num_heads=2>(q, k, v, bias, mask, offsets)
        causal, all_k, all_v = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>
            (q, new_k, new_v, "", "", "", past_k, past_v)
    }""",
        steps,
        bias=d.floats(24, scale=0.5),
    )


def rotations(positions: int, pairs: int) -> Arrays:
    angles = np.outer(np.arange(positions), 100 ** -(np.arange(pairs) / pairs))
    return {"cos": np.cos(angles).astype("f4"), "sin": np.sin(angles).astype("f4")}


@case
def contrib_group_query_attention(d: Draw) -> Trap:
    """A prompt and then single tokens: neighbouring heads share keys, and seqlens_k is the total length less one."""
    prompt = d.integer(3, 5)
    turns = (0, prompt), (prompt, 1), (prompt + 1, 1)
    steps = [{"P": p, "T": t, "last": np.array([p + t - 1], "i4"), "total": np.int32(p + t)} for p, t in turns]
    heads = "num_heads=4, kv_num_heads=2"
    return d.trap(
        14,
        f"""(float[1,T,64] q, float[1,T,32] k, float[1,T,32] v, float[1,2,P,16] past_k,
            float[1,2,P,16] past_v, int32[1] last, int32 total) => (plain, all_k, all_v, rotated, rotated_k) {{
        plain, all_k, all_v = com.microsoft.GroupQueryAttention<{heads}>(q, k, v, past_k, past_v, last, total)
        packed = Concat<axis=2>(q, k, v)
        rotated, rotated_k, spare = com.microsoft.GroupQueryAttention<{heads}, do_rotary=1, scale={d.real(0.1, 0.2)}>
            (packed, "", "", past_k, past_v, last, total, cos, sin)
    }}""",
        steps,
        **rotations(8, 8),
    )


@case
def contrib_rotary_embedding(d: Draw) -> Trap:
    """Positions come second, unlike in ONNX's operator, and may be one offset; pairs are halves or neighbours."""
    steps = [{"T": t, "places": d.integers(0, 9, 2, t), "offset": [d.integer(1, 5)]} for t in (1, 4)]
    return d.trap(
        14,
        """(float[2,T,16] x, float[2,3,T,8] heads, int64[2,T] places, int64[1] offset)
            => (halves, neighbours, partial) {
        halves = com.microsoft.RotaryEmbedding(x, places, cos, sin)
        neighbours = com.microsoft.RotaryEmbedding<interleaved=1>(heads, offset, cos, sin)
        partial = com.microsoft.RotaryEmbedding<num_heads=1, rotary_embedding_dim=8>(x, places, cos, sin)
    }""",
        steps,
        **rotations(10, 4),
    )
