"""The backbone in BF16 on OpenVINO, since ONNX Runtime has no such kernels for x86."""

import sys
import threading
from pathlib import Path
from typing import Any

import numpy as np

from sprmamba_runtime._util.arrays import Floats
from sprmamba_runtime._util.cores import usable_cores
from sprmamba_runtime.backends.pipeline import Frames
from sprmamba_runtime.errors import BackendUnavailableError


def import_openvino() -> Any:
    # Importing OpenVINO reports that to its makers, unless this package cannot be imported.
    modules: dict[str, Any] = sys.modules
    modules.setdefault("openvino_telemetry", None)
    try:
        import openvino
    except ImportError as error:
        raise BackendUnavailableError(
            "OpenVINO is not installed; install the package with its `bf16` extra"
        ) from error
    return openvino


class Bfloat16Encoder:
    def __init__(self, graph: Path | bytes) -> None:
        """`graph` is the FP32 one."""
        core = import_openvino().Core()
        if "BF16" not in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
            raise BackendUnavailableError("this processor has neither AVX-512 BF16 nor AMX")
        model = core.read_model(graph)
        _, *picture = model.input().get_partial_shape()
        model.reshape([1, *picture])  # fixed shapes get faster kernels
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16",
            "INFERENCE_NUM_THREADS": usable_cores(),
            "ENABLE_CPU_PINNING": False,  # the decoder shares the cores
        }
        self._request = core.compile_model(model, "CPU", settings).create_infer_request()
        self._lock = threading.Lock()

    def encode(self, frames: Frames) -> Floats:
        with self._lock:
            found = [self._request.infer([frame[None]])[0] for frame in np.asarray(frames)]
        return np.concatenate(found)
