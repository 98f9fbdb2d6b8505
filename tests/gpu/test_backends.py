"""Each GPU back end, whole: on the GPU if there is one, and else on the simulated driver."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from sprmamba_export.reference import (
    TorchEncoder,
    reference_live,
    reference_probabilities,
    synthetic_features,
    temporal_model_of,
)
from sprmamba_runtime import LiveSession, LiveSettings, Row
from sprmamba_runtime.backends.self_test import SelfTest, stepped
from sprmamba_runtime.bundle import SELF_TEST
from sprmamba_runtime.live.clock import now
from sprmamba_runtime.live.input.feed import Feed
from sprmamba_runtime.live.updates import RECORDING, Moment, Picture
from tests.gpu.backends import BACKENDS, open_on, pictures


@pytest.fixture(scope="module", autouse=True)
def device(any_device):
    return any_device


@pytest.fixture(scope="module", params=BACKENDS)
def recognizer(request, bundle, checkpoint):
    return open_on(request.param, bundle, checkpoint)


def expected_of(checkpoint, frames):
    features = TorchEncoder(checkpoint.backbone).encode(np.asarray(frames))
    return features, reference_probabilities(checkpoint.temporal, features)


def assert_match(results, features, probabilities):
    assert np.abs([result.features for result in results] - features).max() < 1e-4
    assert np.abs([result.probabilities for result in results] - probabilities).max() < 1e-4


def test_a_stream_starts_fresh_and_matches_pytorch_across_every_rings_wrap(recognizer, bundle):
    test = SelfTest.load(bundle / SELF_TEST)
    with ThreadPoolExecutor(3) as pool:
        runs = list(pool.map(stepped, [recognizer.pipeline] * 3, [test.features[:120]] * 3))
    assert np.abs(np.stack(runs) - test.probabilities[:120]).max() < 1e-4


def test_live_frames_and_batches_match_pytorch(recognizer, checkpoint):
    frames = pictures(75, 64, 64)
    expected = expected_of(checkpoint, frames)
    live = recognizer.stream()
    results = [recognizer.push([live], [frame])[0] for frame in frames[:40]]
    assert_match(recognizer.push([recognizer.stream()] * 75, frames), *expected)
    results += [recognizer.push([live], [frame])[0] for frame in frames[40:]]
    assert_match(results, *expected)


def test_rounds_of_any_streams_match_pytorch(recognizer, checkpoint):
    rng = np.random.default_rng(0)
    streams = [recognizer.stream() for _ in range(5)]
    frames = iter(pictures(400, 64, 64))
    seen = [[] for _ in streams]
    for number in range(40):
        chosen = rng.choice(5, rng.integers(1, 6), replace=number % 2).tolist()
        batch = [next(frames) for _ in chosen]
        results = recognizer.push([streams[i] for i in chosen], batch)
        for i, frame, result in zip(chosen, batch, results, strict=True):
            seen[i].append((frame, result))
    for pairs in seen:
        own_frames, results = zip(*pairs, strict=True)
        assert_match(results, *expected_of(checkpoint, own_frames))


def test_a_live_session_of_three_feeds_matches_pytorch(
    recognizer, checkpoint, tmp_path, monkeypatch
):
    shown = dict(zip("abc", pictures(60, 90, 120).reshape(3, 20, 90, 120, 3), strict=True))
    together = threading.Barrier(3, timeout=30)

    def replay(feed):  # in place of a decoder; each picture waits until the last has been taken
        for second, rgb in enumerate(shown[feed._address.name]):
            together.wait()
            yield Picture(rgb, Moment(now(), RECORDING, second), now() + 30)

    monkeypatch.setattr(Feed, "_replay", replay)
    for name in shown:
        (tmp_path / name).touch()
    settings = LiveSettings(tmp_path / "out", realtime=True, timeout_s=60)
    with LiveSession(recognizer, [tmp_path / name for name in shown], settings) as session:
        rows = [update for update in session if isinstance(update, Row)]
    for name, own in shown.items():
        _, expected = expected_of(checkpoint, [checkpoint.card.recipe.apply(rgb) for rgb in own])
        found = [row.prediction.probabilities for row in rows if row.feed == name]
        assert np.abs(found - expected).max() < 1e-4


@pytest.mark.parametrize("backend", ["cuda", "tensorrt"])
def test_a_model_that_looks_ahead_matches_pytorch_offline_and_live(backend):
    pipeline = open_on(backend, Path(__file__).parents[1] / "stored/v1_released", None).pipeline
    model = temporal_model_of(pipeline.bundle)
    features = synthetic_features(model, 2000)
    for length in (1, 4, 5, 6, 2000):
        expected = reference_probabilities(model, features[:length])
        assert np.abs(pipeline.sequence.run(features[:length]) - expected).max() < 1e-4
    for context in (1, 7):  # the ring fills, then wraps three times under graph replay
        expected = reference_live(model, features[:30], context)
        assert np.abs(stepped(pipeline, features[:30], context) - expected).max() < 1e-4
