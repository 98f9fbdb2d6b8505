"""ONNX Runtime sessions on the CPU."""

import ctypes
import platform
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from sprmamba_plugins.cache import CacheEntry
from sprmamba_runtime._util.arrays import Floats
from sprmamba_runtime._util.cores import usable_cores
from sprmamba_runtime._util.forking import never_free_in_a_child
from sprmamba_runtime.backends.graph_bytes import integer_product
from sprmamba_runtime.backends.pipeline import Frames
from sprmamba_runtime.errors import BackendUnavailableError

_OFFLINE_CORES = Path("/sys/devices/system/cpu/offline")


@cache
def _aborts_on_this_board() -> bool:
    """Some releases do on Arm if a core is offline, as in most of a Jetson's power modes."""
    if platform.machine() != "aarch64" or not _OFFLINE_CORES.exists():
        return False
    if not _OFFLINE_CORES.read_text().strip():
        return False
    start = f"InferenceSession({integer_product()!r}, providers=['CPUExecutionProvider'])"
    trial = [sys.executable, "-c", f"import onnxruntime; onnxruntime.{start}"]
    # From the root, so that no file of the user's is imported.
    return subprocess.run(trial, cwd="/", capture_output=True, check=False).returncode < 0


def import_onnxruntime(extra: str = "cpu") -> Any:
    if _aborts_on_this_board():
        raise BackendUnavailableError(
            "this ONNX Runtime aborts while a core is offline; choose a power mode with all cores "
            "(`nvpmodel`), or install another release of it"
        )
    try:
        import onnxruntime
    except ImportError as error:
        raise BackendUnavailableError(
            f"ONNX Runtime does not import ({error}); install the package with its `{extra}` extra"
        ) from error
    onnxruntime.disable_telemetry_events()  # Windows reports through its own channel
    return onnxruntime


@cache
def _int8_saturates() -> bool:
    """On x86 without VNNI, the usual kernels add pairs of products in 16 bits."""
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(integer_product(), options, ["CPUExecutionProvider"])
    factors = {"a": np.full((8, 64), 255, np.uint8), "b": np.full((64, 16), 127, np.int8)}
    return bool((session.run(None, factors)[0] != 64 * 255 * 127).any())


def open_session(
    graph: Path | bytes, threads: int, operators: Path | None = None, may_saturate: bool = True
) -> Any:
    """`may_saturate` says that the graph may have INT8 weights of over 7 bits."""
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    if operators:
        options.register_custom_ops_library(str(operators))
    options.intra_op_num_threads = threads
    # Threads that spin while they wait would take the cores that the decoder needs.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "30")
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if may_saturate and _int8_saturates():  # the exact kernels are slower
        options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    never_free_in_a_child(session)
    if platform.libc_ver()[0] == "glibc":  # loading leaves 150 MB of freed weights resident
        ctypes.CDLL(None).malloc_trim(0)
    return session


def open_large_graph(graph: Path, digest: str) -> Any:
    """On one thread. Optimising thousands of small nodes is slow, so the result is cached."""
    onnxruntime = import_onnxruntime()
    levels = onnxruntime.GraphOptimizationLevel

    def open_at(model: Path | bytes, level: Any, saved_as: str = "") -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.graph_optimization_level = level
        options.optimized_model_filepath = saved_as
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def optimise() -> bytes:
        with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
            open_at(graph, levels.ORT_ENABLE_EXTENDED, file.name)  # which suits any processor
            return file.read()

    entry = CacheEntry("onnx", digest, onnxruntime.__version__, platform.machine())
    return open_at(entry.get(optimise), levels.ORT_DISABLE_ALL)


class OnnxEncoder:
    def __init__(self, graph: Path | bytes, may_saturate: bool = True) -> None:
        self._session = open_session(graph, usable_cores(), may_saturate=may_saturate)

    def encode(self, frames: Frames) -> Floats:
        features: Floats = self._session.run(["features"], {"frames": np.asarray(frames)})[0]
        return features
