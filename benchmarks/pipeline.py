"""The whole path against its peers, side by side, on real footage at 1080p50.

python -m benchmarks.pipeline FOOTAGE CHECKPOINT FP32_BUNDLE INT8_BUNDLE
"""

import copy
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from benchmarks import chart, peers
from benchmarks.footage import ENCODINGS, ffmpeg, make_part, repeated
from benchmarks.harness import median_ms, run_command, save, seconds
from sprmamba.checkpoint import Checkpoint
from sprmamba_export.reference import synthetic_features
from sprmamba_runtime import Recognizer, sample_frames
from sprmamba_runtime.backends.self_test import mean_cosine
from sprmamba_runtime.bundle import BACKBONE_GRAPH

ROUNDS = 5


def in_turns(contenders):
    """The median milliseconds of each call on its inputs. All meet the same machine."""
    times = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, (call, inputs) in contenders.items():
            time.sleep(0.3)  # for the threads of the one before to stop spinning
            times[name].append(median_ms(call, inputs))
    return {name: statistics.median(found) for name, found in times.items()}


def at_minute_60(recognizer, history):
    stream = recognizer.stream()
    for vector in history:
        stream.push_features(vector)
    return stream


def backbones(checkpoint, ours, stock, graphs, frames):
    compiled = copy.deepcopy(checkpoint.backbone).to(memory_format=torch.channels_last)
    calls = {
        "torch_eager": peers.torch_backbone(checkpoint.backbone),
        "torch_compile": peers.torch_backbone(torch.compile(compiled, options={"freezing": True})),
        **{f"onnxruntime_{name}": call for name, call in stock.items()},
        **peers.openvino_backbones(graphs["fp32"], graphs["int8"]),
        **{f"ours_{name}": own.pipeline.encode for name, own in ours.items()},
    }
    found = {name: np.concatenate(list(map(call, frames))) for name, call in calls.items()}
    times = in_turns({name: (call, frames) for name, call in calls.items()})
    return {
        name: {"ms": times[name], "one_minus_cosine": 1 - mean_cosine(own, found["torch_eager"])}
        for name, own in found.items()
    }


def latency(checkpoint, ours, stock, flat, pictures):
    history = synthetic_features(checkpoint.temporal, 3600)
    bgr, flat_stream = [rgb[..., ::-1].copy() for rgb in pictures], at_minute_60(flat, history)
    streams = {name: at_minute_60(own, history) for name, own in ours.items()}
    times = in_turns(
        {
            "research": (peers.research_way(checkpoint, torch.from_numpy(history)), bgr[:1]),
            **{f"stock_{n}": (peers.stock_export(b, flat_stream), bgr) for n, b in stock.items()},
            **{f"ours_{name}": (stream.push, pictures) for name, stream in streams.items()},
        }
    )
    own, shares = ours["fp32"], []
    for rgb in pictures * ROUNDS:
        before, frame = seconds(lambda rgb=rgb: own.bundle.card.recipe.apply(rgb))
        backbone, features = seconds(lambda frame=frame: own.pipeline.encode(frame[None]))
        after, _ = seconds(lambda features=features: streams["fp32"].push_features(features[0]))
        shares.append((before + after) / (before + backbone + after))
    return {"ms": times, "fp32_share_outside_backbone": statistics.median(shares)}


def recording(path, ours, stock, flat):
    runs = {
        f"stock_{name}": map(peers.stock_export(backbone, flat.stream()), peers.opencv_frames(path))
        for name, backbone in stock.items()
    }
    runs |= {f"ours_{name}": own.run(path) for name, own in ours.items()}
    runs["ours_int8_keyframes"] = ours["int8"].run(path, keyframes_s=0.5)
    times = {}
    for name, samples in runs.items():
        elapsed, number = seconds(lambda samples=samples: sum(1 for _ in samples))
        times[name] = 1e3 * elapsed / number
    return {"seconds": number, "ms_per_video_second": times}


def commands(part, bundles):
    ffmpeg("-i", part, "-frames:v", 1, "-c", "copy", first := part.with_stem("first"))
    results = {"help": run_command("sprm-run", "--help")}
    for name, bundle in bundles.items():
        results[f"{name}_one_frame"] = run_command("sprm-run", first, "-m", bundle)
        for length_s in (60, 600):
            path = repeated(part, length_s)
            results[f"{name}_{length_s}_s"] = run_command("sprm-run", path, "-m", bundle)
    return results


def main(footage, checkpoint_path, fp32_bundle, int8_bundle, folder):
    checkpoint, bundles = (
        Checkpoint.load(checkpoint_path),
        {"fp32": fp32_bundle, "int8": int8_bundle},
    )
    ours = {name: Recognizer.open(bundle, "cpu") for name, bundle in bundles.items()}
    flat = Recognizer.open(fp32_bundle, "onnx", features_only=True)
    parts = {n: make_part(footage, folder / f"{n}.mp4", e) for n, e in ENCODINGS.items()}
    pictures = [frame.rgb for frame in sample_frames(parts["h264_keyframe_30"])]
    frames = [checkpoint.card.recipe.apply(rgb)[None] for rgb in pictures]
    graphs = {"fp32": fp32_bundle / BACKBONE_GRAPH}
    graphs["int8"] = peers.stock_int8(graphs["fp32"], np.concatenate(frames), folder / "int8.onnx")
    stock = {name: peers.onnxruntime_backbone(graph) for name, graph in graphs.items()}
    results = {
        "backbone": backbones(checkpoint, ours, stock, graphs, frames[:10]),
        "latency": latency(checkpoint, ours, stock, flat, pictures),
    }
    for (name, part), length_s in zip(parts.items(), (600, 120), strict=True):
        results[name] = recording(repeated(part, length_s), ours, stock, flat)
    save("pipeline_cpu", results | {"commands": commands(parts["h264_keyframe_30"], bundles)})
    chart.draw()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(*map(Path, sys.argv[1:]), Path(scratch))
