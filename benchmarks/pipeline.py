"""The whole path against stock tools, side by side, on real footage at 1080p50.

python -m benchmarks.pipeline CHECKPOINT BUNDLE VIDEOS FOOTAGE FOLDER

BUNDLE is CHECKPOINT built with `--precision auto --calibrate VIDEOS`. The stock quantisers get the
same frames, and every backbone meets the same gate. Encodings of FOOTAGE are kept in FOLDER.
"""

import statistics
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import chart, peers
from benchmarks.footage import ENCODINGS, ffmpeg, make_part, repeated
from benchmarks.harness import median_ms, run_command, save, seconds
from sprmamba.checkpoint import Checkpoint
from sprmamba_export.footage import read_footage
from sprmamba_export.gate import Gate
from sprmamba_runtime import Recognizer, sample_frames
from sprmamba_runtime._util.prefetch import prefetch
from sprmamba_runtime.bundle import BACKBONE_GRAPH, Bundle

ROUNDS = 5


def in_turns(contenders, inputs):
    """The median milliseconds of each call on the inputs. All meet the same machine."""
    times = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, call in contenders.items():
            time.sleep(0.1)  # for the threads of the one before to stop spinning
            times[name].append(median_ms(call, inputs))
    return {name: statistics.median(found) for name, found in times.items()}


def every_precision(bundle):
    return {f"ours_{own.precision}": Recognizer.open(own, "cpu") for own in bundle.variants("cpu")}


def stock_path(backbone, flat):
    """A picture to its phase: our recipe's OpenCV calls, the backbone, and the flat step graph."""
    stream = flat.stream()
    recipe = flat.bundle.card.recipe
    return lambda rgb: stream.push_features(backbone.encode(recipe.apply(rgb)[None])[0])


def judged(checkpoint, footage, backbones, frames):
    gate = Gate(checkpoint, backbones["onnxruntime_fp32"], footage.held_out)
    times = in_turns({name: backbone.encode for name, backbone in backbones.items()}, frames)
    results = {}
    for name, backbone in backbones.items():
        results[name] = {"ms": times[name], "passes": True}
        if not name.endswith("fp32"):
            verdict = gate.judge(backbone, name)
            results[name] |= {"passes": verdict.passed, "verdict": str(verdict)}
    return results


def live(ours, stock, flat, pictures):
    calls = {name: stock_path(backbone, flat) for name, backbone in stock.items()}
    for name, backbone in stock.items():
        calls[f"{name}_alone"] = lambda rgb, own=backbone: own.encode(peers.quickest_resize(rgb))
    return in_turns(calls | {name: own.stream().push for name, own in ours.items()}, pictures)


def per_second_ms(runs, rounds):
    """Each of `runs` gives an iterator with an item for each second of video."""
    times = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            elapsed, count = seconds(lambda run=run: sum(1 for _ in run()))
            times[name].append(1e3 * elapsed / count)
    return {name: statistics.median(found) for name, found in times.items()}


def recording(path, ours, stock, flat, rounds=3):
    """The peers decode on a thread of their own, with the quickest decoder for this file."""
    decoders = {name: partial(frames, path) for name, frames in peers.decoders().items()}
    decoding = per_second_ms(decoders, 1)
    quickest = decoders[min(decoding, key=decoding.get)]

    def run_stock(backbone):
        return map(stock_path(backbone, flat), prefetch(quickest(), depth=4))

    runs = {name: partial(run_stock, backbone) for name, backbone in stock.items()}
    runs |= {name: partial(own.run, path) for name, own in ours.items()}
    fastest = next(iter(ours))
    runs[f"{fastest}_keyframes"] = partial(runs[fastest], keyframes_s=0.5)
    return {"decoding_alone_ms": decoding, "ms": per_second_ms(runs, rounds)}


def commands(part, bundle):
    ffmpeg("-i", part, "-frames:v", 1, "-c", "copy", first := part.with_stem("first"))
    results = {
        "help": run_command("sprm-run", "--help"),
        "one_frame": run_command("sprm-run", first, "-m", bundle),
        "one_frame_on_onnx": run_command("sprm-run", first, "-m", bundle, "--backend", "onnx"),
    }
    for length_s in (60, 600):
        results[f"{length_s}_s"] = run_command("sprm-run", repeated(part, length_s), "-m", bundle)
    return results


def main(checkpoint_path, bundle_path, videos, footage_path, folder):
    checkpoint = Checkpoint.load(checkpoint_path)
    bundle = Bundle.open(bundle_path)
    footage = read_footage([videos], checkpoint.card)
    ours = every_precision(bundle)
    flat = Recognizer.open(bundle, "onnx", features_only=True)
    stock = peers.backbones(bundle_path / BACKBONE_GRAPH, footage.calibration, folder)
    parts = {
        name: make_part(footage_path, folder / f"{name}.mp4", encoding)
        for name, encoding in ENCODINGS.items()
    }
    pictures = [frame.rgb for frame in sample_frames(parts["h264_keyframe_30"])]
    frames = np.stack([checkpoint.card.recipe.apply(rgb) for rgb in pictures[:10]])[:, None]
    encoders = {name: own.pipeline.encoder for name, own in ours.items()}
    backbone = judged(checkpoint, footage, stock | encoders, frames)
    results = {"backbone": backbone, "live_ms": live(ours, stock, flat, pictures)}
    passing = [name for name in stock if backbone[name]["passes"]]
    exact = [name for name in stock if name.endswith("fp32")]
    best = [min(names, key=results["live_ms"].get) for names in (passing, exact)]
    results["best_peer"], results["best_fp32_peer"] = best
    for (name, part), length_s in zip(parts.items(), (60, 40), strict=True):
        chosen = {peer: stock[peer] for peer in best}
        results[name] = recording(repeated(part, length_s), ours, chosen, flat)
    save("pipeline_cpu", results | {"commands": commands(parts["h264_keyframe_30"], bundle_path)})
    chart.draw()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
