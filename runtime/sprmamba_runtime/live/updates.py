"""What a live run reports: a row each second, and events."""

import json
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Literal

from sprmamba_runtime._util.arrays import Pixels
from sprmamba_runtime.recognizer import Prediction
from sprmamba_runtime.results.debounce import PhaseChange

FORMAT_VERSION = 1  # of an event's JSON
RECORDING = 0  # the one stretch of a source that always starts from its beginning

Kind = Literal[
    "case_started",
    "case_resumed",
    "case_ended",
    "phase",
    "no_signal",
    "signal",
    "unfamiliar",
    "familiar",
]


@dataclass(frozen=True)
class Moment:
    """When a sample was taken."""

    at: float  # its arrival, by `clock.now`
    stretch: int  # changes with every reconnection or pause, since timestamps do not span those
    second: int  # of the stretch


@dataclass(frozen=True, eq=False)
class Picture:
    rgb: Pixels
    moment: Moment
    due: float  # when it would have come, had the source kept to real time


@dataclass(frozen=True)
class Row:
    """One second's answer, unsmoothed."""

    feed: str
    case: str
    time_s: float  # since the case's first sample
    prediction: Prediction
    latency_s: float  # from the frame's arrival to the row being written


@dataclass(frozen=True)
class Event:
    kind: Kind
    feed: str
    case: str | None  # None between cases
    time_s: float | None
    utc: datetime
    caveat: str | None  # the model's
    change: PhaseChange | None = None  # of "phase"
    reason: str | None = None  # of "no_signal" and "case_ended"
    gap_s: float | None = None  # of "signal": the time since the sample before
    file: str | None = None  # of the case events, if rows are being written
    familiar: bool | None = None  # of "phase": the latest picture's flag

    def to_json(self) -> str:
        """One line, without its end."""
        details = {"reason": self.reason, "gap_s": self.gap_s, "file": self.file}
        details["familiar"] = self.familiar
        if self.change:
            details |= {**asdict(self.change), "confidence": round(self.change.confidence, 7)}
        record = {
            "event": self.kind,
            "feed": self.feed,
            "case": self.case,
            "time_s": self.time_s,
            "utc": self.utc.isoformat(timespec="milliseconds"),
            **{key: v for key, v in details.items() if v is not None or key == "previous"},
            "caveat": self.caveat,
            "format_version": FORMAT_VERSION,
        }
        return json.dumps(record)


Update = Row | Event
