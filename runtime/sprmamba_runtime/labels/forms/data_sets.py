"""The public data sets whose files are more than a plain table."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from sprmamba_runtime._util.text import read_lines
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.labels.forms.spans import Span, span_table
from sprmamba_runtime.labels.forms.tables import labelled_table, stated_fps
from sprmamba_runtime.labels.grid import Column, Grid
from sprmamba_runtime.labels.settings import LabelSettings
from sprmamba_runtime.labels.table import LabelTable
from sprmamba_runtime.labels.text import split_cells
from sprmamba_runtime.labels.track import MILLISECONDS, SECONDS

_NO_PHASE = -1  # in CholecT50
_MULTIBYPASS_MARKS = ("out_of_body", "severe_index")  # these are laid over the phases
CATARACT_1K_PHASES = "_annotations_phases.csv"
CATARACT_1K_VIDEO = "_video.csv"


def from_cholect50(content: Any, source: str) -> LabelTable | None:
    """Each frame has rows of 15 numbers, of which the last is the phase."""
    if not isinstance(content, dict) or not {"fps", "categories", "annotations"} <= content.keys():
        return None
    names = content["categories"]["phase"]
    fps = float(content["fps"])
    spans = [
        Span(int(frame) / fps, (int(frame) + 1) / fps, names[str(phase)])
        for frame, rows in content["annotations"].items()
        for phase in {int(row[14]) for row in rows} - {_NO_PHASE}
    ]
    scale = replace(SECONDS, name=f"frames at {fps:g} a second")
    table = span_table(source, "CholecT50 labels", scale, spans)
    return replace(table, stated_end=(max(map(int, content["annotations"])) + 1) / fps)


def from_multibypass(content: Any, source: str) -> LabelTable | None:
    tiers = ("phases", "steps")
    if not isinstance(content, dict) or not isinstance(content.get("phases"), list):
        return None
    spans = []
    for tier in tiers:
        rows = content.get(tier, [])
        own = [
            Span(row["start"] / 1000, row["end"] / 1000, row["label_name"], tier) for row in rows
        ]
        if tier == "phases":
            own = _without_overlaps(own)
        spans += own
    return span_table(source, "MultiBypass140 labels", MILLISECONDS, spans)


def _without_overlaps(spans: list[Span]) -> list[Span]:
    """Time that has only a mark, or two phases, gets no label."""
    edges = sorted({edge for span in spans for edge in (span.start, span.end)})
    index = {edge: i for i, edge in enumerate(edges)}
    changes: list[list[tuple[str, int]]] = [[] for _ in edges]
    for span in spans:
        if span.end < span.start:
            raise ValueError
        if span.word not in _MULTIBYPASS_MARKS:
            changes[index[span.start]].append((span.word, 1))
            changes[index[span.end]].append((span.word, -1))
    pieces = []
    current: Counter[str] = Counter()
    for start, end, own in zip(edges, edges[1:], changes, strict=False):
        for word, change in own:
            current[word] += change
        current = +current
        pieces.append(Span(start, end, min(current) if len(current) == 1 else "", "phases"))
    return pieces


def from_pitvis(grid: Grid, options: LabelSettings) -> LabelTable | None:
    times = grid.find("int_time")
    steps = grid.find("int_step")
    if not times or not steps:
        return None
    for row, cell in enumerate(steps.cells):
        if not re.fullmatch(r"(-1|\d+)([.,]0*)?", cell):
            raise grid.fault(row, f"{cell[:40]!r} is not the id of a step, or -1")
    words = ["" if cell.startswith("-") else re.sub("[.,].*", "", cell) for cell in steps.cells]
    roles = {"start": times, "phase": replace(steps, cells=words)}
    if videos := grid.find("int_video"):
        roles["case"] = replace(videos, cells=[f"video_{cell:0>2}" for cell in videos.cells])
    own = replace(grid, columns=list(roles.values()))
    table = labelled_table(own, options, roles, "seconds", blanks=True)
    return replace(table, form="PitVis labels")


def from_jigsaws(grid: Grid, options: LabelSettings) -> LabelTable | None:
    """First frame, last frame and gesture, without a header."""
    columns = [column for column in grid.columns if column.values]
    if grid.has_header or len(columns) != 3:
        return None
    numbers = columns[0].values | columns[1].values
    gestures = columns[2].values
    if not all(map(str.isdecimal, numbers)) or not all(re.fullmatch(r"G\d+", g) for g in gestures):
        return None
    table = labelled_table(grid, options, {})
    if table.scale.is_time:
        return table
    first_frame = int("0" not in numbers)
    return replace(table, form="JIGSAWS transcription", first_frame=first_frame)


def from_cataract_1k(grid: Grid, options: LabelSettings) -> LabelTable | None:
    """Its frames are exact where its seconds are rounded, and a second file has their rate."""
    path = Path(grid.source)
    beside = path.with_name(path.name.removesuffix(CATARACT_1K_PHASES) + CATARACT_1K_VIDEO)
    starts = grid.find("frame")
    ends = grid.find("endFrame")
    if not starts or not ends or not path.name.endswith(CATARACT_1K_PHASES) or not beside.is_file():
        return None
    header, *rows = split_cells(read_lines(beside, 1)[1], beside)
    cells = [
        cell.strip()
        for row in rows
        for name, cell in zip(header, row, strict=False)
        if name == "fps"
    ]
    fps = stated_fps(Column(0, "fps", cells))
    if fps is None:
        raise SprmError(f"{beside} does not give one frame rate under `fps`")
    table = labelled_table(grid, options, {"start": starts, "end": ends})
    scale = replace(table.scale, fps=fps)
    return replace(table, form="Cataract-1K labels", scale=scale, ends_included=True, first_frame=0)
