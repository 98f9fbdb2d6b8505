"""The gate's verdicts on `auto` bundles: python -m benchmarks.precisions NAME=BUNDLE..."""

import sys

from benchmarks.harness import save
from sprmamba_export.precisions import TITLES
from sprmamba_runtime.bundle import Bundle

if __name__ == "__main__":
    results = {}
    for name, folder in (argument.split("=", 1) for argument in sys.argv[1:]):
        provenance = Bundle.open(folder).provenance
        results[name] = {key: provenance[key] for key in TITLES}
    save("precisions", results)
