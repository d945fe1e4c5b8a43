"""Finds a command and runs it.

A command is a module with a `main(options)` that may return an exit status, and an `add_arguments(parser)` if it has
any. Only the chosen one is imported, so each needs only its own packages.
"""

import argparse
import importlib
import os
import sys
from dataclasses import dataclass, field

# TensorFlow reads these as it is imported. Results come from its own kernels, and timings from its fastest ones.
REFERENCE_KERNELS = {"TF_ENABLE_ONEDNN_OPTS": "0", "CUDA_VISIBLE_DEVICES": "-1"}
KERAS_2 = {"TF_USE_LEGACY_KERAS": "1"}


@dataclass(frozen=True)
class Command:
    module: str
    summary: str
    environment: dict[str, str] = field(default_factory=dict)


COMMANDS = {
    "conformance": Command("checks.conformance", "run cases, and compare with their recorded results"),
    "round-trip": Command("checks.round_trip", "check that export and import change no result"),
    "streams": Command("checks.streams", "run models of whole sequences in chunks, and compare with the whole"),
    "drawings": Command("checks.drawings", "check the GraphML of each case's model"),
    "forks": Command("checks.forks", "check that forks of a stateful model are small and independent"),
    "guides": Command("checks.guides", "run the Python code of pages of the manual"),
    "descriptors": Command("checks.descriptors", "compare what the text reader knows with TensorFlow's schema"),
    "generate": Command("generate.command", "write cases with TensorFlow's results", REFERENCE_KERNELS),
    "onnx suite": Command("onnx_cases.suite", "write ONNX's node tests as cases"),
    "onnx traps": Command("onnx_cases.traps.command", "write cases of old opsets, untidy graphs and vendor operators"),
    "onnx torch": Command("onnx_cases.torch_export", "write cases of models that PyTorch exports"),
    "onnx hub": Command("onnx_cases.hub", "write cases of three models from Hugging Face"),
    "onnx decoders": Command("onnx_cases.decoders", "export the two models that `bench decoders` times"),
    "workloads": Command("bench.build_workloads", "write the cases that `bench` times", REFERENCE_KERNELS | KERAS_2),
    "bench": Command("bench.speed", "time the workloads beside every peer, and print the README's table"),
    "bench models": Command("bench.models", "time other kinds of model beside TensorFlow and XLA", KERAS_2),
    "bench ops": Command("bench.ops", "time single ops beside TensorFlow", KERAS_2),
    "bench odd": Command("bench.odd_shapes", "time single ONNX ops at odd shapes beside ONNX Runtime"),
    "bench training": Command("bench.training", "time training and building beside TensorFlow and XLA", KERAS_2),
    "bench updates": Command("bench.updates", "time updates of a few rows of a table, and training an embedding"),
    "bench layers": Command("bench.layers", "time wired layers beside imported ones", KERAS_2),
    "bench weights": Command("bench.weights", "time an LSTM with its weights in each dtype, and give the errors"),
    "bench scaling": Command("bench.scaling", "time loading, large graphs and changing shapes"),
    "bench strings": Command("bench.strings", "time models of strings beside TensorFlow, and large vocabularies"),
    "bench varying": Command("bench.varying", "time models whose shapes change with each run, cold and warm"),
    "bench streams": Command("bench.streams", "time a chunk of each streamed model beside ONNX Runtime and tract"),
    "bench decoders": Command("bench.decoders", "decode greedily with a growing cache, beside ONNX Runtime"),
    "bench instructions": Command("bench.instructions", "count the instructions of a warm call"),
    "bench python": Command("bench.python_call", "time a warm run from Python"),
    "record ops": Command("op_records.command", "rewrite tests/data/ops/tensorflow", REFERENCE_KERNELS),
    "record onnx": Command("op_records.onnx_ops.command", "rewrite tests/data/ops/onnx"),
    "record formats": Command("fixtures.formats", "rewrite tests/data/formats"),
    "record released": Command("fixtures.released", "write the files of a release, which later ones must open"),
    "record gradients": Command("fixtures.gradients", "rewrite tests/data/gradients"),
    "record keras": Command("fixtures.keras_export", "rewrite tests/data/keras"),
    "record layers": Command("fixtures.layers", "rewrite tests/data/layers"),
    "record training": Command("fixtures.training", "rewrite tests/data/training"),
    "record adder": Command("fixtures.adder", "train examples_c/models/adder"),
    "record adder-onnx": Command("fixtures.adder_onnx", "write the same model as examples_c/models/adder.onnx"),
    "record amplifier": Command("fixtures.amplifier", "write examples_c/models/amplifier.onnx and tests/data/wav"),
    "record decoder": Command("fixtures.decoder", "write examples_c/models/decoder.onnx"),
}


def main(words: list[str]) -> int:
    name = next((name for name in (" ".join(words[:2]), *words[:1]) if name in COMMANDS), None)
    if name is None:
        print("usage: python -m harness COMMAND [--help]\n")
        print("\n".join(f"  {name:20}{command.summary}" for name, command in COMMANDS.items()))
        return 0 if words in ([], ["-h"], ["--help"]) else 2
    command = COMMANDS[name]
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.update(command.environment, ORT_DISABLE_TELEMETRY="1")
    module = importlib.import_module(f"harness.{command.module}")
    parser = argparse.ArgumentParser(
        f"python -m harness {name}", description=module.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    if hasattr(module, "add_arguments"):
        module.add_arguments(parser)
    return module.main(parser.parse_args(words[len(name.split()) :])) or 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
