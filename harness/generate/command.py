"""Writes cases with TensorFlow's results: control flow in both forms, state, ops, SavedModels and random programs."""

import argparse
import shutil
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

import tensorflow as tf

from . import flow, ops, pipelines, programs, saved, state
from .builder import GraphCase

# A case's place in this list decides, with the seed, how its file is written.
CASES: list[GraphCase | saved.SavedCase] = [*flow.CASES, *state.CASES, *ops.CASES, *saved.CASES, *programs.CASES]
SETS: dict[str, Sequence[GraphCase | saved.SavedCase]] = {"generated": CASES, "pipelines": pipelines.CASES}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--set", choices=list(SETS), default="generated", help="pipelines hold their preprocessing")
    parser.add_argument("--only", nargs="+", default=[""], metavar="PREFIX", help="the cases whose names start so")


def main(options: argparse.Namespace) -> int:
    tf.get_logger().setLevel("ERROR")
    cases = enumerate(SETS[options.set])
    chosen = [(index, case) for index, case in cases if case.name.startswith(tuple(options.only))]
    if not chosen:
        sys.exit(f"no case's name starts with {' or '.join(options.only)}")
    failures = 0
    for index, case in chosen:
        folder = options.out / case.name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        try:
            case.write(folder, options.seed, index)
        except Exception:
            failures += 1
            shutil.rmtree(folder)
            print(f"FAILED {case.name}\n{traceback.format_exc()}", file=sys.stderr)
    print(f"{len(chosen) - failures} written, {failures} failed")
    return int(failures > 0)
