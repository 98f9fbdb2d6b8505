"""Switches removed against delay added, on TMRNet's predictions for Cholec80's videos 41 to 80.

python -m benchmarks.debounce CHOLEC80

CHOLEC80 holds mapping.txt, groundTruth/ (a name per second) and tmrnet-predictions/ (frame and id).
"""

import sys
from itertools import groupby
from pathlib import Path

import numpy as np

from benchmarks.harness import save
from sprmamba_runtime import Debouncer
from sprmamba_runtime.labels.settings import LabelSettings
from sprmamba_runtime.results.debounce import LEADS, choose_debounce, shares_shown
from sprmamba_runtime.scoring.pairing import read_pairs


def read_cases(folder):
    cases, _, _ = read_pairs(folder / "tmrnet-predictions", folder / "groundTruth", LabelSettings())
    return [(truth.tolist(), said.tolist()) for truth, said in (case.labelled() for case in cases)]


def delays_s(predicted, lead):
    """How long each change was held back."""
    debouncer = Debouncer(lead)
    changes = (debouncer.add(second, phase, 1.0) for second, phase in enumerate(predicted))
    return [change.delay_s for change in changes if change and change.previous is not None]


def count_segments(phases):
    return sum(1 for _ in groupby(phases))


def measure(cases, lead):
    delays = [delay for _, predicted in cases for delay in delays_s(predicted, lead)]
    switches = sum(count_segments(predicted) - 1 for _, predicted in cases)
    true_segments = sum(count_segments(truth) for truth, _ in cases)
    seconds_shown, segments_shown = shares_shown(cases, lead)
    return {
        "lead": lead,
        "segments": len(delays) + len(cases),
        "switches_removed_percent": 100 * (1 - len(delays) / switches),
        "median_delay_s": float(np.median(delays)),
        "p95_delay_s": float(np.percentile(delays, 95)),
        "true_segments_shown": round(segments_shown * true_segments),
        "accuracy_percent": 100 * seconds_shown,
    }


def main(folder):
    cases = read_cases(Path(folder))
    results = {
        "data": "Cholec80 labels by CAMMA (Twinanda et al.); predictions by TMRNet (Jin et al.)",
        "videos": len(cases),
        "true_segments": sum(count_segments(truth) for truth, _ in cases),
        "chosen": choose_debounce(cases),
        "leads": [measure(cases, lead) for lead in LEADS],
    }
    save("debounce", results)


if __name__ == "__main__":
    main(*sys.argv[1:])
