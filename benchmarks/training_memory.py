"""The peak memory of training on cases of ten hours: python -m benchmarks.training_memory"""

import tempfile
from pathlib import Path

from benchmarks.harness import save
from benchmarks.scaling import train

if __name__ == "__main__":
    results = {}
    for name, options in (("default", []), ("paper", ["--paper"])):
        with tempfile.TemporaryDirectory() as scratch:
            results[f"{name}_peak_mb"] = train(Path(scratch), 2, 36_000, 2048, *options)["peak_mb"]
    save("training_memory", results)
