"""Runs of one phase, and their table."""

from dataclasses import dataclass

from sprmamba_runtime.times import clock


@dataclass
class _Segment:
    phase: str
    start_s: float
    samples: int = 0
    confidence_sum: float = 0

    @property
    def end_s(self) -> float:
        return self.start_s + self.samples


class SegmentTable:
    def __init__(self) -> None:
        self._segments: list[_Segment] = []

    def add(self, time_s: float, phase: str, confidence: float) -> None:
        last = self._segments[-1] if self._segments else None
        if last is None or (last.phase, last.end_s) != (phase, time_s):
            self._segments.append(last := _Segment(phase, time_s))
        last.samples += 1
        last.confidence_sum += confidence

    def __str__(self) -> str:
        lines = ["   start       end  duration  confidence  phase"]
        end_s = 0.0
        for segment in self._segments:
            if segment.start_s > end_s:
                lines.append(_line(end_s, segment.start_s, "", "(no frames)"))
            end_s, confidence = segment.end_s, segment.confidence_sum / segment.samples
            lines.append(_line(segment.start_s, end_s, f"{confidence:.2f}", segment.phase))
        return "\n".join(lines)


def _line(start_s: float, end_s: float, confidence: str, phase: str) -> str:
    times = "  ".join(f"{clock(t):>8}" for t in (start_s, end_s, end_s - start_s))
    return f"{times}  {confidence:>10}  {phase}"
