"""Whether a feed's samples show anything: not if they are blank, a test pattern or frozen."""

from sprmamba_runtime.live.updates import Moment
from sprmamba_runtime.video.blank import BlankWatch, Glance

FROZEN = "the picture is frozen"


class SignalWatch:
    def __init__(self, frozen_after_s: float) -> None:
        self.blanks = BlankWatch()
        self._frozen_after_s = frozen_after_s
        self._last: Moment | None = None
        self._time_s = 0.0  # by the source's timestamps where they reach, and else by the clock
        self._still: Glance | None = None  # what the picture has looked like since `_moved_s`
        self._moved_s = 0.0
        self.absent_s = 0.0  # how long there had been nothing to see, up to the latest sample

    def problem(self, glance: Glance, moment: Moment) -> str | None:
        """Why the sample is left out, if it is."""
        if self._last and moment.stretch == self._last.stretch:
            self._time_s += moment.second - self._last.second
        elif self._last:
            self._time_s += moment.at - self._last.at
            self._still = None
        self._last = moment
        self.absent_s = self._time_s - self.blanks.picture_s
        if self._still is None or not glance.is_like(self._still):
            self._still = glance
            self._moved_s = self._time_s
        if problem := self.blanks.problem(glance, self._time_s):
            return problem
        if self._time_s - self._moved_s > self._frozen_after_s:
            self.absent_s = self._time_s - self._moved_s
            return FROZEN
        return None
