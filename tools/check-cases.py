#!/usr/bin/env python3
"""Checks the first run of each case through the `graphstate` tool, which can be one for another platform.

    tools/check-cases.py --every 10 FOLDER... -- qemu-aarch64 target/aarch64-unknown-linux-gnu/debug/graphstate

It leaves out cases whose first run must fail, fetches nothing, or has strings or feed-back.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any


def commands(spec: dict[str, Any]) -> list[list[str]]:
    """The tool's arguments for each tolerance that the case's first run has."""
    step = spec["steps"][0]
    feeds, fetches = step.get("feeds", {}), step.get("fetches", {})
    if step.get("error") or spec.get("feedback"):
        return []
    if any(not file.endswith(".npy") for file in [*feeds.values(), *fetches.values()]):
        return []
    shared = ["run", spec["model"], f"--rtol={spec['rtol']}"]
    shared += [f"--feed={name}={file}" for name, file in feeds.items()]
    shared += [f"--target={node}" for node in step.get("targets", [])]
    shared += [f"--fetch={name}" for name in fetches]
    if signature := step.get("signature", spec.get("signature")):
        shared.append(f"--signature={signature}")
    expected: dict[float, list[str]] = {}
    for name, file in fetches.items():
        atol = spec["atol"].get(name, 0) if isinstance(spec["atol"], dict) else spec["atol"]
        expected.setdefault(atol, []).append(f"--expect={name}={file}")
    return [[*shared, f"--atol={atol}", *files] for atol, files in expected.items()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--every", type=int, default=1, metavar="N", help="check one case in N")
    parser.add_argument("folders", nargs="+", type=Path)
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options, tool = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]
    if not tool:
        parser.error("the tool's command must follow --")
    specs = sorted(spec for folder in options.folders for spec in folder.rglob("case.json"))
    cases = [(spec.parent, runs) for spec in specs if (runs := commands(json.loads(spec.read_text())))]
    cases = cases[:: options.every]
    failed = 0
    for folder, runs in cases:
        results = (subprocess.run(tool + run, cwd=folder, capture_output=True, check=False) for run in runs)
        if failure := next((result for result in results if result.returncode), None):
            failed += 1
            print(f"{folder}: status {failure.returncode}: {failure.stderr.decode(errors='replace').strip()}")
    print(f"{len(cases) - failed} passed, {failed} failed")
    return 1 if failed or not cases else 0


if __name__ == "__main__":
    sys.exit(main())
