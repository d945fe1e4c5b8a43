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
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

DTYPES = {
    1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 6: "int8", 8: "complex64", 9: "int64",
    10: "bool", 17: "uint16", 18: "complex128", 19: "float16", 22: "uint32", 23: "uint64",
}  # fmt: skip
CODES = {name: code for code, name in DTYPES.items()}
EXPORT_TEXT = 1

# A step's status if it failed, else the dtype, shape and bytes of each fetch.
Outcome = int | list[tuple[int, list[int], bytes]]


class View(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_void_p),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("rank", ctypes.c_int32),
        ("dtype", ctypes.c_int32),
    ]

    @classmethod
    def of(cls, array: np.ndarray) -> "View":
        return cls(array.ctypes.data, (ctypes.c_int64 * array.ndim)(*array.shape), array.ndim, CODES[array.dtype.name])

    def content(self) -> tuple[int, list[int], bytes]:
        shape = self.shape[: self.rank]
        size = int(np.prod(shape)) * np.dtype(DTYPES[self.dtype]).itemsize
        return self.dtype, shape, ctypes.string_at(self.data, size) if size else b""


class Failure(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Library:
    def __init__(self, path: Path) -> None:
        self.c = ctypes.CDLL(str(path.resolve()))
        self.c.gs_last_error.restype = ctypes.c_char_p

    def call(self, name: str, *arguments: object) -> None:
        converted = [str(value).encode() if isinstance(value, (str, Path)) else value for value in arguments]
        if status := getattr(self.c, name)(*converted):
            raise Failure(status, self.c.gs_last_error().decode())

    @contextmanager
    def imported(self, model: Path) -> Iterator[ctypes.c_int64]:
        state = ctypes.c_int64()
        self.call("gs_state_create", ctypes.byref(state))
        try:
            self.call("gs_import_file", state, model)
            yield state
        finally:
            self.call("gs_state_destroy", state)

    def run(self, state: ctypes.c_int64, folder: Path, step: dict[str, Any]) -> Outcome:
        plan = ctypes.c_int64()
        arrays = [np.require(np.load(folder / file), requirements="C") for file in step.get("feeds", {}).values()]
        inputs, outputs = (View * len(arrays))(*map(View.of, arrays)), (View * len(step.get("fetches", {})))()
        try:
            self.call("gs_plan_create", state, ctypes.byref(plan))
            if step["signature"]:
                self.call("gs_plan_use_signature", plan, step["signature"])
            for key, call in ("feeds", "gs_plan_feed"), ("fetches", "gs_plan_fetch"), ("targets", "gs_plan_target"):
                for name in step.get(key, ()):
                    self.call(call, plan, name)
            self.call("gs_plan_run", plan, inputs, ctypes.c_int64(len(inputs)), outputs, ctypes.c_int64(len(outputs)))
        except Failure as failure:
            return failure.status
        return [view.content() for view in outputs]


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
        original = [library.run(state, folder, step) for step in steps]
    differing = []
    for copy in sorted(scratch.iterdir()):
        with library.imported(copy) as state:
            if [library.run(state, folder, step) for step in steps] != original:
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
