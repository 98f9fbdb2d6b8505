"""Sampling that prefers keyframes, which decode without any other frame."""

from collections.abc import Callable
from fractions import Fraction
from typing import TypeVar

from sprmamba_runtime.video.timeline import Timeline

T = TypeVar("T")


class NearestKeyframes(Timeline[T]):
    """Sample k is the keyframe nearest to k seconds, if one is within the tolerance.

    Otherwise it is what `plain` says. The tolerance is at most 0.5, so no keyframe serves twice.
    """

    def __init__(self, plain: Timeline[T], tolerance_s: float, is_key: Callable[[T], bool]) -> None:
        self._plain, self._is_key = plain, is_key
        self._tolerance_s = Fraction(tolerance_s).limit_denominator(10_000)
        self._keys: dict[int, tuple[Fraction, T]] = {}  # the nearest so far, by second
        self._waiting: list[tuple[int, T]] = []
        self.times_s: dict[int, Fraction] = {}  # of the samples that are keyframes

    def add(self, timestamp: int, item: T | None) -> list[tuple[int, T]]:
        self._waiting += self._plain.add(timestamp, item)
        now = self.elapsed_s = self._plain.elapsed_s
        assert now is not None
        if item is not None and self._is_key(item):
            second = int(now + Fraction(1, 2))
            nearest = self._keys[second][0] if second in self._keys else second + self._tolerance_s
            if abs(now - second) <= abs(nearest - second):
                self._keys[second] = now, item
        return self._take(sum(second + self._tolerance_s <= now for second, _ in self._waiting))

    def finish(self) -> list[tuple[int, T]]:
        self._waiting += self._plain.finish()
        self.elapsed_s = self._plain.elapsed_s
        return self._take(len(self._waiting))

    def _take(self, count: int) -> list[tuple[int, T]]:
        samples, self._waiting = self._waiting[:count], self._waiting[count:]
        for i, (second, _) in enumerate(samples):
            if second in self._keys:
                self.times_s[second], key = self._keys.pop(second)
                samples[i] = second, key
        return samples
