"""What needs a real GPU, with PyTorch or TensorRT on it."""

from dataclasses import replace
from shutil import copytree

import numpy as np
import pytest
import torch

from sprmamba_runtime import Recognizer, SprmError
from sprmamba_runtime.backends.self_test import SelfTest
from sprmamba_runtime.backends.trt import builder
from sprmamba_runtime.bundle import SELF_TEST, Bundle, write_manifest
from tests.gpu.backends import BACKENDS, open_on, pictures


@pytest.mark.parametrize("backend", BACKENDS)
def test_frames_on_the_gpu_give_the_same_answers(backend, bundle, checkpoint):
    recognizer = open_on(backend, bundle, checkpoint)
    host = recognizer.stream()
    device = recognizer.stream()
    for picture in pictures(3, 200, 300):
        planes = torch.from_numpy(picture).cuda().permute(2, 0, 1).contiguous()
        view = planes.permute(1, 2, 0)[10:, 20:]
        assert np.array_equal(
            device.push(view).probabilities, host.push(picture[10:, 20:]).probabilities
        )


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_frame_is_read_only_when_pytorchs_stream_has_written_it(backend, bundle, checkpoint):
    recognizer = open_on(backend, bundle, checkpoint)
    picture = pictures(1, 200, 300)[0]
    expected = recognizer.stream().push(picture).probabilities
    stream = recognizer.stream()
    source = torch.from_numpy(picture).cuda()
    frame = torch.zeros_like(source)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)  # cycles
        frame.copy_(source)
        assert np.array_equal(stream.push(frame).probabilities, expected)


def test_engines_are_built_once_and_never_used_if_they_fail_the_self_test(
    bundle, tmp_path, monkeypatch
):
    open_on("tensorrt", bundle, None)
    monkeypatch.delattr(builder, "_build")
    assert Recognizer.open(bundle).backend == "tensorrt"
    copy = Bundle.open(copytree(bundle, tmp_path / "m"))
    test = SelfTest.load(bundle / SELF_TEST)
    replace(test, frame_features=test.frame_features * 2).save(copy.folder / SELF_TEST)
    write_manifest(copy.folder, copy.card, copy.settings, copy.precision, copy.provenance)
    with pytest.raises(SprmError, match="fails its self-test"):
        Recognizer.open(copy.folder, "tensorrt")


@pytest.mark.parametrize("backend", ["cuda", "tensorrt"])
def test_each_model_that_looks_ahead_passes_the_self_test_of_its_opening(backend, looking_ahead):
    checkpoint, folder = looking_ahead
    assert open_on(backend, folder, checkpoint).backend == backend
