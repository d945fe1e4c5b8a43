from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

def views(values: tuple[object, ...], codes: Mapping[np.dtype[Any], int], /) -> tuple[Any, ...]:
    """The bytes of a C array of views, and after them the arrays that those point to."""

def copies(address: int, count: int, dtypes: Mapping[int, np.dtype[Any]], /) -> list[NDArray[Any]]:
    """Copies of the views at an address."""

def run(function: int, plan: int, inputs: tuple[Any, ...], outputs: int, count: int, /) -> int:
    """Calls the `gs_plan_run` at the address `function` without the GIL, on what `views` gave, and gives its status."""
