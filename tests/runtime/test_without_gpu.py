"""A GPU back end that cannot run says why. The commands here are shown no GPU."""

from contextlib import nullcontext

import av
import pytest

from sprmamba_runtime import SprmError
from sprmamba_runtime.backends.cpu import session
from tests.clips import steady, write_clip


@pytest.mark.parametrize("backend", ["tensorrt", "tensorrt-scan", "cuda"])
@pytest.mark.parametrize(
    "words", [["sprm-run", "a.mp4", "-m"], ["sprm-export", "verify"], ["sprm-export", "engines"]]
)
def test_it_fails_with_the_remedy_and_never_runs_on_the_cpu(
    command, bundle, tmp_path, words, backend
):
    write_clip(tmp_path / "a.mp4", steady(25, 1))
    done = command(*words, bundle, "--backend", backend, CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 1 and not done.stdout
    (message,) = done.stderr.splitlines()
    assert message.startswith(f"error: the {backend} back end cannot run: ")
    assert "install" in message or "nvidia-smi" in message


def test_the_doctor_needs_no_model_and_gives_remedies(command):
    done = command("sprm-run", "--doctor", CUDA_VISIBLE_DEVICES="")
    rows = {line[:15].strip(): line[15:] for line in done.stdout.splitlines()}
    assert done.returncode == 0 and rows["PyAV"] == av.__version__
    assert (rows["GPU"], rows["cpu"], rows["onnx"]) == ("none", "yes", "yes")
    assert all(rows[name].startswith("no: ") and ";" in rows[name] for name in ("cuda", "tensorrt"))


@pytest.mark.parametrize(("offline", "refused"), [("4-7\n", True), ("\n", False)])
def test_an_onnx_runtime_that_aborts_with_cores_offline_is_tried_in_another_process(
    tmp_path, monkeypatch, offline, refused
):
    (tmp_path / "offline").write_text(offline)
    (tmp_path / "onnxruntime.py").write_text("import os; os.kill(os.getpid(), 9)")
    monkeypatch.setattr(session, "_OFFLINE_CORES", tmp_path / "offline")
    monkeypatch.setattr(session, "_aborts_on_this_board", session._aborts_on_this_board.__wrapped__)
    monkeypatch.setattr(session.platform, "machine", lambda: "aarch64")
    assert session.import_onnxruntime()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(SprmError, match="nvpmodel") if refused else nullcontext():
        session.import_onnxruntime()
