"""Writes small ONNX cases for what ONNX's node tests miss: older opsets, untidy graphs and vendor operators.

ONNX Runtime gives the expected results. The seed draws the values, and sizes and attributes where it can.
Cases named contrib_* and quantised_contrib_* use operators that ONNX Runtime defines and ONNX does not.
"""

import argparse
from pathlib import Path

from onnx import helper

from ...cases import save_spec
from ..record import record, results

# Importing a topic registers its cases.
from . import arithmetic, contrib, flow, opsets, quantised, recurrent, shapes, storage, windows  # noqa: F401
from .draw import CASES, Draw, Trap


def declare_outputs(path: Path, trap: Trap) -> None:
    """Gives each bare output its type and, where the steps agree on it, its rank."""
    found = results(path, trap.steps, {}, {}, optimise=False)
    for port in trap.model.graph.output:
        if not port.HasField("type"):
            values = [step[port.name] for step in found]
            ranks = {value.ndim for value in values}
            shape = [None] * ranks.pop() if len(ranks) == 1 else None
            port.type.CopyFrom(helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(values[0].dtype), shape))


def write(folder: Path, trap: Trap, description: str | None) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in trap.files.items():
        (folder / name).write_bytes(content)
    path = folder / "model.onnx"
    path.write_bytes(trap.model.SerializeToString())
    declare_outputs(path, trap)
    path.write_bytes(trap.model.SerializeToString())
    spec = {"trap": description} | record(folder, trap.steps, {}, {})
    save_spec(folder, spec)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)


def main(options: argparse.Namespace) -> None:
    for make in CASES:
        write(options.out / make.__name__, make(Draw(options.seed, make.__name__)), make.__doc__)
    print(f"{len(CASES)} cases")
