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
from sprmamba_runtime.scoring.pairing import read_pairs

LEADS = (1, 3, 5, 10, 15, 20, 30, 60)


def read_cases(folder):
    cases, _ = read_pairs(folder / "tmrnet-predictions", folder / "groundTruth", LabelSettings())
    return [(said.tolist(), truth.tolist()) for truth, said in (case.labelled() for case in cases)]


def debounced(predicted, lead):
    """The phase on display each second, and the delay of each change."""
    debouncer, shown, delays = Debouncer(lead), [], []
    for second, phase in enumerate(predicted):
        if (change := debouncer.add(second, phase, 1.0)) and change.previous is not None:
            delays.append(change.delay_s)
        shown.append(debouncer.phase)
    return shown, delays


def true_phases_shown(shown, truth):
    """How many true segments are on display for at least one of their seconds."""
    segments = groupby(zip(truth, shown, strict=True), key=lambda pair: pair[0])
    return sum(phase in {on_display for _, on_display in pairs} for phase, pairs in segments)


def count_segments(phases):
    return sum(1 for _ in groupby(phases))


def measure(cases, lead):
    runs = [(*debounced(predicted, lead), truth) for predicted, truth in cases]
    delays = np.concatenate([delays for _, delays, _ in runs])
    switches = sum(count_segments(predicted) - 1 for predicted, _ in cases)
    return {
        "lead": lead,
        "segments": sum(count_segments(shown) for shown, _, _ in runs),
        "switches_removed_percent": 100 * (1 - len(delays) / switches),
        "median_delay_s": float(np.median(delays)),
        "p95_delay_s": float(np.percentile(delays, 95)),
        "true_segments_shown": sum(true_phases_shown(shown, truth) for shown, _, truth in runs),
        "accuracy_percent": 100 * np.mean([np.mean(np.array(s) == t) for s, _, t in runs]),
    }


def main(folder):
    cases = read_cases(Path(folder))
    results = {
        "data": "Cholec80 labels by CAMMA (Twinanda et al.); predictions by TMRNet (Jin et al.)",
        "videos": len(cases),
        "true_segments": sum(count_segments(truth) for _, truth in cases),
        "leads": [measure(cases, lead) for lead in LEADS],
    }
    save("debounce", results)


if __name__ == "__main__":
    main(*sys.argv[1:])
