"""The file of `sprm-eval --ribbons`: truth above prediction for each case."""

from collections.abc import Sequence
from html import escape
from typing import Any

from sprmamba_runtime._util.times import clock
from sprmamba_runtime.labels.clock import UNLABELLED
from sprmamba_runtime.report.ribbons import phase_colours, ribbon
from sprmamba_runtime.scoring.metrics import Segments
from sprmamba_runtime.scoring.summary import ScoredCase


def ribbons(cases: Sequence[ScoredCase], names: Sequence[str], record: dict[str, Any]) -> str:
    """An SVG document."""
    colours, parts, y = phase_colours(names), [], 10

    def text(x: int, y: int, words: str) -> None:
        parts.append(f'<text x="{x}" y="{y + 14}">{escape(words)}</text>')

    for i, name in enumerate(names):
        x, top = 90 + 300 * (i % 3), y + 22 * (i // 3)
        parts.append(f'<rect x="{x}" y="{top}" width="18" height="18" fill="{colours[name]}"/>')
        text(x + 24, top, name)
    y += 22 * ((len(names) + 2) // 3) + 12
    for case in cases:
        accuracy = record["videos"][case.name]["accuracy"]
        title = "".join(filter(str.isprintable, case.name))
        text(90, y, f"{title}, {clock(len(case.truth))}, accuracy {accuracy:.1f}%")
        for row, indices in (("truth", case.truth), ("prediction", case.predicted)):
            runs = zip(*(part.tolist() for part in Segments.of(indices)), strict=True)
            spans = [(start, end, names[i]) for start, end, i in runs if i != UNLABELLED]
            text(10, y := y + 22, row)
            parts.append(ribbon(spans, colours, len(indices), x=90, y=y, width=900, height=20))
        y += 34
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="1000" height="{y}" viewBox="0 0 1000 {y}" '
        'font-family="sans-serif" font-size="13"><rect width="100%" height="100%" fill="white"/>\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )
