"""When each frame of a video is shown, for labels that number frames. Nothing is decoded."""

from collections.abc import Sequence
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.video.source import Source


class _QuietSource(Source):
    def report(self, message: str) -> None:
        """Sampling the video says what is odd about it."""


def frame_rate(path: Path, input_fps: float | None, video_stream: int | None) -> float | None:
    """The rate that the video states, which is an average if it varies."""
    with closing(_QuietSource(path, input_fps, video_stream)) as source:
        return float(1 / source.time_base) if source.counted else source.stated_fps


def frame_times(
    parts: Sequence[Path], input_fps: float | None, video_stream: int | None
) -> NDArray[np.float64]:
    """In seconds from the first frame, and then the time at which the last one ends."""
    times = [np.zeros(1)]
    for path in parts:
        times.append(times[-1][-1] + _part_times(path, input_fps, video_stream)[1:])
    return np.concatenate(times)


def _part_times(
    path: Path, input_fps: float | None, video_stream: int | None
) -> NDArray[np.float64]:
    with closing(_QuietSource(path, input_fps, video_stream)) as source:
        shown = [(p.pts, p.is_corrupt) for p in source.packets() if not p.is_discard]
        tick = float(source.time_base)
    stamps = [stamp for stamp, _ in shown]
    if not stamps:
        raise SprmError(f"{path} has no frames")
    if source.counted:
        return np.arange(len(stamps) + 1.0) * tick
    if None in stamps:  # as in MPEG program streams, whose rate is constant
        return np.arange(len(stamps) + 1.0) / (source.stated_fps or 1 / tick)
    ticks = np.sort(np.array(stamps, np.float64))
    has_hole = any(before and not after for (_, before), (_, after) in pairwise(shown))
    if has_hole and source.stated_fps:  # the frames that it held have numbers too
        count = round((ticks[-1] - ticks[0]) * tick * source.stated_fps) + 1
        return np.arange(count + 1.0) / source.stated_fps
    last_steps = np.diff(ticks[-10:]) if len(ticks) > 1 else [1]
    edges = np.append(ticks, ticks[-1] + np.median(last_steps))
    return (edges - float(ticks[0])) * tick
