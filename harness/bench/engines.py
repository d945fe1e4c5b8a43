"""Each engine loads a workload and gives its outputs and a call that runs it once.

Every peer gets its fastest ordinary set-up: converted model, bound buffers, full optimisation, float32.
"""

import contextlib
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ..cases import Arrays, Case
from ..package import gs

# Without these modules, the peers report nothing to their makers.
sys.modules.update(dict.fromkeys(["openvino_telemetry", "MNN.tools.utils.log"]))  # type: ignore[arg-type]

Loaded = tuple[list[np.ndarray], Callable[[], object]]


def names(case: Case) -> tuple[list[str], list[str]]:
    return list(case.steps[0].feeds), list(case.steps[0].fetches)


def in_order(ports: list[str], case: Case, inputs: list[np.ndarray]) -> list[np.ndarray]:
    """The inputs in the order of a peer's ports. A converted model has other names, in the case's order."""
    by_name = dict(zip(names(case)[0], inputs, strict=True))
    return [by_name[port] for port in ports] if case.model.suffix == ".onnx" else inputs


def ours(library: Path, case: Case, inputs: list[np.ndarray], threads: int) -> Loaded:
    gs.c.library(library)
    plan = case.plan(gs.load(case.model), case.steps[0], threads)
    return plan.run(*inputs), plan.bind(*inputs)


def tensorflow(case: Case, inputs: list[np.ndarray], threads: int, xla: bool = False) -> Loaded:
    import tensorflow as tf

    from .graphs import Frozen

    frozen = Frozen(tf.compat.v1.GraphDef.FromString(case.model.read_bytes()), *names(case))
    call = frozen.in_tensorflow(inputs, threads, xla)
    return [np.asarray(y) for y in call()], call


def xla(case: Case, inputs: list[np.ndarray], threads: int) -> Loaded:
    return tensorflow(case, inputs, threads, xla=True)


def onnxruntime_session(model: Path, threads: int) -> Any:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    return ort.InferenceSession(model, options)


def onnxruntime_step(model: Path) -> Callable[[Arrays], Arrays]:
    """Runs on one thread and on any shapes. It goes past the Python layer's checks, and copies no array."""
    session = onnxruntime_session(model, 1)
    outputs = [port.name for port in session.get_outputs()]
    return lambda feeds: dict(zip(outputs, session._sess.run(outputs, feeds, None), strict=True))


def onnxruntime(case: Case, inputs: list[np.ndarray], threads: int) -> Loaded:
    session = onnxruntime_session(case.folder / "model.onnx", threads)
    return onnxruntime_bound(session, in_order([port.name for port in session.get_inputs()], case, inputs))


def onnxruntime_bound(session: Any, inputs: list[np.ndarray]) -> Loaded:
    import onnxruntime as ort

    binding = session.io_binding()
    values = [ort.OrtValue.ortvalue_from_numpy(x) for x in inputs]
    for port, value in zip(session.get_inputs(), values, strict=True):
        binding.bind_ortvalue_input(port.name, value)
    for port in session.get_outputs():
        binding.bind_output(port.name)
    session.run_with_iobinding(binding)

    def run(_keep: object = values) -> None:
        session.run_with_iobinding(binding)

    return binding.copy_outputs_to_cpu(), run


def litert(case: Case, inputs: list[np.ndarray], threads: int) -> Loaded:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(case.folder / "model.tflite"), num_threads=threads)
    interpreter.allocate_tensors()
    for port, x in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(port["index"], x)
    interpreter.invoke()
    return [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()], interpreter.invoke


def openvino_request(model: Path, threads: int, shapes: dict[str, tuple] | None = None) -> Any:
    import openvino as ov

    core = ov.Core()
    read = core.read_model(str(model))
    if shapes:
        read.reshape({name: ov.PartialShape(list(shape)) for name, shape in shapes.items()})
    config = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    return core.compile_model(read, "CPU", config).create_infer_request()


def _openvino(model: Path, inputs: list[np.ndarray], threads: int) -> Loaded:
    request = openvino_request(model, threads)
    ports = sorted(request.model_inputs, key=lambda port: port.get_any_name())
    outputs = [y.copy() for y in request.infer(dict(zip(ports, inputs, strict=True))).values()]
    return outputs, lambda: request.infer(share_outputs=True)


def openvino_tf(case: Case, inputs: list[np.ndarray], threads: int) -> Loaded:
    return _openvino(case.model, inputs, threads)


def openvino_onnx(case: Case, inputs: list[np.ndarray], threads: int) -> Loaded:
    if case.model.suffix != ".onnx":
        return _openvino(case.folder / "model.onnx", inputs, threads)
    feeds = dict(zip(names(case)[0], inputs, strict=True))
    request = openvino_request(case.model, threads, {name: x.shape for name, x in feeds.items()})
    return [y.copy() for y in request.infer(feeds).values()], lambda: request.infer(share_outputs=True)


def tract_fact(x: np.ndarray, time_axis: int | None = None) -> str:
    kind = "bool" if x.dtype == bool else f"{x.dtype.kind}{8 * x.itemsize}"
    return ",".join([*("S" if axis == time_axis else str(size) for axis, size in enumerate(x.shape)), kind])


def tract_set_inputs(read: Any, facts: list[str]) -> None:
    """Replaces the shapes that the file declares."""
    for number, fact in enumerate(facts):
        read.set_input_fact(number, fact)
    for number in range(read.output_count()):
        read.set_output_fact(number, None)


def tract(case: Case, inputs: list[np.ndarray], threads: int) -> Loaded:
    import tract

    read = tract.onnx().load(case.folder / "model.onnx")
    inputs = in_order([read.input_name(n) for n in range(read.input_count())], case, inputs)
    if case.model.suffix == ".onnx":
        tract_set_inputs(read, [tract_fact(x) for x in inputs])
    model = read.into_model().into_runnable()
    tensors = [tract.Tensor.from_numpy(x) for x in inputs]
    return [y.to_numpy().copy() for y in model.run(tensors)], lambda: model.run(tensors)


def tract_pulsed(case: Case, chunk: np.ndarray, time_axis: int) -> Callable[[], object]:
    """A call that runs the next chunk of a stream."""
    import tract

    read = tract.onnx().load(case.model)
    tract_set_inputs(read, [tract_fact(chunk, time_axis)])
    model = read.into_model()
    model.transform(tract.Pulse(chunk.shape[time_axis], symbol="S"))
    state, tensors = model.into_runnable().spawn_state(), [tract.Tensor.from_numpy(chunk)]
    return lambda: state.run(tensors)


def _folded(case: Case, feeds: dict[str, np.ndarray], path: str) -> list[str]:
    """Saves the model with its shapes and integer scalars fixed and folded, and gives the inputs that are left."""
    import onnx
    import onnxruntime as ort

    model = onnx.load(case.model)
    fixed = {name: x for name, x in feeds.items() if x.ndim == 0 and x.dtype.kind == "i"}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in fixed.items())
    left, code = [name for name in feeds if name not in fixed], onnx.helper.np_dtype_to_tensor_dtype
    del model.graph.input[:], model.graph.value_info[:]
    model.graph.input.extend(onnx.helper.make_tensor_value_info(n, code(feeds[n].dtype), feeds[n].shape) for n in left)
    model.ir_version = max(model.ir_version, 7)
    options = ort.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC, 4
    options.optimized_model_filepath = path
    ort.InferenceSession(model.SerializeToString(), options)
    return left


def mnn(case: Case, inputs: list[np.ndarray], threads: int) -> Loaded:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # It prints as it loads; each engine has its own process.
    import _tools
    import MNN

    def host(x: np.ndarray) -> Any:
        kind = MNN.Halide_Type_Float if x.dtype == np.float32 else MNN.Halide_Type_Int
        return MNN.Tensor(x.shape, kind, x, MNN.Tensor_DimensionType_Caffe)

    feeds = dict(zip(names(case)[0], inputs, strict=True))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        arrays = {name: feeds[name] for name in _folded(case, feeds, "m.onnx")}
        _tools.mnnconvert(["", "-f", "ONNX", "--modelFile", "m.onnx", "--MNNModel", "m.mnn", "--useOriginRNNImpl"])
        interpreter = MNN.Interpreter("m.mnn")
        session = interpreter.createSession({"backend": "CPU", "numThread": threads, "precision": "high"})
    arrays = {name: x.astype(np.int32) if x.dtype == np.int64 else x for name, x in arrays.items()}
    sources = [(interpreter.getSessionInput(session, name), host(x)) for name, x in arrays.items()]
    ports = [interpreter.getSessionOutput(session, name) for name in names(case)[1]]
    results = [np.zeros(port.getShape(), np.float32) for port in ports]
    sinks = [(port, host(y)) for port, y in zip(ports, results, strict=True)]

    def run(_keep: object = (arrays, results)) -> None:
        for port, x in sources:
            port.copyFrom(x)
        interpreter.runSession(session)

    run()
    for port, y in sinks:
        port.copyToHostTensor(y)
    return [np.array(y.getNumpyData()) for _, y in sinks], run


# The peers for TensorFlow's files, and those for ONNX files.
PEERS = ["tensorflow", "xla", "onnxruntime", "litert", "openvino_tf", "openvino_onnx", "tract"]
ONNX_PEERS = ["onnxruntime", "openvino_onnx", "tract", "mnn"]
LOADERS: dict[str, Callable[[Case, list[np.ndarray], int], Loaded]] = {
    peer.__name__: peer for peer in (tensorflow, xla, onnxruntime, litert, openvino_tf, openvino_onnx, tract, mnn)
}
