"""For the adapters that find their rows one at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sprmamba_runtime.errors import fault
from sprmamba_runtime.labels.table import LabelTable
from sprmamba_runtime.labels.track import Scale


class Span(NamedTuple):
    start: float
    end: float  # not included
    word: str
    tier: str = ""
    case: str = ""
    line: int = 0


def span_table(source: str, form: str, scale: Scale, spans: Sequence[Span]) -> LabelTable:
    for span in spans:
        if not (0 <= span.start < 1e12 and 0 <= span.end < 1e12):
            cause = f"{span.word!r} goes from {span.start:g} to {span.end:g}, outside any video"
            raise fault(source, span.line, cause)
    return LabelTable(
        source,
        form,
        scale,
        words=[span.word.strip() for span in spans],
        starts=np.array([span.start for span in spans], np.float64),
        ends=np.array([span.end for span in spans], np.float64),
        lines=[span.line for span in spans],
        cases=[span.case for span in spans],
        tiers=[span.tier for span in spans],
        ends_included=False,
        first_frame=0,
    )
