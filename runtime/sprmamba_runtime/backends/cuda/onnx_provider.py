"""A bundle's graphs on ONNX Runtime's CUDA provider."""

from pathlib import Path
from typing import Any

import numpy as np

from sprmamba_plugins.driver import CudaError, CudaStream
from sprmamba_runtime.backends.cpu.session import import_onnxruntime
from sprmamba_runtime.backends.cpu.temporal import OnnxSequence
from sprmamba_runtime.backends.cuda.pipeline import Enqueue
from sprmamba_runtime.bundle import BACKBONE_GRAPH, SEQUENCE_GRAPH, Bundle
from sprmamba_runtime.errors import BackendUnavailableError

_PROVIDER = "CUDAExecutionProvider"


def import_onnxruntime_gpu() -> Any:
    onnxruntime = import_onnxruntime("gpu")
    if _PROVIDER not in onnxruntime.get_available_providers():
        raise BackendUnavailableError(
            "this ONNX Runtime is built for the CPU; `pip uninstall onnxruntime onnxruntime-gpu`, "
            "then install the package with its `gpu` extra"
        )
    return onnxruntime


def _open_session(graph: Path, stream: CudaStream) -> Any:
    onnxruntime = import_onnxruntime_gpu()
    if hasattr(onnxruntime, "preload_dlls"):  # from 1.21: finds the CUDA and cuDNN wheels
        onnxruntime.preload_dlls()
    options = {"user_compute_stream": str(stream.handle), "use_tf32": "0"}
    session = onnxruntime.InferenceSession(graph, providers=[(_PROVIDER, options)])
    # A provider that cannot start, or fails later, is replaced by the CPU's without an error.
    session.disable_fallback()
    if _PROVIDER not in session.get_providers():
        raise BackendUnavailableError(
            "ONNX Runtime's CUDA provider does not start; install the CUDA and cuDNN "
            "libraries that it is built for: `pip install 'onnxruntime-gpu[cuda,cudnn]'`"
        )
    session.stream = stream  # it must outlive the session
    return session


def cuda_sequence(bundle: Bundle, stream: CudaStream) -> OnnxSequence:
    return OnnxSequence(_open_session(bundle.folder / SEQUENCE_GRAPH, stream))


class CudaEncoder:
    capturable = False  # a run may allocate

    def __init__(self, bundle: Bundle, stream: CudaStream) -> None:
        self._session = _open_session(bundle.folder / BACKBONE_GRAPH, stream)
        self._run_options = import_onnxruntime_gpu().RunOptions()
        self._run_options.add_run_config_entry("disable_synchronize_execution_providers", "1")
        self._side = bundle.card.recipe.size
        self._size = bundle.sizes.feature_size

    def bind(self, frames: int, features: int, batch: int) -> Enqueue:
        binding = self._session.io_binding()
        shape = [batch, self._side, self._side, 3]
        binding.bind_input("frames", "cuda", 0, np.uint8, shape, frames)
        binding.bind_output("features", "cuda", 0, np.float32, [batch, self._size], features)

        def enqueue() -> None:
            try:
                self._session.run_with_iobinding(binding, self._run_options)
            except RuntimeError as error:
                raise CudaError(f"ONNX Runtime: {error}") from error

        return enqueue
