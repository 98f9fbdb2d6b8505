"""The sampling rule: sample k is the last frame whose time is not later than k seconds."""

import math
from fractions import Fraction
from typing import Generic, TypeVar

from sprmamba_runtime.times import clock
from sprmamba_runtime.video.source import Source

T = TypeVar("T")

LONGEST_HOLD_S = 60  # a longer step between two frames is a gap in the recording


class Timeline(Generic[T]):
    """Takes frames (or the packets that hold them) in display order, and says which are samples.

    Times count from `origin`, a timestamp, or else from the first frame.
    """

    def __init__(self, source: Source, origin: int | None) -> None:
        self._source, self._origin = source, origin
        self._shown: T | None = None
        self.elapsed_s: Fraction | None = None  # at the latest frame

    def add(self, timestamp: int, item: T) -> list[tuple[int, T]]:
        """The seconds for which the frame before this one was on screen."""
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
