"""Excel workbooks. Each sheet is a table, of a case or of a tier."""

import datetime
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from sprmamba_runtime._util.times import timestamp
from sprmamba_runtime.errors import SprmError, listed
from sprmamba_runtime.labels.columns import named_roles
from sprmamba_runtime.labels.forms.containers import check_archive_of_xml
from sprmamba_runtime.labels.forms.grids import read_grid, word_a_line
from sprmamba_runtime.labels.grid import MOST_CELLS, Grid, Row, find_grid
from sprmamba_runtime.labels.headings import TIME_ROLES
from sprmamba_runtime.labels.settings import LabelSettings
from sprmamba_runtime.labels.table import named_tiers, phase_tiers
from sprmamba_runtime.labels.text import count_headings
from sprmamba_runtime.labels.track import Track

MOST_ROWS = 1 << 20  # Excel's own limit

Sheet = dict[int, Row]  # the rows that hold something, by their numbers


def read_workbook(path: Path, options: LabelSettings) -> dict[str, Track]:
    sheets = _sheets(path)
    if not sheets:
        raise SprmError(f"{path} is empty")
    if named := named_tiers(list(sheets), options):
        sheets = {named[0]: sheets[named[0]]}
        options = replace(options, tier=None)
    grids = {name: _grid(f"{path}, sheet {name}", sheet, options) for name, sheet in sheets.items()}
    # A sheet without times is a legend or notes, unless they all are like that.
    names = [name for name, grid in grids.items() if grid and _has_times(grid, options)]
    names = names or list(sheets)
    names = phase_tiers(names) or names
    tracks: dict[str, Track] = {}
    for name in names:
        if grid := grids[name]:
            own = read_grid(grid, options)
        else:
            rows = sheets[name]
            own = {"": word_a_line(f"{path}, sheet {name}", list(rows), list(rows.values()))}
        for case, track in own.items():
            case = case or (name if len(names) > 1 else "")
            if case in tracks:
                raise SprmError(f"{path} has {case} in several of {listed(names)}; pass --tier")
            form = f"sheet {name}, {track.form}" if len(names) == 1 else track.form
            applied = track.applied | ({"tier"} if named else set())
            tracks[case] = replace(track, form=form, applied=applied)
    return tracks


def _grid(source: str, sheet: Sheet, options: LabelSettings) -> Grid | None:
    width = max(map(len, sheet.values()))
    rows = {line: row for line, row in sheet.items() if not row[0].startswith("# ")}
    comments = [row for line, row in sheet.items() if line not in rows]
    commented = [[row[0].rpartition("=")[2].lstrip("# "), *row[1:]] for row in comments]
    commented = [row for row in commented if count_headings(row) > 1]
    if width * len(sheet) > MOST_CELLS:
        raise SprmError(f"{source} has over {MOST_CELLS} cells, the limit")
    return find_grid(source, list(rows), list(rows.values()), options, commented) if rows else None


def _has_times(grid: Grid, options: LabelSettings) -> bool:
    numeric = [column for column in grid.columns if column.is_numeric]
    headed = any(column.heading.role in TIME_ROLES for column in numeric)
    return headed or len(numeric) > 1 or bool(named_roles(grid, options))


def _sheets(path: Path) -> dict[str, Sheet]:
    """The visible ones that hold something."""
    import openpyxl

    check_archive_of_xml(path)
    sheets = {}
    try:
        with warnings.catch_warnings(), path.open("rb") as file:
            warnings.simplefilter("ignore")  # about styles and extensions that it leaves out
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            for sheet in book.worksheets:
                if sheet.sheet_state == "visible":
                    sheet.reset_dimensions()  # which some programs state wrongly
                    sheets[sheet.title] = _rows(sheet.iter_rows(values_only=True), path)
    except SprmError:
        raise
    except Exception as error:  # openpyxl passes on whatever a damaged part makes it raise
        raise SprmError(f"{path} is damaged, or is not an Excel workbook") from error
    return {name: rows for name, rows in sheets.items() if rows}


def _rows(rows: Iterable[Sequence[object]], path: Path) -> Sheet:
    sheet = {}
    cells = 0
    for line, values in enumerate(rows, 1):
        cells += len(values)
        if line > MOST_ROWS or cells > MOST_CELLS:
            raise SprmError(f"{path} is over the limit of {MOST_ROWS} rows or {MOST_CELLS} cells")
        row = [_text(value) for value in values]
        while row and not row[-1]:
            row.pop()
        if row:
            sheet[line] = row
    return sheet


def _text(value: object) -> str:
    """A time is written in full, however the sheet shows it."""
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if isinstance(value, datetime.timedelta):
        return timestamp(value.total_seconds())
    if isinstance(value, float):
        return f"{value:.15g}"
    return "" if value is None else str(value).strip()
