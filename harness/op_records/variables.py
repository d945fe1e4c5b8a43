"""Variables of both kinds, and the optimisers that update them."""

from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from ..generate.builder import F32, I32
from .recorder import Recorder, Variable, op, record, variable

DENSE_AND_SPARSE = """Adadelta Adagrad AdagradV2 CenteredRMSProp Ftrl FtrlV2 Momentum ProximalAdagrad
ProximalGradientDescent RMSProp""".split()
DENSE_ONLY = ["AdaMax", "Adam", "GradientDescent"]
# The ranges of an optimiser's inputs, by their names. Others are positive slots, or positive scalars under 1.
SPANS = dict.fromkeys(["var", "linear", "m", "mom"], (-1.0, 1.0))
SPANS |= {"mg": (-0.3, 0.3), "lr_power": (-0.7, -0.3), "l1": (0.05, 0.3)}


def check_updates(r: Recorder, v: Variable, names: str, *inputs: Any, **attrs: Any) -> None:
    """Each of these ops changes `v` in turn."""
    for name in names.split():
        r.check(name, v.handle, *inputs, **attrs)
        r.step(v.value)


def check_scatters(r: Recorder, v: Variable, prefix: str) -> None:
    def names(kinds: str) -> str:
        return " ".join(prefix + kind for kind in kinds.split())

    updates, repeated = r.x(2, 2, span=(0.5, 2)), r.given([1, 1], I32)
    check_updates(r, v, names("ScatterUpdate ScatterMin"), r.given([2, 0], I32), updates)
    check_updates(r, v, names("ScatterMax ScatterAdd ScatterMul ScatterDiv ScatterSub"), repeated, updates)
    check_updates(r, v, names("ScatterNdUpdate ScatterNdMin ScatterNdMax"), r.given([[1], [0]], I32), r.x(2, 2))
    check_updates(r, v, names("ScatterNdAdd ScatterNdSub"), r.given([[2, 1], [2, 1]], I32), r.x(2))
    check_updates(r, v, names("StridedSliceAssign"), [0], [3], [2], updates)


def check_counter(r: Recorder, name: str, resource: bool, **attrs: Any) -> None:
    counter = variable(np.array(1, np.int32), resource)
    counted = op(name, counter.handle, limit=3, **attrs)
    r.step(counter.initialiser)
    for past_limit in False, False, True:
        r.step(counted, error=past_limit)


@record
def references(r: Recorder) -> None:
    v, x = variable(r.array((3, 2)), resource=False), r.x(3, 2)
    ready = op("IsVariableInitialized", v.handle)
    r.step(ready)
    r.step(v.initialiser)
    r.step(ready)
    check_updates(r, v, "AssignAdd AssignSub Assign", x)
    check_scatters(r, v, "")
    check_counter(r, "CountUpTo", resource=False)
    old = op("Variable", dtype=F32, shape=[3, 2])
    r.check("Assign", old, x)
    r.check("Neg", old)
    temporary = op("TemporaryVariable", dtype=F32, shape=[3, 2], var_name="sum")
    r.check("DestroyTemporaryVariable", op("AssignAdd", op("Assign", temporary, x), r.like(x)), var_name="sum")


@record
def resources(r: Recorder) -> None:
    v = variable(r.array((3, 2)), resource=True)
    ready = op("VarIsInitializedOp", v.handle)
    r.step(ready)
    r.step(v.value, error=True)
    r.step(v.initialiser)
    r.step(ready)
    check_updates(r, v, "AssignAddVariableOp AssignSubVariableOp AssignVariableOp", r.x(3, 2))
    check_scatters(r, v, "Resource")
    r.check("VariableShape", v.handle)
    r.check("ResourceGather", v.handle, r.index(3, 4), dtype=F32)
    r.check("ResourceGatherNd", v.handle, r.index(2, 3, 2), dtype=F32)
    r.check("DestroyResourceOp", v.handle)
    r.step(ready)
    check_counter(r, "ResourceCountUpTo", resource=True, T=I32)


def check_optimisers(r: Recorder, names: list[str], resource: bool) -> None:
    """One step of each op from the same start, and one more for each of its flags. Its definition names its inputs."""
    slots: dict[str, Variable] = {}
    gradient = r.x(2 if "Sparse" in names[0] else 3, 2)
    inputs = {"grad": gradient, "delta": gradient, "indices": r.given([2, 0], I32)}
    for name in names:
        definition = op_def_registry.get(name)
        used = []
        for argument in definition.input_arg:
            key = argument.name
            if argument.is_ref or argument.type == tf.resource.as_datatype_enum:
                if key not in slots:
                    slots[key] = variable(r.array((3, 2), span=SPANS.get(key, (0.4, 1.5))), resource)
                    inputs[key] = slots[key].handle
                used.append(slots[key])
            elif key not in inputs:
                inputs[key] = r.x(span=SPANS.get(key, (0.1, 0.9)))
        flags = [attr for attr in definition.attr if attr.type == "bool" and attr.name != "use_locking"]
        for attrs in [{}, *({flag.name: not flag.default_value.b} for flag in flags)]:
            r.step([slot.initialiser for slot in used])
            r.check(name, *(inputs[argument.name] for argument in definition.input_arg), **attrs)
            r.step([slot.value for slot in used])


@record
def optimisers(r: Recorder) -> None:
    check_optimisers(r, [f"Apply{kind}" for kind in DENSE_AND_SPARSE + DENSE_ONLY], resource=False)


@record
def sparse_optimisers(r: Recorder) -> None:
    check_optimisers(r, [f"SparseApply{kind}" for kind in DENSE_AND_SPARSE], resource=False)


@record
def resource_optimisers(r: Recorder) -> None:
    kinds = [*DENSE_AND_SPARSE, *DENSE_ONLY, "KerasMomentum", "AdamWithAmsgrad"]
    check_optimisers(r, [f"ResourceApply{kind}" for kind in kinds], resource=True)


@record
def sparse_resource_optimisers(r: Recorder) -> None:
    check_optimisers(r, [f"ResourceSparseApply{kind}" for kind in [*DENSE_AND_SPARSE, "KerasMomentum"]], resource=True)
