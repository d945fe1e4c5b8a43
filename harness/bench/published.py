"""The published models among the workloads. They are other people's, so the repository does not hold them."""

import argparse
from pathlib import Path

from .. import ROOT

GROUP = "published"
NAMES = ["kws-gru_s", "kws-lstm_s", "kws-crnn_s", "kws-ds_cnn_s", "precise-athena", "tract-hey_snips_3"]


def add_cases_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cases",
        type=Path,
        default=ROOT.parent / "shared" / "cases",
        metavar="FOLDER",
        help="holds the published models' cases under public/ (default: ../shared/cases)",
    )


def sources(cases: Path) -> list[Path]:
    return [cases / "public" / name for name in NAMES]


def absent(cases: Path) -> list[str]:
    """The models that `cases` lacks. The group is timed whole or not at all, so that its mean keeps its meaning."""
    return [source.name for source in sources(cases) if not source.is_dir()]
