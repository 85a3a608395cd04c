"""Runs an ONNX graph under OpenVINO or ONNX Runtime, without telemetry."""

import ctypes
import importlib.util
import io
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Literal
from weakref import WeakValueDictionary

import numpy as np

from dht.core import storage
from dht.core.errors import DHTError
from dht.core.parallel import cores

Name = Literal["auto", "openvino", "onnxruntime"]
Device = Literal["auto", "cpu", "cuda"]
Mode = Literal["latency", "throughput"]  # all cores on one image, or one image on each core
Precision = Literal["f32", "bf16"]
Engine = Callable[[np.ndarray], list[np.ndarray]]  # safe to call from several threads
BATCH = "batch"  # the name of the graphs' first axis. Engines fix it at 1, which fits the cache
_first_call = threading.Lock()
_in_use: WeakValueDictionary[tuple[str | None, ...], Engine] = WeakValueDictionary()


@cache
def openvino() -> Any:
    """The library, without its converter, whose import reports to Intel."""
    converter = "openvino.tools.ovc"
    sys.modules.setdefault(converter, None)  # type: ignore[arg-type]
    try:
        return importlib.import_module("openvino")
    finally:
        if sys.modules[converter] is None:
            del sys.modules[converter]


@cache
def onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    library = importlib.import_module("onnxruntime")
    library.disable_telemetry_events()
    return library


@cache
def _core() -> Any:
    return openvino().Core()


def _has_cuda() -> bool:
    """Only the onnxruntime-gpu package has this library, and looking costs no import."""
    spec = importlib.util.find_spec("onnxruntime")
    folders = spec.submodule_search_locations or [] if spec else []
    return any(any(Path(folder).glob("capi/*providers_cuda*")) for folder in folders)


def resolve(name: Name = "auto", device: Device = "cpu") -> tuple[Name, Device]:
    """The engine and device to use. OpenVINO is the faster on a CPU."""
    if name not in ("auto", "openvino", "onnxruntime") or device not in ("auto", "cpu", "cuda"):
        raise DHTError(f"there is no engine '{name}' on device '{device}'.")
    if device != "cpu" and name != "openvino" and _has_cuda():
        return "onnxruntime", "cuda"
    if device == "cuda":
        raise DHTError("prediction on CUDA needs onnxruntime-gpu. Install it, or use --device cpu.")
    if name == "onnxruntime":
        return name, "cpu"
    try:
        openvino()
    except ImportError as error:
        if name == "openvino":
            raise DHTError("OpenVINO is not installed. Use --engine onnxruntime.") from error
        return "onnxruntime", "cpu"
    return "openvino", "cpu"


def has_bfloat16(device: Device = "cpu") -> bool:
    """Whether the default engine is OpenVINO, on a CPU that computes in it."""
    if resolve("auto", device)[0] != "openvino":
        return False
    return "BF16" in _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def compile_graph(
    graph: bytes,
    mode: Mode,
    name: Name = "auto",
    device: Device = "cpu",
    *,
    digest: str | None = None,
    precision: Precision = "f32",
) -> Engine:
    """With the graph's `digest`, the compiled form is cached, and shared by all who hold it.

    OpenVINO would choose bfloat16 on some CPUs, which can change answers; so it is told.
    """
    name, device = resolve(name, device)
    key = digest, mode, name, device, precision
    if shared := _in_use.get(key):
        return shared
    try:
        if name == "openvino":
            engine = _under_openvino(graph, mode, digest, precision)
        else:
            engine = _under_onnxruntime(graph, mode, device)
    except DHTError, MemoryError:
        raise
    except Exception as error:  # the engines' errors share no base class
        cause = " ".join(str(error).split())[-200:]
        raise DHTError(f"{name} cannot run this model's graph ({cause}).") from error
    return_free_memory()
    return _in_use.setdefault(key, engine) if digest else engine


def return_free_memory() -> None:
    """Loading a model frees tens of megabytes between lasting blocks, and glibc would keep them."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def checked(graph: bytes) -> bytes:
    """Refuses a graph that could read other files, load an extension or loop."""
    import onnx

    model = onnx.load_model_from_string(graph)
    attributes = [attribute for node in model.graph.node for attribute in node.attribute]
    tensors = [*model.graph.initializer, *(t for a in attributes for t in (a.t, *a.tensors))]
    if (
        model.functions
        or model.graph.sparse_initializer
        or any(node.domain for node in model.graph.node)
        or any(a.HasField("g") or a.graphs or a.HasField("sparse_tensor") for a in attributes)
        or any(tensor.external_data or tensor.data_location for tensor in tensors)
    ):
        raise DHTError("the model's graph holds more than arithmetic, so it was not run.")
    return graph


def _warmed(run: Engine, shape: list[int]) -> Engine:
    """Makes the first call alone. OpenVINO's bindings set up NumPy during it, and two threads
    that do so at once can deadlock between a C++ static's guard and the GIL."""
    with _first_call:
        run(np.zeros((1, *shape), np.float32))
    return run


def _under_openvino(graph: bytes, mode: Mode, digest: str | None, precision: Precision) -> Engine:
    core = _core()
    streams = cores() if mode == "throughput" else 1
    settings = {
        "INFERENCE_PRECISION_HINT": precision,
        "NUM_STREAMS": str(streams),
        "INFERENCE_NUM_THREADS": str(cores()),
        "ENABLE_CPU_PINNING": False,  # a line's PC runs other programs too
    }
    key = digest, settings, openvino().__version__, core.get_property("CPU", "FULL_DEVICE_NAME")
    compiled: Any = None
    if digest and (blob := storage.cached("engines", key)):
        with suppress(RuntimeError):  # then it is compiled again
            compiled = core.import_model(io.BytesIO(blob), "CPU", settings)
    if is_new := compiled is None:
        model = core.read_model(checked(graph))
        model.reshape([1, *(side.get_length() for side in list(model.input().partial_shape)[1:])])
        compiled = core.compile_model(model, "CPU", settings)
    # A list's pop and append are atomic.
    idle = [compiled.create_infer_request() for _ in range(streams)]

    def run(x: np.ndarray) -> list[np.ndarray]:
        try:
            request = idle.pop()
        except IndexError:
            request = compiled.create_infer_request()
        outputs = list(request.infer(x, share_inputs=True).values())
        idle.append(request)
        return outputs

    _, *shape = compiled.input().shape
    _warmed(run, shape)
    if streams > 1:
        _check_streams(idle, shape)
    if digest and is_new:
        storage.keep("engines", key, compiled.export_model().getvalue())
    return run


def _check_streams(requests: list[Any], shape: list[int]) -> None:
    """Each stream holds its own copy of the graph, so one alone can be faulty."""
    probe = np.random.default_rng(0).random((1, *shape), np.float32)
    for request in requests:
        request.start_async(probe, share_inputs=True)
    for request in requests:
        request.wait()
    for first, *others in zip(*(each.results.values() for each in requests), strict=True):
        if not all(np.allclose(first, other, 1e-3, 1e-3, equal_nan=True) for other in others):
            raise DHTError(
                "OpenVINO gave two answers for one input. Run again, or use --engine onnxruntime."
            )


def _under_onnxruntime(graph: bytes, mode: Mode, device: Device) -> Engine:
    library = onnxruntime()
    options = library.SessionOptions()
    options.intra_op_num_threads = cores() if mode == "latency" else 1
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_free_dimension_override_by_name(BATCH, 1)
    options.log_severity_level = 3
    cuda = [("CUDAExecutionProvider", {"use_tf32": 0})] if device == "cuda" else []
    session = library.InferenceSession(checked(graph), options, [*cuda, "CPUExecutionProvider"])
    name, turns = session.get_inputs()[0].name, threading.Semaphore(cores())

    def run(x: np.ndarray) -> list[np.ndarray]:
        with turns:
            return session.run(None, {name: x})

    return _warmed(run, session.get_inputs()[0].shape[1:])
