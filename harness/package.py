"""Imports this checkout's bindings/python as `gs`, without a library: each command names one to `gs.c.library`.

pip would build the library too. This only compiles the extension, once for each version of the sources.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np

from . import ROOT, TARGET

SOURCE = ROOT / "bindings" / "python" / "src" / "graphstate"


def staged() -> Path:
    """A folder that holds the package."""
    files = [ROOT / "include" / "graphstate.h", *sorted(path for path in SOURCE.iterdir() if path.is_file())]
    digest = hashlib.sha256(b"".join([sys.version.encode(), np.__version__.encode(), *map(Path.read_bytes, files)]))
    folder = TARGET / "python" / digest.hexdigest()[:16]
    if folder.is_dir():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        package = Path(scratch, "staged", "graphstate")
        package.mkdir(parents=True)
        for file in files:
            shutil.copy(file, package)
        flags = ["-O2", "-Wall", "-Wextra", "-shared", "-fPIC", "-DPy_LIMITED_API=0x030B0000"]
        flags += ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
        flags += ["-isystem", sysconfig.get_path("include"), "-isystem", np.get_include()]
        subprocess.run([os.environ.get("CC", "cc"), *flags, "_arrays.c", "-o", "_arrays.so"], cwd=package, check=True)
        try:
            package.parent.rename(folder)
        except OSError:
            if not folder.is_dir():  # Else another process was first.
                raise
    return folder


sys.path.insert(0, str(staged()))

import graphstate as gs  # noqa: E402

__all__ = ["gs"]
