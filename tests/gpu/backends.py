"""Opening a bundle on each GPU back end."""

from importlib.util import find_spec

import numpy as np
import pytest

from sprmamba_plugins.driver import has_gpu
from sprmamba_runtime import Recognizer
from sprmamba_runtime.backends.cpu.session import import_onnxruntime
from sprmamba_runtime.bundle import Bundle

SIMULATED = not has_gpu()
BACKENDS = ["tensorrt", "tensorrt-scan", "cuda"]
if not SIMULATED:  # PyTorch cannot run on the simulated driver
    BACKENDS.insert(0, "torch")


def open_on(backend, folder, checkpoint):
    """Only a back end whose package is absent is skipped. One that is broken fails."""
    if backend == "torch":
        from sprmamba_export.torch_gpu import open_torch_recognizer

        return open_torch_recognizer(Bundle.open(folder), checkpoint)
    if not SIMULATED:
        if backend == "cuda" and import_onnxruntime().get_device() != "GPU":
            pytest.skip("not installed: onnxruntime-gpu")
        if backend.startswith("tensorrt") and not find_spec("tensorrt"):
            pytest.skip("not installed: tensorrt")
    return Recognizer.open(folder, backend)


def pictures(count, *shape):
    rng = np.random.default_rng(0)
    tints = rng.random((count, 1, 1, 3))
    return (tints * rng.integers(60, 256, (count, *shape, 3))).astype(np.uint8)
