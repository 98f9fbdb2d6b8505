"""Time and memory of the other commands, at a usual size and at ten times that.

python -m benchmarks.scaling BUNDLE
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import run_command, save
from sprmamba_runtime.bundle import Bundle


def write_labels(folder, cases, length, flicker):
    """Seven phases in order, with that share of the seconds wrong."""
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    for case in range(cases):
        labels = np.arange(length) * 7 // length
        labels = np.where(rng.random(length) < flicker, rng.integers(7, size=length), labels)
        (folder / f"{case}.txt").write_text("".join(f"phase_{label}\n" for label in labels))


def score(folder, cases, length):
    write_labels(folder / "truth", cases, length, 0)
    write_labels(folder / "predicted", cases, length, 0.02)
    return run_command("sprm-eval", folder / "predicted", folder / "truth")


def train(folder, cases, length, feature_size, *options):
    write_labels(folder / "groundTruth", cases, length, 0)
    (folder / "features").mkdir()
    rng = np.random.default_rng(0)
    for case in range(cases):
        np.save(folder / f"features/{case}.npy", rng.random((feature_size, length), np.float32))
    output = folder / "model.safetensors"
    return run_command("sprm-train", folder, "-o", output, "--epochs", "1", *options)


def main(bundle, folder):
    size, results = Bundle.open(bundle).sizes.feature_size, {}
    for cases, length in ((40, 3_600), (400, 3_600), (40, 36_000)):
        name = f"eval_{cases}_cases_of_{length}_s"
        results[name] = score(folder / name, cases, length)
    for cases, length in ((5, 1_800), (50, 1_800), (5, 18_000)):
        name = f"train_{cases}_cases_of_{length}_s"
        results[name] = train(folder / name, cases, length, size)
    results["verify"] = run_command("sprm-export", "verify", bundle)
    save("scaling_cpu", results)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
