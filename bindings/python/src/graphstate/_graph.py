"""Reading, building and training a state's named graph."""

import ctypes
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

from numpy.typing import ArrayLike, DTypeLike

from . import c
from ._attrs import Attrs
from ._calls import Function, Handle, flag, int64s, named_constant, names, result, text, texts
from ._picture import Picture
from ._tensor import Tensor, ids, tensors
from ._values import Type, Views, code_of, read_type, sizes_of

Clip = Literal["none", "value", "norm", "global_norm"]
Method = Literal[
    "gradient_descent", "momentum", "nesterov", "adam", "adagrad", "adadelta", "rms_prop", "centred_rms_prop"
]


class Port(NamedTuple):
    """An input or an output of a signature, with the type that the signature declares."""

    tensor: Tensor
    type: Type


class Signature(NamedTuple):
    inputs: dict[str, Port]
    outputs: dict[str, Port]


class Optimiser:
    """How a training step changes variables. `step` is a variable to which each step adds one.

    `numbers` replace TensorFlow's defaults: momentum, beta1, beta2, decay, epsilon and initial_accumulator.
    """

    def __init__(
        self,
        method: Method,
        rate: Tensor,
        *,
        step: Tensor | None = None,
        clip: Clip = "none",
        clip_limit: float = 0,
        **numbers: float,
    ) -> None:
        settings = c.gs_optimiser()
        self._as_parameter_ = ctypes.pointer(settings)
        c.gs_optimiser_init(named_constant("GS_OPTIMISER_", method), rate.id, self)
        settings.step = step.id if step else 0
        settings.clip, settings.clip_limit = named_constant("GS_CLIP_", clip), clip_limit
        for name, value in numbers.items():
            if (name, ctypes.c_double) not in settings._fields_:
                raise TypeError(f"an optimiser has no number {name}")
            setattr(settings, name, value)


class Graph:
    """A state's named graph, built or imported. An empty name is the op's, and one that is taken gets a suffix."""

    def __init__(self, state: Handle) -> None:
        self._state = state
        self._id = state.id

    def __len__(self) -> int:
        return result(c.gs_graph_size, self._id)

    def __contains__(self, name: str) -> bool:
        return flag(c.gs_graph_has, self._id, text(name))

    def __getitem__(self, name: str) -> Tensor:
        return self._made(c.gs_graph_find, text(name))

    def __iter__(self) -> Iterator[Tensor]:
        """The nodes, in the order that they were added."""
        return iter(tensors(self._state, c.gs_graph_nodes))

    def inputs(self) -> list[Tensor]:
        """The placeholders."""
        return tensors(self._state, c.gs_graph_inputs)

    def outputs(self) -> list[Tensor]:
        """The tensors that the graph ends in."""
        return tensors(self._state, c.gs_graph_outputs)

    def variables(self) -> list[Tensor]:
        return tensors(self._state, c.gs_graph_variables)

    def signature_names(self) -> list[str]:
        return names(c.gs_signature_list, self._id)

    def signature(self, name: str = "serving_default") -> Signature:
        def ports(side: int) -> dict[str, Port]:
            key = text(name), side
            keys = names(c.gs_signature_keys, self._id, *key)
            ends = tensors(self._state, c.gs_signature_tensors, *key)
            return {keys[n]: Port(end, read_type(c.gs_signature_type, self._id, *key, n)) for n, end in enumerate(ends)}

        return Signature(ports(c.GS_SIGNATURE_INPUTS), ports(c.GS_SIGNATURE_OUTPUTS))

    def define_signature(self, name: str, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]) -> None:
        sides = [(texts(side)[0], *texts(tensor.name for tensor in side.values())) for side in (inputs, outputs)]
        c.gs_signature_define(self._id, text(name), *sides[0], *sides[1])

    def state_pairs(self, signature: str = "serving_default") -> dict[str, str]:
        """The outputs that seem to be the next values of inputs, with those inputs, for `Plan.feed_back`.

        They are keys of the signature; or, if its name is empty, among the graph's own ends.
        """
        found = names(c.gs_graph_state_pairs, self._id, text(signature))
        return dict(zip(found[::2], found[1::2], strict=True))

    def collection_names(self) -> list[str]:
        return names(c.gs_collection_list, self._id)

    def collection(self, name: str) -> list[Tensor]:
        return tensors(self._state, c.gs_collection_tensors, text(name))

    def collect(self, name: str, tensor: Tensor) -> None:
        c.gs_collection_add(self._id, text(name), tensor.id)

    def picture(self, fetches: Iterable[str] = ()) -> Picture:
        """These tensors and all that they need, or the whole graph."""
        return Picture(result(c.gs_picture_of_graph, self._id, *texts(fetches)))

    def op(self, op: str, /, *inputs: Tensor, name: str = "", **attrs: object) -> Tensor:
        """Adds any of TensorFlow's ops, and gives its first output."""
        with Attrs(attrs) as held:
            return self._made(c.gs_op_named, text(name), text(op), *ids(inputs), held.id)

    def constant(self, value: ArrayLike, name: str = "") -> Tensor:
        return self._made(c.gs_constant, text(name), Views([value]))

    def placeholder(self, name: str, dtype: DTypeLike, shape: Sequence[int | None] | None = None) -> Tensor:
        return self._made(c.gs_placeholder, text(name), code_of(dtype), *sizes_of(shape))

    def variable(self, name: str, value: ArrayLike, trainable: bool = True) -> Tensor:
        """A variable, which gets `value` from `State.initialise`."""
        return self._made(c.gs_variable_create_from, text(name), Views([value]), trainable)

    def assign(self, variable: Tensor, value: Tensor) -> Tensor:
        return self._made(c.gs_assign, variable.id, value.id)

    def assign_add(self, variable: Tensor, value: Tensor) -> Tensor:
        return self._made(c.gs_assign_add, variable.id, value.id)

    def assign_sub(self, variable: Tensor, value: Tensor) -> Tensor:
        return self._made(c.gs_assign_sub, variable.id, value.id)

    def cast(self, x: Tensor, dtype: DTypeLike) -> Tensor:
        return self._made(c.gs_cast, x.id, code_of(dtype))

    def group(self, nodes: Iterable[Tensor]) -> Tensor:
        """A node that only waits for others."""
        return self._made(c.gs_group, *ids(nodes))

    def dropout(self, x: Tensor, rate: Tensor, seed: int = 0) -> Tensor:
        return self._made(c.gs_dropout, x.id, rate.id, seed)

    def embedding_lookup(self, table: Tensor, rows: Tensor) -> Tensor:
        return self._made(c.gs_embedding_lookup, table.id, rows.id)

    def rename(self, node: Tensor, name: str) -> None:
        """Gives a node exactly this name. A node that has it gets a suffix."""
        c.gs_graph_put(self._id, text(name), node.id)

    def set_seed(self, seed: int) -> None:
        """Makes the random ops that are added from now on repeatable."""
        c.gs_graph_set_seed(self._id, seed)

    def set_eager(self, on: bool = True) -> None:
        """While it is on, each op is computed as it is added, for `Tensor.value`."""
        c.gs_graph_set_eager(self._id, on)

    def is_eager(self) -> bool:
        return flag(c.gs_graph_is_eager, self._id)

    def rewind(self, size: int) -> None:
        """Drops all but the first `size` nodes."""
        c.gs_graph_rewind(self._id, size)

    def reset(self) -> None:
        c.gs_graph_reset(self._id)

    @contextmanager
    def name_scope(self, name: str) -> Iterator[None]:
        """In it, the nodes that this thread adds are called `name/...`."""
        yield from self._scope(c.gs_push_name_scope, text(name))

    @contextmanager
    def variable_scope(self, name: str, reuse: bool = False) -> Iterator[None]:
        """The same for variables too. With `reuse`, a variable that exists is given back."""
        yield from self._scope(c.gs_push_variable_scope, text(name), reuse, None)

    @contextmanager
    def after(self, *nodes: Tensor) -> Iterator[None]:
        """In it, the nodes that this thread adds run after these."""
        yield from self._scope(c.gs_push_dependencies, *ids(nodes))

    def while_loop(
        self,
        initial: Sequence[Tensor],
        condition: Callable[..., Tensor],
        body: Callable[..., Sequence[Tensor]],
        name: str = "",
    ) -> list[Tensor]:
        """Adds a loop. Each function is called once, on the loop's variables, and may use outer tensors."""
        variables = self._several(len(initial), c.gs_while_begin, *ids(initial))

        def build() -> Sequence[Tensor]:
            c.gs_while_condition(self._id, condition(*variables).id)
            return body(*variables)

        return self._end_block(name, build)

    def cond(
        self,
        condition: Tensor,
        then: Callable[[], Sequence[Tensor]],
        otherwise: Callable[[], Sequence[Tensor]],
        name: str = "",
    ) -> list[Tensor]:
        """Adds a branch. Each function is called once, and a run computes only what the chosen one added."""
        c.gs_cond_begin(self._id, condition.id)
        return self._end_branches(name, [then, otherwise])

    def case(self, index: Tensor, branches: Sequence[Callable[[], Sequence[Tensor]]], name: str = "") -> list[Tensor]:
        """As `cond`, by an int32. One that is out of range chooses the last."""
        c.gs_case_begin(self._id, index.id)
        return self._end_branches(name, branches)

    def gradients(
        self, ys: Sequence[Tensor], xs: Sequence[Tensor], weights: Sequence[Tensor] | None = None
    ) -> list[Tensor]:
        """That of the sum of all the elements of `ys`, times their weights, with respect to each of `xs`."""
        weighted = None if weights is None else ids(weight for weight, _ in zip(weights, ys, strict=True))[0]
        return self._several(len(xs), c.gs_gradients, ids(ys)[0], weighted, len(ys), *ids(xs))

    def minimise(self, optimiser: Optimiser, loss: Tensor, variables: Iterable[Tensor] = ()) -> Tensor:
        """A node that moves these variables, or the trainable ones, one step towards a lower loss."""
        return self._made(c.gs_minimise, optimiser, loss.id, *ids(variables))

    def apply_gradients(self, optimiser: Optimiser, gradients: Mapping[Tensor, Tensor]) -> Tensor:
        """A node that applies to each variable its gradient."""
        return self._made(c.gs_apply_gradients, optimiser, ids(gradients.values())[0], *ids(gradients))

    def clip(self, kind: Clip, limit: float, values: Sequence[Tensor]) -> list[Tensor]:
        return self._several(len(values), c.gs_clip, named_constant("GS_CLIP_", kind), limit, *ids(values))

    def exponential_decay(
        self, rate: Tensor, step: Tensor, steps: int, factor: float, staircase: bool = False
    ) -> Tensor:
        """`rate * factor ** (step / steps)`. With `staircase`, the exponent is rounded down."""
        return self._made(c.gs_exponential_decay, rate.id, step.id, steps, factor, staircase)

    def global_step(self) -> Tensor:
        return self._made(c.gs_global_step)

    def _made(self, function: Function, *arguments: Any) -> Tensor:
        return Tensor(self._state, result(function, self._id, *arguments))

    def _several(self, count: int, function: Function, *arguments: Any) -> list[Tensor]:
        """The tensors that a function writes through its last parameter."""
        made, _ = int64s([0] * count)
        function(self._id, *arguments, made)
        return [Tensor(self._state, id) for id in made]

    def _scope(self, push: Function, *arguments: Any) -> Iterator[None]:
        push(self._id, *arguments)
        try:
            yield
        finally:
            c.gs_pop_scope(self._id)

    def _end_branches(self, name: str, branches: Sequence[Callable[[], Sequence[Tensor]]]) -> list[Tensor]:
        def build() -> Sequence[Tensor]:
            *earlier, last = branches
            for branch in earlier:
                c.gs_branch_next(self._id, *ids(branch()))
            return last()

        return self._end_block(name, build)

    def _end_block(self, name: str, build: Callable[[], Sequence[Tensor]]) -> list[Tensor]:
        """Ends the open block with what `build` gives, or drops it if anything is raised."""
        try:
            results = build()
            return self._several(len(results), lambda *all: c.gs_block_end(*all, None), text(name), *ids(results))
        except BaseException:
            c.gs_block_abandon(self._id)
            raise
