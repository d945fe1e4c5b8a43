"""What checks and times libgraphstate from outside. `python -m harness` lists the commands."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
TEST_DATA = ROOT / "tests" / "data"
