"""The full-size model: build time, parity past every ring, step time, and memory over ten hours."""

import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks.harness import median_ms, run_command, save
from sprmamba.checkpoint import Checkpoint
from sprmamba_export.reference import reference_probabilities, synthetic_features
from sprmamba_plugins.host import usable_instruction_sets
from sprmamba_runtime import Recognizer

FRAMES, TIMED = 20_000, 1_000


def parity_and_speed(model, bundle):
    features = synthetic_features(model, FRAMES, seed=1)
    exact = reference_probabilities(model, features)
    with torch.no_grad():
        found = {"forward": model(torch.from_numpy(features)[None])[-1, 0].softmax(-1).numpy()}
    torch.set_num_threads(1)  # a step is thousands of tiny operations
    state = model.new_state()
    steps = {"step": lambda f: model.step(torch.from_numpy(f), state).softmax(-1).numpy()}
    for backend in ("onnx", "cpu"):
        stream = Recognizer.open(bundle, backend).stream()
        steps[backend] = lambda f, stream=stream: stream.push_features(f).probabilities
    for name, step in steps.items():
        found[name] = np.stack([step(vector) for vector in features])
    step_ms = {name: median_ms(step, features[:TIMED]) for name, step in steps.items()}

    # In use, the backbone runs between two steps and pushes the weights out of the caches.
    encoder, frame = Recognizer.open(bundle, "cpu").pipeline, np.zeros((1, 224, 224, 3), np.uint8)
    pairs = [
        (median_ms(encoder.encode, [frame]), median_ms(steps["cpu"], [vector]))
        for vector in features[:200]
    ]
    backbone_ms, step_ms["cpu_after_backbone"] = np.median(pairs, 0).tolist()
    return {
        "frames": FRAMES,
        "probability_deviation_over_time": float(exact.std(0).mean()),
        "largest_error_from_float64": {k: float(np.abs(p - exact).max()) for k, p in found.items()},
        "largest_difference_of_any_two": float(np.ptp(list(found.values()), axis=0).max()),
        "step_ms": step_ms,
        "backbone_ms": backbone_ms,
        "onnx_over_cpu": step_ms["onnx"] / step_ms["cpu"],
        "backbone_over_cpu": backbone_ms / step_ms["cpu"],
        "backbone_over_cpu_after_backbone": backbone_ms / step_ms["cpu_after_backbone"],
    }


def main(folder):
    checkpoint, bundle = folder / "model.safetensors", folder / "model"
    run_command("sprm-export", "init", "-o", checkpoint)
    model = Checkpoint.load(checkpoint).temporal
    results = {
        "instruction_set": usable_instruction_sets()[-1],
        "parameters": sum(p.numel() for p in model.parameters()),
        "build": run_command("sprm-export", "build", checkpoint, "-o", bundle),
        "demo": run_command("sprm-export", "demo", folder / "demo"),
    }
    for length in (1, 3_600, 36_000):
        path = folder / f"{length}.npy"
        np.save(path, np.ascontiguousarray(synthetic_features(model, length).T))
        run = run_command("sprm-run", path, "-m", bundle, "-o", path.with_suffix(".csv"))
        results[f"run_{length}_features"] = run
    save("temporal_cpu", results | parity_and_speed(model, bundle))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
