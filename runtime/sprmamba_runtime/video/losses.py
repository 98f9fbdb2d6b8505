"""The times at which a damaged file has no pictures, and what is said about them."""

import math
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

from sprmamba_runtime._util.times import Loss, clock, lost_times
from sprmamba_runtime.errors import DamagedVideoError, TruncatedVideoError


class Losses:
    """Those of one file. Times are on the clock of its case."""

    def __init__(self) -> None:
        self.spans: list[Loss] = []  # those that cost a sample
        self.brief_s: list[float] = []  # when the others began
        self.last_picture_s: Fraction | None = None
        self.sampled_to = -1  # the selective decoder may have got past the start of a loss
        self._since_s: Fraction | None = None

    def note(self, time_s: Fraction, has_picture: bool) -> None:
        """Call for each frame, and at the start of each loss."""
        if not has_picture:
            if self._since_s is None:
                self._since_s = (
                    time_s if time_s > self.sampled_to else Fraction(self.sampled_to + 1)
                )
            return
        if self._since_s is not None:
            if math.ceil(self._since_s) < time_s:
                self.spans.append((float(self._since_s), float(time_s)))
            else:
                self.brief_s.append(float(self._since_s))
        self._since_s = None
        self.last_picture_s = time_s

    def error(
        self, path: Path, stated_s: float | None, has_lost_start: bool
    ) -> TruncatedVideoError | None:
        """To be raised after the last sample."""
        spans = list(self.spans)
        causes = []
        if has_lost_start:
            causes.append("its start is lost, so its times may be too early")
            spans = spans or [(0.0, 0.0)]
        if self.spans:
            causes.append(f"there are no results {lost_times(self.spans)}")
        if self._since_s is None:
            message = f"{path} is damaged: {', and '.join(causes)}"
            return DamagedVideoError(message, spans) if causes else None
        last_s = max(self.last_picture_s or Fraction(0), Fraction(self.sampled_to))
        of_length = f" of {clock(stated_s)}" if stated_s and stated_s > last_s + 1 else ""
        ending = (
            f"its last readable frame is at {clock(last_s)} ({float(last_s):.2f} s){of_length}, "
            "and the results stop there"
        )
        spans.append((float(self._since_s), None))
        if causes:
            return DamagedVideoError(f"{path} is damaged: {'; '.join([*causes, ending])}", spans)
        return TruncatedVideoError(f"{path} is cut short: {ending}", spans)


def as_one(errors: Sequence[TruncatedVideoError]) -> TruncatedVideoError:
    """Those of a case's parts. All but the last are about damage, since a cut ends the case."""
    spans = [span for error in errors for span in error.lost_s]
    return type(errors[0])("; ".join(map(str, errors)), spans)
