"""BORIS's exports of tabular and of aggregated events."""

from dataclasses import replace

import numpy as np

from sprmamba_runtime.labels.forms.tables import labelled_table
from sprmamba_runtime.labels.grid import Column, Grid
from sprmamba_runtime.labels.settings import LabelSettings
from sprmamba_runtime.labels.table import TIER_JOIN, LabelTable
from sprmamba_runtime.labels.text import file_name, plain
from sprmamba_runtime.labels.times import read_times
from sprmamba_runtime.labels.track import Numbers

_OFFSET = "Time offset (s)"  # which BORIS adds to the video's time


def from_grid(grid: Grid, options: LabelSettings) -> LabelTable | None:
    behaviours = grid.find("Behavior")
    kinds = grid.find("Status", "Behavior type")
    times = grid.find("Start (s)", "Time")
    if not behaviours or not kinds or not times:
        return None
    states = [row for row, kind in enumerate(kinds.cells) if kind.casefold() != "point"]
    # Point events last no time. If there are no others, they mark the changes of phase.
    rows = states or list(range(len(grid.lines)))
    starts = read_times(grid, times, LabelSettings(), "seconds").values - _offsets(grid)
    given = {
        "phase": behaviours,
        "start": _column(starts),
        "case": Column(0, "case", _cases(grid)),
        "tier": Column(0, "tier", _tiers(grid, rows)),
    }
    if states and (stops := grid.find("Stop (s)")):
        ends = read_times(grid, stops, LabelSettings(), "seconds").values - _offsets(grid)
        given["end"] = _column(ends)
    elif states:
        given["edge"] = kinds
    own = replace(grid, columns=list(given.values())).take(rows)
    roles = dict(zip(given, own.columns, strict=True))
    table = labelled_table(own, replace(options, time_unit=None), roles, "seconds")
    return replace(table, form="BORIS export", ends_included=False, tiers_may_join=True)


def _column(seconds: Numbers) -> Column:
    return Column(0, "seconds", [f"{value:.6f}" for value in seconds.tolist()])


def _stated_above(grid: Grid, name: str) -> list[str]:
    """Older tabular exports describe the observation above the header."""
    return [row[1].strip() for row in grid.above if len(row) > 1 and plain(row[0]) == plain(name)]


def _offsets(grid: Grid) -> Numbers:
    column = grid.find(_OFFSET)
    cells = column.cells if column else _stated_above(grid, _OFFSET)[:1] or ["0"]
    try:
        return np.array([cell.replace(",", ".") or "0" for cell in cells], np.float64)
    except ValueError:
        raise grid.fault(0, "the time offset is not a number") from None


def _observations(grid: Grid) -> list[str]:
    column = grid.find("Observation id")
    names = _stated_above(grid, "Observation id")[:1] or [""]
    return column.cells if column else names * len(grid.lines)


def _cases(grid: Grid) -> list[str]:
    """The video of each row's observation, or the observation's own name if it has several."""
    observations = _observations(grid)
    media = grid.find("Media file name", "Media file path", "Media file")
    videos: dict[str, set[str]] = {name: set() for name in observations}
    for name, path in zip(observations, media.cells if media else (), strict=False):
        if path not in ("", "NA", "Not found"):
            videos[name].add(file_name(path))
    names = {name: min(own) if len(own) == 1 else name for name, own in videos.items()}
    return [names[name] or file_name(grid.source) for name in observations]


def _tiers(grid: Grid, rows: list[int]) -> list[str]:
    """The category; and the subject and the observation, where a case has several."""
    category = grid.find("Behavioral category")
    subject = grid.find("Subject")
    parts = [category.cells] if category else []
    cases = _cases(grid)
    for cells in (subject.cells if subject else None, _observations(grid)):
        if cells and len({(cases[r], cells[r]) for r in rows}) > len({cases[r] for r in rows}):
            parts.append(cells)
    return [
        TIER_JOIN.join(filter(None, (part[row] for part in parts))) or "no category"
        for row in range(len(grid.lines))
    ]
