"""WebVTT subtitles and chapters."""

from collections.abc import Iterable
from html import escape

from sprmamba_runtime._util.times import timestamp
from sprmamba_runtime.results.provenance import Provenance
from sprmamba_runtime.results.segments import Segment, Summary


def subtitles(summary: Summary, provenance: Provenance) -> str:
    """A cue per segment, with the model's notices under the phase."""
    return _webvtt((segment, [segment.phase, *provenance.notices]) for segment in summary.segments)


def chapters(summary: Summary, provenance: Provenance) -> str:
    """A chapter per segment. The first title, which heads a player's menu, has the notices."""
    first, *others = summary.segments
    title = f"{first.phase} ({' '.join(provenance.notices)})" if provenance.notices else first.phase
    return _webvtt([(first, [title]), *((segment, [segment.phase]) for segment in others)])


def _webvtt(cues: Iterable[tuple[Segment, list[str]]]) -> str:
    blocks = ["WEBVTT"]
    for number, (segment, lines) in enumerate(cues, 1):
        timing = f"{timestamp(segment.start_s)} --> {timestamp(segment.end_s)}"
        blocks.append("\n".join([str(number), timing, *(escape(line, False) for line in lines)]))
    return "\n\n".join(blocks) + "\n"
