import json
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from sprmamba_plugins import host
from sprmamba_runtime import Recognizer, SprmError, backends, sample_frames
from sprmamba_runtime._util.prefetch import prefetch
from sprmamba_runtime.backends.self_test import SelfTest
from sprmamba_runtime.bundle import BACKBONE_GRAPH, SELF_TEST, STEP_GRAPH, WEIGHTS
from tests.clips import steady, write_clip


@pytest.fixture(scope="module", params=["cpu", "onnx"])
def recognizer(request, bundle):
    return Recognizer.open(bundle, backend=request.param)


@pytest.fixture(scope="module")
def known(bundle):
    return SelfTest.load(bundle / SELF_TEST)


def pushed(stream, features):
    return np.stack([stream.push_features(vector).probabilities for vector in features])


def test_a_stream_gives_pytorchs_whole_video_answers(recognizer, known):
    assert known.probabilities.std(0).min() > 0.05
    assert np.abs(pushed(recognizer.stream(), known.features) - known.probabilities).max() < 1e-4


def test_streams_do_not_affect_each_other(recognizer, known):
    cases = known.features[:240].reshape(2, 120, -1)
    alone = [pushed(recognizer.stream(), case) for case in cases]
    streams = [recognizer.stream(), recognizer.stream()]
    for t in range(120):
        for i in (0, 1):
            assert np.array_equal(streams[i].push_features(cases[i, t]).probabilities, alone[i][t])
    with ThreadPoolExecutor(2) as pool:
        assert np.array_equal(
            list(pool.map(lambda c: pushed(recognizer.stream(), c), cases)), alone
        )


def test_refused_input_leaves_the_stream_as_it_was(recognizer, known):
    stream, vector = recognizer.stream(), known.features[0]
    for bad in (vector[1:], vector[None], vector * np.nan, vector * np.inf, vector * 1e30, "text"):
        with pytest.raises(SprmError, match="features"):
            stream.push_features(bad)
    for bad in (
        np.zeros((9, 9, 3)),
        np.zeros((9, 9), np.uint8),
        np.zeros((9, 9, 4), np.uint8),
        None,
    ):
        with pytest.raises(SprmError, match="a frame must be"):
            stream.push(bad)
    assert np.abs(pushed(stream, known.features[:20]) - known.probabilities[:20]).max() < 1e-4


def test_pushing_frames_equals_running_the_file(recognizer, tmp_path):
    path = write_clip(tmp_path / "a.mp4", steady(25, 6))
    stream = recognizer.stream()
    found = [(frame.time_s, stream.push(frame.rgb)) for frame in recognizer.frames(path)]
    assert [time_s for time_s, _ in found] == [0, 1, 2, 3, 4, 5]
    for (_, one), (_, other) in zip(found, recognizer.run(path), strict=True):
        assert np.array_equal(one.probabilities, other.probabilities)
        assert one.phase == recognizer.labels[one.probabilities.argmax()]
        assert one.confidence == one.probabilities.max()


def test_one_call_advances_any_streams_and_hands_back_the_features(recognizer, known):
    first = recognizer.stream()
    second = recognizer.stream()
    results = recognizer.push([first, second] * 4, known.frames[:4].repeat(2, 0))
    for own in results[::2], results[1::2]:
        assert np.abs([r.features for r in own] - known.frame_features[:4]).max() < 1e-4
        assert np.abs([r.probabilities for r in own] - known.frame_probabilities[:4]).max() < 1e-4


@pytest.mark.parametrize("dtype", ["<f4", ">f8", "f2"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_feature_files_in_any_layout(bundle, known, tmp_path, order, dtype):
    features = np.tile(known.features, (4, 1)).astype(dtype)
    np.save(tmp_path / "a.npy", np.array(features.T, order=order))
    recognizer = Recognizer.open(bundle, features_only=True)
    found = [prediction.probabilities for _, prediction in recognizer.run(tmp_path / "a.npy")]
    assert np.array_equal(found, pushed(recognizer.stream(), features))


def test_without_the_kernel_auto_says_so_and_cpu_refuses(bundle, monkeypatch, caplog):
    monkeypatch.setattr(host, "library_name", lambda: "absent.so")
    host._library.cache_clear()
    monkeypatch.setattr(backends, "has_gpu", lambda: False)
    assert Recognizer.open(bundle).backend == "onnx"
    assert "onnx back end" in caplog.text and "not compiled" in caplog.text
    with pytest.raises(SprmError, match="reinstall"):
        Recognizer.open(bundle, backend="cpu")


def test_opening_an_untrained_model_says_so(bundle, caplog):
    Recognizer.open(bundle)
    assert "untrained" in caplog.text


@pytest.mark.parametrize("name", [BACKBONE_GRAPH, STEP_GRAPH, WEIGHTS, SELF_TEST, "manifest.json"])
def test_a_damaged_bundle_is_refused(bundle, tmp_path, name):
    file = shutil.copytree(bundle, tmp_path / "m") / name
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(SprmError, match="damaged or was altered"):
        Recognizer.open(tmp_path / "m")


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format_version": 99}, "upgrade"), ({"training": "trained"}, "altered")],
)
def test_an_edited_or_newer_manifest_is_refused(bundle, tmp_path, change, message):
    file = shutil.copytree(bundle, tmp_path / "m") / "manifest.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(SprmError, match=message):
        Recognizer.open(tmp_path / "m")


def test_the_runtime_imports_no_torch_and_turns_telemetry_off(bundle, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    program = f"""
import os, sys, sprmamba_runtime
assert "onnxruntime" not in sys.modules and os.environ["ORT_DISABLE_TELEMETRY"] == "1"
sprmamba_runtime.Recognizer.open({str(bundle)!r})
assert "torch" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_a_playlist_cannot_open_a_connection(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n"
        (tmp_path / "a.m3u8").write_text(playlist)
        with pytest.raises(SprmError):
            list(sample_frames(tmp_path / "a.m3u8"))
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_prefetching_is_bounded_and_stops_when_abandoned():
    made, threads = [], threading.active_count()

    def numbers():
        try:
            for n in range(1000):
                made.append(n)
                yield n
        finally:
            made.append("closed")

    items = prefetch(numbers(), 3)
    assert [next(items), next(items)] == [0, 1]
    items.close()
    assert made[-1] == "closed" and len(made) <= 6
    assert threading.active_count() <= threads


def test_a_forked_child_gets_the_same_answer_and_ends(bundle):
    program = (
        "import os, signal, sys, numpy as np; from sprmamba_runtime import Recognizer\n"
        "recognizer = Recognizer.open(sys.argv[1])\n"
        "answer = lambda: recognizer.stream().push(np.full((9, 9, 3), 99, np.uint8)).confidence\n"
        "first = answer()\n"
        "if os.fork():\n"
        "    sys.exit(os.wait()[1] != 0)\n"
        "signal.alarm(20)\n"
        "assert answer() == first"
    )
    subprocess.run([sys.executable, "-c", program, bundle], check=True)
