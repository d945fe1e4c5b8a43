"""Draws the model of every case as GraphML, and checks the file with networkx.

Each file must be well formed, with unique ids and no dangling edge, and networkx must find all its nodes and edges.
"""

import argparse
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import networkx

from ..cases import Case
from .runner import PASSED, Verdict, add_case_arguments, check_all, chosen_cases, failed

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


def check(tool: Path, case: Case) -> Verdict:
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch) / "graph.graphml"
        drawn = subprocess.run(
            [tool, "draw", case.model, "--all", "-o", file], capture_output=True, text=True, check=False
        )
        problem = fault(file) if drawn.returncode == 0 else f"exit {drawn.returncode}: {drawn.stderr}"
    return failed(problem) if problem else PASSED


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("tool", type=Path, help="the `graphstate` program")
    add_case_arguments(parser)


def main(options: argparse.Namespace) -> int:
    return check_all(partial(check, options.tool.resolve()), chosen_cases(options))
