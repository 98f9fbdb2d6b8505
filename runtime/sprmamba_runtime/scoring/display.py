"""Scores for people: the tables, and the ribbons of truth against prediction."""

from collections.abc import Sequence
from html import escape
from typing import Any

from sprmamba_runtime.labels.clock import UNLABELLED
from sprmamba_runtime.ribbons import phase_colours, ribbon
from sprmamba_runtime.scoring.metrics import RELAXED_S, Segments
from sprmamba_runtime.scoring.summary import Case
from sprmamba_runtime.times import clock

_FRAME_SCORES = ("accuracy", "precision", "recall", "jaccard")
_SCORES = (*_FRAME_SCORES, "edit", "f1@10", "f1@25", "f1@50")


def table(rows: Sequence[Sequence[object]]) -> str:
    """The first column to the left, the others to the right. None is a dash."""
    cells = [
        [
            "-" if cell is None else f"{cell:.2f}" if isinstance(cell, float) else str(cell)
            for cell in row
        ]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
        for first, *rest in cells
    )


def report(record: dict[str, Any]) -> str:
    videos = f"{len(record['videos'])} video" + "s" * (len(record["videos"]) > 1)
    heading = f"{videos}, {record['seconds']} seconds. Protocol: "
    notes = [f"{heading}{record['protocol']}."]
    if record["background"]:
        notes.append(f"Edit and F1 leave out {record['background']}.")
    if count := record["seconds_without_truth"]:
        notes.append(f"{count} more seconds have no truth, and are not scored.")
    if count := record["seconds_without_prediction"]:
        notes.append(f"{count} seconds have no prediction, and count as wrong.")
    scores = [(s, *record[s].values(), record["pooled"].get(s, "")) for s in _SCORES]
    parts = ["\n".join(notes), table([("%", "mean", "sd", "pooled"), *scores])]
    if relaxed := record.get("relaxed"):
        rows = [(name, *relaxed[name].values()) for name in _FRAME_SCORES]
        parts.append(table([(f"relaxed by {RELAXED_S} s, %", "mean", "sd"), *rows]))
    switches, transitions = record["switches"], record["transitions"]
    parts.append(
        f"Switches: {switches['predicted']}, where the truth has {switches['true']}; "
        f"{switches['false_per_hour']:.1f} false ones an hour.\n"
        f"Transitions: {transitions['found']} found, {transitions['missed']} missed."
    )
    if transitions["found"]:
        parts[-1] += (
            f" Median delay {transitions['median_delay_s']:+.1f} s, "
            f"mean distance {transitions['mean_distance_s']:.1f} s."
        )
    phases = [
        (f"{i:>2} {name}", *row.values()) for i, (name, row) in enumerate(record["phases"].items())
    ]
    parts.append(table([("pooled by phase", "seconds", *_FRAME_SCORES[1:]), *phases]))
    counts = [(f"{i:>2}", *row) for i, row in enumerate(record["confusion"])]
    parts.append(table([("truth \\ predicted", *range(len(counts))), *counts]))
    return "\n\n".join(parts)


def ribbons(cases: Sequence[Case], names: Sequence[str], record: dict[str, Any]) -> str:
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
