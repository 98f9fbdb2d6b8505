"""Recordings at 1080p50: our sampler and whole pipeline against OpenCV with ONNX Runtime.

Usage: python -m benchmarks.video FOOTAGE BUNDLE. It needs the ffmpeg command.
"""

import subprocess
import sys
import tempfile
from itertools import count
from pathlib import Path

import cv2
import onnxruntime

from benchmarks.harness import run_command, save, seconds
from sprmamba_runtime import Recognizer, sample_frames
from sprmamba_runtime.bundle import BACKBONE_GRAPH

FPS, PART_S = 50, 20
ENCODINGS = {
    "h264_keyframe_30": ["-c:v", "libx264", "-g", "30", "-sc_threshold", "0"],
    "h264_keyframe_250": ["-c:v", "libx264", "-g", "250", "-sc_threshold", "0"],
}


def ffmpeg(*arguments):
    subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, arguments)], check=True)


def repeated(part, length_s):
    path = part.with_stem(f"{part.stem}_{length_s}")
    ffmpeg("-stream_loop", length_s // PART_S - 1, "-i", part, "-c", "copy", path)
    return path


def opencv_frames(path):
    capture = cv2.VideoCapture(str(path))
    for number in count():
        if not capture.grab():
            return
        if number % FPS == 0:
            yield capture.retrieve()[1]


def stock_pipeline(path, bundle):
    """OpenCV's `grab`, a default ONNX Runtime session, and the flat step graph."""
    backbone = onnxruntime.InferenceSession(bundle / BACKBONE_GRAPH)
    stream = Recognizer.open(bundle, "onnx", features_only=True).stream()

    def run():
        for bgr in opencv_frames(path):
            rgb = cv2.cvtColor(cv2.resize(bgr, (250, 250))[13:237, 13:237], cv2.COLOR_BGR2RGB)
            yield stream.push_features(backbone.run(None, {"frames": rgb[None]})[0][0])

    return run()


def ms_per_sample(samples):
    elapsed, number = seconds(lambda: sum(1 for _ in samples))
    return 1e3 * elapsed / number


def make_part(footage, path, encoding):
    # Played at double speed, so that no frame is a cheap copy of the one before.
    scale = ["-vf", f"setpts=N/{FPS}/TB,scale=1920:1080", "-r", FPS, "-an", "-t", PART_S]
    ffmpeg("-stream_loop", -1, "-i", footage, *scale, *encoding, "-preset", "fast", path)
    return path


def main(footage, bundle, folder):
    results = {}
    for name, encoding in ENCODINGS.items():
        part = make_part(footage, folder / f"{name}.mp4", encoding)
        path = repeated(part, 120)
        times = {
            "opencv_grab": ms_per_sample(opencv_frames(path)),
            "sample_frames": ms_per_sample(sample_frames(path)),
            "stock_pipeline": ms_per_sample(stock_pipeline(path, bundle)),
            "recognizer_run": ms_per_sample(Recognizer.open(bundle, "cpu").run(path)),
        }
        results[name] = {
            "mbit_per_s": part.stat().st_size * 8e-6 / PART_S,
            "ms_per_video_second": times,
            "sampling_speedup": times["opencv_grab"] / times["sample_frames"],
            "pipeline_speedup": times["stock_pipeline"] / times["recognizer_run"],
        }
    for length_s in (120, 1200):
        path = repeated(folder / "h264_keyframe_30.mp4", length_s)
        results[f"run_{length_s}_s"] = run_command("sprm-run", path, "-m", bundle)
    results["help"] = run_command("sprm-run", "--help")
    save("video_cpu", results)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(sys.argv[2]), Path(scratch))
