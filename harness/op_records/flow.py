"""Sources, pass-throughs, calls, branches and loops."""

from typing import Any

import numpy as np
import tensorflow as tf

from ..generate.builder import BOOL, F32, I32, Tensor, v1
from .recorder import Recorder, allow_retired_ops, op, record, record_with_frames, variable


def each_way(r: Recorder, choice: Tensor, values: list[Any], *wanted: Any) -> None:
    for value in values:
        r.step(wanted, feeds={choice: np.array(value, choice.dtype.as_numpy_dtype)})


@record
def pass_throughs(r: Recorder) -> None:
    allow_retired_ops()
    x = r.x(3)
    r.check("Identity Snapshot DeepCopy StopGradient PreventGradient", x)
    r.check("IdentityN", [x, r.x(2, t=I32)])
    r.step(tf.constant([[1.5, -2], [0, 3]]), op("NoOp"))
    fed = op("PlaceholderV2", dtype=F32, shape=[3])
    r.step(-fed, feeds={fed: r.array((3,))})
    optional = op("PlaceholderWithDefault", x, shape=[3])
    negated = -optional
    r.step(negated)
    r.step(negated, feeds={optional: r.array((3,))})


@record
def pure_functions(r: Recorder) -> None:
    x, flag, n = r.x(3), r.given(True, BOOL), r.given(0, I32)
    r.step(r.call(tf.sin, x))
    each_way(r, flag, [True, False], tf.cond(flag, lambda: tf.sin(x), lambda: -x))
    each_way(r, n, [0, 1, 5], tf.switch_case(n, [lambda: tf.sin(x), lambda: -x]))
    each_way(r, n, [3, 0], tf.while_loop(lambda i, _: i < n, lambda i, y: (i + 1, tf.cos(y)), (0, x)))
    # A FakeParam stands for a result that only the other branch makes.
    both = tf.cond(flag, lambda: (-x, x * x), lambda: (tf.sin(x), op("FakeParam", dtype=F32, shape=[3])))
    each_way(r, flag, [True], both)
    each_way(r, flag, [False], both[0])


@record
def functions_with_effects(r: Recorder) -> None:
    x, flag, n = r.x(3), r.given(True, BOOL), r.given(0, I32)
    total = v1.Variable(r.array((3,)), use_resource=True)
    value = total.read_value()
    r.step(total.initializer)
    r.step(r.call(lambda y: total.assign_add(y), x))
    each_way(r, flag, [True, False], tf.cond(flag, lambda: total.assign_add(x), lambda: -x))
    each_way(r, n, [0, 1], tf.switch_case(n, [lambda: -x, lambda: total.assign_sub(x)]))
    each_way(r, n, [3, 0], tf.while_loop(lambda i, _: i < n, lambda i, y: (i + 1, total.assign_add(y)), (0, x)))
    r.step(value)


@record_with_frames
def frames(r: Recorder) -> None:
    x, flag, n = r.x(3), r.given(True, BOOL), r.given(0, I32)
    otherwise, then = op("Switch", x, flag)
    each_way(r, flag, [True, False], op("Merge", [-otherwise, tf.sin(then)]))
    each_way(r, n, [3, 0], tf.while_loop(lambda i, _: i < n, lambda i, y: (i + 1, tf.cos(y)), (0, x)))


@record_with_frames
def frames_of_references(r: Recorder) -> None:
    x, flag, n = r.x(3), r.given(True, BOOL), r.given(0, I32)
    total = variable(r.array((3,)), resource=False)
    r.step(total.initialiser)
    otherwise, then = op("RefSwitch", total.handle, flag)
    merged, _ = op("RefMerge", [op("RefIdentity", otherwise), op("AssignAdd", then, x)])
    each_way(r, flag, [True, False], -merged)

    def body(i: Tensor, carried: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return i + 1, op("RefIdentity", carried), y * carried

    _, carried, y = tf.while_loop(lambda i, *_: i < n, body, (0, total.handle, x))
    each_way(r, n, [3, 0], carried + y)
    r.step(total.value)


@record_with_frames
def carried_reference(r: Recorder) -> None:
    total = variable(np.array([1, 2], np.float32), resource=False)
    r.step(total.initialiser)
    step = r.x(2)
    _, last = v1.while_loop(lambda i, _: i < 3, lambda i, ref: (i + 1, v1.assign_add(ref, step)), [0, total.handle])
    r.step(last)

    def inner(i: Tensor, ref: Tensor) -> tuple[Tensor, Tensor]:
        _, ref = v1.while_loop(lambda j, _: j < 2, lambda j, ref: (j + 1, v1.assign_sub(ref, step)), [0, ref])
        return i + 1, v1.cond(i > 0, lambda: v1.assign(ref, ref * 2), lambda: ref)

    r.step(v1.while_loop(lambda i, _: i < 3, inner, [0, total.handle])[1])
    r.step(total.value)
