"""Models that are not causal: the sequence graph, offline and live."""

import csv
import json

import numpy as np
import pytest

from sprmamba_export.reference import reference_live, reference_probabilities, synthetic_features
from sprmamba_runtime import Recognizer, SprmError, TruncatedVideoError
from sprmamba_runtime import bundle as bundle_module
from tests.clips import steady, write_clip
from tests.rtx import engine_size


@pytest.fixture(scope="module", params=["cpu", "onnx"])
def pair(request, looking_ahead):
    checkpoint, folder = looking_ahead
    return checkpoint.temporal, Recognizer.open(folder, request.param)


@pytest.mark.parametrize("length", [1, 2, 3, 4, 5, 6, 16, 301])
def test_offline_matches_pytorch_at_any_length(pair, length, tmp_path):
    model, recognizer = pair
    features = synthetic_features(model, 301)[:length]
    np.save(tmp_path / "a.npy", features.T)
    found = np.stack(
        [prediction.probabilities for _, prediction in recognizer.run(tmp_path / "a.npy")]
    )
    assert np.abs(found - reference_probabilities(model, features)).max() < 1e-4
    assert length < 301 or found.std(0).min() > 0.05


@pytest.mark.parametrize("context", [1, 7])
def test_live_is_the_last_output_of_a_pass_over_the_window(pair, context):
    model, recognizer = pair
    features = synthetic_features(model, 30)
    streams = recognizer.stream(context), recognizer.stream(context)
    found = []
    for vector in features:
        found.append(streams[0].push_features(vector).probabilities)
        streams[1].push_features(-vector)
    assert np.abs(found - reference_live(model, features, context)).max() < 1e-4
    assert np.abs(found - reference_probabilities(model, features)).max() > 1e-2


def test_a_truncated_video_gets_a_pass_over_what_it_holds(pair, tmp_path):
    data = write_clip(tmp_path / "a.mkv", steady(25, 12)).read_bytes()
    (tmp_path / "a.mkv").write_bytes(data[: len(data) // 2])
    times = []
    with pytest.raises(TruncatedVideoError):
        times.extend(time_s for time_s, _ in pair[1].run(tmp_path / "a.mkv"))
    assert times[:4] == [0, 1, 2, 3]


def test_a_case_past_the_limit_is_refused_offline_but_runs_live(pair, tmp_path, monkeypatch):
    monkeypatch.setattr(bundle_module, "LONGEST_PASS", 5)
    path = write_clip(tmp_path / "a.mp4", steady(25, 7))
    with pytest.raises(SprmError, match="over 5 seconds"):
        list(pair[1].run(path, context=3))
    assert len(list(pair[1].run(path, mode="live", context=3))) == 7


def test_the_output_says_when_it_uses_later_frames(command, looking_ahead, tmp_path):
    checkpoint, folder = looking_ahead
    features = synthetic_features(checkpoint.temporal, 12)
    np.save(tmp_path / "a.npy", features.T)
    assert "uses later frames" in command("sprm-run", "a.npy", "-m", folder, "-o", "a.jsonl").stdout
    assert json.loads((tmp_path / "a.jsonl").read_text().splitlines()[0])["uses_later_frames"]
    assert "--mode live" in command("sprm-run", "a.npy", "-m", folder, "--context", 4).stderr
    live = command(
        "sprm-run", "a.npy", "-m", folder, "--mode", "live", "--context", 4, "-o", "a.csv"
    )
    assert live.returncode == 0 and "later frames" not in live.stdout
    with (tmp_path / "a.csv").open(encoding="utf-8") as file:
        found = np.array([row[3:] for row in csv.reader(file)][1:], float)
    assert np.abs(found - reference_live(checkpoint.temporal, features, 4)).max() < 1e-4


def test_verify_reports_how_often_live_agrees_with_offline(command, looking_ahead, tmp_path):
    path, folder = write_clip(tmp_path / "a.mp4", steady(5, 20), rate=5), looking_ahead[1]
    recognizer = Recognizer.open(folder)
    runs = zip(recognizer.run(path), recognizer.run(path, mode="live", context=2), strict=True)
    share = np.mean([offline.phase == live.phase for (_, offline), (_, live) in runs])
    done = command("sprm-export", "verify", folder, "--video", path, "--context", 2)
    assert done.returncode == 0 and f"offline in {share:.1%} of 20 seconds" in done.stdout


def test_tensorrt_rtx_builds_the_sequence_graph(looking_ahead):
    assert engine_size(looking_ahead[1], "bodies") > 10_000
