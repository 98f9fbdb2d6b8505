"""Where one case's segments agree with its truth, and where they do not."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from sprmamba_runtime.labels.clock import UNLABELLED, Indices
from sprmamba_runtime.results.segments import Span
from sprmamba_runtime.scoring.metrics import Segments, confusion, frame_scores


class Disagreement(NamedTuple):
    start_s: int
    end_s: int
    predicted: str | None  # None where the case has no results
    true: str


def spans_of(labels: Sequence[str], indices: Indices) -> list[Span]:
    """The runs of a phase index for each second."""
    runs = zip(*(column.tolist() for column in Segments.of(indices)), strict=True)
    return [(start, end, labels[i]) for start, end, i in runs if i != UNLABELLED]


def _seconds(start_s: float, end_s: float) -> slice:
    """A sample counts for the second that is nearest to its time."""
    return slice(math.floor(start_s + 0.5), math.floor(end_s + 0.5))


class Agreement:
    """Over the seconds that have a truth. One that has no prediction counts as wrong."""

    def __init__(
        self, truth: Sequence[Span], predicted: Iterable[Span], labels: Sequence[str]
    ) -> None:
        self._labels = labels
        self._length_s = int(truth[-1][1])
        self._truth = self._indices(truth)
        self._predicted = self._indices(predicted)
        labelled = self._truth != UNLABELLED
        self.confusion = confusion(self._truth[labelled], self._predicted[labelled], len(labels))
        self.percent = frame_scores(self.confusion)["accuracy"]

    def _indices(self, spans: Iterable[Span]) -> Indices:
        indices = np.full(self._length_s, UNLABELLED)
        for start_s, end_s, phase in spans:
            indices[_seconds(start_s, end_s)] = self._labels.index(phase)
        return indices

    def disagreements(self) -> list[Disagreement]:
        """Each stretch in which one phase is mistaken for one other."""
        starts = np.union1d(Segments.of(self._truth).starts, Segments.of(self._predicted).starts)
        ends = [*starts[1:].tolist(), self._length_s]
        found = []
        for start, end in zip(starts.tolist(), ends, strict=True):
            true = self._truth[start]
            predicted = self._predicted[start]
            if true not in (UNLABELLED, predicted):
                name = None if predicted == UNLABELLED else self._labels[predicted]
                found.append(Disagreement(start, end, name, self._labels[true]))
        return found

    def main_truth(self, start_s: float, end_s: float) -> tuple[str, float] | None:
        """The phase that is true for the most of that time, and its share of it."""
        stretch = self._truth[_seconds(start_s, end_s)]
        counts = np.bincount(stretch[stretch != UNLABELLED])
        if not counts.size:
            return None
        return self._labels[int(counts.argmax())], float(counts.max() / counts.sum())
