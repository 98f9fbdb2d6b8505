"""The back ends, and choosing one."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from sprmamba_plugins.driver import has_gpu
from sprmamba_plugins.host import HostStep, usable_instruction_sets
from sprmamba_plugins.host_build import KernelUnavailableError
from sprmamba_runtime.backends.cpu.openvino import OpenVinoEncoder, suits_int8
from sprmamba_runtime.backends.cpu.session import OnnxEncoder, import_onnxruntime
from sprmamba_runtime.backends.cpu.temporal import OnnxStep, with_function_bodies, with_scan_kernel
from sprmamba_runtime.backends.cuda import onnx_provider
from sprmamba_runtime.backends.cuda.device import run_a_kernel
from sprmamba_runtime.backends.cuda.pipeline import KernelStep, on_gpu
from sprmamba_runtime.backends.pipeline import CausalModel, Encoder, Loader, Pipeline, SequenceModel
from sprmamba_runtime.backends.self_test import SelfTest
from sprmamba_runtime.backends.trt import runners
from sprmamba_runtime.backends.trt.builder import import_tensorrt
from sprmamba_runtime.backends.trt.runners import EngineEncoder, EngineSequence
from sprmamba_runtime.bundle import SELF_TEST, Bundle
from sprmamba_runtime.errors import BackendUnavailableError, SprmError

_log = logging.getLogger(__name__)


def _onnx_encoder(bundle: Bundle) -> Encoder:
    return OnnxEncoder(bundle.cpu_backbone, may_saturate=bundle.format_version == 1)


def _fastest_encoder(bundle: Bundle) -> Encoder:
    """Only a bundle with choices is self-tested on a CPU, so only such a one gets OpenVINO."""
    is_chosen_int8 = bundle.precision == "int8" and bool(bundle.choices)
    if bundle.precision == "bf16" or (is_chosen_int8 and suits_int8()):
        return OpenVinoEncoder(bundle.cpu_backbone, bundle.precision)
    return _onnx_encoder(bundle)


def _on_host(
    new_encoder: Callable[[Bundle], Encoder],
    causal: Callable[[Bundle], CausalModel],
    sequence: Callable[[Bundle], SequenceModel],
) -> Loader:
    def load(bundle: Bundle, backbone: bool) -> Pipeline:
        encoder = new_encoder(bundle) if backbone else None
        if bundle.causal:
            return Pipeline(bundle, encoder, causal(bundle))
        return Pipeline(bundle, encoder, sequence=sequence(bundle))

    return load


# What each back end needs, and its loader. A need raises, with the remedy, if it is not met.
_TENSORRT = (run_a_kernel, import_tensorrt)
BACKENDS: dict[str, tuple[Iterable[Callable[[], object]], Loader]] = {
    "tensorrt": (_TENSORRT, on_gpu(EngineEncoder, runners.FusedEngine, EngineSequence)),
    "tensorrt-scan": (_TENSORRT, on_gpu(EngineEncoder, runners.StepGraphEngine, EngineSequence)),
    "cuda": (
        (run_a_kernel, onnx_provider.start_provider),
        on_gpu(onnx_provider.CudaEncoder, KernelStep, onnx_provider.cuda_sequence),
    ),
    "cpu": (
        (usable_instruction_sets, import_onnxruntime),
        _on_host(
            _fastest_encoder,
            lambda bundle: HostStep(bundle.sizes, bundle.packed_weights()),
            with_scan_kernel,
        ),
    ),
    "onnx": ((import_onnxruntime,), _on_host(_onnx_encoder, OnnxStep, with_function_bodies)),
}


@contextmanager
def _trying(name: str) -> Iterator[Loader]:
    if name not in BACKENDS:
        raise SprmError(f"there is no back end {name!r}; use auto, {', '.join(BACKENDS)}")
    needs, loader = BACKENDS[name]
    try:
        for need in needs:
            need()
        yield loader
    except (KernelUnavailableError, BackendUnavailableError) as error:
        raise BackendUnavailableError(f"the {name} back end cannot run: {error}") from error


def check_available(name: str) -> None:
    """Raises BackendUnavailableError, with the remedy, if something that it needs is missing."""
    with _trying(name):
        pass


def why_unavailable() -> dict[str, str | None]:
    """For each back end, what it lacks and the remedy, or None if it lacks nothing."""
    reasons: dict[str, str | None] = dict.fromkeys(BACKENDS)
    for name in BACKENDS:
        try:
            check_available(name)
        except BackendUnavailableError as error:
            reasons[name] = str(error.__cause__)
    return reasons


def load_untested(bundle: Bundle, name: str, backbone: bool) -> Pipeline:
    with _trying(name) as loader:
        return loader(bundle, backbone)


def load(bundle: Bundle, name: str, backbone: bool) -> tuple[str, Pipeline]:
    """The back end's name and pipeline. Only `auto` ever falls back."""
    if name == "auto":
        return _load_fastest(bundle, backbone)
    if bundle.choices:
        check_available(name)
    *faster, last = bundle.variants(name) if backbone else [bundle]
    for variant in faster:
        try:
            return name, _load_tested(variant, name, backbone)
        except BackendUnavailableError as error:
            _log.info("Not using %s: %s.", variant.precision, error.__cause__ or error)
    return name, _load_tested(last, name, backbone)


def _load_tested(bundle: Bundle, name: str, backbone: bool) -> Pipeline:
    pipeline = load_untested(bundle, name, backbone)
    is_chosen = backbone and bool(bundle.choices)
    checks = []
    if pipeline.on_gpu:  # what it runs was compiled on this machine
        # The recipe is tested for each size of frame when the first one comes.
        checks = SelfTest.load(bundle.folder / SELF_TEST).run(bundle, pipeline, full_size=False)
    elif is_chosen:
        checks = SelfTest.load(bundle.folder / SELF_TEST).check_frames(bundle, pipeline)
    for check in checks:
        if not check.passed:
            raise BackendUnavailableError(f"the {name} back end fails its self-test: {check}")
    if is_chosen:
        where = " on OpenVINO" if isinstance(pipeline.encoder, OpenVinoEncoder) else ""
        _log.info("The backbone runs in %s%s, the fastest that passes.", bundle.precision, where)
    return pipeline


def _load_fastest(bundle: Bundle, backbone: bool) -> tuple[str, Pipeline]:
    if not has_gpu():
        names = ["cpu"]
        reason = "no GPU is usable (sprm-run --doctor says why)"
    elif bundle.causal and not backbone:
        names = ["cpu", "tensorrt", "cuda"]
        reason = "it is the first choice for features"
    else:
        names = ["tensorrt", "cuda", "cpu"]
        reason = "it is the fastest that works here"
    for name in names:
        try:
            loaded = load(bundle, name, backbone)
        except BackendUnavailableError as error:
            _log.warning("Trying a slower back end, since %s.", error)
            reason = "no faster one works"
        else:
            _log.info("Using the %s back end: %s.", name, reason)
            return loaded
    loaded = load(bundle, "onnx", backbone)
    _log.warning("Using the onnx back end: %s.", reason)
    return loaded
