"""Attention and rotary embeddings."""

from .recorder import Recorder, fed, record


@record
def attention(r: Recorder) -> None:
    heads = r.x(1, 2, 2, 2), r.x(1, 1, 3, 2), r.x(1, 1, 3, 1)
    packed, past = (r.x(1, 2, 4), r.x(1, 2, 2), r.x(1, 2, 2)), (r.x(1, 1, 1, 2), r.x(1, 1, 1, 2))
    r.check("Attention", 23, *heads, fed([[True, False, True], [False, True, True]]), scale=0.3)
    r.check("Attention", 23, *heads, r.x(1, 2, 2, 3), softcap=0.5)
    r.check("Attention", 23, *packed, None, *past, out="y keys values", q_num_heads=2, kv_num_heads=1, is_causal=1)
    r.check("Attention", 23, *heads, out="y _ _ scores", is_causal=1, qk_matmul_output_mode=3)
    r.check("Attention", 24, *heads, None, None, None, fed([2]))
    r.check("Attention", 24, *heads, r.x(2, 3), None, None, fed([3]), is_causal=1)
    r.check("Attention", 23, *heads, fed([[False] * 3, [True] * 3]))
    r.check(
        "Attention", 23, r.x(1, 1, 1, 2, t="f2"), r.x(1, 1, 2, 2, t="f2"), r.x(1, 1, 2, 2, t="f2"), softmax_precision=1
    )
    r.check("Attention", 25, *heads, ref=True, left_window_size=0, right_window_size=1)


@record
def linear_attention(r: Recorder) -> None:
    q, k, v, start = r.x(1, 2, 4), r.x(1, 2, 2), r.x(1, 2, 2), r.x(1, 1, 2, 2)
    grouped: dict = {"out": "y state", "q_num_heads": 2, "kv_num_heads": 1}
    r.check("LinearAttention", 27, q, k, v, start, r.x(1, 2, 2, span=(-1, 0)), r.x(1, 2, 1), **grouped)
    r.check("LinearAttention", 27, q, k, v, update_rule="linear", scale=0.4, **grouped)
    shared: dict = {"out": "y state states", "q_num_heads": 1, "kv_num_heads": 1, "v_num_heads": 2}
    r.check("LinearAttention", 29, r.x(1, 2, 2), k, v, None, None, r.x(1, 2, 2), update_rule="delta", **shared)


@record
def rotations(r: Recorder) -> None:
    r.check("RotaryEmbedding", 23, r.x(1, 1, 2, 4), r.w(3, 2), r.w(3, 2), fed([[2, 0]]), interleaved=1)
    r.check("RotaryEmbedding", 23, r.x(1, 2, 8), r.x(1, 2, 1), r.x(1, 2, 1), num_heads=2, rotary_embedding_dim=2)
