"""Runs of one phase: their table, and the summary of a case."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from sprmamba_runtime._util.times import Loss, clock, is_damage

Span = tuple[float, float, str]  # start and end in seconds, and the phase
Stretch = tuple[float, float]  # start and end in seconds


@dataclass
class Segment:
    phase: str
    start_s: float
    end_s: float  # the next sample's time; a second after the last sample if none follows
    samples: int = 0
    confidence_sum: float = 0

    @property
    def duration_s(self) -> float:
        return self.end_s - self.start_s

    @property
    def span(self) -> Span:
        return self.start_s, self.end_s, self.phase

    @property
    def confidence(self) -> float:
        return self.confidence_sum / self.samples


def follows(time_s: float, earlier_s: float) -> bool:
    """Whether no second is missing between two samples. A keyframe may be half a second off."""
    return math.ceil(time_s - 0.5) - math.floor(earlier_s + 0.5) <= 1


class SegmentTable:
    def __init__(self, segments: Iterable[Segment] = (), blanks: Iterable[Stretch] = ()) -> None:
        self.segments = list(segments)
        self._blanks = list(blanks)

    def add(self, time_s: float, phase: str, confidence: float) -> None:
        last = self.segments[-1] if self.segments else None
        if last is not None and follows(time_s, last.end_s - 1):
            last.end_s = time_s
        if last is None or (last.phase, last.end_s) != (phase, time_s):
            last = Segment(phase, time_s, time_s)
            self.segments.append(last)
        last.end_s = time_s + 1
        last.samples += 1
        last.confidence_sum += confidence

    def __str__(self) -> str:
        lines = ["   start       end  duration  confidence  phase"]
        end_s = 0.0
        for segment in self.segments:
            if segment.start_s > end_s:
                lines.append(self._gap(end_s, segment.start_s))
            end_s = segment.end_s
            lines.append(_line(segment.start_s, end_s, f"{segment.confidence:.2f}", segment.phase))
        if self._blanks and self._blanks[-1][1] > end_s:
            lines.append(self._gap(end_s, self._blanks[-1][1]))
        return "\n".join(lines)

    def _gap(self, start_s: float, end_s: float) -> str:
        is_blank = any(start < end_s and start_s < end for start, end in self._blanks)
        return _line(start_s, end_s, "", "(no picture)" if is_blank else "(no frames)")


def phase_durations(spans: Iterable[Span], labels: Iterable[str]) -> dict[str, float]:
    """Seconds in each phase, in the order of `labels`."""
    totals = dict.fromkeys(labels, 0.0)
    for start_s, end_s, phase in spans:
        totals[phase] += end_s - start_s
    return totals


def _line(start_s: float, end_s: float, confidence: str, phase: str) -> str:
    times = "  ".join(f"{clock(t):>8}" for t in (start_s, end_s, end_s - start_s))
    return f"{times}  {confidence:>10}  {phase}"


@dataclass
class Summary:
    segments: list[Segment]
    starts_s: list[float]  # of the case's files
    lacks_timestamps: bool = False
    warnings: list[str] = field(default_factory=list)
    cut_short: str | None = None  # the message, if a video is cut short or damaged
    blanks: list[Stretch] = field(default_factory=list)  # without a picture, so without rows
    unfamiliar: list[Stretch] = field(default_factory=list)  # unlike the training pictures
    lost_s: list[Loss] = field(default_factory=list)  # to a cut or to damage
    video_stream: int | None = None  # the one that was read, if there are several
    precision: str | None = None  # that the backbone ran in

    @property
    def duration_s(self) -> float:
        return max([self.segments[-1].end_s, *(end_s for _, end_s in self.blanks)])

    @property
    def spans(self) -> list[Span]:
        return [segment.span for segment in self.segments]

    @property
    def remarks(self) -> list[str]:
        return [*filter(None, [self.cut_short]), *self.warnings]


@dataclass(frozen=True)
class Entry:
    """A case in an archive's index."""

    case: str
    summary: Summary | None  # None if it has no results
    error: str | None = None
    results: str | None = None  # paths from the archive's folder
    report: str | None = None
    agreement: float | None = None  # with the report's truth, in percent

    @property
    def has_problem(self) -> bool:
        return self.status != "done" or bool(self.remarks)

    @property
    def status(self) -> str:
        if self.summary is None:
            return "failed"
        if self.summary.cut_short:
            return "damaged" if is_damage(self.summary.lost_s) else "cut short"
        return "incomplete" if self.error else "done"

    @property
    def remarks(self) -> list[str]:
        return [*filter(None, [self.error]), *(self.summary.remarks if self.summary else [])]
