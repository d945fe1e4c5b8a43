"""Checks that importing, exporting and importing again changes no result, in binary and in text.

A model that is a folder is saved as a SavedModel instead. Every copy must give what the original gives: the same bits,
or the same status.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from ..cases import Case, CaseStep
from ..package import gs
from .runner import PASSED, Verdict, add_case_arguments, check_all, chosen_cases, failed

# A step's status if it failed, else the dtype, shape and bytes or strings of each fetch.
Outcome = int | list[tuple[np.dtype, tuple[int, ...], object]]


def run(state: gs.State, case: Case, step: CaseStep) -> Outcome:
    try:
        outputs = case.plan(state, step).run(*case.arrays(step.feeds))
    except gs.Error as failure:
        return failure.status
    return [(y.dtype, y.shape, y.tolist() if y.dtype == object else y.tobytes()) for y in outputs]


def export(state: gs.State, case: Case, folder: Path) -> None:
    if case.model.is_dir():
        state.save_model(folder / "SavedModel")
        return
    state.export_file(folder / "binary")
    state.export_file(folder / "text", as_text=True)


def check(case: Case) -> Verdict:
    differing = []
    with tempfile.TemporaryDirectory() as scratch:
        with gs.load(case.model) as state:
            export(state, case, Path(scratch))
            original = [run(state, case, step) for step in case.steps]
        for copy in sorted(Path(scratch).iterdir()):
            with gs.load(copy) as state:
                if [run(state, case, step) for step in case.steps] != original:
                    differing.append(copy.name)
    if differing:
        return failed(f"other results from: {', '.join(differing)}")
    ran = any(isinstance(outcome, list) for outcome in original)
    return PASSED if ran else Verdict("ran no step, before or after")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("library", type=Path)
    add_case_arguments(parser)


def main(options: argparse.Namespace) -> int:
    gs.c.library(options.library)
    return check_all(check, chosen_cases(options))
