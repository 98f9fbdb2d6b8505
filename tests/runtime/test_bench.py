import json

import pytest

from sprmamba_runtime.bench.measure import percentiles
from tests.clips import steady, write_clip


def test_every_usable_back_end_is_measured(command, bundle, tmp_path):
    write_clip(tmp_path / "v.mp4", steady(25, 3))
    arguments = ["-m", bundle, "--video", "v.mp4", "--frames", 6, "--hours", 0.01]
    done = command("sprm-bench", *arguments, "--json", "b.json")
    assert done.returncode == 0, done.stderr
    record = json.loads((tmp_path / "b.json").read_text())
    assert {"cpu", "onnx"} <= record["backends"].keys()
    assert record["machine"]["ONNX Runtime"]
    for own in record["backends"].values():
        assert own["self_test"]["passed"]
        assert own["late_from_s"] == 36
        for parts in own["latency_ms"].values():
            assert set(parts) == {"decode", "preprocess", "backbone", "temporal", "frame_to_phase"}
        assert min(own["frames_per_s_by_streams"].values()) > 0
    assert "frame to phase" in done.stdout
    assert "exists" in command("sprm-bench", *arguments, "--json", "b.json").stderr


def test_each_percentile_is_reported_under_its_own_name():
    found = percentiles({"decode": list(range(200, -1, -1))})
    assert found["decode"] == pytest.approx({"p50": 100, "p95": 190, "p99": 198, "max": 200})


def test_a_bad_video_is_refused_before_anything_is_measured(command, bundle, tmp_path):
    (tmp_path / "v.mp4").touch()
    done = command("sprm-bench", "-m", bundle, "--video", "v.mp4")
    assert (done.returncode, done.stderr) == (1, "error: v.mp4 is empty\n")
