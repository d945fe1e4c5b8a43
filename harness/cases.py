"""Reads, writes and judges cases. docs/testing.md has their format."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from .package import gs

SPEC = "case.json"
Arrays = dict[str, np.ndarray]
Feedback = tuple[str, str, np.ndarray]
"""An output, the input that takes it on the next run, and that input's first value."""


def load_array(path: Path) -> np.ndarray:
    """A .npy file; or strings, from JSON whose every character stands for one byte, as an array of `bytes`."""
    if path.suffix != ".json":
        return np.require(np.load(path), requirements="C")
    saved = json.loads(path.read_text())
    return np.array([text.encode("latin-1") for text in saved["strings"]], object).reshape(saved["shape"])


def save_arrays(folder: Path, stem: str, arrays: Mapping[str, Any]) -> dict[str, str]:
    """Writes numbered files for `load_array`, and gives each array's file by the array's name."""
    files = {}
    for number, (name, value) in enumerate(arrays.items()):
        array = np.asarray(value)
        if array.dtype == object:
            files[name] = f"{stem}{number}.json"
            strings = [text.decode("latin-1") for text in array.flat]
            (folder / files[name]).write_text(json.dumps({"shape": array.shape, "strings": strings}))
        else:
            files[name] = f"{stem}{number}.npy"
            np.save(folder / files[name], np.require(array, requirements="C"), allow_pickle=False)
    return files


def save_spec(folder: Path, spec: Mapping[str, Any]) -> None:
    (folder / SPEC).write_text(json.dumps(spec, indent=1) + "\n")


@dataclass(frozen=True)
class CaseStep:
    """One run. Feeds and fetches map names to files."""

    feeds: dict[str, str]
    fetches: dict[str, str]
    targets: list[str]
    signature: str | None
    error: bool

    @property
    def request(self) -> tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...], str | None]:
        """What steps that can share a plan have in common."""
        return tuple(self.feeds), tuple(self.fetches), tuple(self.targets), self.signature


class Case:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.name = folder.name
        self.spec = json.loads((folder / SPEC).read_text())
        self.model: Path = folder / self.spec["model"]
        self.steps = [
            CaseStep(
                step.get("feeds", {}),
                step.get("fetches", {}),
                step.get("targets", []),
                step.get("signature", self.spec.get("signature")),
                step.get("error", False),
            )
            for step in self.spec["steps"]
        ]

    def arrays(self, files: dict[str, str]) -> list[np.ndarray]:
        return [load_array(self.folder / name) for name in files.values()]

    def named_arrays(self, files: dict[str, str]) -> Arrays:
        return dict(zip(files, self.arrays(files), strict=True))

    def feedback(self) -> list[Feedback]:
        loops = self.spec.get("feedback", {}).items()
        return [(output, loop["input"], load_array(self.folder / loop["start"])) for output, loop in loops]

    def plan(self, state: "gs.State", step: CaseStep, threads: int = 1) -> "gs.Plan":
        plan = state.plan(*step.request).set_threads(threads)
        for loop in self.feedback():
            plan.feed_back(*loop)
        return plan

    def mismatch(self, name: str, got: np.ndarray, want: np.ndarray) -> str | None:
        """How the fetch `name` differs from its recorded value, if it does."""
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            return f"got {got.dtype}{list(got.shape)}, want {want.dtype}{list(want.shape)}"
        if want.dtype.kind in "fc":
            atol = self.spec["atol"]
            atol = atol.get(name, 0) if isinstance(atol, dict) else atol
            same = np.isclose(got, want, self.spec["rtol"], atol, equal_nan=True)
        else:
            same = np.asarray(got == want)
        if same.all():
            return None
        return f"{(~same).sum()} of {same.size} values differ; first: got {got[~same][0]}, want {want[~same][0]}"


def find_cases(folders: Iterable[Path]) -> list[Case]:
    """The cases in these folders, at any depth."""
    return [Case(found) for found in sorted(path.parent for folder in folders for path in folder.rglob(SPEC))]


def one_line(message: object, most: int) -> str:
    return " ".join(str(message).split())[:most]
