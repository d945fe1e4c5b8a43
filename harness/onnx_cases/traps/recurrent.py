"""Recurrent operators."""

import numpy as np

from ..record import Arrays
from .draw import GATES, Draw, Trap, case


def ragged(d: Draw, op: str, attributes: str = "") -> Trap:
    """A bidirectional and a reverse node, with starting states, over a batch whose rows have different lengths."""
    hidden, states = d.integer(3, 6), ("h", "c") if op == "LSTM" else ("h",)
    inputs, outputs, nodes = ["float[T,N,3] x", "int32[N] lengths"], [], []
    weights: Arrays = {}
    for direction, count in (("bidirectional", 2), ("reverse", 1)):
        weights |= {f"{direction}_{name}": value for name, value in d.cell(op, count, 3, hidden).items()}
        starts = [f"{direction}_{state}0" for state in states]
        results = [f"{direction}_{name}" for name in ("y", *states)]
        inputs += [f"float[{count},N,{hidden}] {start}" for start in starts]
        outputs += results
        nodes.append(f"""{", ".join(results)} = {op}<hidden_size={hidden}, direction="{direction}"{attributes}>
            (x, {direction}_w, {direction}_r, {direction}_b, lengths, {", ".join(starts)})""")
    batches = (5, [d.integer(2, 4), 5, 1]), (4, [d.integer(1, 2), 3])
    steps = [{"T": t, "N": len(lengths), "lengths": np.array(lengths, "i4")} for t, lengths in batches]
    text = f"({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {' '.join(nodes)} }}"
    return d.trap(d.choice(7, 13, 14), text, steps, **weights)


@case
def lstm_sequence_lens(d: Draw) -> Trap:
    """Backwards, each row starts at its own last element; past its length the output is zero and the state holds."""
    return ragged(d, "LSTM")


@case
def rnn_sequence_lens(d: Draw) -> Trap:
    """A plain RNN's final state is that of each row's last valid element, or of its first when going backwards."""
    return ragged(d, "RNN")


@case
def lstm_peepholes(d: Draw) -> Trap:
    """Peepholes come in the order input, output, forget, and the output gate's sees the new cell."""
    n = d.integer(3, 6)
    return d.trap(
        d.choice(7, 14),
        f"""(float[T,N,3] x, float[2,N,{n}] c0) => (y, h, c) {{
        y, h, c = LSTM<hidden_size={n}, direction="bidirectional">(x, w, r, b, "", "", c0, p)
    }}""",
        p=d.floats(2, 3 * n),
        **d.cell("LSTM", 2, 3, n),
    )


@case
def recurrent_clip(d: Draw) -> Trap:
    """`clip` bounds what goes into each gate's activation, after the biases are added."""
    weights = {f"{op}_{name}": value for op in GATES for name, value in d.cell(op, 1, 3, 4).items()}
    nodes = [f"{op}_y = {op}<hidden_size=4, clip={d.real(1, 1.5)}>(x, {op}_w, {op}_r, {op}_b)" for op in GATES]
    # In two turns the LSTM's cell stays below the bound, so it does not matter whether that is clipped as well.
    steps = [{"x": d.floats(t, n, 3, scale=3)} for t, n in ((2, 3), (1, 2))]
    text = f"(float[T,N,3] x) => (RNN_y, GRU_y, LSTM_y) {{ {' '.join(nodes)} }}"
    return d.trap(d.choice(7, 14), text, steps, **weights)


@case
def recurrent_activations(d: Draw) -> Trap:
    """Activations can be replaced, for each direction apart, with their own alphas and betas."""
    weights = {f"{op}_{name}": value for op in GATES for name, value in d.cell(op, 2, 3, 4).items()}
    both = 'hidden_size=4, direction="bidirectional"'
    return d.trap(
        d.choice(7, 14),
        f"""(float[T,N,3] x) => (lstm, gru, rnn) {{
        lstm = LSTM<{both}, activations=["HardSigmoid", "Tanh", "Softsign", "Sigmoid", "Relu", "Tanh"],
            activation_alpha=[{d.real(0.25, 0.4)}], activation_beta=[{d.real(0.3, 0.45)}]>(x, LSTM_w, LSTM_r, LSTM_b)
        gru = GRU<{both}, activations=["HardSigmoid", "Tanh", "Sigmoid", "Softsign"],
            activation_alpha=[{d.real(0.25, 0.4)}], activation_beta=[0.5]>(x, GRU_w, GRU_r, GRU_b)
        rnn = RNN<{both}, activations=["Relu", "Sigmoid"]>(x, RNN_w, RNN_r, RNN_b)
    }}""",
        **weights,
    )


@case
def gru_linear_before_reset(d: Draw) -> Trap:
    """linear_before_reset moves the reset gate outside the product, so the two biases cannot be summed."""
    n = d.integer(3, 6)
    return d.trap(
        d.choice(7, 14),
        f"""(float[T,N,3] x, float[1,N,{n}] h0) => (inside, outside, unbiased) {{
        inside = GRU<hidden_size={n}>(x, w, r, b, "", h0)
        outside = GRU<hidden_size={n}, linear_before_reset=1>(x, w, r, b, "", h0)
        unbiased = GRU<hidden_size={n}, linear_before_reset=1>(x, w, r, "", "", h0)
    }}""",
        **d.cell("GRU", 1, 3, n),
    )
