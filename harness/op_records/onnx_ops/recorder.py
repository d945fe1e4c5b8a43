"""What a record's function makes its models with."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from string import ascii_lowercase
from typing import Any

import numpy as np
import onnx
from onnx import helper

from ...onnx_cases.record import Arrays
from ...onnx_cases.traps.draw import Draw, array, parse


@dataclass(frozen=True)
class Constant:
    """An array that becomes an initialiser, as plain values and NumPy's scalars do."""

    value: np.ndarray


@dataclass(frozen=True)
class Case:
    opset: int
    model: onnx.ModelProto
    feeds: Arrays
    needs_reference: bool


class Recorder(Draw):
    def __init__(self, seed: int, name: str) -> None:
        super().__init__(seed, name)
        self.cases: list[Case] = []

    def x(self, *shape: int, t: str = "f4", span: tuple[float, float] | None = None) -> np.ndarray:
        """Floats have one decimal, which keeps the records short."""
        kind = np.dtype(t).kind
        low, high = span or {"b": (0, 1), "u": (0, 255), "i": (-9, 9), "f": (-2, 2)}[kind]
        if kind == "f":
            return np.asarray(self.rng.uniform(low, high, shape).round(1), t)
        return self.integers(int(low), int(high), *shape, dtype=t)

    def w(self, *shape: int, t: str = "f4", span: tuple[float, float] | None = None) -> Constant:
        return Constant(self.x(*shape, t=t, span=span or ((-1, 1) if t[0] == "f" else None)))

    def above_zero(self, *shape: int, t: str = "f4") -> np.ndarray:
        return self.x(*shape, t=t, span=(1, 4))

    def untied(self, *shape: int, t: str = "f4") -> np.ndarray:
        count = int(np.prod(shape))
        return (self.rng.permutation(count) - count // 2).astype(t).reshape(shape)

    def graph(self, opset: int, outputs: str, nodes: str, ref: bool = False, **inputs: Any) -> Case:
        """A model of nodes in ONNX's text syntax. Arrays are fed, and other inputs are initialisers.

        `ref` asks for the reference evaluator, where ONNX Runtime has the op but refuses this use or gets it wrong.
        """
        feeds = {name: value for name, value in inputs.items() if isinstance(value, np.ndarray)}
        weights = {name: x.value if isinstance(x, Constant) else x for name, x in inputs.items() if name not in feeds}
        model = parse(opset, f"() => ({outputs}) {{ {nodes} }}", weights)
        for name, value in feeds.items():
            dtype = helper.np_dtype_to_tensor_dtype(value.dtype)
            model.graph.input.append(helper.make_tensor_value_info(name, dtype, None))
        self.cases.append(Case(opset, model, feeds, ref))
        return self.cases[-1]

    def check(
        self,
        names: str,
        opsets: int | tuple[int, ...],
        *inputs: Any,
        out: str = "y",
        ref: bool = False,
        version: int = 1,
        **attrs: Any,
    ) -> None:
        """A model of one node for each of these ops at each opset.

        `None` is an absent input, and `_` in `out` an absent output. `ref` is as for `graph`, and `version` is
        that of the ops' domain, if they name one.
        """
        operands = ["" if value is None else name for name, value in zip(ascii_lowercase, inputs, strict=False)]
        given = {name: value for name, value in zip(operands, inputs, strict=True) if name}
        outputs = [name.strip("_") for name in out.split()]
        for name, opset in product(names.split(), np.atleast_1d(opsets).tolist()):
            case = self.graph(opset, ", ".join(filter(None, outputs)), "", ref, **given)
            domain, _, op = name.rpartition(".")
            case.model.graph.node.append(helper.make_node(op, operands, outputs, domain=domain or None, **attrs))
            if domain:
                case.model.opset_import.append(helper.make_opsetid(domain, version))


def fed(value: Any, t: str | None = None) -> np.ndarray:
    """An input that holds `value`."""
    return np.asarray(value, t) if t else array(value)


RECORDS: list[Callable[[Recorder], None]] = []


def record(build: Callable[[Recorder], None]) -> None:
    """Registers models, which go in the file that has their module's name."""
    RECORDS.append(build)
