"""Checks what the library knows of TensorFlow's schema against the installed TensorFlow.

It compares src/formats/text/descriptors.txt with TensorFlow's descriptors, or with --write replaces it, and looks for
each of TensorFlow's dtypes in src/formats/schema.proto.
"""

import argparse
import difflib
import re

from google.protobuf.descriptor import Descriptor
from tensorflow.core.framework.types_pb2 import DataType
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.training.checkpoint_state_pb2 import CheckpointState

from .. import ROOT

FORMATS = ROOT / "src" / "formats"
DESCRIPTORS = FORMATS / "text" / "descriptors.txt"
HEADING = "# Each message of TensorFlow's text files, then its fields. harness/checks/descriptors.py writes this file."


def name_of(message: Descriptor) -> str:
    """The entries of all maps with one type of value share a name."""
    if not message.GetOptions().map_entry:
        return message.full_name.removeprefix("tensorflow.").removeprefix("google.protobuf.")
    value = message.fields_by_name["value"].message_type
    return f"{name_of(value)}.MapEntry" if value else "MapEntry"


def describe(roots: list[Descriptor]) -> list[str]:
    """A line for each message that the roots can hold."""
    lines: dict[str, str] = {}
    pending = list(roots)
    while pending:
        message = pending.pop()
        name = name_of(message)
        if name not in lines:
            fields = [f"{it.name}:{name_of(it.message_type)}" if it.message_type else it.name for it in message.fields]
            lines[name] = " ".join([name, *fields])
            pending += [it.message_type for it in message.fields if it.message_type]
    return [HEADING, *sorted(lines.values())]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--write", action="store_true", help="replace the list of descriptors")


def main(options: argparse.Namespace) -> int:
    wanted = describe([SavedModel.DESCRIPTOR, CheckpointState.DESCRIPTOR])
    if options.write:
        DESCRIPTORS.write_text("\n".join(wanted) + "\n")
    known = DESCRIPTORS.read_text().splitlines()
    faults = list(difflib.unified_diff(known, wanted, DESCRIPTORS.name, "TensorFlow", n=0, lineterm=""))
    dtypes = re.findall(r"DT_\w+ = \d+", (FORMATS / "schema.proto").read_text())
    entries = [f"{name} = {number}" for name, number in DataType.items()]
    faults += [f"schema.proto lacks {entry}" for entry in entries if entry not in dtypes]
    print("\n".join(faults) or f"{len(wanted) - 1} messages and {len(entries)} dtypes agree")
    return 1 if faults else 0
