"""The text of a record, which docs/testing.md describes. Nothing in it is particular to one vocabulary of ops."""

import shutil
import string
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from urllib.parse import quote

import numpy as np

from .. import TEST_DATA

# Enough digits of a result for the test's tolerance, and few enough that another processor seldom changes them.
DIGITS = {"float16": 4, "float32": 6, "float64": 12}


def elements(array: np.ndarray, exact: bool) -> Iterator[str]:
    flat = np.ascontiguousarray(array).ravel()
    if flat.dtype == object:
        return ("=" + quote(text, safe=string.punctuation.replace("%", "")) for text in flat)
    if flat.dtype.kind in "biu":
        return (str(int(value)) for value in flat)
    parts = flat.view(flat.real.dtype)
    if exact:
        return (str(value).removesuffix(".0") for value in parts)
    return (f"{value:.{DIGITS[parts.dtype.name]}g}" for value in parts)


def tensor_line(keyword: str, name: str, array: np.ndarray, exact: bool) -> str:
    shape = ",".join(map(str, array.shape))
    dtype = "string" if array.dtype == object else array.dtype.name
    return " ".join([keyword, name, dtype, f"[{shape}]", *elements(array, exact)])


def case_lines(name: str, model: Iterable[str]) -> Iterator[str]:
    yield f"\ncase {name}"
    yield from (f"model {line}" for line in model)


def step_lines(
    ops: Iterable[str],
    feeds: Mapping[str, np.ndarray],
    fetches: Sequence[str],
    targets: Iterable[str],
    results: Sequence[np.ndarray] | None,
) -> Iterator[str]:
    """A step that runs `ops`. Without results it must fail."""
    yield " ".join(["step" if results is not None else "failing", *ops])
    yield from (tensor_line(" feed", name, value, exact=True) for name, value in feeds.items())
    yield from (f" target {name}" for name in targets)
    if results is None:
        yield from (f" fetch {name}" for name in fetches)
    else:
        yield from (tensor_line(" fetch", name, y, exact=False) for name, y in zip(fetches, results, strict=True))


def write_records(vocabulary: str, heading: str, records: Iterable[tuple[Callable, Iterable[str]]]) -> None:
    """Replaces a vocabulary's folder. The lines of each function go in the file that has its module's name."""
    files: dict[str, list[str]] = defaultdict(lambda: [heading])
    for build, lines in records:
        files[build.__module__.rpartition(".")[2]] += lines
    folder = TEST_DATA / "ops" / vocabulary
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for topic, lines in files.items():
        (folder / f"{topic}.txt").write_text("\n".join(lines) + "\n")
