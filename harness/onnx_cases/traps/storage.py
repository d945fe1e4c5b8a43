"""Untidy graphs, and ways to store weights."""

import numpy as np
import onnx
from onnx import external_data_helper, helper, numpy_helper

from .draw import Draw, Step, Trap, case


@case
def initialisers_as_inputs(d: Draw) -> Trap:
    """An initialiser that is also an input is a default: a feed replaces it for that run alone."""
    steps: list[Step] = [{"w": d.floats(3, 4)}, {}, {"shape": [-1, 2], "bias": d.floats(4)}]
    return d.trap(
        d.choice(9, 13, 17),
        """(float[3,4] w, float[N,3] x, float[4] bias, int64[2] shape) => (y) {
        doubled = Add(w, w)
        product = MatMul(x, doubled)
        sum = Add(product, bias)
        y = Reshape(sum, shape)
    }""",
        steps,
        w=d.floats(3, 4),
        bias=d.floats(4),
        shape=[1, -1],
    )


@case
def outputs_without_nodes(d: Draw) -> Trap:
    """An output may be an input, an initialiser, or a value that later nodes go on to read."""
    return d.trap(
        d.choice(11, 17),
        """(float[N,4] x) => (float[N,4] x, float[4] w, middle, y, copy) {
        middle = Mul(x, w)
        y = Relu(middle)
        copy = Identity(w)
    }""",
        w=d.floats(4),
    )


@case
def odd_names(d: Draw) -> Trap:
    """Names are opaque: `x`, `x:0` and `x:1` are unrelated, and a node's name is optional and not a tensor's."""
    return d.trap(
        13,
        """(float[N,3] "x:0", float[N,3] x) => ("/head/Add_output_0", "größe 出力", "7", "^x") {
        ["x"] "x:1" = Sub("x:0", x)
        "a/b" = Mul("x:1", "onnx::Mul_5")
        "a.b" = Tanh("a/b")
        ["a/b"] a_b = Neg(x)
        ["7"] "/head/Add_output_0" = Add("a.b", a_b)
        "größe 出力" = Sub("a/b", "a.b")
        "7" = Abs("x:1")
        "^x" = Sigmoid(a_b)
    }""",
        **{"onnx::Mul_5": d.floats(3)},
    )


@case
def unused_parts(d: Draw) -> Trap:
    """Files carry inputs, initialisers, nodes and imports that no output needs."""
    trap = d.trap(
        13,
        """(float[N,3] x, float[A] ignored) => (y) {
        dead = Exp(ignored)
        y = Mul(x, w)
    }""",
        w=d.floats(3),
        spare=d.floats(2, 2),
    )
    for domain in ("ai.onnx.ml", "com.microsoft.nchwc", "org.pytorch.aten"):
        trap.model.opset_import.insert(0, helper.make_opsetid(domain, 1))
    return trap


@case
def stale_value_info(d: Draw) -> Trap:
    """An input was opened after export, but value_info still has the old sizes, and tensors that are gone."""
    return d.trap(
        13,
        """(float[N,A,4] x) => (y, shape) <float[1,3,2] product, float[9] removed, float[7] bent> {
        product = MatMul(x, w)
        bent = Tanh(product)
        y = Flatten(bent)
        shape = Shape(x)
    }""",
        [{"N": 1, "A": 3}, {"N": 2, "A": d.integer(4, 6)}],
        w=d.floats(4, 2),
    )


@case
def wrong_output_shapes(d: Draw) -> Trap:
    """Declared output shapes may have a stale size, the wrong rank, or -1 for an open size."""
    return d.trap(
        13,
        """(float[N,4] x) => (float[1,3] stale, float[5] rank, float[-1,4] open) {
        stale = MatMul(x, w)
        rank = Tanh(stale)
        open = Abs(x)
    }""",
        w=d.floats(4, 3),
    )


@case
def weights_raw_and_typed(d: Draw) -> Trap:
    """Weights sit in raw_data or in a typed field, where small integers and bools take an int32 each."""
    values = {"f4": d.floats(5), "f8": d.floats(5).astype("f8"), "b1": np.arange(5) % d.integer(2, 3) == 0}
    for code in ("i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"):
        limits = np.iinfo(code)
        values[code] = np.array([limits.min, limits.max, *d.rng.integers(limits.min, limits.max, 3, code)], code)
    nodes = " ".join(f"both_{code} = Concat<axis=0>(raw_{code}, typed_{code})" for code in values)
    text = f"(float[5] x) => (y, {', '.join(f'both_{code}' for code in values)}) {{ y = Mul(x, typed_f4) {nodes} }}"
    trap = d.trap(13, text, **{f"raw_{code}": value[::-1] for code, value in values.items()})
    for code, value in values.items():
        kind = helper.np_dtype_to_tensor_dtype(value.dtype)
        trap.model.graph.initializer.append(helper.make_tensor(f"typed_{code}", kind, [5], value))
    return trap


@case
def float16_in_int32_data(d: Draw) -> Trap:
    """In int32_data a float16 is stored as its bits, not as its value."""
    trap = d.trap(
        13,
        """(float[N,4] x) => (y) {
        w = Cast<to=1>(half_w)
        bias = Cast<to=1>(half_bias)
        y = Gemm(x, w, bias)
    }""",
        half_bias=d.floats(3).astype("f2"),
    )
    bits = d.floats(12).astype("f2").view("u2").tolist()
    trap.model.graph.initializer.add(name="half_w", data_type=onnx.TensorProto.FLOAT16, dims=[4, 3], int32_data=bits)
    return trap


@case
def sparse_initialisers(d: Draw) -> Trap:
    """A sparse initialiser has flat indices or a row of coordinates for each value."""
    trap = d.trap(
        13,
        """(float[N,4] x) => (y, z) {
        y = MatMul(x, flat)
        z = MatMul(x, paired)
    }""",
    )
    places = np.sort(d.rng.choice(12, 6, replace=False))
    for name, indices in (("flat", places), ("paired", np.stack(np.divmod(places, 3), axis=1))):
        parts = numpy_helper.from_array(d.floats(6), name), numpy_helper.from_array(indices)
        trap.model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [4, 3]))
    return trap


@case
def constant_forms(d: Draw) -> Trap:
    """Constant's value_float and value_int are scalars, and value_floats and value_ints are vectors."""
    return d.trap(
        d.choice(12, 13, 19),
        f"""(float[N,4] x) => (y, picked, gain, single) {{
        gain = Constant<value_float={d.real(1.5, 3)}>()
        bias = Constant<value_floats={[d.real(-2, 2) for _ in range(4)]}>()
        index = Constant<value_int={d.integer(0, 3)}>()
        shape = Constant<value_ints=[-1, 2]>()
        single = Constant<value_ints=[{2**40 + d.integer(1, 99)}]>()
        scaled = Mul(x, gain)
        sum = Add(scaled, bias)
        y = Reshape(sum, shape)
        picked = Gather<axis=1>(sum, index)
    }}""",
    )


@case
def external_data(d: Draw) -> Trap:
    """Weights share a file beside the model at unaligned offsets, or fill one with no offset or length given."""
    trap = d.trap(
        13,
        """(float[N,4] x) => (y) {
        product = Gemm(x, w, bias)
        y = Mul(product, gain)
    }""",
        bias=d.floats(6),
        w=d.floats(4, 6),
        gain=d.floats(6),
    )
    *shared, alone = trap.model.graph.initializer
    blob = b""
    for tensor in shared:
        blob += b"\xff" * d.choice(1, 2, 5)
        external_data_helper.set_external_data(tensor, "model.onnx_data", len(blob), len(tensor.raw_data))
        blob += tensor.raw_data
    external_data_helper.set_external_data(alone, "gain.bin")
    trap.files = {"model.onnx_data": blob, "gain.bin": alone.raw_data}
    for tensor in trap.model.graph.initializer:
        tensor.ClearField("raw_data")
    return trap


@case
def local_functions(d: Draw) -> Trap:
    """Each call of a function has its own attributes and names; attributes have defaults and pass to inner calls."""
    return d.trap(
        19,
        f"""(float[N,2,3] x) => (given, default, nested) {{
        t = Neg(x)
        given = local.Leak<slope={d.real(0.5, 0.9)}, along=1>(t)
        default = local.Leak<along=0>(x)
        nested = local.Twice<rate={d.real(1.5, 2)}>(t)
    }}
    <domain: "local", opset_import: ["": 19]>
    Leak <along, slope: float = 0.25> (x) => (y) {{
        t = LeakyRelu<alpha: float = @slope>(x)
        y = Concat<axis: int = @along>(t, x)
    }}
    <domain: "local", opset_import: ["": 19, "local": 1]>
    Twice <rate, unset> (t) => (x) {{
        y = local.Leak<slope: float = @rate, along=2>(t)
        gain = Constant<value_float: float = @rate>()
        bent = Elu<alpha: float = @unset>(y)
        x = Mul(bent, gain)
    }}""",
    )
