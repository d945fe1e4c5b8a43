"""Runs the Python code of pages of the manual, and compares what it prints with what the page says.

A page's blocks run in order, as one program, in an empty folder that also has `examples_c`. A block must print just the
text block that follows it, if one does. Pages that import PyTorch or Keras need those.
"""

import argparse
import contextlib
import io
import re
import tempfile
from pathlib import Path

from .. import ROOT
from ..package import gs

BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)


def problem(page: Path) -> str | None:
    text, names = page.read_text(), {"__name__": "__main__"}
    blocks = list(BLOCK.finditer(text))
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        Path("examples_c").symlink_to(ROOT / "examples_c")
        for block in blocks:
            line = text.count("\n", 0, block.start(1))
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(compile("\n" * line + block[1], page, "exec"), names)
            if block[2] not in (None, printed.getvalue()):
                return f"the block at line {line} prints:\n{printed.getvalue()}"
    return None if blocks else "it has no Python"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("library", type=Path)
    parser.add_argument("pages", type=Path, nargs="+", metavar="PAGE")


def main(options: argparse.Namespace) -> int:
    gs.c.library(options.library)
    problems = {page: problem(page.resolve()) for page in options.pages}
    for page, found in problems.items():
        print(f"{page}: {found or 'passed'}")
    return int(any(problems.values()))
