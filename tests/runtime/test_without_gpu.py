"""A GPU back end that cannot run says why. The commands here are shown no GPU."""

import av
import numpy as np
import pytest

from sprmamba_runtime.video.picture import PictureConverter
from sprmamba_runtime.video.reader import Video
from tests.clips import on_screen, read_number, steady, write_clip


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


def test_asking_for_nvdec_gives_the_same_frames_whether_or_not_it_is_there(tmp_path):
    path = write_clip(tmp_path / "a.mp4", steady(25, 6), options={"g": "20"})
    found = [(frame.time_s, read_number(frame.rgb)) for frame in Video(path, nvdec=True).frames()]
    assert found == on_screen(steady(25, 6))


@pytest.mark.parametrize(
    ("planar", "interleaved"), [("yuv420p", "nv12"), ("yuv420p10le", "p010le")]
)
def test_nvdecs_pixel_formats_give_the_same_picture(planar, interleaved):
    noise = np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)
    frame = av.VideoFrame.from_ndarray(noise, format="rgb24").reformat(format=planar)
    found = PictureConverter().to_rgb(frame.reformat(format=interleaved))
    assert np.array_equal(found, PictureConverter().to_rgb(frame))
