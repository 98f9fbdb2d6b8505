"""What a label file says about one case, in the file's own words and units."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from sprmamba_runtime.errors import SprmError, fault
from sprmamba_runtime.results.provenance import Note

Numbers = NDArray[np.float64]
# "frames" are the video's own; "ticks" have a rate that only the user knows.
Unit = Literal["seconds", "frames", "ticks"]


@dataclass(frozen=True, eq=False)
class Track:
    """Runs in time order, each from its start up to its end. The last end may be infinite."""

    source: str
    starts: Numbers
    ends: Numbers
    words: list[str]  # names or ids
    lines: list[int]
    unit: Unit = "seconds"
    rates: tuple[float, ...] = ()  # units a second that this form is known to come in
    has_spans: bool = False  # so it may stop before the video does
    from_one: bool = False  # its frames were numbered from 1
    bare: bool = False  # a word a line, where a title looks like a label
    vocabulary: tuple[str, ...] = ()  # all the phases, if the file lists them
    note: Note | None = None  # of our own results: what made them
    confidence: tuple[Numbers, Numbers] | None = None  # of predictions: rows' starts and values

    def fault(self, run: int, cause: str) -> SprmError:
        return fault(self.source, self.lines[run], cause)


def merged(
    starts: Numbers, ends: Numbers, words: list[str], lines: list[int]
) -> tuple[Numbers, Numbers, list[str], list[int]]:
    """Rows to runs: neighbours that touch and have the same word are joined."""
    names = np.array(words, object)
    new = np.r_[True, (names[1:] != names[:-1]) | (starts[1:] != ends[:-1])]
    first = np.flatnonzero(new)
    last = np.r_[first[1:], len(words)] - 1
    return starts[first], ends[last], [words[i] for i in first], [lines[i] for i in first]
