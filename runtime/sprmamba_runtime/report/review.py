"""What a case's report shows: its segments, steady and raw, and the stretches worth a look."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sprmamba_runtime.report.rereading import Thumbnails
from sprmamba_runtime.results.debounce import smoothing, steady_segments
from sprmamba_runtime.results.rows import Samples
from sprmamba_runtime.results.segments import Segment, Span, Stretch, Summary
from sprmamba_runtime.scoring.agreement import Agreement

DOUBTFUL_BELOW = 0.6  # of a sample's confidence
_CONFIDENCE_COLUMNS = 1000
_SHORTEST_GAP_S = 0.5  # a sample that is a keyframe may be so far from its second
_ROUNDING_S = 1e-3  # of stored times


@dataclass(frozen=True)
class ListRow:
    start_s: float
    end_s: float
    segment: Segment | None = None  # None for a gap
    thumbnail: bytes | None = None


class View:
    """A case's segments under one debounce."""

    def __init__(
        self,
        summary: Summary,
        lead: int,
        labels: Sequence[str],
        truth: Sequence[Span],
        thumbnails: Thumbnails,
    ) -> None:
        segments = steady_segments(summary.segments, lead)
        self.name = "steady" if lead > 1 else "raw"
        self.smoothing = smoothing(lead)
        self.spans = [segment.span for segment in segments]
        self.counts = Counter(segment.phase for segment in segments)
        self.agreement = Agreement(truth, self.spans, labels) if truth else None
        self.disagreements = self.agreement.disagreements() if self.agreement else []
        self.rows = [
            ListRow(start_s, end_s) for start_s, end_s in gaps(summary.spans, summary.duration_s)
        ]
        starts_s = [raw.start_s for raw in summary.segments]
        for segment in segments:
            inside = slice(
                bisect_left(starts_s, segment.start_s), bisect_left(starts_s, segment.end_s)
            )
            thumbnail = _thumbnail(segment.phase, summary.segments[inside], thumbnails)
            self.rows.append(ListRow(segment.start_s, segment.end_s, segment, thumbnail))
        self.rows.sort(key=lambda row: row.start_s)


def gaps(spans: Iterable[Span], duration_s: float) -> list[Stretch]:
    """The stretches without a phase, at the start and the end too."""
    found = []
    reached_s = 0.0
    for start_s, end_s, _ in [*spans, (duration_s, duration_s, "")]:
        if start_s - reached_s > _SHORTEST_GAP_S:
            found.append((reached_s, start_s))
        reached_s = end_s
    return found


def _thumbnail(phase: str, raw: Iterable[Segment], thumbnails: Thumbnails) -> bytes | None:
    """That of the longest raw segment of the phase."""
    for segment in sorted(raw, key=lambda segment: -segment.duration_s):
        if segment.phase == phase and (segment.start_s, segment.end_s) in thumbnails:
            return thumbnails[segment.start_s, segment.end_s]
    return None


def sample_numbers(segment: Segment, samples: Samples) -> range:
    first = bisect_left(samples.times_s, segment.start_s - _ROUNDING_S)
    return range(first, bisect_left(samples.times_s, segment.end_s - _ROUNDING_S))


def is_familiar(summary: Summary, time_s: float) -> bool:
    """Whether the sample of that time is, or the model cannot tell."""
    time_s += _ROUNDING_S
    begun = bisect_right(summary.unfamiliar, time_s, key=lambda stretch: stretch[0])
    return begun == 0 or summary.unfamiliar[begun - 1][1] <= time_s


def doubtful_stretches(summary: Summary, samples: Samples) -> list[Stretch]:
    """Where the model was unsure, or the pictures unfamiliar."""
    stretches: list[Stretch] = []
    for segment in summary.segments:
        numbers = sample_numbers(segment, samples)
        for number in numbers:
            start_s = samples.times_s[number]
            if samples.confidences[number] >= DOUBTFUL_BELOW and is_familiar(summary, start_s):
                continue
            end_s = samples.times_s[number + 1] if number + 1 in numbers else segment.end_s
            if stretches and start_s <= stretches[-1][1] + _ROUNDING_S:
                start_s = stretches.pop()[0]
            stretches.append((start_s, end_s))
    return stretches


def confidence_path(summary: Summary, samples: Samples) -> str:
    """An SVG path, in steps from 0 to 1. Where samples share a column, it shows the least sure."""
    times_s = samples.times_s
    narrowest_s = summary.duration_s / _CONFIDENCE_COLUMNS
    path = []
    for segment in summary.segments:
        numbers = sample_numbers(segment, samples)
        first = numbers.start
        path.append(f"M{segment.start_s:.10g} 1")
        while first in numbers:
            after = bisect_left(times_s, times_s[first] + narrowest_s, first + 1, numbers.stop)
            end_s = times_s[after] if after in numbers else segment.end_s
            path.append(f"V{1 - min(samples.confidences[first:after]):.3f}H{end_s:.10g}")
            first = after
        path.append("V1Z")
    return "".join(path)
