"""Counts the instructions of a warm `gs_plan_run` of one addition, called from C, under callgrind.

It needs a C compiler and Valgrind. The count is the same on every run.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from .. import ROOT
from .timing import add_library_argument, library_path

CALLS = 1000


def build(library: Path, folder: Path) -> Path:
    # The loader asks for the library by its soname.
    (folder / "libgraphstate.so.0").symlink_to(library)
    program = folder / "warm_call"
    source = Path(__file__).with_name("warm_call.c")
    flags = ["-O2", f"-I{ROOT / 'include'}", f"-Wl,-rpath,{folder}"]
    subprocess.run([os.environ.get("CC", "cc"), *flags, source, library, "-o", program], check=True)
    return program


def count(program: Path, calls: int) -> int:
    """The instructions of so many calls, with the loop around them."""
    profile = program.with_name("callgrind.out")
    flags = ["--quiet", "--tool=callgrind", "--toggle-collect=warm_calls", f"--callgrind-out-file={profile}"]
    subprocess.run(["valgrind", *flags, program, str(calls)], check=True)
    return int(re.findall(r"^totals: (\d+)", profile.read_text(), re.MULTILINE)[0])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_library_argument(parser)
    parser.add_argument("--under", type=int, metavar="N", help="fail unless the count is under this")


def main(options: argparse.Namespace) -> int:
    if not shutil.which("valgrind"):
        sys.exit("valgrind is not installed")
    with tempfile.TemporaryDirectory() as scratch:
        instructions = round(count(build(library_path(options), Path(scratch)), CALLS) / CALLS)
    print(f"a warm call: {instructions} instructions")
    return int(options.under is not None and instructions >= options.under)
