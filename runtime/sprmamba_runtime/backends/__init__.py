"""The back ends, and choosing one."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sprmamba_plugins.driver import CudaStream, gpu, has_gpu
from sprmamba_plugins.host import HostStep, usable_instruction_sets
from sprmamba_plugins.host_build import KernelUnavailableError
from sprmamba_plugins.nvrtc import nvrtc_version
from sprmamba_runtime.backends.cpu.pipeline import HostPipeline
from sprmamba_runtime.backends.cpu.sequence import with_function_bodies, with_scan_kernel
from sprmamba_runtime.backends.cpu.session import OnnxEncoder, import_onnxruntime
from sprmamba_runtime.backends.cpu.step import OnnxStep
from sprmamba_runtime.backends.cuda.encoder import BATCH, GpuEncoder, SharedStream
from sprmamba_runtime.backends.cuda.onnx_provider import (
    CudaEncoder,
    cuda_sequence,
    import_onnxruntime_gpu,
)
from sprmamba_runtime.backends.cuda.pipeline import GpuPipeline
from sprmamba_runtime.backends.cuda.step import CudaStep
from sprmamba_runtime.backends.protocols import (
    DeviceEncoder,
    DeviceTemporal,
    Pipeline,
    Sequence,
    Temporal,
)
from sprmamba_runtime.backends.self_test import SelfTest
from sprmamba_runtime.backends.trt.builder import import_tensorrt
from sprmamba_runtime.backends.trt.runners import EngineEncoder, FusedEngine, StepGraphEngine
from sprmamba_runtime.backends.trt.sequence import EngineSequence
from sprmamba_runtime.bundle import SELF_TEST, Bundle
from sprmamba_runtime.errors import BackendUnavailableError, SprmError

_log = logging.getLogger(__name__)

Loader = Callable[[Bundle, bool], Pipeline]  # the flag says whether to load the backbone


def _on_host(
    temporal: Callable[[Bundle], Temporal], sequence: Callable[[Bundle], Sequence]
) -> Loader:
    def load(bundle: Bundle, backbone: bool) -> Pipeline:
        encoder = OnnxEncoder(bundle.cpu_backbone) if backbone else None
        if bundle.causal:
            return HostPipeline(encoder, temporal(bundle))
        return HostPipeline(encoder, sequence=sequence(bundle))

    return load


def on_gpu(
    encoder: Callable[[Bundle, CudaStream], DeviceEncoder],
    temporal: Callable[[Bundle, CudaStream], DeviceTemporal],
    sequence: Callable[[Bundle, SharedStream], Sequence],
) -> Loader:
    def load(bundle: Bundle, backbone: bool) -> Pipeline:
        try:
            with gpu().current():
                lane = SharedStream()
                frames = GpuEncoder(bundle, lane, encoder(bundle, lane)) if backbone else None
                if bundle.causal:
                    return GpuPipeline(bundle, lane, frames, temporal(bundle, lane))
                return HostPipeline(frames, None, sequence(bundle, lane), BATCH, on_gpu=True)
        except (SprmError, KernelUnavailableError):
            raise
        except Exception as error:  # the GPU libraries' errors have no narrower common base
            raise BackendUnavailableError(f"{type(error).__name__}: {error}") from error

    return load


@dataclass(frozen=True)
class _Backend:
    needs: tuple[Callable[[], object], ...]  # each raises, with the remedy, if it is not there
    load: Loader


_TENSORRT = (gpu, nvrtc_version, import_tensorrt)
BACKENDS = {
    "tensorrt": _Backend(_TENSORRT, on_gpu(EngineEncoder, FusedEngine, EngineSequence)),
    "tensorrt-scan": _Backend(_TENSORRT, on_gpu(EngineEncoder, StepGraphEngine, EngineSequence)),
    "cuda": _Backend(
        (gpu, nvrtc_version, import_onnxruntime_gpu), on_gpu(CudaEncoder, CudaStep, cuda_sequence)
    ),
    "cpu": _Backend(
        (usable_instruction_sets, import_onnxruntime),
        _on_host(lambda bundle: HostStep(bundle.sizes, bundle.packed_weights()), with_scan_kernel),
    ),
    "onnx": _Backend((import_onnxruntime,), _on_host(OnnxStep, with_function_bodies)),
}


@contextmanager
def _trying(name: str) -> Iterator[_Backend]:
    if name not in BACKENDS:
        raise SprmError(f"there is no back end {name!r}; use auto, {', '.join(BACKENDS)}")
    try:
        for need in BACKENDS[name].needs:
            need()
        yield BACKENDS[name]
    except (KernelUnavailableError, BackendUnavailableError) as error:
        raise BackendUnavailableError(f"the {name} back end cannot run: {error}") from error


def check_available(name: str) -> None:
    """Raises BackendUnavailableError, with the remedy, if something that it needs is missing."""
    with _trying(name):
        pass


def load_untested(bundle: Bundle, name: str, backbone: bool) -> Pipeline:
    with _trying(name) as backend:
        return backend.load(bundle, backbone)


def load(bundle: Bundle, name: str, backbone: bool) -> tuple[str, Pipeline]:
    """The back end's name and pipeline. Only `auto` ever falls back."""
    if name == "auto":
        return _load_fastest(bundle, backbone)
    pipeline = load_untested(bundle, name, backbone)
    if pipeline.on_gpu:  # what it runs was compiled on this machine
        checks = SelfTest.load(bundle.folder / SELF_TEST).run(bundle, pipeline, backbone)
        if failed := [str(check) for check in checks if not check.passed]:
            raise BackendUnavailableError(f"the {name} back end fails its self-test: {failed[0]}")
    return name, pipeline


def _load_fastest(bundle: Bundle, backbone: bool) -> tuple[str, Pipeline]:
    names, reason = ["tensorrt", "cuda", "cpu"], "it is the fastest that works here"
    if bundle.causal and not backbone:
        names, reason = ["cpu", "tensorrt", "cuda"], "it is the first choice for features"
    if not has_gpu():
        names, reason = ["cpu"], "no GPU is usable (sprm-run --doctor says why)"
    for name in [*names, "onnx"]:
        try:
            loaded = load(bundle, name, backbone)
        except BackendUnavailableError as error:
            if name == "onnx":
                raise
            _log.warning("Trying a slower back end, since %s.", error)
            reason = "no faster one works"
        else:
            break
    _log.log(
        logging.WARNING if name == "onnx" else logging.INFO,
        "Using the %s back end: %s.",
        name,
        reason,
    )
    return loaded
