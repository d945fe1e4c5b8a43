"""Checks that importing, exporting and importing again changes no result, in binary and in text.

usage: check_round_trip.py LIBRARY FOLDER...

A case is a folder, at any depth, whose `case.json` names a `model` and lists `steps`. A step has `feeds` and `fetches`,
which map tensors to `.npy` files, and `targets`. Cases whose model is a folder are saved as a SavedModel instead.
Exits with 0 when every copy gives what the original gives: the same bits, or the same status.
"""

import argparse
import ctypes
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from binding import Failure, Library

EXPORT_TEXT = 1

# A step's status if it failed, else the dtype, shape and bytes of each fetch.
Outcome = int | list[tuple[np.dtype, tuple[int, ...], bytes]]


def run(library: Library, state: ctypes.c_int64, folder: Path, step: dict[str, Any]) -> Outcome:
    feeds, fetches = step.get("feeds", {}), list(step.get("fetches", {}))
    inputs = [np.require(np.load(folder / file), requirements="C") for file in feeds.values()]
    try:
        outputs = library.plan(state, feeds, fetches, step.get("targets", ()), step["signature"]).run(inputs)
    except Failure as failure:
        return failure.status
    return [(output.dtype, output.shape, output.tobytes()) for output in outputs]


def check(library: Library, folder: Path, scratch: Path) -> tuple[list[str], bool]:
    """The copies that differ from the original, and whether the original ran any step."""
    case = json.loads((folder / "case.json").read_text())
    steps = [{"signature": case.get("signature"), **step} for step in case["steps"]]
    with library.imported(folder / case["model"]) as state:
        if (folder / case["model"]).is_dir():
            library.call("gs_save_model", state, scratch / "SavedModel")
        else:
            for name, flags in ("binary", 0), ("text", EXPORT_TEXT):
                library.call("gs_export_file", state, flags, None, ctypes.c_int64(0), scratch / name)
        original = [run(library, state, folder, step) for step in steps]
    differing = []
    for copy in sorted(scratch.iterdir()):
        with library.imported(copy) as state:
            if [run(library, state, folder, step) for step in steps] != original:
                differing.append(copy.name)
    return differing, any(isinstance(outcome, list) for outcome in original)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("folders", type=Path, nargs="+")
    options = parser.parse_args()
    library = Library(options.library)
    cases = sorted(path.parent for folder in options.folders for path in folder.rglob("case.json"))
    failed = idle = 0
    for folder in cases:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                differing, ran = check(library, folder, Path(scratch))
                problem = f"other results from: {', '.join(differing)}" if differing else None
                idle += not ran
            except Failure as failure:
                problem = str(failure)
        if problem:
            failed += 1
            print(f"{folder.name}: {problem}", flush=True)
    print(f"{len(cases) - failed} of {len(cases)} cases are unchanged; in {idle}, every step fails before and after")
    return 1 if failed or not cases else 0


if __name__ == "__main__":
    sys.exit(main())
