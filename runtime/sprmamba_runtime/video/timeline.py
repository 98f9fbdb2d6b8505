"""The sampling rule: sample k is the last frame whose time is not later than k seconds."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Generic, TypeVar

from sprmamba_runtime._util.times import LONGEST_HOLD_S, clock
from sprmamba_runtime.video.source import BaseSource

T = TypeVar("T")


class Timeline(Generic[T]):
    """Takes frames (or the packets that hold them) in display order, and says which are samples.

    Times count from `origin`, a timestamp, or else from the first frame.
    """

    def __init__(self, source: BaseSource, origin: int | None) -> None:
        self._source, self._origin = source, origin
        self._shown: T | None = None
        self.elapsed_s: Fraction | None = None  # at the latest frame

    def add(self, timestamp: int, item: T | None) -> list[tuple[int, T]]:
        """The seconds for which the frame before this one was on screen. None shows nothing."""
        if self._origin is None:
            self._origin = timestamp
        now = (timestamp - self._origin) * self._source.time_base
        samples = []
        if self._shown is not None and self.elapsed_s is not None:
            now = max(now, self.elapsed_s)
            if now - self.elapsed_s > LONGEST_HOLD_S:
                self._source.report(
                    f"there are no frames from {clock(self.elapsed_s)} to {clock(now)}, "
                    "so that gap has no samples"
                )
                samples = self.finish()
            else:
                samples = [
                    (k, self._shown) for k in range(math.ceil(self.elapsed_s), math.ceil(now))
                ]
        self._shown, self.elapsed_s = item, now
        return samples

    def finish(self) -> list[tuple[int, T]]:
        """The latest frame, when none follows it, is a sample only if it falls on a second."""
        if self._shown is None or self.elapsed_s is None or self.elapsed_s.denominator != 1:
            return []
        return [(int(self.elapsed_s), self._shown)]


class SharpestTimeline(Timeline[T]):
    """Sample k is the best frame from k - 1 up to k seconds, or else the one on screen."""

    def __init__(self, source: BaseSource, score: Callable[[T], float]) -> None:
        super().__init__(source, None)
        self._score = score
        self._best: dict[int, tuple[float, T]] = {}  # by the sample that it would be

    def add(self, timestamp: int, item: T | None) -> list[tuple[int, T]]:
        samples = self._sharpest(super().add(timestamp, item))
        if item is None:
            return samples
        assert self.elapsed_s is not None
        second, score = math.floor(self.elapsed_s) + 1, self._score(item)
        self._best = {k: best for k, best in self._best.items() if k >= self.elapsed_s}
        if second not in self._best or score >= self._best[second][0]:
            self._best[second] = score, item
        return samples

    def finish(self) -> list[tuple[int, T]]:
        return self._sharpest(super().finish())

    def _sharpest(self, samples: list[tuple[int, T]]) -> list[tuple[int, T]]:
        return [(k, self._best[k][1] if k in self._best else shown) for k, shown in samples]
