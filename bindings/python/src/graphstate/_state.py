"""States: their files, variables and plans."""

import ctypes
import threading
import weakref
from collections.abc import Iterable, Mapping
from typing import Literal

from numpy.typing import ArrayLike

from . import c
from ._calls import Handle, PathLike, counted, flag, int64s, listed, named_constant, names, result, text, texts
from ._graph import Graph
from ._plan import Plan
from ._tensor import Tensor, ids
from ._values import Array, Views, read_value

Limit = Literal["memory", "file_bytes", "message_nesting", "nesting", "nodes", "rank"]


class State(Handle):
    """A graph and its variables. Any thread may call any method. Closing it closes its plans."""

    def __init__(self, id: int | None = None) -> None:
        """An empty state, or the owner of one that the C API made."""
        super().__init__(result(c.gs_state_create) if id is None else id, c.gs_state_destroy)
        self._plans: weakref.WeakSet[Plan] = weakref.WeakSet()
        self._lock = threading.Lock()

    @property
    def graph(self) -> Graph:
        return Graph(self)

    def fork(self) -> "State":
        """The same graph and values, with variables of its own from here on. It shares programs and weights."""
        return State(result(c.gs_state_fork, self.id))

    def plan(
        self,
        feeds: Iterable[str | Tensor] = (),
        fetches: Iterable[str | Tensor] = (),
        targets: Iterable[str | Tensor] = (),
        signature: str | None = None,
    ) -> Plan:
        """Targets are nodes that run for their effect. With a signature, feeds and fetches are its keys."""
        with self._lock:
            plan = Plan(self, feeds, fetches, targets, signature)
            self._plans.add(plan)
        return plan

    def run(self, inputs: Mapping[str, ArrayLike], signature: str = "serving_default") -> dict[str, Array]:
        """Runs a signature once, and gives all its outputs by key. To run often, make a plan."""
        fetches = list(self.graph.signature(signature).outputs)
        with self.plan(inputs, fetches, signature=signature) as plan:
            return dict(zip(fetches, plan.run(*inputs.values()), strict=True))

    def import_file(self, path: PathLike, tags: Iterable[str] = (), prefix: str | None = None) -> None:
        """Adds an ONNX model, a SavedModel, a GraphDef or a checkpoint's graph. `prefix/` goes before every name."""
        if prefix is None:
            c.gs_import_file_tagged(self.id, text(path), *texts(tags))
        else:
            c.gs_import_file_prefixed(self.id, text(path), text(prefix), *texts(tags))

    def import_bytes(self, model: bytes, prefix: str | None = None) -> None:
        """Adds an ONNX model or a GraphDef."""
        data = bytes(memoryview(model))
        if prefix is None:
            c.gs_import_memory(self.id, data, len(data))
        else:
            c.gs_import_memory_prefixed(self.id, data, len(data), text(prefix))

    def import_files(self, files: Mapping[str, bytes], tags: Iterable[str] = ()) -> None:
        """Adds a SavedModel, or an ONNX model with external data, from its files by their names within its folder."""
        data, _ = counted(ctypes.c_char_p, files.values())
        c.gs_import_memory_files(self.id, texts(files)[0], data, *int64s(map(len, files.values())), *texts(tags))

    def export_file(
        self, path: PathLike, fetches: Iterable[str] = (), *, as_text: bool = False, frozen: bool = False
    ) -> None:
        """Writes a GraphDef of what `fetches` need, or of every node."""
        c.gs_export_file(self.id, _export_flags(as_text, frozen), *texts(fetches), text(path))

    def export_bytes(self, fetches: Iterable[str] = (), *, as_text: bool = False, frozen: bool = False) -> bytes:
        flags = _export_flags(as_text, frozen)
        return bytes(listed(c.gs_export_memory, self.id, flags, *texts(fetches), kind=ctypes.c_char))

    def save_model(self, folder: PathLike) -> None:
        """Writes the graph, its signatures and its variables as a SavedModel."""
        c.gs_save_model(self.id, text(folder))

    def save_checkpoint(self, prefix: PathLike) -> None:
        c.gs_save_checkpoint(self.id, text(prefix))

    def restore_checkpoint(self, prefix: PathLike) -> None:
        c.gs_restore_checkpoint(self.id, text(prefix))

    def initialise(self, variables: Iterable[Tensor] | None = None) -> None:
        """Runs the initialisers of these variables, or of those that have no value yet."""
        if variables is None:
            c.gs_initialise_missing(self.id)
        else:
            c.gs_initialise(self.id, *ids(variables))

    def initialise_all(self) -> None:
        """Runs every initialiser, those of imported variables too."""
        c.gs_initialise_all(self.id)

    def variable_names(self) -> list[str]:
        """Those that have a value."""
        return names(c.gs_variable_list_named, self.id)

    def has(self, name: str) -> bool:
        return flag(c.gs_variable_has_named, self.id, text(name))

    def get(self, name: str) -> Array:
        """A copy of a variable's value."""
        return read_value(c.gs_variable_info_named, c.gs_variable_copy_named, self.id, text(name))

    def put(self, name: str, value: ArrayLike) -> None:
        c.gs_variable_put_named(self.id, text(name), Views([value]))

    def drop(self, name: str) -> None:
        c.gs_variable_drop_named(self.id, text(name))

    def limit(self, limit: Limit) -> int:
        return result(c.gs_state_limit, self.id, named_constant("GS_LIMIT_", limit))

    def set_limit(self, limit: Limit, value: int) -> None:
        c.gs_state_set_limit(self.id, named_constant("GS_LIMIT_", limit), value)

    def memory_used(self) -> int:
        """The bytes that count against the limit on memory."""
        return result(c.gs_state_memory_used, self.id)

    def close(self) -> None:
        """Closes the plans, which cancels their runs, and frees the state. Its forks live on."""
        with self._lock:
            for plan in list(self._plans):
                plan.close()
            super().close()


def _export_flags(as_text: bool, frozen: bool) -> int:
    return int(as_text * c.GS_EXPORT_TEXT + frozen * c.GS_EXPORT_FROZEN)


def load(path: PathLike, tags: Iterable[str] = ()) -> State:
    """A new state with the model at `path`."""
    state = State()
    state.import_file(path, tags)
    return state
