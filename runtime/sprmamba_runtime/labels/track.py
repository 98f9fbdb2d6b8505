"""What a label file says about one case, in the file's own words and units."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from sprmamba_runtime.errors import SprmError, fault
from sprmamba_runtime.results.provenance import Note

Numbers = NDArray[np.float64]
# "ticks" are bare numbers. A "timecode" is its seconds, plus a thousandth for each frame.
Unit = Literal["seconds", "frames", "ticks", "timecode"]


@dataclass(frozen=True)
class Scale:
    """What a file's numbers count, and what it says of their clock."""

    unit: Unit
    name: str  # the unit as it is written, such as "minutes"
    stated: bool = True  # else the unit is only the usual one, and the case's length must agree
    tick: float = 1  # one step of the numbers as they are written, in `unit`
    fps: float | None = None  # if the file states it
    of_video: bool = True  # whether its frames can be the video's own
    drop_frame: bool = False  # of a timecode

    @property
    def is_time(self) -> bool:
        return self.unit in ("seconds", "timecode")


SECONDS = Scale("seconds", "seconds")
MILLISECONDS = Scale("seconds", "milliseconds", tick=0.001)
FRAMES = Scale("frames", "frames")
TICKS = Scale("ticks", "bare numbers", stated=False)
ROWS = Scale("frames", "rows", stated=False)


@dataclass(frozen=True, eq=False)
class Track:
    """Runs in time order, each from its start up to its end. The last end may be infinite."""

    source: str
    form: str
    starts: Numbers
    ends: Numbers
    words: list[str]  # names or ids
    lines: list[int]
    scale: Scale
    step: float | None = None  # between rows, if there is a row for each sample
    usual_rates: tuple[float, ...] = ()  # units a second that this form is known to come in
    stated_end: float | None = None  # of the case, where the file goes on without labels
    first_frame: int = 0  # the number that the runs give to the video's first frame
    from_one: bool = False  # its rows were numbered from 1, so its ids may be too
    bare: bool = False  # a word a line, where a title looks like a label
    unsure_roles: bool = False  # no heading says that its times are starts, or starts and ends
    vocabulary: tuple[str, ...] = ()  # all the phases, if the file lists them
    note: Note | None = None  # of our own results: what made them
    confidence: tuple[Numbers, Numbers] | None = None  # of predictions: rows' starts and values
    applied: frozenset[str] = frozenset()  # which of --columns and --tier chose something

    @property
    def unit(self) -> Unit:
        return self.scale.unit

    @property
    def open_ended(self) -> bool:
        return self.stated_end is None and math.isinf(self.ends[-1])

    @property
    def extent(self) -> float:
        """Where the file stops. If it gives only starts, that is the last one."""
        if self.stated_end is not None:
            return self.stated_end
        return float(self.starts[-1] if self.open_ended else self.ends[-1])

    def fault(self, run: int, cause: str) -> SprmError:
        return fault(self.source, self.lines[run], cause)
