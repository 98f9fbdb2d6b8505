"""WebVTT subtitles and chapters."""

from collections.abc import Iterable
from html import escape

from sprmamba_runtime._util.times import timestamp
from sprmamba_runtime.results.debounce import smoothing, steady_segments
from sprmamba_runtime.results.provenance import Provenance
from sprmamba_runtime.results.segments import Segment, Summary


def subtitles(summary: Summary, provenance: Provenance, lead: int) -> str:
    """A cue per steady segment, with the model's notices under the phase."""
    segments = steady_segments(summary.segments, lead)
    return _webvtt([(segment, [segment.phase, *provenance.notices]) for segment in segments], lead)


def chapters(summary: Summary, provenance: Provenance, lead: int) -> str:
    """A chapter per steady segment. The first, which heads a player's menu, has the notices."""
    first, *others = steady_segments(summary.segments, lead)
    title = f"{first.phase} ({' '.join(provenance.notices)})" if provenance.notices else first.phase
    return _webvtt([(first, [title]), *((segment, [segment.phase]) for segment in others)], lead)


def _webvtt(cues: Iterable[tuple[Segment, list[str]]], lead: int) -> str:
    blocks = ["WEBVTT", f"NOTE {smoothing(lead)}"]
    for number, (segment, lines) in enumerate(cues, 1):
        timing = f"{timestamp(segment.start_s)} --> {timestamp(segment.end_s)}"
        blocks.append("\n".join([str(number), timing, *(escape(line, False) for line in lines)]))
    return "\n\n".join(blocks) + "\n"
