"""Finding the header, the rows and the meaning of each column in a table of labels."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sprmamba_runtime.errors import SprmError, fault
from sprmamba_runtime.labels.text import plain
from sprmamba_runtime.labels.track import Numbers

_NUMBER = re.compile(r"[-+]?\d[\d:.,]*(?:[eE][-+]?\d+)?")
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]\d(?:\.\d+)?)")
_UNITS = r"(?:time|times|frames?|frameno|sec|secs|seconds?|s|ms|min|minutes?|h*m+s+)*"
# Of headers, by preference where a table has several that fit.
_ROLES = {
    "case": ["videoid|caseid|video|case|videoname|videofile|file|filename"],
    "end": [f"(?:end|stop|finish|to|last){_UNITS}", f"{_UNITS}(?:end|stop)"],
    "start": [
        f"(?:start|begin|from|first|onset){_UNITS}",
        f"{_UNITS}(?:start|begin)",
        "times|timestamp|timesec|timems|time|sec|secs|seconds?",
        "frames?|frameno|framenumber|frameid|frameindex|frameidx",
    ],
    "word": [
        "phase|phasename|label|labels|phases",
        "name|comment|class|action|step|activity|prediction|predicted|truth|groundtruth",
        "phaseid|labelid|classid|id",
    ],
}


def heading(cell: str) -> str:
    return re.sub(r"\W", "", plain(cell))


def role_of(cell: str) -> str | None:
    name = heading(cell)
    return next((r for r, forms in _ROLES.items() if re.fullmatch("|".join(forms), name)), None)


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]  # empty if there is none
    lines: list[int]
    columns: list[list[str]]
    roles: dict[str, int]  # "start" and "word", and maybe "end" and "case"

    def cells(self, role: str) -> list[str]:
        return self.columns[self.roles[role]]

    def title(self, role: str) -> str:
        return heading(self.header[self.roles[role]]) if self.header else ""

    def numbers(self, role: str) -> Numbers:
        """h:mm:ss and m:ss come out as seconds."""
        try:
            values = np.array(self.cells(role), np.float64)
        except ValueError:
            values = np.array([self._number(*row) for row in enumerate(self.cells(role))])
        for row in np.flatnonzero(~((values >= 0) & (values < 1e12)))[:1]:
            raise self._not_a_time(row, self.cells(role)[row])
        return values

    def _number(self, row: int, cell: str) -> float:
        if re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell):
            raise fault(
                self.path,
                self.lines[row],
                f"the comma in {cell!r} may mark thousands or decimals; write it without",
            )
        if clock := _CLOCK.fullmatch(cell := cell.replace(",", ".")):
            return 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3])
        try:
            return float(cell)
        except ValueError:
            raise self._not_a_time(row, cell) from None

    def _not_a_time(self, row: int, cell: str) -> SprmError:
        cause = f"{cell[:40]!r} is not a frame number, seconds or h:mm:ss"
        return fault(self.path, self.lines[row], cause)


def _numeric(row: list[str]) -> frozenset[int]:
    return frozenset(i for i, cell in enumerate(row) if _NUMBER.fullmatch(cell.strip()))


def find_table(path: Path, lines: list[int], rows: list[list[str]]) -> Table | None:
    """None if the rows hold no times: a word a line."""
    sample = rows[:: max(1, len(rows) // 200)]
    shapes = Counter(_numeric(row) for row in sample if sum(bool(c.strip()) for c in row) > 1)
    numeric = next((shape for shape, _ in shapes.most_common() if shape), None)
    if numeric is None or 2 * shapes.total() < len(sample):
        return None
    first = next(i for i, row in enumerate(rows) if _numeric(row) >= numeric)
    above = [[cell.strip() for cell in row] for row in rows[:first]]
    header = max(reversed(above), key=lambda row: len({*map(role_of, row)} - {None}), default=[])
    header = header if any(map(role_of, header)) else []
    again = rows[above.index(header)] if header else None  # as in files joined end to end
    body = [i for i in range(first, len(rows)) if rows[i] != again]
    data, numbers = [rows[i] for i in body], [lines[i] for i in body]
    width = max(len(header), *map(len, data))
    if width > 2048:
        raise SprmError(f"{path} has {width} columns; a label file has a row per frame or phase")
    columns = [[row[i].strip() if i < len(row) else "" for row in data] for i in range(width)]
    header += [""] * (width - len(header)) if header else []
    roles = _by_header(path, header) or _by_position(path, columns, numeric)
    table = Table(path, header, numbers, columns, roles)
    if header and (stray := [i for i in range(max(roles.values()), width) if not header[i]]):
        for i in set(stray) - set(roles.values()):
            for row in (row for row, cell in enumerate(columns[i]) if cell):
                cause = f"{columns[i][row][:40]!r} is under no heading; quote a name with a comma"
                raise fault(path, numbers[row], cause)
    words, under_header = set(table.cells("word")), False
    for line, cells in zip(lines, above, strict=False):
        word = "".join(cells[roles["word"] :][:1]) if len(cells) > 1 else ""
        under_header = under_header or cells is header
        if (
            word
            and cells is not header
            and (under_header or word in words or (not header and _numeric(cells)))
        ):
            raise fault(path, line, "this row has a phase, but not the numbers that others have")
    return table


def _by_header(path: Path, header: list[str]) -> dict[str, int] | None:
    names, roles = [heading(cell) for cell in header], {}
    for role, forms in _ROLES.items():
        fits = ([i for i, name in enumerate(names) if re.fullmatch(form, name)] for form in forms)
        if found := next(filter(None, fits), None):
            if len({names[i] for i in found}) < len(found):
                raise SprmError(f"{path} has two columns called {header[found[0]]!r}; keep one")
            # Where there are both, seconds need no frame rate.
            roles[role] = min(found, key=lambda i: "frame" in names[i])
    if {"start", "end"} <= roles.keys() and sum(map(bool, names)) == 2:
        raise SprmError(f"{path} has times, but no column for the phase")
    return roles if "start" in roles and "word" in roles else None


def _by_position(path: Path, columns: list[list[str]], numeric: frozenset[int]) -> dict[str, int]:
    used = [i for i, column in enumerate(columns) if any(column)]
    texts = [i for i in used if i not in numeric]
    if len(used) not in (2, 3) or len(texts) > 1:
        raise SprmError(
            f"{path} has {len(used)} columns, and it is not clear which is which; add a header "
            "that names them, such as `start,end,phase` or `frame,phase`"
        )
    word = texts[0] if texts else used[-1]
    used.remove(word)
    return {"word": word, **dict(zip(("start", "end"), used, strict=False))}
