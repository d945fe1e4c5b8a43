"""Runs cases through the C API, and compares with their recorded results."""

import argparse
from functools import partial
from pathlib import Path

from ..cases import Case
from ..package import gs
from .runner import PASSED, Verdict, add_case_arguments, check_all, chosen_cases, failed


def names_missing_ops(failure: gs.Error) -> bool:
    return failure.status == gs.c.GS_ERROR_UNSUPPORTED and "these ops are not supported" in str(failure)


def check(may_refuse: bool, case: Case) -> Verdict:
    plans: dict[tuple, gs.Plan] = {}
    where = "import"
    try:
        state = gs.load(case.model)
        for number, step in enumerate(case.steps):
            where = f"step {number}"
            inputs = case.arrays(step.feeds)
            try:
                if step.request not in plans:
                    plans[step.request] = case.plan(state, step)
                outputs = plans[step.request].run(*inputs)
            except gs.Error as failure:
                if step.error and failure.status != gs.c.GS_ERROR_INTERNAL:
                    continue
                raise
            if step.error:
                return failed(f"{where}: succeeded where an error is due")
            pairs = zip(inputs, case.arrays(step.feeds), strict=True)
            if any(after.dtype != object and after.tobytes() != before.tobytes() for after, before in pairs):
                return failed(f"{where}: the run changed its input")
            for name, got, want in zip(step.fetches, outputs, case.arrays(step.fetches), strict=True):
                if problem := case.mismatch(name, got, want):
                    return failed(f"{where}: WRONG {name}: {problem}")
    except gs.Error as failure:
        return Verdict("refused") if may_refuse and names_missing_ops(failure) else failed(f"{where}: {failure}")
    return PASSED


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("library", type=Path)
    add_case_arguments(parser)
    parser.add_argument("--may-refuse", action="store_true", help="a case may be refused, with its missing ops named")


def main(options: argparse.Namespace) -> int:
    gs.c.library(options.library)
    return check_all(partial(check, options.may_refuse), chosen_cases(options))
