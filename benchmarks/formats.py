"""Other kinds of recording, against the stock export, side by side.

python -m benchmarks.formats FOOTAGE FP32_BUNDLE INT8_BUNDLE
"""

import sys
import tempfile
from pathlib import Path

from benchmarks import peers
from benchmarks.footage import ENCODINGS, make_part, repeated
from benchmarks.harness import run_command, save
from benchmarks.pipeline import recording
from sprmamba_runtime import Recognizer
from sprmamba_runtime.bundle import BACKBONE_GRAPH

H264 = ENCODINGS["h264_keyframe_30"]
FORMATS = {
    "480p": (H264, "scale=854:480"),
    "4k": (H264, "scale=3840:2160"),
    "hevc": (["-c:v", "libx265", "-x265-params", "keyint=30:scenecut=0:log-level=error"],),
    "all_intra": (["-c:v", "libx264", "-g", "1"],),
    "interlaced": ([*H264, "-flags", "+ildct+ilme"], "scale=1920:1080,interlace", 25),
}


def main(footage, fp32_bundle, int8_bundle, folder):
    ours = {
        "fp32": Recognizer.open(fp32_bundle, "cpu"),
        "int8": Recognizer.open(int8_bundle, "cpu"),
    }
    stock = {"fp32": peers.onnxruntime_backbone(fp32_bundle / BACKBONE_GRAPH)}
    flat = Recognizer.open(fp32_bundle, "onnx", features_only=True)
    results = {}
    for name, how in FORMATS.items():
        path = repeated(make_part(footage, folder / f"{name}.mp4", *how), 60)
        results[name] = recording(path, ours, stock, flat)
        results[name]["int8_command"] = run_command("sprm-run", path, "-m", int8_bundle)
    save("formats_cpu", results)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(*map(Path, sys.argv[1:]), Path(scratch))
