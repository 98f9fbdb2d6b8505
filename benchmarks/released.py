"""A released checkpoint of the default size against PyTorch eager, offline and live.

Usage: python -m benchmarks.released CHECKPOINT FOOTAGE. It needs the ffmpeg command.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.footage import ENCODINGS, make_part, repeated
from benchmarks.harness import median_ms, run_command, save
from sprmamba.checkpoint import new_backbone
from sprmamba.importing import import_released
from sprmamba_export.build import build_bundle
from sprmamba_export.reference import reference_probabilities, synthetic_features
from sprmamba_runtime import Recognizer
from sprmamba_runtime.video.recipe import PRESETS

STEADY_CONTEXT = 256  # keeps three hours of live updates to a few minutes


def against_pytorch(ours, eager, repeats):
    """Taken in turns, so that both meet the same noise."""
    pairs = [[median_ms(lambda f: f(), [call]) for call in (ours, eager)] for _ in range(repeats)]
    ours_ms, eager_ms = np.median(pairs, 0).tolist()
    return {"ms": ours_ms, "pytorch_ms": eager_ms, "speedup": eager_ms / ours_ms}


def main(checkpoint_path, footage, folder):
    checkpoint, recipe = (
        import_released(checkpoint_path, window=64, stride=64),
        PRESETS["released-esd"],
    )
    card, backbone = replace(checkpoint.card, recipe=recipe), new_backbone("resnet50", recipe)
    build_bundle(replace(checkpoint, card=card, backbone=backbone), folder / "model", backend="cpu")
    model, recognizer = checkpoint.temporal, Recognizer.open(folder / "model", "cpu")
    features, sequence = synthetic_features(model, 20_000), recognizer.pipeline.sequence

    @torch.inference_mode()
    def eager(frames):
        return model(torch.from_numpy(features[:frames])[None])

    stream = recognizer.stream(1024)
    for vector in features[:1024]:
        stream.push_features(vector)
    results = {
        "offline_3600": against_pytorch(
            lambda: sequence.run(features[:3600]), lambda: eager(3600), 11
        ),
        "live_1024": against_pytorch(
            lambda: stream.push_features(features[0]), lambda: eager(1024), 21
        ),
        "error_at_20000": float(
            np.abs(sequence.run(features) - reference_probabilities(model, features)).max()
        ),
    }
    stream = recognizer.stream(STEADY_CONTEXT)
    hours = [features[:3600], features[3600:7200], features[7200:7800]]
    results[f"live_{STEADY_CONTEXT}_ms_by_hour"] = [
        median_ms(stream.push_features, h) for h in hours
    ]
    for length in (1_440, 14_400):
        np.save(folder / "a.npy", features[:length].T)
        results[f"run_{length}_features"] = run_command(
            "sprm-run", folder / "a.npy", "-m", folder / "model"
        )
    video = repeated(make_part(footage, folder / "a.mp4", ENCODINGS["h264_keyframe_30"]), 60)
    results["run_60_s_of_1080p50"] = run_command("sprm-run", video, "-m", folder / "model")
    save("released_cpu", results)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(sys.argv[2]), Path(scratch))
