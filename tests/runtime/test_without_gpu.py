"""A GPU back end that cannot run says why. The commands here are shown no GPU."""

import av
import pytest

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
