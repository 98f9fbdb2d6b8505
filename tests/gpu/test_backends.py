"""Each GPU back end, whole."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.util import find_spec
from shutil import copytree

import numpy as np
import pytest
import torch

from sprmamba_export.reference import (
    TorchEncoder,
    reference_live,
    reference_probabilities,
    synthetic_features,
)
from sprmamba_runtime import Recognizer, SprmError
from sprmamba_runtime.backends.self_test import SelfTest, stepped
from sprmamba_runtime.backends.trt import engines
from sprmamba_runtime.bundle import SELF_TEST, Bundle, write_manifest


@pytest.fixture(scope="module")
def recognizer(open_recognizer, bundle, checkpoint):
    return open_recognizer(bundle, checkpoint)


def pictures(count, *shape):
    rng = np.random.default_rng(0)
    return (rng.random((count, 1, 1, 3)) * rng.integers(60, 256, (count, *shape, 3))).astype(
        np.uint8
    )


def test_a_stream_starts_fresh_and_matches_pytorch_across_every_rings_wrap(recognizer, bundle):
    test = SelfTest.load(bundle / SELF_TEST)
    with ThreadPoolExecutor(3) as pool:
        runs = list(pool.map(lambda _: stepped(recognizer.pipeline, test.features), range(3)))
    assert np.abs(np.stack(runs) - test.probabilities).max() < 1e-4


def test_live_frames_and_batches_match_pytorch(recognizer, checkpoint):
    frames = pictures(75, 64, 64)
    features = TorchEncoder(checkpoint.backbone).encode(frames)
    expected = reference_probabilities(checkpoint.temporal, features)
    live, batched = recognizer.pipeline.new_case(), recognizer.pipeline.new_case()
    found = [live.step_frames(frame[None]) for frame in frames[:40]]
    assert np.abs(batched.step_frames(frames) - expected).max() < 1e-4
    found += [live.step_frames(frame[None]) for frame in frames[40:]]
    assert np.abs(np.concatenate(found) - expected).max() < 1e-4


def test_frames_on_the_gpu_give_the_same_answers(recognizer):
    host, device = recognizer.stream(), recognizer.stream()
    for picture in pictures(3, 200, 300):
        planes = torch.from_numpy(picture).cuda().permute(2, 0, 1).contiguous()
        view = planes.permute(1, 2, 0)[10:, 20:]
        assert np.array_equal(
            device.push(view).probabilities, host.push(picture[10:, 20:]).probabilities
        )


def test_the_full_size_model_passes_its_self_test(open_recognizer, full_bundle, full_checkpoint):
    recognizer = open_recognizer(full_bundle, full_checkpoint)
    checks = SelfTest.load(full_bundle / SELF_TEST).run(recognizer.bundle, recognizer.pipeline)
    assert len(checks) >= 2 and [str(check) for check in checks if not check.passed] == []


def test_engines_are_built_once_and_never_used_if_they_fail_the_self_test(
    bundle, tmp_path, monkeypatch
):
    if not find_spec("tensorrt"):
        pytest.skip("not installed: tensorrt")
    Recognizer.open(bundle, "tensorrt")
    monkeypatch.delattr(engines, "_build")
    assert Recognizer.open(bundle).backend == "tensorrt"
    copy, test = Bundle.open(copytree(bundle, tmp_path / "m")), SelfTest.load(bundle / SELF_TEST)
    replace(test, frame_features=test.frame_features * 2).save(copy.folder / SELF_TEST)
    write_manifest(copy.folder, copy.card, copy.settings, copy.precision, copy.provenance)
    with pytest.raises(SprmError, match="fails its self-test"):
        Recognizer.open(copy.folder, "tensorrt")


@pytest.mark.parametrize("open_recognizer", ["cuda", "tensorrt"], indirect=True)
def test_a_model_that_looks_ahead_matches_pytorch_offline_and_live(open_recognizer, looking_ahead):
    checkpoint, folder = looking_ahead
    model, pipeline = checkpoint.temporal, open_recognizer(folder, checkpoint).pipeline
    features = synthetic_features(model, 2000)
    for length in (1, 4, 5, 6, 2000):
        expected = reference_probabilities(model, features[:length])
        assert np.abs(pipeline.sequence.run(features[:length]) - expected).max() < 1e-4
    for context in (1, 17):  # the ring fills, then wraps three times under graph replay
        expected = reference_live(model, features[:70], context)
        assert np.abs(stepped(pipeline, features[:70], context) - expected).max() < 1e-4
