"""The scores with which a run ends."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sprmamba.training.baseline import Predictor
from sprmamba.training.examples import Example, accuracy
from sprmamba_runtime._util.tables import table
from sprmamba_runtime.scoring.summary import ScoredCase, summarise

PER_FRAME = "per frame"
_MEASURES = ("accuracy", "jaccard", "edit", "f1@50")

Predictions = dict[str, list[ScoredCase]]  # by the name of the model that made them
Scores = dict[str, dict[str, Any]]  # by split and by model


def predicted(predict: Predictor, example: Example) -> ScoredCase:
    probabilities = predict(example)
    phases = probabilities.argmax(1)
    return ScoredCase(example.name, example.labels, phases, confidence=probabilities.max(1))


def mean_accuracy(predict: Predictor, examples: Sequence[Example]) -> float:
    return float(np.mean([accuracy(predict(e).argmax(1), e.labels) for e in examples]))


def score(predictions: dict[str, Predictions], labels: Sequence[str]) -> Scores:
    return {
        split: {name: summarise(cases, labels) for name, cases in models.items()}
        for split, models in predictions.items()
    }


def score_table(scores: Scores) -> str:
    rows = []
    for split, models in scores.items():
        for name, own in models.items():
            interval = own["intervals"]["accuracy"]
            rows.append(
                (
                    f"{split}, {name}",
                    *(own[measure]["mean"] for measure in _MEASURES),
                    "{:.1f} to {:.1f}".format(*interval) if interval else None,
                    own["calibration"]["expected_error"],
                    own["switches"]["predicted"],
                )
            )
    heading = ("%", *_MEASURES, "accuracy, 95%", "calibration error", "switches")
    true = ", ".join(f"{m[PER_FRAME]['switches']['true']} in {s}" for s, m in scores.items())
    return f"{table([heading, *rows])}\nStrict scores per video. The truth's switches: {true}."
