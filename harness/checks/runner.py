"""Runs a check on each case, in a process of its own, and tallies the verdicts."""

import argparse
import multiprocessing
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

from ..cases import Case, find_cases, one_line
from ..package import gs

SECONDS_A_CASE = 60


@dataclass(frozen=True)
class Verdict:
    kind: str
    cause: str = ""


PASSED = Verdict("passed")
Check = Callable[[Case], Verdict]


def failed(cause: object) -> Verdict:
    return Verdict("failed", one_line(cause, 300))


def add_case_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", type=Path, nargs="+", metavar="FOLDER", help="a case, or cases at any depth")
    parser.add_argument("--only", nargs="+", default=[""], metavar="PREFIX", help="the cases whose names start so")


def report(pipe: Connection, check: Check, case: Case) -> None:
    try:
        pipe.send(check(case))
    except gs.Error as failure:
        pipe.send(failed(failure))


def isolated(check: Check, case: Case) -> Verdict:
    receiver, sender = multiprocessing.Pipe(duplex=False)
    # A fork inherits the loaded library.
    process = multiprocessing.get_context("fork").Process(target=report, args=(sender, check, case))
    process.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(SECONDS_A_CASE) else failed("HUNG")
    except EOFError:
        return failed("CRASHED")
    finally:
        process.kill()
        process.join()


def chosen_cases(options: argparse.Namespace, applies: Callable[[Case], bool] = lambda _: True) -> list[Case]:
    """Those that `add_case_arguments` names. There is at least one."""
    for folder in options.folders:
        if not folder.is_dir():
            sys.exit(f"{folder} is no folder")
    cases = [case for case in find_cases(options.folders) if case.name.startswith(tuple(options.only))]
    cases = list(filter(applies, cases))
    if not cases:
        sys.exit("no case was found")
    return cases


def check_all(check: Check, cases: list[Case]) -> int:
    """Prints each failure and the tally, and gives the exit status."""
    tally = Counter(passed=0, failed=0)
    for case in cases:
        verdict = isolated(check, case)
        tally[verdict.kind] += 1
        if verdict.cause:
            print(f"{case.name}: {verdict.cause}", flush=True)
    print(", ".join(f"{count} {kind}" for kind, count in tally.items()))
    return int(tally["failed"] > 0)
