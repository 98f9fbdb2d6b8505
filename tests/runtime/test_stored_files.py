"""Files written by earlier releases must keep giving the same answers. Never regenerate these."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from sprmamba_runtime import LiveSettings, Recognizer, Tracker
from sprmamba_runtime.backends.self_test import SelfTest
from sprmamba_runtime.bundle import SELF_TEST
from sprmamba_runtime.live.store import case_files
from sprmamba_runtime.results.provenance import read_note
from tests.clips import draw
from tests.live.rig import read_rows

STORED = Path(__file__).parents[1] / "stored"
NAMES = ["v1_causal", "v1_released"]


@pytest.mark.parametrize("backend", ["cpu", "onnx"])
@pytest.mark.parametrize("name", [*NAMES, "v1_frames"])
def test_bundles(name, backend):
    recognizer = Recognizer.open(STORED / name, backend)
    checks = SelfTest.load(STORED / name / SELF_TEST).run(recognizer.bundle, recognizer.pipeline)
    assert checks and [str(check) for check in checks if not check.passed] == []


@pytest.mark.parametrize("name", NAMES)
def test_checkpoints(name):
    pytest.importorskip("torch")
    from sprmamba.checkpoint import Checkpoint
    from sprmamba_export.reference import reference_probabilities

    model, test = (
        Checkpoint.load(STORED / f"{name}.safetensors").temporal,
        SelfTest.load(STORED / name / SELF_TEST),
    )
    assert np.abs(reference_probabilities(model, test.features) - test.probabilities).max() < 1e-6


def test_an_archive_resumes_without_running_or_changing_its_results(command, tmp_path):
    shutil.copytree(STORED / "v1_archive", tmp_path, dirs_exist_ok=True)
    shutil.copy(tmp_path / "in/a.npy", tmp_path / "in/b.npy")
    done = command("sprm-run", "in", "-o", "out", "-m", STORED / "v1_causal")
    assert done.returncode == 0 and "1 to run, 1 already finished" in done.stderr
    assert (tmp_path / "out/a.csv").read_bytes() == (STORED / "v1_archive/out/a.csv").read_bytes()
    assert (tmp_path / "out/index.csv").read_text("utf-8").count(",done,") == 6
    assert "untrained" in str(read_note(tmp_path / "out/a.csv"))


def test_kept_features_give_their_results_again(command, tmp_path):
    kept = STORED / "v1_features"
    done = command("sprm-run", kept / "a.npy", "-o", "a.csv", "-m", STORED / "v1_frames")
    assert done.returncode == 0, done.stderr
    found, expected = read_rows(tmp_path / "a.csv"), read_rows(kept / "a.csv")
    assert [row[:2] for row in found] == [row[:2] for row in expected]
    assert np.abs(probabilities(found) - probabilities(expected)).max() < 1e-5


def test_a_journal_carries_its_case_on(tmp_path, monkeypatch):
    shutil.copytree(STORED / "v1_journal", tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr(case_files, "boot_id", lambda: "stored")
    recognizer = Recognizer.open(STORED / "v1_frames")
    settings = LiveSettings(tmp_path / "case.csv")
    with Tracker(recognizer, settings, source="camera", clock=lambda: 1010.0) as tracker:
        assert tracker.push(draw(60))[0].kind == "case_resumed"
    rows = read_rows(tmp_path / "case.csv")
    assert [float(row[0]) for row in rows] == [0, 1, 2, 3, 4, 5, 10]
    stream = recognizer.stream()
    unbroken = [stream.push(draw(10 * second)).probabilities for second in range(7)]
    assert np.abs(probabilities(rows) - unbroken).max() < 1e-5


def test_a_training_run_resumes(tmp_path, monkeypatch, caplog):
    pytest.importorskip("torch")
    from typer.testing import CliRunner

    from sprmamba.training import cli, run

    shutil.copytree(STORED / "v1_training", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(run, "identity", lambda path: path.name)  # a checkout has other dates
    caplog.set_level("INFO", "sprmamba")
    sizes = "--stages 1 --blocks 1 --first-width 8 --width 8 --window 4 --stride 2"
    done = CliRunner().invoke(cli.app, f"data --epochs 4 {sizes}")
    assert done.exit_code == 0, done.exception
    assert "Resuming the temporal stage after epoch 2" in caplog.text
    curve = read_rows(tmp_path / "model.run/temporal.csv")
    as_by_its_own_release = pytest.approx([1.24752, 1.16284, 1.17422, 1.18933], abs=2e-5)
    assert [float(row[1]) for row in curve] == as_by_its_own_release
    assert curve[:2] == read_rows(STORED / "v1_training/model.run/temporal.csv")


def probabilities(rows):
    return np.array([row[3:] for row in rows], float)
