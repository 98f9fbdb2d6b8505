"""Each kind of input and output, by command and from Python, at a usual size and ten times that.

python -m benchmarks.features BUNDLE FOOTAGE FOLDER
"""

import os
import sys
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from benchmarks.footage import ENCODINGS, PART_S, ffmpeg, make_part, repeated
from benchmarks.harness import median_ms, run_command, save, seconds
from sprmamba_runtime import Recognizer, Tracker, TruncatedVideoError, sample_frames
from tests.dicom import wrap_stream
from tests.gpu.frames import in_format

H264 = ENCODINGS["h264_keyframe_30"]
LENGTHS_S = (60, 600)


def recordings(part, black, length_s, folder):
    """The same footage as it is, and as each kind that needs more work."""
    plain = repeated(part, length_s)
    ffmpeg("-i", plain, "-c", "copy", whole := folder / "whole.ts")
    data = bytearray(whole.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 50_000] = bytes(50_000)
    (damaged := folder / "damaged.ts").write_bytes(data)
    parts = [part, *[black] * (length_s // PART_S - 1)]
    (listing := folder / "parts.txt").write_text("".join(f"file '{p.resolve()}'\n" for p in parts))
    ffmpeg("-f", "concat", "-safe", 0, "-i", listing, "-c", "copy", blank := folder / "blank.mp4")
    wrap_stream(dicom := folder / "video.dcm", plain)
    return {"mp4": plain, "ts": whole, "damaged": damaged, "blank": blank, "dicom": dicom}


def run_in_python(recognizer, path):
    with suppress(TruncatedVideoError):
        for _ in recognizer.run(path):
            pass


def videos(bundle, part, black, length_s, folder):
    recognizer = Recognizer.open(bundle)
    results = {}
    for kind, path in recordings(part, black, length_s, folder).items():
        results[kind] = run_command("sprm-run", path, "-m", bundle, status=int(kind == "damaged"))
        results[kind]["python_seconds"] = seconds(partial(run_in_python, recognizer, path))[0]
    return results


def report(bundle, hours, folder):
    """Of features that change the phase every few seconds, with a truth and subtitles."""
    recognizer = Recognizer.open(bundle, features_only=True)
    rng = np.random.default_rng(0)
    scenes = rng.random((recognizer.bundle.sizes.feature_size, 900 * hours), np.float32)
    np.save(folder / "case.npy", scenes.repeat(4, 1))
    phases = np.array(recognizer.labels)[rng.integers(len(recognizer.labels), size=12 * hours)]
    (folder / "case.txt").write_text("".join(f"{phase}\n" for phase in phases.repeat(300)))
    command = ["sprm-run", folder / "case.npy", "-m", bundle, "-o", f"{folder}/{hours}/"]
    options = ["--truth", folder / "case.txt", "--subtitles", "--overwrite"]
    return {"rows": run_command(*command), "with_report": run_command(*command, *options)}


def archive(bundle, clip, count, folder):
    (folder := folder / f"archive_{count}").mkdir()
    for number in range(count):
        os.link(clip, folder / f"{number}.mp4")
    command = ["sprm-run", folder, "-m", bundle, "-o", folder / "out", "--report"]
    return {"first": run_command(*command), "resumed": run_command(*command)}


def pushes(bundle, rgb):
    """A 1080p frame in each pixel format, and through a tracker, which also looks for blanks."""
    recognizer = Recognizer.open(bundle)
    results = {}
    for name in ("rgb", "bgr", "bgra", "nv12"):
        push = partial(recognizer.stream().push, pixel_format=name)
        results[name] = median_ms(push, [in_format(rgb, name)] * 60)
    clock = [0.0]
    with Tracker(recognizer, clock=lambda: clock[0]) as tracker:

        def push_a_second_later(frame):
            clock[0] += 1
            tracker.push(frame)

        results["tracker"] = median_ms(push_a_second_later, [rgb] * 60)
    return results


def main(bundle, footage, kept, folder):
    part = make_part(footage, kept / "480p.mp4", H264, "scale=854:480")
    black = make_part(footage, kept / "black.mp4", H264, "scale=854:480,drawbox=t=fill")
    ffmpeg("-i", part, "-t", 2, "-c", "copy", clip := folder / "clip.mp4")
    rgb = cv2.resize(next(sample_frames(footage)).rgb, (1920, 1080))
    results = {"push_ms": pushes(bundle, rgb)}
    for length_s in LENGTHS_S:
        results[f"video_of_{length_s}_s"] = videos(bundle, part, black, length_s, folder)
    for hours in (2, 20):
        results[f"features_of_{hours}_hours"] = report(bundle, hours, folder)
    for count in (20, 200):
        results[f"archive_of_{count}"] = archive(bundle, clip, count, folder)
    save("features_cpu", results)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(*map(Path, sys.argv[1:]), Path(scratch))
