"""Times single ONNX ops at odd shapes beside ONNX Runtime: one pixel, one channel, a huge kernel, a long thin matrix.

An input whose name starts with `w` is a constant of the model. Figures are as `bench ops` gives them.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

from ..cases import one_line
from ..package import gs
from . import engines
from .timing import add_library_argument, less_floor, load_on_one_core, microseconds

RANDOM = np.random.default_rng(0)
MATRICES = [(1, 200_000), (200_000, 1), (60_000, 3), (3, 60_000), (10_000, 17), (17, 10_000)]
# Channels and the two sides.
IMAGES = [(1, 400, 400), (3, 200, 200), (2048, 1, 1), (512, 7, 7), (5, 1, 20_000), (5, 20_000, 1), (24, 61, 61)]


@dataclass
class Node:
    op: str
    inputs: Mapping[str, np.ndarray | None]
    attributes: dict[str, Any]
    outputs: int = 1

    def title(self) -> str:
        shapes = " ".join("x".join(map(str, x.shape)) for x in self.inputs.values() if x is not None and x.size > 4)
        return f"{self.op} {shapes} " + " ".join(f"{key[:4]}={value}" for key, value in self.attributes.items())

    def feeds(self) -> dict[str, np.ndarray]:
        return {name: x for name, x in self.inputs.items() if x is not None and not name.startswith("w")}

    def fetches(self) -> list[str]:
        return [f"y{number}" for number in range(self.outputs)]

    def model(self) -> onnx.ModelProto:
        names = ["" if x is None else name for name, x in self.inputs.items()]
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feeds().items()
        ]
        weights = [
            numpy_helper.from_array(x, name) for name, x in self.inputs.items() if x is not None and name[0] == "w"
        ]
        node = helper.make_node(self.op, names, self.fetches(), **self.attributes)
        graph = helper.make_graph(
            [node], "odd", ports, [onnx.ValueInfoProto(name=name) for name in self.fetches()], weights
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)


def noise(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape, np.float32)


def integers(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


def of_matrices() -> Iterator[Node]:
    for rows, columns in MATRICES:
        x = noise(rows, columns)
        yield Node("Transpose", {"x": x}, {})
        yield Node("Pad", {"x": x, "w": integers(1, 1, 1, 1)}, {})
        yield Node("Pad", {"x": x, "w": integers(1, 1, 1, 1)}, {"mode": "edge"})
        yield Node("Tile", {"x": x, "w": integers(2, 2)}, {})
        yield Node("Trilu", {"x": x}, {})
        yield Node("Where", {"c": noise(rows, 1) > 0, "x": x, "z": noise(1, columns)}, {})
        yield Node("LayerNormalization", {"x": x, "w": noise(columns), "wb": noise(columns)}, {})
        yield Node("PRelu", {"x": x, "w": noise(columns)}, {})
        for axis, size in enumerate(x.shape):
            other = list(x.shape)
            other[axis] = 1
            along = {"axis": axis}
            yield Node("Add", {"x": x, "z": noise(*other)}, {})
            for op in ("ReduceSum", "ReduceMax", "ReduceL2"):
                yield Node(op, {"x": x, "w": integers(axis)}, {"keepdims": axis})
            for op in ("ArgMax", "Softmax", "LogSoftmax", "LpNormalization"):
                yield Node(op, {"x": x}, along)
            yield Node("CumSum", {"x": np.sign(x), "w": np.array(axis)}, {})
            yield Node("TopK", {"x": x, "w": integers(min(size, 2))}, along, 2)
            yield Node("Concat", {"x": x, "z": x}, along)
            yield Node("Gather", {"x": x, "i": RANDOM.integers(size, size=size)}, along)
            yield Node("GatherElements", {"x": x, "i": RANDOM.integers(size, size=x.shape)}, along)
            places = {"x": x, "i": RANDOM.integers(size, size=x.shape), "z": x}
            yield Node("ScatterElements", places, along | {"reduction": "add"})
            for step in (2, -1):
                start, end = (0, size) if step > 0 else (-1, -size - 1)
                limits = {"ws": integers(start), "we": integers(end), "wa": integers(axis), "w": integers(step)}
                yield Node("Slice", {"x": x, **limits}, {})


def of_products() -> Iterator[Node]:
    sizes = [(1, 100_000, 1), (1, 100_000, 3), (3, 100_000, 3), (100_000, 1, 3), (100_000, 3, 1), (100_000, 3, 3)]
    sizes += [(1, 1, 100_000), (3, 3, 100_000), (1000, 1, 1000), (1000, 1000, 2), (2, 1000, 1000), (1, 2000, 2000)]
    for (m, k, n), name in product(sizes, "zw"):
        yield Node("MatMul", {"x": noise(m, k), name: noise(k, n)}, {})
        if name == "z":
            yield Node("Gemm", {"x": noise(m, k), "z": noise(n, k)}, {"transB": 1})
            yield Node("Gemm", {"x": noise(k, m), "z": noise(k, n)}, {"transA": 1})
    for batch, m, k, n in [(20_000, 1, 1, 1), (20_000, 2, 2, 2), (10_000, 3, 3, 1), (3000, 1, 40, 1), (64, 1, 64, 500)]:
        yield Node("MatMul", {"x": noise(batch, m, k), "z": noise(batch, k, n)}, {})
    for steps, batch, inputs, units in [(2000, 1, 1, 1), (1, 2000, 3, 3), (3, 1, 4000, 2), (50, 3, 7, 7)]:
        for op, gates in (("LSTM", 4), ("GRU", 3)):
            weights = {"w": noise(1, gates * units, inputs) / inputs, "wr": noise(1, gates * units, units) / units}
            yield Node(op, {"x": noise(steps, batch, inputs)} | weights, {"hidden_size": units})


def of_images() -> Iterator[Node]:
    for channels, height, width in IMAGES:
        x = noise(1, channels, height, width)

        def window(side: int, height: int = height, width: int = width) -> list[int]:
            return [min(side, height), min(side, width)]

        for side, outputs in [(1, 1), (1, 3), (3, 1), (3, 4), (3, 32), (21, 1), (21, 2)]:
            margins = [size // 2 for size in window(side)] * 2
            yield Node("Conv", {"x": x, "w": noise(outputs, channels, *window(side))}, {"pads": margins})
            if outputs < 32:
                weights = {"x": x, "w": noise(channels, outputs, *window(side))}
                yield Node("ConvTranspose", weights, {"strides": window(2) if side < 21 else [1, 1]})
        for side, groups in product((3, 15), {channels, channels // 2, channels // 8, 2} - {0, 1}):
            if channels % groups == 0 and channels // groups * side < 1000:
                weights = {"x": x, "w": noise(channels, channels // groups, *window(side))}
                yield Node("Conv", weights, {"group": groups, "pads": [size // 2 for size in window(side)] * 2})
        for op, (side, stride) in product(("MaxPool", "AveragePool"), [(2, 2), (3, 1), (31, 1), (31, 31)]):
            yield Node(op, {"x": x}, {"kernel_shape": window(side), "strides": [stride, stride]})
        for op in ("GlobalAveragePool", "GlobalMaxPool"):
            yield Node(op, {"x": x}, {})
        each = {name: np.abs(noise(channels)) + 1 for name in ("w", "wb", "wm", "wv")}
        yield Node("BatchNormalization", {"x": x} | each, {})
        yield Node("InstanceNormalization", {"x": x, "w": each["w"], "wb": each["wb"]}, {})
        yield Node("LRN", {"x": x}, {"size": 3})
        for mode in ("nearest", "linear", "cubic"):
            yield Node("Resize", {"x": x, "roi": None, "w": np.array([1, 1, 2, 2], np.float32)}, {"mode": mode})
        # On a longer side, ONNX Runtime's float32 positions are too coarse to compare with.
        if max(height, width) < 1000:
            yield Node("GridSample", {"x": x, "z": np.tanh(noise(1, height, width, 2))}, {})
        if channels % 4 == 0:
            yield Node("DepthToSpace", {"x": x}, {"blocksize": 2})


def in_onnxruntime(node: Node) -> tuple[list[np.ndarray], Callable[[], object]]:
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(node.model(), path := Path(folder) / "model.onnx")
        session = engines.onnxruntime_session(path, 1)
    return engines.onnxruntime_bound(session, list(node.feeds().values()))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_library_argument(parser)
    parser.add_argument("--only", nargs="+", default=[""], metavar="PREFIX", help="the rows whose names start so")


def main(options: argparse.Namespace) -> int:
    load_on_one_core(options)
    ort.set_default_logger_severity(4)
    floor = microseconds(in_onnxruntime(Node("Neg", {"x": noise(1)}, {}))[1])
    print(f"{'':80}{'graphstate':>12}{'onnxruntime':>12}    lead")
    status = 0
    for node in (*of_matrices(), *of_products(), *of_images()):
        if not node.title().startswith(tuple(options.only)):
            continue
        expected, theirs = in_onnxruntime(node)
        try:
            with gs.State() as state:
                state.import_bytes(node.model().SerializeToString())
                plan = state.plan(list(node.feeds()), node.fetches())
                for got, want in zip(plan.run(*node.feeds().values()), expected, strict=True):
                    np.testing.assert_allclose(got, want, 1e-3, 1e-3 * np.abs(want).max())
                ours = microseconds(plan.bind(*node.feeds().values()))
        except (gs.Error, AssertionError) as error:
            print(f"{node.title():80}{one_line(error, 200)}")
            status = 1
            continue
        peer = less_floor(microseconds(theirs), floor)
        print(f"{node.title():80}{ours:12.1f}{peer:12.1f}{peer / ours:8.2f}", flush=True)
    return status
