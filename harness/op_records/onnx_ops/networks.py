"""Convolution, pooling, normalisation and recurrent cells."""

from ...onnx_cases.traps.draw import GATES
from .recorder import Constant, Recorder, fed, record


@record
def convolutions(r: Recorder) -> None:
    line, image = r.x(1, 2, 5), r.x(1, 2, 3, 3)
    r.check("Conv", 1, line, r.w(2, 2, 2), r.w(2), dilations=[2], pads=[3, 0], strides=[2])
    for auto_pad in "SAME_LOWER", "SAME_UPPER", "VALID":
        r.check("Conv", 11, line, r.x(1, 2, 2), auto_pad=auto_pad, strides=[2])
    r.check("Conv", 11, image, r.w(4, 1, 2, 2), r.w(4), group=2, pads=[0, 1, 0, 0], strides=[2, 1])
    r.check("Conv", 11, r.x(2, 4, 1, 2), r.w(2, 2, 1, 1), group=2, kernel_shape=[1, 1])
    r.check("Conv", 22, r.x(1, 1, 3, 2, 3), r.w(2, 1, 2, 1, 2), dilations=[1, 1, 2], pads=[1, 0, 0, 0, 0, 0])
    r.check("Conv", 22, r.x(0, 2, 4), r.w(1, 2, 2))
    r.check("Conv", 22, r.x(1, 1, 4, t="f8"), r.w(1, 1, 2, t="f8"))
    r.check("CausalConvWithState", 27, r.x(1, 2, 1), r.w(2, 1, 3), None, r.x(1, 2, 2), out="y state", activation="silu")
    r.check("CausalConvWithState", 29, line, r.w(2, 1, 2), r.w(2), out="y state", dilation=3)
    # ONNX Runtime 1.32 adds the wrong elements in this one.
    r.check("Col2Im", 18, r.x(1, 4, 3), [5], [2], ref=True, dilations=[2], pads=[1, 1], strides=[2])
    r.check("Col2Im", 18, r.x(1, 2, 4), [2, 1, 3], [1, 1, 2])


@record
def transposed_convolutions(r: Recorder) -> None:
    line = r.x(1, 2, 3)
    r.check("ConvTranspose", 1, line, r.w(2, 2, 2), r.w(4), group=2, strides=[2], pads=[1, 0], output_padding=[1])
    for auto_pad in "SAME_LOWER", "SAME_UPPER":
        r.check("ConvTranspose", 11, line, r.x(2, 1, 3), auto_pad=auto_pad, strides=[2])
    r.check("ConvTranspose", 11, line, r.w(2, 1, 3), output_shape=[6], strides=[2])
    r.check("ConvTranspose", 11, r.x(1, 1, 2, 2), r.w(1, 1, 2, 2), dilations=[2, 1], strides=[1, 3])
    r.check("ConvTranspose", 22, r.x(1, 2, 2, 1, 2), r.w(2, 1, 2, 2, 1), pads=[1, 0, 0, 0, 0, 0])


@record
def pooling(r: Recorder) -> None:
    line, image, volume = r.untied(1, 2, 5), r.untied(1, 1, 3, 4), r.untied(1, 1, 2, 3, 2)
    pools = "MaxPool AveragePool LpPool"
    r.check(pools, 7, line, kernel_shape=[3], pads=[2, 1], strides=[2])
    r.check(pools, 11, image, kernel_shape=[2, 3], auto_pad="SAME_LOWER", strides=[2, 2])
    r.check(pools, 19, volume, kernel_shape=[1, 2, 2], dilations=[1, 2, 1], pads=[0, 0, 1, 0, 0, 0])
    r.check(pools, 22, line, kernel_shape=[2], pads=[1, 1], strides=[2], ceil_mode=1)
    r.check("AveragePool", 7, line, kernel_shape=[2], auto_pad="SAME_UPPER", count_include_pad=1)
    r.check("AveragePool", 19, line, kernel_shape=[3], pads=[1, 0], strides=[2], ceil_mode=1, count_include_pad=1)
    r.check("LpPool", 18, line, kernel_shape=[2], strides=[2], ceil_mode=1, p=3)
    r.check("MaxPool", 8, r.untied(2, 1, 2, 3), out="y at", kernel_shape=[2, 2], storage_order=1)
    r.check("MaxPool", 10, line, out="y at", kernel_shape=[2], dilations=[2], pads=[1, 1])
    r.check("MaxPool", 12, r.untied(1, 2, 2, 1, 2, t="i1"), out="y at", kernel_shape=[2, 1, 1])
    r.check("GlobalMaxPool GlobalAveragePool", 1, line)
    r.check("GlobalMaxPool GlobalAveragePool GlobalLpPool", 22, volume)
    r.check("GlobalLpPool", 5, line, p=1)
    r.check("MaxUnpool", 9, r.x(1, 2, 2), fed([[[1, 2], [4, 7]]]), kernel_shape=[2], strides=[2])
    r.check("MaxUnpool", 11, r.x(1, 1, 2), fed([[[0, 2]]]), kernel_shape=[3], strides=[2], pads=[1, 1])


@record
def normalisation(r: Recorder) -> None:
    x, pair, four = r.x(2, 2, 3), (r.w(2), r.w(2)), (r.w(4), r.w(4))
    moments = r.w(2), Constant(r.above_zero(2))
    r.check("BatchNormalization", (7, 9), x, *pair, *moments, epsilon=0.5)
    r.check("BatchNormalization", 7, x, r.x(2, 3), r.x(2, 3), r.x(2, 3), r.above_zero(2, 3), spatial=0)
    r.check("BatchNormalization", 15, r.x(3, 2), *pair, *moments)
    r.check("BatchNormalization", 14, x, *pair, *moments, out="y mean var", training_mode=1, momentum=0.6)
    r.check("InstanceNormalization", 6, x, *pair, epsilon=0.1)
    r.check("InstanceNormalization", 22, r.x(1, 2, 2, 1, 2), *pair)
    r.check("GroupNormalization", 18, r.x(1, 4, 2), *pair, num_groups=2)
    r.check("GroupNormalization", 21, r.x(2, 4, 1), *four, num_groups=2, epsilon=0.1)
    r.check("LayerNormalization", 17, x, r.w(2, 3), out="y mean inverse", axis=-2, epsilon=0.1)
    r.check("LayerNormalization", 13, r.x(2, 3, t="f8"), r.w(3, t="f8"), r.w(3, t="f8"))
    r.check("LayerNormalization", 17, r.x(2, 3, t="f2"), r.w(3, t="f2"), r.w(3, t="f2"), out="y _ inverse")
    r.check("RMSNormalization", 23, x, r.w(3), axis=1, epsilon=0.1)
    r.check("LpNormalization", 1, x, axis=-2, p=1)
    r.check("LpNormalization", 22, fed([[0, 0], [3, -4]], "f8"))
    r.check("MeanVarianceNormalization", 9, r.untied(2, 2, 1, 2))
    r.check("MeanVarianceNormalization", 13, r.untied(2, 3), axes=[-1])
    r.check("MeanVarianceNormalization", 29, x, axes=[0, 2], epsilon=0.1)
    r.check("LRN", 1, r.x(1, 4, 1, 2), size=3, alpha=0.7, beta=0.4, bias=2.0)


@record
def recurrent(r: Recorder) -> None:
    def weights(op: str, directions: int) -> list[Constant]:
        rows = 2 * GATES[op]
        return [r.w(directions, rows, 1), r.w(directions, rows, 2), r.w(directions, 2 * rows)]

    x, lengths, start = r.x(3, 2, 1), fed([2, 3], "i4"), r.x(1, 2, 2)
    for op in GATES:
        r.check(op, 7, x, *weights(op, 2), lengths, out="y last", hidden_size=2, direction="bidirectional")
        r.check(op, 14, x, *weights(op, 1)[:2], None, None, start, out="_ last", hidden_size=2, clip=0.4)
        r.check(op, 14, x, *weights(op, 1), out="y last", ref=True, hidden_size=2, layout=1)
    gru, lstm = weights("GRU", 1), weights("LSTM", 1)
    r.check("RNN", 7, x, *weights("RNN", 1), hidden_size=2, activations=["LeakyRelu"], activation_alpha=[0.3])
    r.check("GRU", 7, x, *gru, lengths, start, hidden_size=2, direction="reverse", linear_before_reset=1)
    r.check("GRU", 14, x, *gru, fed([0, 1], "i4"), out="y last", hidden_size=2, activations=["Sigmoid", "Softsign"])
    r.check("LSTM", 7, x, *lstm, None, start, r.x(1, 2, 2), r.w(1, 6), out="_ last cell", hidden_size=2)
    r.check("LSTM", 14, x, *lstm, out="_ last cell", hidden_size=2, input_forget=1)
    functions: dict = {"activation_alpha": [0.3, 0.8, 1.5], "activation_beta": [0.4, 0.6, -0.1]}
    r.check("LSTM", 14, x, *lstm, hidden_size=2, activations=["HardSigmoid", "ScaledTanh", "Affine"], **functions)
    r.check(
        "LSTM", 14, x, *lstm, fed([0, 2], "i4"), start, start, out="y last cell", hidden_size=2, direction="reverse"
    )
