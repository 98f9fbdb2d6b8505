"""A track's clock: where in its numbers each second falls."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from sprmamba_runtime.labels.track import Numbers, Track

Indices = NDArray[np.int64]  # into Phases.names, a second each; UNLABELLED where there is none

UNLABELLED = -1
_SLACK = 1e-6  # of rounding in second * rate


@dataclass(frozen=True, eq=False)
class Clock:
    rate: float  # the track's units a second
    # "unit" is for times, and "length" for a usual rate that the case's length must confirm.
    origin: Literal["unit", "option", "file", "video", "length"]
    frame_times: Numbers | None = None  # the video's own, which then replace the rate

    def _first(self, track: Track) -> int:
        is_seconds = track.unit == "ticks" and self.rate == 1
        return 0 if is_seconds else track.first_frame

    def time_s(self, track: Track, position: float) -> float:
        position -= self._first(track)
        if self.frame_times is None:
            return position / self.rate
        frame = int(np.clip(position, 0, len(self.frame_times) - 1))
        return float(self.frame_times[frame]) + (position - frame) / self.rate

    def length_s(self, track: Track) -> int:
        """The number of samples that the track reaches."""
        return math.ceil(self.time_s(track, track.extent) - _SLACK)

    def positions(self, track: Track, seconds: int) -> Numbers:
        """Of the frames that are on screen at each second."""
        moments = np.arange(seconds, dtype=np.float64)
        if self.frame_times is None:
            return moments * self.rate + _SLACK + self._first(track)
        frames = np.searchsorted(self.frame_times, moments + _SLACK, "right") - 1
        return (frames + self._first(track)).astype(np.float64)


def sampled(track: Track, runs: list[int], positions: Numbers) -> Indices:
    run = np.searchsorted(track.starts, positions, "right") - 1
    return np.where((run >= 0) & (positions < track.ends[run]), np.array(runs)[run], UNLABELLED)


def in_seconds(track: Track, fps: float | None) -> Track:
    """A timecode keeps time with the video, except at NTSC's rates, where it runs slow."""
    is_ntsc = fps is not None and math.isclose(fps * 1.001, round(fps), rel_tol=2e-4)
    if fps is None or not is_ntsc:
        return track
    base = round(fps)
    dropped = base // 15 if track.scale.drop_frame else 0  # in nine minutes of each ten

    def converted(codes: Numbers) -> Numbers:
        finite = np.where(np.isfinite(codes), codes, 0)
        seconds, frames = np.divmod(np.round(1000 * finite), 1000)
        minutes = seconds // 60
        number = seconds * base + frames - dropped * (minutes - minutes // 10)
        return np.where(np.isfinite(codes), number * 1.001 / base, np.inf)

    scale = replace(track.scale, unit="seconds", name=f"{track.scale.name} at {fps:.5g} a second")
    return replace(track, starts=converted(track.starts), ends=converted(track.ends), scale=scale)
