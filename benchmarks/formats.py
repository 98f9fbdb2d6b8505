"""Other kinds of recording, against stock tools, side by side.

python -m benchmarks.formats BUNDLE VIDEOS FOOTAGE FOLDER

The arguments are those of `benchmarks.pipeline`, whose result names the peer.
"""

import json
import sys
from pathlib import Path

from benchmarks import peers
from benchmarks.footage import ENCODINGS, make_part
from benchmarks.harness import RESULTS, run_command, save
from benchmarks.pipeline import recording
from sprmamba_export.footage import read_footage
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


def main(bundle, videos, footage, folder):
    recognizer = Recognizer.open(bundle, "cpu")
    ours = {f"ours_{recognizer.bundle.precision}": recognizer}
    peer = json.loads((RESULTS / "pipeline_cpu.json").read_text())["best_peer"]
    calibration = read_footage([videos], recognizer.bundle.card).calibration
    stock = {peer: peers.backbones(bundle / BACKBONE_GRAPH, calibration, folder)[peer]}
    flat = Recognizer.open(bundle, "onnx", features_only=True)
    results = {}
    for name, how in FORMATS.items():
        path = make_part(footage, folder / f"{name}.mp4", *how)
        results[name] = recording(path, ours, stock, flat)
        results[name]["command"] = run_command("sprm-run", path, "-m", bundle)
    save("formats_cpu", results)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
