"""A bundle's graphs on ONNX Runtime's CUDA provider."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sprmamba_plugins.driver import CudaError, CudaStream, gpu
from sprmamba_runtime.backends.cpu.session import import_onnxruntime
from sprmamba_runtime.backends.cpu.temporal import OnnxSequence
from sprmamba_runtime.backends.cuda.device import Enqueue
from sprmamba_runtime.backends.graph_bytes import integer_product
from sprmamba_runtime.bundle import RECIPE_GRAPHS, SEQUENCE_GRAPH, Bundle
from sprmamba_runtime.errors import BackendUnavailableError
from sprmamba_runtime.video.capture import Layout

_PROVIDER = "CUDAExecutionProvider"
_TYPES = {"tensor(float)": np.float32, "tensor(int32)": np.int32, "tensor(uint8)": np.uint8}


def import_onnxruntime_gpu() -> Any:
    onnxruntime = import_onnxruntime("gpu")
    if _PROVIDER not in onnxruntime.get_available_providers():
        raise BackendUnavailableError(
            "this ONNX Runtime is built for the CPU; `pip uninstall onnxruntime onnxruntime-gpu`, "
            "then install the package with its `gpu` extra"
        )
    return onnxruntime


def start_provider() -> None:
    """Raises if the provider's CUDA or cuDNN libraries are missing."""
    with gpu().current():
        _open_session(integer_product(), CudaStream())


def _open_session(
    graph: Path | bytes, stream: CudaStream, sizes: Mapping[str, int] | None = None
) -> Any:
    """`sizes` fix the graph's named dimensions, so that all that follows from them is folded."""
    onnxruntime = import_onnxruntime_gpu()
    if hasattr(onnxruntime, "preload_dlls"):  # from 1.21: finds the CUDA and cuDNN wheels
        onnxruntime.preload_dlls()
    options = onnxruntime.SessionOptions()
    for name, size in (sizes or {}).items():
        options.add_free_dimension_override_by_name(name, size)
    provider = _PROVIDER, {"user_compute_stream": str(stream.handle), "use_tf32": "0"}
    try:
        session = onnxruntime.InferenceSession(graph, options, providers=[provider])
    except Exception as error:  # its errors have no narrower common base
        raise BackendUnavailableError(f"ONNX Runtime: {error}") from error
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


def _bind(
    session: Any, addresses: Mapping[str, int], shapes: Mapping[str, tuple[int, ...]]
) -> Enqueue:
    """`shapes` has those that the graph leaves open."""
    binding = session.io_binding()
    sides = (session.get_inputs(), binding.bind_input), (session.get_outputs(), binding.bind_output)
    for tensors, bind in sides:
        for tensor in tensors:
            shape = list(shapes.get(tensor.name, tensor.shape))
            bind(tensor.name, "cuda", 0, _TYPES[tensor.type], shape, addresses[tensor.name])
    options = import_onnxruntime_gpu().RunOptions()
    options.add_run_config_entry("disable_synchronize_execution_providers", "1")

    def enqueue() -> None:
        try:
            session.run_with_iobinding(binding, options)
        except RuntimeError as error:
            raise CudaError(f"ONNX Runtime: {error}") from error

    return enqueue


class CudaEncoder:
    def __init__(self, bundle: Bundle, stream: CudaStream) -> None:
        self._bundle = bundle
        self._stream = stream
        # A session plans its convolutions anew whenever the batch size changes. So single frames
        # have one to themselves.
        self._single = _open_session(bundle.gpu_backbone, stream)
        self._batches = _open_session(bundle.gpu_backbone, stream)

    def bind(self, frames: int, features: int, rows: int) -> Enqueue:
        side = self._bundle.card.recipe.size
        shapes = {
            "frames": (rows, side, side, 3),
            "features": (rows, self._bundle.sizes.feature_size),
        }
        session = self._single if rows == 1 else self._batches
        return _bind(session, {"frames": frames, "features": features}, shapes)

    def bind_recipe(self, layout: Layout, addresses: Mapping[str, int]) -> Enqueue:
        graph = self._bundle.folder / RECIPE_GRAPHS[layout.pixel_format]
        sizes = {"H": layout.height, "W": layout.width, "rows": layout.shape[0]}
        session = _open_session(graph, self._stream, sizes)
        return _bind(session, addresses, {"frame": (1, *layout.shape)})

    def capture(self, work: Enqueue) -> Enqueue:
        """None is made: a run releases pinned buffers that a replay would read again."""
        return work
