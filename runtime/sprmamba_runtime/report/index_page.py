"""The page that lists an archive's cases."""

import os
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import quote

from sprmamba_runtime._util.times import clock
from sprmamba_runtime.report.markup import cells, page, phase_name, table, text
from sprmamba_runtime.report.ribbons import phase_colours, ribbon
from sprmamba_runtime.results.segments import Span, phase_durations
from sprmamba_runtime.results.summary import Model, Summary

_MOST_SPANS = 100  # in a ribbon, so that a page of thousands of cases still opens


@dataclass(frozen=True)
class Entry:
    case: str
    summary: Summary | None  # None if it has no results
    error: str | None = None
    results: str | None = None  # paths from the archive's folder
    report: str | None = None

    @property
    def status(self) -> str:
        if self.summary is None:
            return "failed"
        return "cut short" if self.summary.cut_short else "incomplete" if self.error else "done"

    @property
    def remarks(self) -> list[str]:
        return [*filter(None, [self.error]), *(self.summary.remarks if self.summary else [])]


def index_page(entries: Sequence[Entry], model: Model) -> str:
    colours = phase_colours(model.labels)
    head = ["Case", "Phases", "Length", *(phase_name(label, colours) for label in model.labels)]
    total_s = sum(entry.summary.duration_s for entry in entries if entry.summary)
    problems = sum(entry.status != "done" for entry in entries)
    body = (
        f'<p id="facts">Cases: {len(entries)} · with a problem: {problems} · '
        f"length: {clock(total_s)}</p>"
        '<p><input id="filter" type="search" aria-label="Filter" placeholder="Filter by name"> '
        '<label><input id="problems" type="checkbox"> Only problems</label></p>'
        + table(
            "cases",
            (f"<button>{cell}</button>" for cell in head),
            (_row(entry, model, colours) for entry in entries),
        )
    )
    return page("Archive", model, [], body, "index.js")


def _row(entry: Entry, model: Model, colours: dict[str, str]) -> str:
    name = text(entry.case)
    if entry.report:
        name = f'<a href="./{quote(os.fsencode(entry.report))}">{name}</a>'
    picture, lengths = "", "<td></td>" * (1 + len(model.labels))
    if summary := entry.summary:
        picture = ribbon(_coarse(summary), colours, summary.duration_s)
        totals = phase_durations(summary.segments, model.labels).values()
        lengths = "".join(
            f'<td data-seconds="{total_s:.10g}">{clock(total_s) if total_s else ""}</td>'
            for total_s in (summary.duration_s, *totals)
        )
    remarks = "".join(f'<p class="remark">{text(remark)}</p>' for remark in entry.remarks)
    return f'<tr data-status="{entry.status}">{cells(name, picture + remarks)}{lengths}</tr>'


def _coarse(summary: Summary) -> list[Span]:
    """The segments or, of too many, the phase in the middle of each of some equal steps."""
    spans = summary.spans
    if len(spans) <= _MOST_SPANS:
        return spans
    starts_s, step_s = [span[0] for span in spans], summary.duration_s / _MOST_SPANS
    coarse: list[Span] = []
    for i in range(_MOST_SPANS):
        start_s, middle_s = i * step_s, (i + 0.5) * step_s
        _, end_s, phase = spans[max(0, bisect_right(starts_s, middle_s) - 1)]
        if middle_s < end_s:
            if coarse and coarse[-1][1:] == (start_s, phase):
                start_s = coarse.pop()[0]
            coarse.append((start_s, (i + 1) * step_s, phase))
    return coarse
