"""One picture a second from the frames that a program pushes, by the same rule as for files."""

import math

from sprmamba_runtime.live.updates import RECORDING, Moment
from sprmamba_runtime.video.capture import CapturedFrame
from sprmamba_runtime.video.recipe import Recipe

_JITTER_S = 0.02  # a loop that pushes once a second may come round a little early


class PushSampler:
    """At the first frame of each second it picks that one, or the sharpest of the second before."""

    def __init__(self, recipe: Recipe, timeout_s: float) -> None:
        self._recipe = recipe
        self._timeout_s = timeout_s
        self._last = Moment(-math.inf, RECORDING, 0)
        self._origin = 0.0
        self._sharpest: CapturedFrame | None = None  # of the last frame's second
        self._sharpness = -math.inf

    def add(self, frame: CapturedFrame, at: float) -> tuple[CapturedFrame, Moment] | None:
        last = self._last
        if at - last.at > self._timeout_s:
            self._origin = at
            moment = Moment(at, last.stretch + 1, 0)
        else:
            moment = Moment(at, last.stretch, int(at - self._origin + _JITTER_S))
        is_sample = moment.stretch != last.stretch or moment.second != last.second
        picked = self._sharpest if moment.second == last.second + 1 else None
        if self._recipe.pick == "sharpest":
            rgb = frame.rgb()
            sharpness = self._recipe.sharpness(rgb)
            if is_sample or sharpness >= self._sharpness:
                self._sharpest = CapturedFrame(rgb.copy())  # the caller may reuse its buffer
                self._sharpness = sharpness
        self._last = moment
        return (picked or frame, moment) if is_sample else None
