"""What every view of a case is drawn from."""

import csv
import json
from dataclasses import dataclass, field
from pathlib import Path

from sprmamba_runtime.results.segments import Segment, Span

LOOKS_AHEAD = "Offline mode: each phase uses later frames too. --mode live uses none."


@dataclass(frozen=True)
class Model:
    labels: tuple[str, ...]
    notices: tuple[str, ...]  # to be shown wherever its phases are
    identity: str


@dataclass
class Summary:
    segments: list[Segment]
    starts_s: list[float]  # of the case's files
    lacks_timestamps: bool = False
    warnings: list[str] = field(default_factory=list)
    cut_short: str | None = None  # the message, if so

    @property
    def duration_s(self) -> float:
        return self.segments[-1].end_s

    @property
    def spans(self) -> list[Span]:
        return [(segment.start_s, segment.end_s, segment.phase) for segment in self.segments]

    @property
    def remarks(self) -> list[str]:
        return [*filter(None, [self.cut_short]), *self.warnings]


@dataclass(frozen=True)
class Samples:
    times_s: list[float]
    confidences: list[float]

    @classmethod
    def read(cls, results: Path) -> "Samples":
        """From a result file as it was written."""
        with results.open(encoding="utf-8", newline="") as file:
            is_csv = results.suffix.lower() == ".csv"
            rows = csv.DictReader(file) if is_csv else map(json.loads, file)
            pairs = [(float(row["time_s"]), float(row["confidence"])) for row in rows]
        return cls([time_s for time_s, _ in pairs], [confidence for _, confidence in pairs])
