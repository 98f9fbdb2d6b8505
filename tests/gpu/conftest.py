"""Tests that need a GPU. They download nothing and use no video library."""

from importlib.util import find_spec

import pytest

from sprmamba_plugins.driver import gpu
from sprmamba_plugins.host_build import KernelUnavailableError


@pytest.fixture(scope="session", autouse=True)
def device():
    try:
        found = gpu()
    except KernelUnavailableError as error:
        pytest.skip(f"no GPU: {error}")
    with found.current():
        yield found


@pytest.fixture(scope="session")
def full_checkpoint(device):
    from sprmamba.model import Settings
    from sprmamba_runtime.video.recipe import Recipe
    from tests.models import random_checkpoint

    return random_checkpoint("resnet50", Recipe(), Settings())


@pytest.fixture(scope="session", params=["fp32", "fp16"])
def full_bundle(request, full_checkpoint, tmp_path_factory):
    from sprmamba_export.build import build_bundle

    folder = tmp_path_factory.mktemp("full") / "model"
    build_bundle(full_checkpoint, folder, precision=request.param, backend="onnx")
    return folder


@pytest.fixture(scope="session", params=["torch", "cuda", "tensorrt", "tensorrt-scan"])
def open_recognizer(request, device):
    """Only a back end whose package is absent is skipped. One that is broken fails."""
    from sprmamba_export.torch_gpu import open_torch_recognizer
    from sprmamba_runtime import Recognizer
    from sprmamba_runtime.backends.cpu.session import import_onnxruntime
    from sprmamba_runtime.bundle import Bundle

    if request.param == "torch":
        return lambda folder, checkpoint: open_torch_recognizer(Bundle.open(folder), checkpoint)
    if request.param == "cuda" and import_onnxruntime().get_device() != "GPU":
        pytest.skip("not installed: onnxruntime-gpu")
    if request.param.startswith("tensorrt") and not find_spec("tensorrt"):
        pytest.skip("not installed: tensorrt")
    return lambda folder, checkpoint: Recognizer.open(folder, request.param)
