"""Times libgraphstate beside its peers on the workloads, and prints the README's table.

Engines take turns, and each figure is the best round's mean. A peer's figure is its time less its own time on one
addition, so that Python and call overhead cost it nothing. Nothing is taken off ours. A figure counts only when the
outputs are right. The lead is the fastest peer's time over ours.

`python -m harness` lists the other benchmarks.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path

from .. import ROOT, TARGET
from ..cases import Case, find_cases
from . import engines, published
from .race import Worker, measure
from .timing import OURS, add_library_argument, less_floor, library_path, print_mean_lead

# The README's rows, in order.
TITLES = {
    "loops": "loops",
    "recurrent": "recurrent models",
    "cells": "small LSTMs on blocks of 64 samples",
    "dense": "dense models",
    published.GROUP: "published speech models",
}
# One run of these cases says nothing about their speed.
UNTIMED_GROUPS = {"floor", "varying", "streamed"}
WORKLOAD_SOURCES = ["requirements.txt", "sizes.py", "bench/build_workloads.py", "bench/graphs.py", "bench/workloads.py"]


@dataclass(frozen=True)
class Timing:
    """One workload's figures. The lead is 0 if we have no figure, or no peer has."""

    group: str
    microseconds: dict[str, float]
    failed: dict[str, str]
    lead: float


def build_workloads(seed: int, options: argparse.Namespace) -> Path:
    """The folder of a seed's workloads, which is kept until what made them changes."""
    digest = hashlib.sha256(b"".join((ROOT / "harness" / name).read_bytes() for name in WORKLOAD_SOURCES))
    folder = TARGET / "workloads" / digest.hexdigest()[:12] / f"seed-{seed}"
    folder.mkdir(parents=True, exist_ok=True)
    print(f"Building the workloads of seed {seed} in {folder}", flush=True)
    # TensorFlow builds them with other settings than it is timed with, and its threads would not survive a fork.
    command = [sys.executable, "-m", "harness", "workloads", str(folder), f"--seed={seed}"]
    command += [f"--cases={options.cases.resolve()}", *(["--only", *options.only] if options.only else [])]
    built = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    log = folder / "build.log"
    log.write_bytes(built.stdout)
    if built.returncode:
        last_line = built.stdout.decode(errors="replace").strip().rpartition("\n")[2]
        sys.exit(f"{last_line}\nThe workloads were not built; {log} has the details.")
    return folder


def chosen_cases(folders: list[Path], only: list[str], skipped: set[str]) -> list[Case]:
    cases = [case for case in find_cases(folders) if case.spec["group"] not in skipped]
    cases = [case for case in cases if not only or {case.name, case.spec["group"]} & set(only)]
    return sorted(cases, key=lambda case: (case.spec["group"], case.name))


def time_cases(workers: list[Worker], floor_case: Path, cases: list[Case]) -> dict[str, Timing]:
    def print_row(label: str, times: dict[str, float], tail: str = "") -> None:
        cells = (f"{times[worker.name]:14.2f}" if worker.name in times else f"{'-':>14}" for worker in workers)
        print(f"{label[:20]:20}{''.join(cells)}  {tail}", flush=True)

    print(f"{'microseconds a run':20}" + "".join(f"{worker.name:>14}" for worker in workers))
    floor, absent = measure(workers, floor_case)
    print_row("floor", floor)
    for name, cause in absent.items():
        print(f"{name} cannot run one addition: {cause}")
    timings = {}
    for case in cases:
        times, failed = measure(workers, case.folder)
        peers = {peer: less_floor(spent, floor.get(peer, 0)) for peer, spent in times.items() if peer != OURS}
        lead = min(peers.values()) / times[OURS] if peers and OURS in times else 0.0
        print_row(case.name, times | peers, f"lead {lead:.2f} {failed.get(OURS, '')}")
        timings[case.name] = Timing(case.spec["group"], times | peers, failed, lead)
    return timings


def summarise(timings: dict[str, Timing]) -> dict[str, float]:
    """Prints and gives each group's geometric mean lead."""
    leads = defaultdict(list)
    for timing in timings.values():
        leads[timing.group].append(timing.lead)
    return {group: print_mean_lead(group, values) for group, values in leads.items()}


def print_table(means: list[dict[str, float]]) -> None:
    """Each group's range of mean leads over the sets of sizes."""
    over = f", over {len(means)} sets of sizes" if len(means) > 1 else ""
    print(f"\n| workloads | geometric mean lead{over} |\n|---|---|")
    for group, title in TITLES.items():
        if leads := [of_set[group] for of_set in means if group in of_set]:
            ends = dict.fromkeys(f"{lead:.1f}" for lead in (min(leads), max(leads)))
            print(f"| {title} | {' to '.join(ends)} |")


def choose_peers(options: argparse.Namespace, floor_case: Path) -> list[str]:
    peers = engines.ONNX_PEERS if Case(floor_case).model.suffix == ".onnx" else engines.PEERS
    if options.avx2:
        return [peer for peer in peers if peer.startswith("openvino")]
    return options.peers or peers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_library_argument(parser)
    parser.add_argument("--only", nargs="+", default=[], metavar="NAME", help="groups, such as loops, or workloads")
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--seed", type=int, nargs="+", default=[0, 1, 2], help="the sets of sizes; 0 is nominal (default: 0 1 2)"
    )
    source.add_argument(
        "--workloads",
        type=Path,
        nargs="+",
        metavar="FOLDER",
        help="time these cases, and build none; the first folder has the case `floor`",
    )
    published.add_cases_argument(parser)
    parser.add_argument("--threads", type=int, default=1, help="for each engine (default: 1)")
    field = parser.add_mutually_exclusive_group()
    field.add_argument("--peers", nargs="+", choices=list(engines.LOADERS), metavar="PEER", help="of %(choices)s")
    field.add_argument("--avx2", action="store_true", help="hold ourselves and OpenVINO, the one peer, to AVX2")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")


def main(options: argparse.Namespace) -> int:
    library = library_path(options)
    absent = [] if options.workloads else published.absent(options.cases)
    skipped = UNTIMED_GROUPS | ({published.GROUP} if absent else set())
    if options.workloads:
        sets = {str(options.workloads[0]): options.workloads}
    else:
        sets = {f"seed {seed}": [build_workloads(seed, options)] for seed in options.seed}
    if options.avx2:
        os.environ.update(GRAPHSTATE_SIMD="avx2", ONEDNN_MAX_CPU_ISA="AVX2")

    workers: list[Worker] = []
    report, means = {}, []
    for title, folders in sets.items():
        floor_case = folders[0] / "floor"
        names = [*choose_peers(options, floor_case), OURS]
        workers = workers or [Worker(name, library, options.threads) for name in names]
        print(f"\n{title}")
        report[title] = time_cases(workers, floor_case, chosen_cases(folders, options.only, skipped))
        means.append(summarise(report[title]))
    if options.json:
        options.json.write_text(json.dumps(report, indent=1, default=asdict))
    if not options.workloads:
        print_table(means)
    if absent:
        print(f"\nThe published models were NOT timed: {options.cases / 'public'} lacks {', '.join(absent)}.")
        print("They are other people's, and not in this repository. --cases names a folder that has them.")
    leads = [lead for of_set in means for lead in of_set.values()]
    return 0 if leads and all(leads) else 1
