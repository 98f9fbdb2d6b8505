"""The scores of one case. Truth and prediction are phase indices, a second each."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sprmamba_runtime.labels.clock import Indices

OVERLAPS = (10, 25, 50)  # percent
RELAXED_S = 10


class Segments(NamedTuple):
    starts: Indices
    ends: Indices
    phases: Indices

    @classmethod
    def of(cls, indices: Indices) -> "Segments":
        starts = np.flatnonzero(np.r_[True, indices[1:] != indices[:-1]])
        return cls(starts, np.r_[starts[1:], len(indices)], indices[starts])

    def at(self, seconds: Indices) -> Indices:
        return np.searchsorted(self.starts, seconds, "right") - 1


def confusion(truth: Indices, predicted: Indices, phases: int) -> Indices:
    """Rows are the truth. The extra last column counts seconds without a prediction."""
    cells = truth * (phases + 1) + predicted % (phases + 1)
    return np.bincount(cells, minlength=phases * (phases + 1)).reshape(phases, -1)


def per_phase(counts: Indices) -> dict[str, NDArray[np.float64]]:
    """In percent. NaN for a phase that is not in the truth, and for an undefined precision."""
    right, true, said = counts.diagonal(), counts.sum(1), counts.sum(0)[:-1]
    totals = {"precision": said, "recall": true, "jaccard": true + said - right}
    return {
        name: np.where((true > 0) & (total > 0), 100 * right / total.clip(1), np.nan)
        for name, total in totals.items()
    }


def frame_scores(counts: Indices) -> dict[str, float]:
    scores = {"accuracy": float(100 * counts.trace() / counts.sum())}
    for name, values in per_phase(counts).items():
        scores[name] = np.nan if np.isnan(values).all() else float(np.nanmean(values))
    return scores


def relaxed(truth: Indices, predicted: Indices) -> Indices:
    """The prediction, put right where it names the phase across a transition within 10 s."""
    true, seconds = Segments.of(truth), np.arange(len(truth))
    own = true.at(seconds)
    before, after = np.r_[-2, true.phases][own], np.r_[true.phases[1:], -2][own]
    late = (seconds - true.starts[own] < RELAXED_S) & (predicted == before)
    early = (true.ends[own] - seconds <= RELAXED_S) & (predicted == after)
    return np.where(late | early, truth, predicted)


def edit_distance(a: Indices, b: Indices) -> int:
    a, b = sorted((a, b), key=len)
    row = steps = np.arange(len(b) + 1)
    for i, phase in enumerate(a, 1):
        row = np.r_[i, np.minimum(row[1:] + 1, row[:-1] + (b != phase))]
        row = np.minimum.accumulate(row - steps) + steps  # insertions
    return int(row[-1])


class Comparison:
    """The segments of both, and each pair of one phase that overlaps, in time order."""

    def __init__(self, truth: Indices, predicted: Indices) -> None:
        self.true, self.said = Segments.of(truth), Segments.of(predicted)
        cuts = np.union1d(self.true.starts, self.said.starts)
        right = truth[cuts] == predicted[cuts]
        self._shared = np.diff(np.r_[cuts, len(truth)])[right]
        self._true, self._said = self.true.at(cuts[right]), self.said.at(cuts[right])

    def segment_scores(self, background: int | None) -> dict[str, float]:
        """The edit score and F1 of Lea et al. (arXiv 1611.05267), without the background."""
        true, said = (
            s.phases[(s.phases != background) & (s.phases >= 0)] for s in (self.true, self.said)
        )
        if not len(true) + len(said):
            return dict.fromkeys(["edit", *(f"f1@{o}" for o in OVERLAPS)], np.nan)
        scores = {"edit": 100 * (1 - edit_distance(true, said) / max(len(true), len(said)))}
        lengths = (self.true.ends - self.true.starts)[self._true]
        lengths = lengths + (self.said.ends - self.said.starts)[self._said]
        overlap = 100 * self._shared / (lengths - self._shared)
        # Each predicted segment claims the true one that it overlaps most; one claim counts.
        order = np.lexsort((-overlap, self._said))
        best = order[np.unique(self._said[order], return_index=True)[1]]
        best = best[self.true.phases[self._true[best]] != background]
        for least in OVERLAPS:
            hits = len(np.unique(self._true[best[overlap[best] >= least]]))
            scores[f"f1@{least}"] = 200 * hits / (len(true) + len(said))
        return scores

    def transitions(self) -> tuple[Indices, int]:
        """The delay of each true transition that was found, and the number of false switches.

        A transition is found by the first predicted segment that is right inside the new phase.
        """
        true, first = np.unique(self._true, return_index=True)
        true, said = true[true > 0], self._said[first[true > 0]]
        starts = np.maximum(self.said.starts[said], self.true.starts[true - 1])
        explained = len(np.unique(said[said > 0]))
        return starts - self.true.starts[true], len(self.said.starts) - 1 - explained
