"""A column of times, and its unit."""

import re
from dataclasses import dataclass, replace

import numpy as np

from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.labels.grid import Column, Grid
from sprmamba_runtime.labels.settings import LabelSettings, TimeUnit
from sprmamba_runtime.labels.track import FRAMES, MILLISECONDS, SECONDS, TICKS, Numbers, Scale

_SCALES = {
    "hours": Scale("seconds", "hours", tick=3600),
    "minutes": Scale("seconds", "minutes", tick=60),
    "seconds": SECONDS,
    "milliseconds": MILLISECONDS,
    "frames": FRAMES,
}
_GIVEN = {
    TimeUnit.min: "minutes",
    TimeUnit.s: "seconds",
    TimeUnit.ms: "milliseconds",
    TimeUnit.frames: "frames",
}
_CLOCK = re.compile(r"(?:0 days )?(?:(\d{1,6}):)?(\d{1,6}):([0-5]?\d(?:[.,]\d+)?)")
_TIMECODE = re.compile(r"(\d{1,6})[:;]([0-5]\d)[:;]([0-5]\d)[:;](\d{1,3})")
_SPELT = re.compile(r"(?:([\d.]+)\s*h\s*)?(?:([\d.]+)\s*m(?:in)?\s*)?(?:([\d.]+)\s*s(?:ec)?)?")
_PICTURE = re.compile(r"(?<!\d)(\d{1,12})\.(?i:jpe?g|png|bmp|tiff?)$")
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True, eq=False)
class Times:
    column: Column
    values: Numbers  # in the scale's unit
    scale: Scale
    is_clock: bool = False  # written with colons, so that its unit says nothing of bare numbers


def is_picture(cell: str) -> bool:
    return bool(_PICTURE.search(cell))


def read_times(grid: Grid, column: Column, options: LabelSettings, unit: str = "") -> Times:
    """`unit` is the column's, if something other than its heading says so."""
    written = next((cell for cell in column.cells if cell.strip("0.,")), "")
    if is_picture(written):
        numbers = [found[1] if (found := _PICTURE.search(c)) else c for c in column.cells]
        return Times(column, _numbers(grid, numbers), FRAMES)
    given = _GIVEN[options.time_unit] if options.time_unit else unit
    if any(":" in cell for cell in column.cells):
        return _clock_times(grid, column, given)
    if _is_spelt(written):
        seconds = [_spelt(grid, row, cell) for row, cell in enumerate(column.cells)]
        return Times(column, np.array(seconds), SECONDS, is_clock=True)
    values = _numbers(grid, column.cells)
    scale = _SCALES[given] if given else _scale(grid, column, values, options)
    if scale.unit == "frames" and (values % 1).any():
        row = int(np.argmax(values % 1 > 0))
        raise grid.fault(row, f"{values[row]:g} is not a frame number")
    return Times(column, np.round(values * scale.tick, 6), scale)


def _scale(grid: Grid, column: Column, values: Numbers, options: LabelSettings) -> Scale:
    heading = column.heading
    units = ("seconds",) if heading.units == ("seconds", "milliseconds") else heading.units
    is_named = any(
        name in (column.title, str(column.number)) for name in options.named_columns().values()
    )
    if len(units) == 1 and units[0] in _SCALES and not heading.unknown:
        return _SCALES[units[0]]
    if len(units) == 1 and units[0] in _SCALES and is_named:
        return replace(_SCALES[units[0]], stated=False)
    if units or (heading.unknown and not is_named):
        raise SprmError(
            f"{grid.source}: the unit of the column {column.name!r} is not clear; pass "
            f"{options.unit_flag} s, ms, min or frames"
        )
    if heading.says_time or (values % 1).any():
        return replace(SECONDS, stated=False)
    return TICKS


def _numbers(grid: Grid, cells: list[str]) -> Numbers:
    try:
        values = np.array(cells, np.float64)
    except ValueError:
        _check_commas(grid, cells)
        values = np.array([_number(cell) for cell in cells])
    wrong = ~((values >= 0) & (values < 1e12))
    if wrong.any():
        row = int(np.argmax(wrong))
        raise _not_a_time(grid, row, cells[row])
    return values


def _number(cell: str) -> float:
    try:
        return float(re.sub(r"(?<=\d)[\s'](?=\d{3}\b)", "", cell).replace(",", "."))
    except ValueError:
        return np.nan


def _check_commas(grid: Grid, cells: list[str]) -> None:
    """1,500 has a decimal comma only if some other number, such as 0,500, can have no other."""
    unclear = [row for row, cell in enumerate(cells) if _THOUSANDS.fullmatch(cell)]
    every = (cell for column in grid.columns for cell in column.cells)
    if unclear and not any(re.fullmatch(r"0,\d+|\d+,(\d\d?|\d{4,})", cell) for cell in every):
        cell = cells[unclear[0]]
        cause = f"the comma in {cell!r} may mark thousands or decimals; write it without"
        raise grid.fault(unclear[0], cause)


def _not_a_time(grid: Grid, row: int, cell: str) -> SprmError:
    cause = f"{cell[:40]!r} is not a frame number, or a time since the video's start"
    return grid.fault(row, f"{cause} such as 75.5 or 0:01:15")


def _is_spelt(cell: str) -> bool:
    return bool(cell and _SPELT.fullmatch(cell))


def _spelt(grid: Grid, row: int, cell: str) -> float:
    """Such as 1h 5min."""
    found = _SPELT.fullmatch("0s" if cell == "0" else cell or "?")
    parts = [_number(part) for part in found.groups("0")] if found else [np.nan] * 3
    seconds = 3600 * parts[0] + 60 * parts[1] + parts[2]
    if not seconds < 1e12:
        raise _not_a_time(grid, row, cell)
    return seconds


def _clock_times(grid: Grid, column: Column, given: str) -> Times:
    units = column.heading.units
    cells = column.cells
    if {"minutes", "frames"} <= set(units) and "hours" not in units:  # mm:ss:ff
        cells = [f"0:{cell}" for cell in cells]
    if _TIMECODE.fullmatch(cells[-1]):
        return _timecodes(grid, column, cells)
    values = np.zeros(len(cells))
    has_hours = False
    for row, cell in enumerate(cells):
        if clock := _CLOCK.fullmatch(cell):
            hours, minutes, seconds = clock.groups("0")
            values[row] = 3600 * int(hours) + 60 * int(minutes) + float(seconds.replace(",", "."))
            has_hours |= clock[1] is not None
        elif _number(cell) > 0:
            raise grid.fault(row, "write this time as h:mm:ss, like the others")
        elif _number(cell) != 0:
            raise _not_a_time(grid, row, cell)
    if has_hours:
        return Times(column, values, Scale("seconds", "h:mm:ss"), is_clock=True)
    says_hours = "hours" in units and "seconds" not in units
    if says_hours if not given else given == "minutes" and "seconds" not in units:
        return Times(column, 60 * values, Scale("seconds", "h:mm", tick=60), is_clock=True)
    stated = bool(given) or ("seconds" in units and "hours" not in units)
    return Times(column, values, Scale("seconds", "m:ss", stated), is_clock=True)


def _timecodes(grid: Grid, column: Column, cells: list[str]) -> Times:
    values = np.zeros(len(cells))
    for row, cell in enumerate(cells):
        if not (found := _TIMECODE.fullmatch(cell)):
            raise grid.fault(row, "write this time as hh:mm:ss:ff, like the others")
        hours, minutes, seconds, frames = map(int, found.groups())
        values[row] = 3600 * hours + 60 * minutes + seconds + frames / 1000
    if re.search(r":\d{3}$", cells[0]):  # thousandths, not frames
        return Times(column, values, Scale("seconds", "h:mm:ss"), is_clock=True)
    units = column.heading.units
    scale = Scale(
        "timecode",
        "hh:mm:ss:ff",
        fps=25 if "pal" in units else 30000 / 1001 if "ntsc" in units else None,
        drop_frame=";" in cells[-1] or "ntsc" in units,  # ELAN's NTSC drops frames
    )
    return Times(column, values, scale, is_clock=True)
