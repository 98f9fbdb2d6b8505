"""ONNX Runtime sessions on the CPU."""

import ctypes
import os
import platform
from pathlib import Path
from typing import Any

from sprmamba_runtime.errors import BackendUnavailableError


def import_onnxruntime(extra: str = "cpu") -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        raise BackendUnavailableError(
            f"ONNX Runtime does not import ({error}); install the package with its `{extra}` extra"
        ) from error
    onnxruntime.disable_telemetry_events()  # Windows reports through its own channel
    return onnxruntime


def usable_cores() -> int:
    """0, where the system does not say, lets ONNX Runtime choose."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0


def open_session(graph: Path | bytes, threads: int, operators: Path | None = None) -> Any:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    if operators:
        options.register_custom_ops_library(str(operators))
    options.intra_op_num_threads = threads
    # Threads that spin between frames would take the cores that the decoder needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Without VNNI, the usual INT8 kernels saturate their 16-bit sums. This picks exact ones there.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    if platform.libc_ver()[0] == "glibc":  # loading leaves 150 MB of freed weights resident
        ctypes.CDLL(None).malloc_trim(0)
    return session
