"""The whole C API through ctypes, as the header in this package declares it: `c.gs_scope_register`, `c.GS_FLOAT32`.

Text is `bytes`, and a struct is the class of its name. A call releases the GIL, and raises `Error` if it fails.
"""

import ctypes
import os
import re
import threading
from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).parent
_HEADER = re.sub(r"/\*.*?\*/", "", (_PACKAGE / "graphstate.h").read_text(), flags=re.DOTALL)
_NUMBERS: dict[str, Any] = {
    "int32_t": ctypes.c_int32,
    "int64_t": ctypes.c_int64,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
}
_NUMBERS |= {alias: _NUMBERS[own] for own, alias in re.findall(r"typedef (\w+) (\w+);", _HEADER)}
_PARAMETERS = dict(re.findall(r"^gs_status (\w+)\(([^)]*)\);", _HEADER, re.MULTILINE))
_loading = threading.Lock()
_library: ctypes.CDLL | None = None


class Error(Exception):
    """A failed call. The message names the cause, and `status` is one of the `GS_ERROR_` numbers."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message)
        self.status = status

    def __str__(self) -> str:
        return str(self.args[1])


def library(path: str | os.PathLike[str] | None = None) -> ctypes.CDLL:
    """The shared library. It is the package's own, unless the first call names another build of it."""
    global _library
    with _loading:
        if _library is None:
            _library = ctypes.CDLL(str(Path(path or _own_library()).resolve()))
            _library.gs_last_error.restype = _library.gs_version.restype = ctypes.c_char_p
        elif path is not None and Path(path).resolve() != Path(_library._name):
            raise RuntimeError(f"{_library._name} is loaded already, so {path} cannot be")
        return _library


def check(status: int, *_: object) -> int:
    """Raises this thread's last error, unless `status`, which a C function has just returned, is `GS_OK`."""
    if status:
        raise Error(status, library().gs_last_error().decode(errors="replace"))
    return status


def _own_library() -> Path:
    for path in _PACKAGE.glob("lib/*graphstate*"):
        return path
    raise FileNotFoundError(f"{_PACKAGE} holds no library: install the package with pip, or name one to `c.library`")


def _declared(declaration: str) -> tuple[str, Any]:
    """The name and the type of a parameter or a field."""
    [(kind, name)] = re.findall(r"(\S.*?) ?(\w+)$", declaration.strip())
    return name, ctypes.c_char_p if kind == "const char *" else _NUMBERS.get(kind, ctypes.c_void_p)


def __getattr__(name: str) -> Any:
    if name not in _PARAMETERS:
        raise AttributeError(f"graphstate.h declares no {name}")
    function = getattr(library(), name)
    function.argtypes = [_declared(part)[1] for part in _PARAMETERS[name].split(",") if part != "void"]
    function.errcheck = check
    globals()[name] = function
    return function


globals().update({name: int(value) for name, value in re.findall(r"#define (GS_\w+) (\d+)", _HEADER)})
globals().update(
    {
        name: type(name, (ctypes.Structure,), {"_fields_": [_declared(field) for field in body.split(";")[:-1]]})
        for name, body in re.findall(r"typedef struct (\w+) {([^}]*)}", _HEADER)
    }
)
