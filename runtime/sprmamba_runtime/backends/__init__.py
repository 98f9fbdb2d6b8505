"""Choosing a back end."""

import logging
from collections.abc import Callable

from safetensors.numpy import load_file

from sprmamba_plugins.host import HostStep
from sprmamba_plugins.host_build import KernelUnavailableError
from sprmamba_runtime.backends.onnx_step import OnnxStep
from sprmamba_runtime.backends.protocols import Temporal
from sprmamba_runtime.bundle import WEIGHTS, Bundle
from sprmamba_runtime.card import damaged
from sprmamba_runtime.errors import BackendUnavailableError, SprmError

_log = logging.getLogger(__name__)


def _fused_step(bundle: Bundle) -> Temporal:
    try:
        return HostStep(bundle.sizes, load_file(bundle.folder / WEIGHTS))
    except ValueError as error:
        raise damaged(bundle.folder, error) from error


BACKENDS: dict[str, Callable[[Bundle], Temporal]] = {"cpu": _fused_step, "onnx": OnnxStep}


def load_temporal(bundle: Bundle, backend: str) -> tuple[str, Temporal]:
    """The back end's name and its temporal model. Only `auto` ever falls back."""
    if backend == "auto":
        try:
            loaded = load_temporal(bundle, "cpu")
        except BackendUnavailableError as error:
            _log.warning("Using the slower onnx back end, since %s.", error)
            return load_temporal(bundle, "onnx")
        _log.info("Using the cpu back end, the fastest available.")
        return loaded
    if backend not in BACKENDS:
        raise SprmError(
            f"this release has no back end {backend!r}; use auto, {' or '.join(BACKENDS)}"
        )
    try:
        return backend, BACKENDS[backend](bundle)
    except KernelUnavailableError as error:
        raise BackendUnavailableError(f"the {backend} back end cannot run: {error}") from error
