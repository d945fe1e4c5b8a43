"""Runs, streams and trains ONNX and TensorFlow models with libgraphstate, on NumPy's arrays.

outputs = graphstate.load("model.onnx").run({"x": x})
"""

from . import c
from ._attrs import ShapeAttr
from ._graph import Graph, Optimiser, Port, Signature
from ._picture import Picture
from ._plan import Plan, Prepared, Profile, ProfileEntry, Timing
from ._state import State, load
from ._tensor import Tensor
from ._values import Type, Views, copy_of
from .c import Error

__all__ = [
    "Error",
    "Graph",
    "Optimiser",
    "Picture",
    "Plan",
    "Port",
    "Prepared",
    "Profile",
    "ProfileEntry",
    "ShapeAttr",
    "Signature",
    "State",
    "Tensor",
    "Timing",
    "Type",
    "Views",
    "c",
    "copy_of",
    "load",
    "set_jit_enabled",
    "version",
]


def version() -> str:
    """The library's, as `major.minor.patch`."""
    return str(c.library().gs_version().decode())


def set_jit_enabled(on: bool) -> None:
    """Sets whether the library may make machine code, for the whole process."""
    c.gs_jit_set_enabled(on)
