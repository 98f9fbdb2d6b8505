"""Pages and ribbons, from the templates. Whatever is put into one is escaped."""

import hashlib
import os
from base64 import b64encode
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from importlib.resources import files
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from sprmamba_runtime import __version__
from sprmamba_runtime._util.files import printable
from sprmamba_runtime._util.times import clock
from sprmamba_runtime.labels.clock import UNLABELLED, Indices
from sprmamba_runtime.report.colours import phase_colours
from sprmamba_runtime.results.provenance import Provenance
from sprmamba_runtime.results.rows import Samples
from sprmamba_runtime.results.segments import Entry, Span, Summary, phase_durations
from sprmamba_runtime.scoring.metrics import Segments
from sprmamba_runtime.scoring.summary import ScoredCase

_TICKS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400)
_CONFIDENCE_COLUMNS = 1000
_MOST_SPANS = 100  # in a ribbon of the index, so that a page of thousands of cases still opens

_TEMPLATES = Environment(
    loader=PackageLoader("sprmamba_runtime.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: printable(value) if type(value) is str else value,
)
_TEMPLATES.globals.update(version=__version__, phase_durations=phase_durations)
_TEMPLATES.filters.update(
    clock=clock, number="{:.10g}".format, url=lambda path: quote(os.fsencode(path))
)


def ribbon(spans: Iterable[Span], colours: dict[str, str], duration_s: float) -> str:
    """An <svg> element."""
    macros: Any = _TEMPLATES.get_template("parts.html").module
    return str(macros.ribbon(spans, colours, duration_s))


def ribbons_file(cases: Sequence[ScoredCase], names: Sequence[str], notes: Sequence[str]) -> str:
    """An SVG document with each case's truth above its prediction."""
    return _TEMPLATES.get_template("ribbons.svg").render(
        cases=cases, notes=notes, colours=phase_colours(names), spans_of=partial(_spans, names)
    )


def index_page(entries: Sequence[Entry], provenance: Provenance) -> str:
    return _page("index", provenance, title="Archive", remarks=[], entries=entries, coarse=_coarse)


def case_page(
    title: str,
    provenance: Provenance,
    summary: Summary,
    samples: Samples,
    video_urls: Sequence[str] = (),  # one for each of the case's files; none for features
    thumbnails: Sequence[bytes] = (),  # JPEG files, one for each segment
    scored: ScoredCase | None = None,
) -> str:
    duration_s = summary.duration_s
    step_s = next((s for s in _TICKS_S if duration_s / s <= 8), int(duration_s / 8))
    urls: Sequence[str | None] = video_urls or (None,)
    parts = zip(urls, summary.starts_s, strict=False)
    return _page(
        "case",
        provenance,
        title=title,
        remarks=summary.remarks,
        summary=summary,
        samples=samples,
        counts=Counter(segment.phase for segment in summary.segments),
        ticks_s=range(0, max(1, int(0.95 * duration_s)), step_s),
        confidence_path=_confidence_path(summary, samples),
        parts=[{"url": url, "start": start_s} for url, start_s in parts],
        thumbnails=[b64encode(jpeg).decode() for jpeg in thumbnails],
        truth=_spans(provenance.labels, scored.truth) if scored else [],
        accuracy=scored and scored.accuracy(len(provenance.labels)),
    )


def _page(name: str, provenance: Provenance, **values: object) -> str:
    script = files("sprmamba_runtime.report").joinpath(f"templates/{name}.js").read_text("utf-8")
    return _TEMPLATES.get_template(f"{name}.html").render(
        provenance=provenance,
        colours=phase_colours(provenance.labels),
        script=Markup(script),
        script_hash=b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **values,
    )


def _spans(names: Sequence[str], indices: Indices) -> list[Span]:
    runs = zip(*(column.tolist() for column in Segments.of(indices)), strict=True)
    return [(start, end, names[i]) for start, end, i in runs if i != UNLABELLED]


def _confidence_path(summary: Summary, samples: Samples) -> str:
    """Steps from 0 to 1. Where samples share a column, it shows the least sure."""
    times_s = samples.times_s
    narrowest_s = summary.duration_s / _CONFIDENCE_COLUMNS
    path = []
    for segment in summary.segments:
        first = bisect_left(times_s, segment.start_s - 1e-3)
        stop = bisect_left(times_s, segment.end_s - 1e-3)
        path.append(f"M{segment.start_s:.10g} 1")
        while first < stop:
            after = bisect_left(times_s, times_s[first] + narrowest_s, first + 1, stop)
            end_s = times_s[after] if after < stop else segment.end_s
            path.append(f"V{1 - min(samples.confidences[first:after]):.3f}H{end_s:.10g}")
            first = after
        path.append("V1Z")
    return "".join(path)


def _coarse(summary: Summary) -> list[Span]:
    """The segments or, of too many, the phase in the middle of each of some equal steps."""
    spans = summary.spans
    if len(spans) <= _MOST_SPANS:
        return spans
    starts_s = [span[0] for span in spans]
    step_s = summary.duration_s / _MOST_SPANS
    coarse: list[Span] = []
    for i in range(_MOST_SPANS):
        start_s = i * step_s
        middle_s = (i + 0.5) * step_s
        _, end_s, phase = spans[max(0, bisect_right(starts_s, middle_s) - 1)]
        if middle_s < end_s:
            if coarse and coarse[-1][1:] == (start_s, phase):
                start_s = coarse.pop()[0]
            coarse.append((start_s, (i + 1) * step_s, phase))
    return coarse
