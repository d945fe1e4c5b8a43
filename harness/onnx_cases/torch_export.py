"""Exports PyTorch models to ONNX, as cases with ONNX Runtime's results.

The groups are:
  exported   fixed shapes, for `bench --workloads`
  quantised  the same, after ONNX Runtime's quantiser
  varying    every run has other shapes
  streamed   models of whole sequences, with the axes along which they could run in chunks
"""

import argparse
import logging
import warnings
from pathlib import Path

import numpy as np
import torch
from onnxruntime import quantization

from ..cases import save_spec
from ..sizes import Sizes
from .record import record
from .torch_models import MODELS, Export


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds: dict[str, np.ndarray]) -> None:
        self.rest = iter([feeds])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.rest, None)


def write(folder: Path, group: str, export: Export) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "model.onnx"
    # An empty cache would be traced as a special case.
    traced = export.steps[0] | {
        name: x if x.numel() else x.new_zeros([size or 3 for size in x.shape]) for name, x in export.starts.items()
    }
    free = {name: {axis: "time"} for name, axis in export.free.items()} or None
    torch.onnx.export(
        export.module.eval(),
        tuple(traced.values()),
        path,
        input_names=list(traced),
        output_names=export.outputs,
        dynamic_axes=free,
        verbose=False,
        dynamo=export.dynamo,
        opset_version=20 if export.dynamo else 17,
        external_data=False,
    )
    steps = [{name: x.numpy() for name, x in step.items()} for step in export.steps]
    if export.quantise == "dynamic":
        quantization.quantize_dynamic(path, path, weight_type=quantization.QuantType.QInt8)
    elif export.quantise:
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(path, path, Calibration(steps[0]), per_channel=True, activation_type=unsigned)
    starts = {name: x.numpy() for name, x in export.starts.items()}
    spec = record(folder, steps, export.feedback, starts, hidden_state=group == "varying") | {"group": group}
    if export.time_axes:
        spec["time_axes"] = {"feeds": export.free, "fetches": export.time_axes, "late": export.late}
    save_spec(folder, spec)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0, help="0 has the nominal sizes; others draw sizes near them")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="models or groups")


def main(options: argparse.Namespace) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    for name, (group, build) in MODELS.items():
        if not options.only or {name, group} & set(options.only):
            torch.manual_seed(options.seed)
            with torch.no_grad():
                write(options.out / name, group, build(Sizes(options.seed)))
