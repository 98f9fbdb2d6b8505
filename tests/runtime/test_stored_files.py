"""Files written by earlier releases must keep giving the same answers. Never regenerate these."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from sprmamba_runtime import Recognizer
from sprmamba_runtime.bundle import SELF_TEST
from sprmamba_runtime.self_test import SelfTest

STORED = Path(__file__).parents[1] / "stored"
NAMES = ["v1_causal", "v1_released"]


@pytest.mark.parametrize("backend", ["cpu", "onnx"])
@pytest.mark.parametrize("name", NAMES)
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
