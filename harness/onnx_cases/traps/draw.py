"""Seeded values, and models in the text syntax of ONNX."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import helper, numpy_helper, parser

from ..record import Arrays

Option = TypeVar("Option")
Step = dict[str, Any]  # Values for some inputs and sizes for some named dimensions. The rest are drawn.

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1
SIZES = {"N": range(1, 4), "H": range(6, 10), "W": range(6, 10)}  # What a named dimension is drawn from.
OTHER_SIZES = range(2, 7)
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


@dataclass
class Trap:
    model: onnx.ModelProto
    steps: list[Arrays]
    files: dict[str, bytes] = field(default_factory=dict)


def array(value: Any) -> np.ndarray:
    """NumPy values keep their type; Python's floats become float32 and its integers int64."""
    result = np.asarray(value)
    plain = not isinstance(value, np.ndarray | np.generic)
    return result.astype("f4") if plain and result.dtype.kind == "f" else result


def parse(opset: int, text: str, weights: dict[str, Any]) -> onnx.ModelProto:
    """The model of a graph in ONNX's text syntax, with the oldest IR version that has this opset."""
    version = helper.find_min_ir_version_for([helper.make_opsetid("", opset)])
    imports = "".join(f', "{domain}": 1' for domain in ("com.microsoft", "local") if f"{domain}." in text)
    model = parser.parse_model(f'<ir_version: {version}, opset_import: ["": {opset}{imports}]> main {text}')
    for name, value in weights.items():
        tensor = numpy_helper.from_array(array(value), name)
        model.graph.initializer.append(tensor)
        if version < 4:  # Until then every initialiser had to be listed as an input.
            model.graph.input.append(helper.make_tensor_value_info(name, tensor.data_type, tensor.dims))
    return model


class Draw:
    """The random choices of one case."""

    def __init__(self, seed: int, name: str) -> None:
        self.rng = np.random.default_rng([seed, zlib.crc32(name.encode())])

    def integer(self, low: int, high: int) -> int:
        return int(self.rng.integers(low, high + 1))

    def real(self, low: float, high: float) -> float:
        return round(float(self.rng.uniform(low, high)), 4)

    def choice(self, *options: Option) -> Option:
        return options[self.rng.integers(len(options))]

    def floats(self, *shape: int, scale: float = 1) -> np.ndarray:
        return np.asarray(self.rng.normal(0, scale, shape), "f4")

    def positive(self, *shape: int, scale: float = 1) -> np.ndarray:
        return np.asarray(self.rng.uniform(0.5, 1.5, shape) * scale, "f4")

    def integers(self, low: int, high: int, *shape: int, dtype: str = "i8") -> np.ndarray:
        return np.asarray(self.rng.integers(low, high + 1, shape), dtype)

    def codes(self, *shape: int) -> np.ndarray:
        return self.integers(0, 255, *shape, dtype="u1")

    def zero_point(self, *shape: int) -> np.ndarray:
        return self.integers(110, 145, *shape, dtype="u1")

    def distinct(self, *shape: int) -> np.ndarray:
        """Floats that are well apart, so that their order is not in doubt."""
        count = int(np.prod(shape))
        ranks = self.rng.permutation(count) + self.rng.uniform(0, 0.5, count)
        return (ranks * 4 / count - 2).astype("f4").reshape(shape)

    def near_integers(self, low: int, high: int, *shape: int) -> np.ndarray:
        """Floats that are far from a rounding tie."""
        return (self.integers(low, high, *shape) + self.rng.uniform(-0.3, 0.3, shape)).astype("f4")

    def dynamic_range(self, *shape: int) -> np.ndarray:
        """Floats whose dynamic quantisation is far from every tie, that of the zero point too."""
        steps = self.near_integers(1, 254, *shape)
        steps.flat[0], steps.flat[-1] = 0, 255
        return ((steps - self.integer(60, 190) - 0.1) * self.real(0.01, 0.03)).astype("f4")

    def padding_mask(self, length: int) -> np.ndarray:
        """A full row, and one that is padded at its end."""
        return (np.arange(length) < [[length], [self.integer(1, length - 1)]]).astype("i4")

    def cell(self, op: str, directions: int, width: int, hidden: int) -> Arrays:
        """The weights w, r and b of a recurrent operator."""
        rows = GATES[op] * hidden
        shapes = {"w": (rows, width), "r": (rows, hidden), "b": (2 * rows,)}
        return {name: self.floats(directions, *shape, scale=0.4) for name, shape in shapes.items()}

    def trap(self, opset: int, text: str, steps: Sequence[Step] = (), /, **weights: Any) -> Trap:
        """A case with the given steps, or else three if shapes are open. Keywords are initialisers."""
        model = parse(opset, text, weights)
        shapes = {port.name: port.type.tensor_type.shape.dim for port in model.graph.input}
        symbols = dict.fromkeys(dim.dim_param for dims in shapes.values() for dim in dims if dim.dim_param)
        sizes = {symbol: self.rng.permutation(SIZES.get(symbol, OTHER_SIZES)) for symbol in symbols}
        filled = []
        for number, step in enumerate(steps or [{}] * (3 if symbols else 1)):
            size = {symbol: step.get(symbol, drawn[number % len(drawn)]) for symbol, drawn in sizes.items()}
            feeds = {}
            for name, dims in shapes.items():
                if name in step:
                    feeds[name] = array(step[name])
                elif name not in weights:
                    feeds[name] = self.floats(*(size.get(dim.dim_param, dim.dim_value) for dim in dims))
            filled.append(feeds)
        return Trap(model, filled)


CASES: list[Callable[[Draw], Trap]] = []


def case(function: Callable[[Draw], Trap]) -> Callable[[Draw], Trap]:
    CASES.append(function)
    return function
