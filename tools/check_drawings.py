"""Draws the model of every case as GraphML, and checks the file with networkx.

usage: check_drawings.py TOOL FOLDER...

TOOL is the `graphstate` program. A case is a folder, at any depth, whose `case.json` names a `model`. Exits with 0 when
each file is well formed, has unique ids and no dangling edge, and networkx finds all its nodes and edges.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import networkx

GRAPHML = "{http://graphml.graphdrawing.org/xmlns}"


def fault(file: Path) -> str | None:
    try:
        root = ElementTree.parse(file).getroot()
        graph = networkx.read_graphml(file, force_multigraph=True)
    except (ElementTree.ParseError, networkx.NetworkXError) as error:
        return f"unreadable: {error}"
    ids = [element.attrib["id"] for element in root.iter() if "id" in element.attrib]
    nodes = {node.attrib["id"] for node in root.iter(f"{GRAPHML}node")}
    edges = list(root.iter(f"{GRAPHML}edge"))
    if len(ids) != len(set(ids)):
        return "an id is repeated"
    if any(edge.attrib[end] not in nodes for edge in edges for end in ("source", "target")):
        return "an edge dangles"
    if not nodes or set(graph) != nodes or graph.number_of_edges() != len(edges):
        return f"networkx finds {graph}, but the file has {len(nodes)} nodes and {len(edges)} edges"
    return None


def check(tool: Path, folder: Path, file: Path) -> str | None:
    model = folder / json.loads((folder / "case.json").read_text())["model"]
    drawn = subprocess.run([tool, "draw", model, "-o", file], capture_output=True, text=True, check=False)
    return fault(file) if drawn.returncode == 0 else f"exit {drawn.returncode}: {drawn.stderr.strip()}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool", type=Path)
    parser.add_argument("folders", type=Path, nargs="+")
    options = parser.parse_args()
    cases = sorted(path.parent for folder in options.folders for path in folder.rglob("case.json"))
    failed = 0
    with tempfile.TemporaryDirectory() as scratch:
        for folder in cases:
            if problem := check(options.tool.resolve(), folder, Path(scratch) / "graph.graphml"):
                failed += 1
                print(f"{folder.name}: {problem}", flush=True)
    print(f"{len(cases) - failed} of {len(cases)} drawings are sound")
    return 1 if failed or not cases else 0


if __name__ == "__main__":
    sys.exit(main())
