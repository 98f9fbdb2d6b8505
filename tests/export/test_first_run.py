"""The README's commands at full size. They download ResNet-50 once."""

import csv
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from sprmamba_export.demo.drawing import write_video
from sprmamba_export.demo.procedures import LOOK_ALIKES, SCENES
from sprmamba_runtime import Recognizer
from sprmamba_runtime.results.debounce import displayed
from tests.rtx import engine_size

pytestmark = pytest.mark.slow


def test_the_demo_tells_look_alike_phases_apart(command, tmp_path, monkeypatch, capsys):
    done = command("sprm-export", "demo", "demo")
    assert done.returncode == 0 and "nothing of real surgery" in done.stdout
    assert command("sprm-run", "demo/case.mp4", "-m", "demo/model", "-o", "a.csv").returncode == 0
    truth = np.array((tmp_path / "demo/case.txt").read_text().split())
    with (tmp_path / "a.csv").open() as file:
        right = truth == [row["phase"] for row in csv.DictReader(file)]
    assert len(set(truth)) >= 5 and right.mean() >= 0.9
    assert all(right[truth == label].mean() >= 0.9 for label in LOOK_ALIKES)
    assert f"Accuracy: {right.mean():.1%}" in done.stdout
    assert "--overwrite" in command("sprm-export", "demo", "demo").stderr

    recognizer = Recognizer.open(tmp_path / "demo/model")
    features = []
    run = recognizer.run(tmp_path / "demo/case.mp4", keep_features=lambda _, v: features.append(v))
    phases = [recognizer.labels.index(prediction.phase) for _, prediction in run]
    headline = np.array(recognizer.labels)[displayed(phases, recognizer.bundle.card.debounce)]
    assert (headline == truth).mean() >= 0.85
    stream = recognizer.stream()
    slowed = [stream.push_features(vector).phase for vector in np.repeat(features, 30, 0)]
    assert (slowed == truth.repeat(30)).mean() >= 0.9

    readme = (Path(__file__).parents[2] / "README.md").read_text()
    (tmp_path / "example.py").write_text(re.search(r"```python\n(.*?)```", readme, re.S)[1])
    monkeypatch.chdir(tmp_path)
    runpy.run_path("example.py")
    assert len(capsys.readouterr().out.splitlines()) == len(truth)


def test_the_look_alikes_are_drawn_the_same(tmp_path):
    for label in LOOK_ALIKES:
        write_video(tmp_path / label, [SCENES[label]], np.random.default_rng(0))
    assert len({(tmp_path / label).read_bytes() for label in LOOK_ALIKES}) == 1


def test_a_full_size_model_builds_and_runs_at_fp16(command, tmp_path):
    assert command("sprm-export", "init", "-o", "a.safetensors").returncode == 0
    built = command("sprm-export", "build", "a.safetensors", "--precision", "fp16")
    assert built.returncode == 0 and built.stdout.count(" ok\n") >= 4
    write_video(tmp_path / "a.mp4", ["marking", "cutting"], np.random.default_rng(0))
    done = command("sprm-run", "a.mp4")
    assert done.returncode == 0 and "This model is untrained" in done.stdout
    assert engine_size(tmp_path / "sprm-model", "backbone") > 40e6
