"""Finding the header and the columns among rows of cells."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from sprmamba_runtime.errors import SprmError, fault
from sprmamba_runtime.labels.headings import Heading, read_heading
from sprmamba_runtime.labels.settings import LabelSettings
from sprmamba_runtime.labels.text import SAMPLE, count_headings, plain, spread

MOST_COLUMNS = 2048
MOST_CELLS = 100_000_000
_NUMBER = re.compile(
    r"[-+]?\d[\d:;.,'\s]*(?:[eE][-+]?\d+)?|0 days [\d:.]+"
    r"|(?:\d[\d.]*\s*(?:h|min|m|sec|s)\s*){1,3}"  # 1h 5min
    r"|.*\d\.(?i:jpe?g|png|bmp|tiff?)"  # a numbered picture
)

Row = list[str]


@dataclass(frozen=True, eq=False)
class Column:
    number: int  # from 1
    title: str
    cells: list[str]

    @property
    def name(self) -> str:
        return self.title or f"column {self.number}"

    @property
    def heading(self) -> Heading:
        return read_heading(self.title)

    @cached_property
    def is_numeric(self) -> bool:
        """Whether most of its cells, apart from empty ones, are numbers or times."""
        filled = [cell for cell in self.cells if cell]
        sample = filled[spread(len(filled))]
        return 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in sample) >= max(1, len(sample))

    @cached_property
    def values(self) -> set[str]:
        return set(self.cells) - {""}


@dataclass(frozen=True, eq=False)
class Grid:
    source: str
    lines: list[int]
    columns: list[Column]
    above: list[Row]  # the titles before the header
    comments: Sequence[str] = ()  # the lines at its top that start with #

    @property
    def has_header(self) -> bool:
        return any(column.title for column in self.columns)

    def find(self, *names: str) -> Column | None:
        """The column under the first of these headings that the table has."""
        for name in names:
            found = [column for column in self.columns if column.title == name]
            found = found or [c for c in self.columns if plain(c.title) == plain(name)]
            if len(found) > 1:
                raise SprmError(f"{self.source} has two columns called {name!r}; keep one")
            if found:
                return found[0]
        return None

    def take(self, rows: Sequence[int]) -> "Grid":
        columns = [replace(c, cells=[c.cells[row] for row in rows]) for c in self.columns]
        return replace(self, lines=[self.lines[row] for row in rows], columns=columns)

    def fault(self, row: int, cause: str) -> SprmError:
        return fault(self.source, self.lines[row], cause)


def find_grid(
    source: str,
    lines: list[int],
    rows: list[Row],
    options: LabelSettings,
    commented: Sequence[Row] = (),
) -> Grid | None:
    """None if the rows are no table, but a word a line. The header may be a `commented` row."""
    sample = rows[spread(len(rows))]
    shapes = Counter(_numeric(row) for row in sample if _filled(row) > 1)
    if 2 * shapes.total() < len(sample):
        return None
    numeric = next((shape for shape, _ in shapes.most_common() if shape), None)
    first = next(i for i, row in enumerate(rows) if _numeric(row) >= numeric) if numeric else 0
    named = set(options.named_columns().values())
    at = _header_row(rows, first, named)
    if at is not None:
        header = rows[at]
        body = [i for i in range(at + 1, len(rows)) if rows[i] != header]  # as in joined files
        above = rows[:at]
    elif numeric:
        for line, row in zip(lines, rows[:first], strict=False):
            if _filled(row) > 1 and _numeric(row):
                raise fault(source, line, "this row has a phase, but not the numbers of the others")
        widths = range(_filled(rows[first]), len(rows[first]) + 1)
        header = next((row for row in reversed(commented) if len(row) in widths), [])
        body = list(range(first, len(rows)))
        above = rows[:first]
    else:
        return None
    if not body:
        raise SprmError(f"{source} has a header and no rows")
    columns = _columns(source, header, [rows[i] for i in body])
    return Grid(source, [lines[i] for i in body], columns, above)


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _numeric(row: Row) -> frozenset[int]:
    return frozenset(i for i, cell in enumerate(row) if _NUMBER.fullmatch(cell.strip()))


def _known(row: Row, named: set[str]) -> int:
    """How many of the cells are headings of times or phases, or are named by --columns."""
    if _filled(row) < 2:
        return 0
    cells = {cell.strip() for cell in row[:MOST_COLUMNS] if not _NUMBER.fullmatch(cell.strip())}
    return count_headings(cells, named)


def _header_row(rows: list[Row], first: int, named: set[str]) -> int | None:
    """`first` is the first row that has the usual numbers, or 0 if rows have none."""
    scores = {}
    for at, row in enumerate(rows[:SAMPLE]):
        known = _known(row, named)
        numbers = len(_numeric(row))
        is_full = _filled(row) >= max(2, _filled(rows[first]))
        if at < first and (known > numbers or (is_full and not numbers) or known > 1):
            scores[at] = (known, _filled(row), at)
        elif known > 1 and not numbers and at <= first + 10:  # under a title such as "Case;7"
            scores[at] = (known, _filled(row), -at)
        elif not at and not numbers and known and _is_once(row, rows):
            scores[at] = (known, _filled(row), at)
    return max(scores, key=lambda at: scores[at], default=None)


def _is_once(header: Row, rows: list[Row]) -> bool:
    """Whether it is no phase with a comma in its name."""
    return header not in rows[1:SAMPLE] and _filled(rows[min(1, len(rows) - 1)]) > 1


def _columns(source: str, header: Row, data: list[Row]) -> list[Column]:
    width = max(len(header), max(map(len, data)))
    if width > MOST_COLUMNS or width * len(data) > MOST_CELLS:
        raise SprmError(
            f"{source} has {width} columns of {len(data)} rows; the limits are {MOST_COLUMNS} "
            f"columns and {MOST_CELLS} cells"
        )
    return [
        Column(
            i + 1,
            header[i].strip() if i < len(header) else "",
            [row[i].strip() if i < len(row) else "" for row in data],
        )
        for i in range(width)
    ]
