"""The backbone on OpenVINO. On x86 its INT8 is quicker than ONNX Runtime's, and it has BF16."""

import platform
import sys
import threading
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from sprmamba_runtime._util.arrays import Floats
from sprmamba_runtime._util.cores import usable_cores
from sprmamba_runtime._util.forking import never_free_in_a_child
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
            "OpenVINO is not installed; install the package with its `openvino` extra"
        ) from error
    return openvino


def suits_int8() -> bool:
    return platform.machine() == "x86_64" and find_spec("openvino") is not None


class OpenVinoEncoder:
    def __init__(self, graph: Path | bytes, precision: str) -> None:
        """For "bf16", `graph` is the FP32 one."""
        core = import_openvino().Core()
        has_bf16 = "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        if precision == "bf16" and not has_bf16:
            raise BackendUnavailableError("this processor has neither AVX-512 BF16 nor AMX")
        model = core.read_model(graph)
        _, *picture = model.input().get_partial_shape()
        model.reshape([1, *picture])  # fixed shapes get faster kernels
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16" if precision == "bf16" else "f32",
            "INFERENCE_NUM_THREADS": usable_cores(),
            "ENABLE_CPU_PINNING": False,  # the decoder shares the cores
        }
        self._request = core.compile_model(model, "CPU", settings).create_infer_request()
        self._lock = threading.Lock()
        never_free_in_a_child(self)

    def encode(self, frames: Frames) -> Floats:
        with self._lock:
            found = [self._request.infer([frame[None]])[0] for frame in np.asarray(frames)]
        return np.concatenate(found)
