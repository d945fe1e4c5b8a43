"""Freezes TensorFlow functions, and runs frozen graphs in TensorFlow with the least overhead."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.config_pb2 import CallableOptions
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

Built = tuple[Callable, list[np.ndarray]]
"""A function of tensors, and the inputs to time it on."""


def input_specs(inputs: Sequence[np.ndarray]) -> list[tf.TensorSpec]:
    return [tf.TensorSpec(x.shape, x.dtype, f"in{i}") for i, x in enumerate(inputs)]


def trace(run: Callable, specs: list[tf.TensorSpec]) -> Any:
    return tf.function(lambda *xs: tf.nest.flatten(run(*xs)), input_signature=specs, autograph=False)


@dataclass(frozen=True)
class Frozen:
    graph: tf.compat.v1.GraphDef
    feeds: list[str]
    fetches: list[str]

    def imported(self, *xs: tf.Tensor) -> list[tf.Tensor]:
        return tf.import_graph_def(self.graph, dict(zip(self.feeds, xs, strict=True)), self.fetches)

    def in_tensorflow(self, inputs: Sequence[np.ndarray], threads: int, xla: bool) -> Callable[[], list[np.ndarray]]:
        model = tf.function(lambda *xs: self.imported(*xs), jit_compile=True) if xla else self.imported
        with tf.Graph().as_default():
            holders = [tf.compat.v1.placeholder(x.dtype, x.shape) for x in inputs]
            options = CallableOptions(feed=[x.name for x in holders], fetch=[y.name for y in model(*holders)])
            config = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=threads, inter_op_parallelism_threads=-1)
            # The callable keeps its session alive.
            run = tf.compat.v1.Session(config=config)._make_callable_from_options(options)
        return lambda: run(*inputs)


def freeze(function: Any) -> Frozen:
    """What `trace` gave, with constants for its variables."""
    frozen = convert_variables_to_constants_v2(function.get_concrete_function(), lower_control_flow=False)
    return Frozen(frozen.graph.as_graph_def(), [x.name for x in frozen.inputs], [y.name for y in frozen.outputs])
