"""Pages and ribbons, from the templates. Whatever is put into one is escaped."""

import hashlib
import math
import os
import re
from base64 import b64encode
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from importlib.resources import files
from itertools import pairwise
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from sprmamba_runtime import __version__
from sprmamba_runtime._util.files import printable
from sprmamba_runtime._util.times import clock
from sprmamba_runtime.report.colours import phase_colours
from sprmamba_runtime.report.playback import Part
from sprmamba_runtime.report.rereading import Thumbnails
from sprmamba_runtime.report.review import View, confidence_path, doubtful_stretches, gaps
from sprmamba_runtime.results.debounce import smoothing, steady_segments, unbroken_runs
from sprmamba_runtime.results.provenance import Provenance
from sprmamba_runtime.results.rows import Samples
from sprmamba_runtime.results.segments import Entry, Segment, Span, Summary, phase_durations
from sprmamba_runtime.scoring.agreement import spans_of
from sprmamba_runtime.scoring.summary import ScoredCase

_TICKS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400)
_MOST_SPANS = 100  # in a ribbon of the index, so that a page of thousands of cases still opens
_SCRIPTS = {"case": ("player.js", "case.js"), "index": ("index.js",)}


def words(label: str) -> list[str]:
    """The pieces between which a name such as CalotTriangle or cut_tomato may break."""
    return re.split(r"(?<=[a-z])(?=[A-Z])|(?<=[_/])(?=[^_/])", printable(label))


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
    base64=lambda data: b64encode(data).decode(),
    clock=clock,
    number="{:.10g}".format,
    total_s=lambda stretches: sum(stretch[1] - stretch[0] for stretch in stretches),
    url=lambda path: quote(os.fsencode(path)),
    words=words,
)


@dataclass(frozen=True)
class Attachments:
    """What a case's report has beyond the results."""

    parts: Sequence[Part] = ()  # none for features
    overlay_name: str | None = None  # of the file beside it, whether or not that has been made
    index_url: str | None = None
    truth: Sequence[Span] = ()
    thumbnails: Thumbnails = field(default_factory=dict)
    remarks: Sequence[str] = ()


def ribbon(spans: Iterable[Span], colours: dict[str, str], duration_s: float) -> str:
    """An <svg> element."""
    macros: Any = _TEMPLATES.get_template("parts.html").module
    return str(macros.ribbon(spans, colours, duration_s))


def ribbons_file(cases: Sequence[ScoredCase], names: Sequence[str], notes: Sequence[str]) -> str:
    """An SVG document with each case's truth above its prediction."""
    return _TEMPLATES.get_template("ribbons.svg").render(
        cases=cases, notes=notes, colours=phase_colours(names), spans_of=partial(spans_of, names)
    )


def index_page(entries: Sequence[Entry], provenance: Provenance, lead: int) -> str:
    return _page(
        "index",
        provenance,
        title="Archive",
        remarks=[],
        entries=entries,
        smoothing=smoothing(lead),
        steady=partial(steady_segments, lead=lead),
        coarse=_coarse,
    )


def case_page(
    title: str,
    provenance: Provenance,
    summary: Summary,
    samples: Samples,
    lead: int,
    attached: Attachments,
) -> str:
    duration_s = summary.duration_s
    step_s = next((s for s in _TICKS_S if duration_s / s <= 8), int(duration_s / 8))
    views = [
        View(summary, each, provenance.labels, attached.truth, attached.thumbnails)
        for each in sorted({lead, 1}, reverse=True)
    ]
    overlay = None
    if name := attached.overlay_name:
        overlay = {"name": printable(name), "url": f"./{quote(os.fsencode(name))}"}
    for_script = {
        "duration_s": duration_s,
        "colours": list(phase_colours(provenance.labels).items()),
        "views": [{"spans": view.spans, "wrong": view.disagreements} for view in views],
        "truth": attached.truth,
        "doubtful": doubtful_stretches(summary, samples),
        "unfamiliar": summary.unfamiliar,
        "parts": list(map(asdict, attached.parts)),
        "overlay": overlay,
    }
    return _page(
        "case",
        provenance,
        title=title,
        remarks=[*summary.remarks, *attached.remarks],
        summary=summary,
        samples=samples,
        views=views,
        gaps=gaps(summary.spans, duration_s),
        ticks_s=range(0, max(1, int(0.95 * duration_s)), step_s),
        confidence_path=confidence_path(summary, samples),
        parts=attached.parts,
        index_url=attached.index_url,
        truth=attached.truth,
        data=for_script,
    )


def _page(name: str, provenance: Provenance, **values: object) -> str:
    folder = files("sprmamba_runtime.report").joinpath("templates")
    sources = (folder.joinpath(script).read_text("utf-8") for script in _SCRIPTS[name])
    script = "\n".join(['"use strict";', *sources])
    return _TEMPLATES.get_template(f"{name}.html").render(
        name=name,
        provenance=provenance,
        colours=phase_colours(provenance.labels),
        script=Markup(script),
        script_hash=b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **values,
    )


def _coarse(segments: Sequence[Segment], duration_s: float) -> list[Span]:
    """The segments or, of too many, the phase in the middle of each of some equal steps.

    The steps stop at every gap.
    """
    if len(segments) <= _MOST_SPANS:
        return [segment.span for segment in segments]
    step_s = duration_s / _MOST_SPANS
    coarse: list[Span] = []
    for run in unbroken_runs(segments):
        starts_s = [segment.start_s for segment in run]
        steps = range(math.floor(run[0].start_s / step_s) + 1, math.ceil(run[-1].end_s / step_s))
        edges_s = [run[0].start_s, *(step * step_s for step in steps), run[-1].end_s]
        for start_s, end_s in pairwise(edges_s):
            phase = run[bisect_right(starts_s, (start_s + end_s) / 2) - 1].phase
            if coarse and coarse[-1][1:] == (start_s, phase):
                start_s = coarse.pop()[0]
            coarse.append((start_s, end_s, phase))
    return coarse
