"""The report of one case: a single HTML file."""

import json
from base64 import b64encode
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from sprmamba_runtime._util.times import clock
from sprmamba_runtime.report.markup import cells, page, phase_name, table, text
from sprmamba_runtime.report.ribbons import phase_colours, ribbon
from sprmamba_runtime.report.truth import Truth
from sprmamba_runtime.results.segments import phase_durations
from sprmamba_runtime.results.summary import Model, Samples, Summary

_TICKS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400)
_CONFIDENCE_COLUMNS = 1000


@dataclass(frozen=True)
class CasePage:
    title: str
    model: Model
    summary: Summary
    samples: Samples
    video_urls: Sequence[str]  # one for each of the case's files; none for features
    thumbnails: Sequence[bytes] = ()  # JPEG files, one for each segment
    truth: Truth | None = None

    def html(self) -> str:
        colours = phase_colours(self.model.labels)
        body = (
            f'<p id="facts">{self._facts()}</p>{self._timeline(colours)}'
            f'<div class="columns"><section class="side">{self._player()}'
            f"<h2>Phases</h2>{self._durations(colours)}</section>"
            f"<section><h2>Segments</h2>{self._segments(colours)}</section></div>"
        )
        return page(self.title, self.model, self.summary.remarks, body, "case.js")

    def _facts(self) -> str:
        confidences, count = self.samples.confidences, len(self.summary.segments)
        facts = [
            clock(self.summary.duration_s),
            f"{count} segment{'s' * (count != 1)}",
            f"mean confidence {sum(confidences) / len(confidences):.2f}",
        ]
        if self.truth:
            facts.append(f"{self.truth.accuracy:.1%} of the samples agree with the truth")
        return " · ".join(facts)

    def _timeline(self, colours: dict[str, str]) -> str:
        duration_s = self.summary.duration_s
        lanes = {"Predicted": ribbon(self.summary.spans, colours, duration_s, id="predicted")}
        if self.truth:
            lanes["Truth"] = ribbon(self.truth.spans, colours, duration_s, id="truth")
        lanes["Confidence"] = self._confidence()
        step = next((s for s in _TICKS_S if duration_s / s <= 8), int(duration_s / 8))
        ticks = "".join(
            f'<span style="left:{t / duration_s:.3%}">{clock(t)}</span>'
            for t in range(0, max(1, int(0.95 * duration_s)), step)
        )
        names = "".join(f"<div>{name}</div>" for name in lanes)
        return (
            f'<div class="timeline"><div class="names">{names}</div>'
            f'<div id="lanes" data-duration="{duration_s}">{"".join(lanes.values())}'
            f'<div id="cursor" hidden></div><div class="axis">{ticks}</div></div></div>'
        )

    def _confidence(self) -> str:
        """Steps from 0 to 1. Where samples share a column, it shows the least sure."""
        duration_s, times_s = self.summary.duration_s, self.samples.times_s
        narrowest_s, path = duration_s / _CONFIDENCE_COLUMNS, []
        for segment in self.summary.segments:
            first, stop = (bisect_left(times_s, t - 1e-3) for t in (segment.start_s, segment.end_s))
            path.append(f"M{segment.start_s:.10g} 1")
            while first < stop:
                after = bisect_left(times_s, times_s[first] + narrowest_s, first + 1, stop)
                end_s = times_s[after] if after < stop else segment.end_s
                path.append(f"V{1 - min(self.samples.confidences[first:after]):.3f}H{end_s:.10g}")
                first = after
            path.append("V1Z")
        return (
            f'<svg id="confidence" viewBox="0 0 {duration_s:.10g} 1" preserveAspectRatio="none">'
            f'<title>Confidence, from 0 to 1</title><path d="{"".join(path)}"/></svg>'
        )

    def _player(self) -> str:
        urls: Sequence[str | None] = self.video_urls or (None,)
        parts = [
            {"url": url, "start": start_s}
            for url, start_s in zip(urls, self.summary.starts_s, strict=False)
        ]
        return (
            f'<video controls muted preload="auto" data-parts="{escape(json.dumps(parts))}">'
            '</video><p id="no-video" hidden>The video is not where it was, or this browser cannot '
            'play its format. <label>Open it from this computer: <input type="file"></label></p>'
        )

    def _durations(self, colours: dict[str, str]) -> str:
        segments = self.summary.segments
        totals = phase_durations(segments, list(colours))
        counts = Counter(segment.phase for segment in segments)
        true_totals = dict.fromkeys(colours, 0.0)
        for start_s, end_s, phase in self.truth.spans if self.truth else []:
            true_totals[phase] += end_s - start_s
        rows = []
        for label, total_s in totals.items():
            share = f"{total_s / sum(totals.values()):.0%}"
            row = cells(phase_name(label, colours), str(counts[label]), share, clock(total_s))
            rows.append(f"<tr>{row}{cells(clock(true_totals[label])) * bool(self.truth)}</tr>")
        head = ["Phase", "Segments", "Share", "Duration", *["In truth"] * bool(self.truth)]
        return table("durations", head, rows)

    def _segments(self, colours: dict[str, str]) -> str:
        rows = []
        for number, segment in enumerate(self.summary.segments):
            name = phase_name(segment.phase, colours)
            if number < len(self.thumbnails):
                source = f"data:image/jpeg;base64,{b64encode(self.thumbnails[number]).decode()}"
                name = f'<img src="{source}" alt="{text(segment.phase)}">{name}'
            row = cells(
                name,
                f"<button>{clock(segment.start_s)}</button>",
                clock(segment.duration_s),
                f"{segment.confidence:.2f}",
            )
            rows.append(f'<tr data-start="{segment.start_s}" data-end="{segment.end_s}">{row}</tr>')
        return table("segments", ["Phase", "Start", "Duration", "Confidence"], rows)
