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
from sprmamba_runtime import LiveSession, LiveSettings, Row, SprmError
from sprmamba_runtime.backends.cuda import encoder
from sprmamba_runtime.backends.self_test import SelfTest, bordered_frames, check_pictures, stepped
from sprmamba_runtime.bundle import SELF_TEST
from sprmamba_runtime.live.clock import now
from sprmamba_runtime.live.input.feed import Feed
from sprmamba_runtime.live.updates import RECORDING, Moment, Picture
from sprmamba_runtime.video.capture import PIXEL_FORMATS, CapturedFrame, Layout
from tests.gpu.backends import BACKENDS, open_on, pictures
from tests.gpu.frames import Produced, in_format, padded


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


@pytest.mark.parametrize("pixel_format", PIXEL_FORMATS)
def test_the_device_applies_the_recipe_to_each_format(recognizer, pixel_format, monkeypatch):
    monkeypatch.setattr(encoder, "MOST_LAYOUTS", 10)
    rgb = bordered_frames(Layout("rgb", 90, 120))[0].rgb()
    frame = padded(in_format(rgb, pixel_format))
    colours = ("bt709", "full") if pixel_format == "nv12" else ()
    converted = CapturedFrame(frame, pixel_format, *colours).rgb()
    expected = recognizer.bundle.card.recipe.apply(converted)
    forms = frame, Produced(frame).with_cuda_array_interface(), Produced(frame).with_dlpack()
    found = [recognizer.prepare(CapturedFrame(f, pixel_format, *colours)).picture() for f in forms]
    assert all(check.passed for check in check_pictures(found, [expected] * 3))


def test_whole_frames_alone_and_in_rounds_match_pytorch(recognizer, checkpoint):
    rng = np.random.default_rng(0)
    frames = pictures(24, 90, 120)
    forms = [
        lambda rgb: recognizer.prepare(CapturedFrame(rgb)),
        lambda rgb: recognizer.prepare(CapturedFrame(Produced(rgb).with_dlpack())),
        lambda rgb: recognizer.prepare(CapturedFrame(rgb)).picture(),
    ]
    stream = recognizer.stream()
    results = []
    for part in np.split(frames, [1, 2, 3, 4, 6, 11, 12, 20]):
        prepared = [forms[rng.integers(3)](rgb.copy()) for rgb in part]
        results += recognizer.push([stream] * len(part), prepared)
    assert_match(results, *expected_of(checkpoint, [forms[2](rgb) for rgb in frames]))


@pytest.mark.parametrize(
    "view",
    [
        lambda rgb: rgb[::-1, ::-1, ::-1],
        lambda rgb: rgb[5::2, 3:100:3],
        lambda rgb: rgb.transpose(2, 0, 1).copy().transpose(1, 2, 0),
    ],
    ids=["flipped", "strided", "planar"],
)
def test_a_frame_with_any_strides_can_be_read_whole_or_on_a_grid(view):
    rgb = view(pictures(1, 90, 120)[0].copy())
    for export in (Produced.with_cuda_array_interface, Produced.with_dlpack):
        frame = CapturedFrame(export(Produced(rgb)))
        assert np.array_equal(frame.rgb_at(slice(3, 40, 7), slice(1, 30, 4)), rgb[3:40:7, 1:30:4])
        assert np.array_equal(frame.rgb(), rgb)


def test_a_frame_that_the_gpu_cannot_take_leaves_the_stream_as_it_was(recognizer):
    rgb = pictures(1, 90, 120)[0].copy()
    stream = recognizer.stream()
    elsewhere = Produced(rgb).with_cuda_array_interface(data=(4096, False))
    with pytest.raises(SprmError, match="not in the memory of the first visible GPU"):
        stream.push(elsewhere)
    with pytest.raises(SprmError, match=r"not float32 \(90, 120, 3\)"):
        stream.push(Produced(rgb.astype(np.float32)).with_dlpack())
    expected = recognizer.stream().push(rgb).probabilities
    assert np.array_equal(stream.push(rgb).probabilities, expected)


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
    settings = LiveSettings(tmp_path / "out", realtime=True, timeout_s=60, keep_blank=True)
    with LiveSession(recognizer, [tmp_path / name for name in shown], settings) as session:
        rows = [update for update in session if isinstance(update, Row)]
    for name, own in shown.items():
        seen = [recognizer.prepare(CapturedFrame(rgb)).picture() for rgb in own]
        _, expected = expected_of(checkpoint, seen)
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
