"""Timelines for one part of a recording that was split into several files."""

import math
import statistics
from collections import deque
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from typing import TypeVar

from sprmamba_runtime.video.timeline import SharpestTimeline, Timeline

T = TypeVar("T")


@dataclass(frozen=True)
class Place:
    start_s: Fraction  # of the part's first frame, on the clock of the whole case
    is_last: bool


class PartTimeline(Timeline[T]):
    """Counts from the start of the case. After `finish`, `elapsed_s` is where the next part starts.

    A part that another follows shows its last frame for as long as those just before it.
    """

    def placed(self, place: Place) -> "PartTimeline[T]":
        self._shift = math.floor(place.start_s / self._source.time_base)
        self._holds_last, self._adding = not place.is_last, False
        self._latest: deque[int] = deque(maxlen=10)
        return self

    def add(self, timestamp: int, item: T | None) -> list[tuple[int, T]]:
        if self._origin is None:
            self._origin = timestamp
        self._latest.append(timestamp)
        self._adding = True  # a gap, too, calls `finish`
        samples = super().add(timestamp + self._shift, item)
        self._adding = False
        return samples

    def finish(self) -> list[tuple[int, T]]:
        if self._adding or not self._holds_last or self._shown is None:
            return super().finish()
        stamps = list(self._latest)
        steps = [later - earlier for earlier, later in pairwise(stamps)]
        return self.add(stamps[-1] + max(1, statistics.median_low(steps or [1])), self._shown)


class SharpestPartTimeline(PartTimeline[T], SharpestTimeline[T]):
    pass
