"""Replays: training cases told again, at other paces and with phases from other cases."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sprmamba.training.examples import Example
from sprmamba.training.plan import Plan
from sprmamba_runtime._util.arrays import Floats
from sprmamba_runtime.labels.clock import Indices
from sprmamba_runtime.scoring.metrics import Segments

LONGEST_REPLAY = 18_000  # five hours, which is further than the paper's attention looks back
_SLOWED_SHARE = 1 / 8  # of the replays
_SLOWED_FRAMES = 1024  # that a slowed stretch takes at most


@dataclass(frozen=True)
class Piece:
    """One phase of one case."""

    example: Example
    rows: Indices


@dataclass(frozen=True)
class Replay:
    """It holds no features, so a batch of long cases takes no memory until it is read."""

    pieces: list[Piece]

    @property
    def labels(self) -> Indices:
        return np.concatenate([piece.example.labels[piece.rows] for piece in self.pieces])

    def __len__(self) -> int:
        return sum(len(piece.rows) for piece in self.pieces)

    def read(self, views: Indices) -> Floats:
        """The features (T, D), with each piece in the view that `views` gives for it."""
        pairs = zip(self.pieces, views, strict=True)
        return np.concatenate([piece.example.read(piece.rows, view) for piece, view in pairs])


class Replayer:
    def __init__(self, examples: Sequence[Example], plan: Plan) -> None:
        self._plan = plan
        self._pieces_by_phase: dict[int, list[Piece]] = {}
        for example in examples:
            for phase, piece in _pieces(example):
                self._pieces_by_phase.setdefault(phase, []).append(piece)

    def replay(self, example: Example, rng: np.random.Generator) -> Replay:
        pieces = []
        for phase, own in _pieces(example):
            others = self._pieces_by_phase[phase]
            is_swapped = rng.random() < self._plan.splice
            pieces.append(others[rng.integers(len(others))] if is_swapped else own)
        seconds = paced(Replay(pieces).labels, self._plan.pace, rng)
        if self._plan.slow > 1 and rng.random() < _SLOWED_SHARE:
            seconds = slowed(seconds, self._plan.slow ** rng.random(), rng)
        if len(seconds) > LONGEST_REPLAY:
            start = rng.integers(len(seconds) - LONGEST_REPLAY + 1)
            seconds = seconds[start : start + LONGEST_REPLAY]
        return _at(seconds, pieces)


def _pieces(example: Example) -> list[tuple[int, Piece]]:
    return [
        (phase, Piece(example, np.arange(start, end)))
        for start, end, phase in zip(*Segments.of(example.labels), strict=True)
    ]


def _at(seconds: Indices, pieces: list[Piece]) -> Replay:
    """These seconds, which never go back, of the pieces laid end to end."""
    shown = []
    start = 0
    for piece in pieces:
        end = start + len(piece.rows)
        first, stop = np.searchsorted(seconds, [start, end])
        if first < stop:
            shown.append(Piece(piece.example, piece.rows[seconds[first:stop] - start]))
        start = end
    return Replay(shown)


def paced(labels: Indices, pace: float, rng: np.random.Generator) -> Indices:
    """The seconds to show, in order. Each phase is cut into stretches at paces of their own."""
    seconds = []
    for start, end, _ in zip(*Segments.of(labels), strict=True):
        length = max(1, round((end - start) * pace ** rng.uniform(-1, 1)))
        steps = (pace ** rng.uniform(-0.5, 0.5, 4))[np.arange(length) * 4 // length]
        reached = (steps.cumsum() - rng.uniform(0.01, 0.99) * steps) / steps.sum()
        seconds.append(start + (reached * (end - start)).astype(np.int64))
    return np.concatenate(seconds)


def slowed(seconds: Indices, factor: float, rng: np.random.Generator) -> Indices:
    """With one stretch shown `factor` times as slowly."""
    length = min(len(seconds), int(_SLOWED_FRAMES / factor))
    start = rng.integers(len(seconds) - length + 1)
    stretch = start + (np.arange(int(length * factor)) / factor).astype(np.int64)
    return np.concatenate([seconds[:start], seconds[stretch], seconds[start + length :]])
