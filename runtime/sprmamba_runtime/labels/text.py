"""Lines as cells."""

import csv
import re
import unicodedata
from collections.abc import Collection, Iterable
from pathlib import Path

from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.labels.headings import PHASE_ROLES, TIME_ROLES, read_heading

SAMPLE = 200  # the lines or cells that decide a separator, a header or a column's kind
SEPARATORS = "\t;|,"
_TIME = r"\d[\d:.,]*"
_LEADING_TIMES = re.compile(
    rf"({_TIME})(?:(?:\s*(?:-+>?|\u2013)\s*|\s+)({_TIME}))?\s+(?:[-\u2013]\s+)?(\S.*)"
)


def spread(count: int) -> slice:
    """A sample from all over a list."""
    return slice(None, None, max(1, count // SAMPLE))


def split_cells(lines: list[str], path: Path, named: Collection[str] = ()) -> list[list[str]]:
    """A row per line, split by the separator that most lines have. Cells are not yet trimmed.

    `named` are headings that the user has given.
    """
    sample = lines[spread(len(lines))]
    common = [s for s in SEPARATORS if 2 * sum(s in line for line in sample) >= len(sample)]
    if not common and 2 * sum(bool(_leading_times(line)) for line in sample) > len(sample):
        return [_leading_times(line) or line.split() for line in lines]

    def evidence(separator: str) -> tuple[int, int]:
        """Some cells may hold other separators, and so may a title, but headings hardly do."""
        below_titles = sample[len(sample) // 3 :]
        return _most_headings(lines, separator, named), sum(separator in s for s in below_titles)

    separator = max(common, key=evidence, default="\x1f")
    try:
        rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=separator != "\t"))
    except csv.Error as error:
        raise SprmError(f"{path} is not a table ({error})") from error
    if len(rows) != len(lines):
        line = next(line for line in lines if line.count('"') % 2)
        raise SprmError(f"{path}: a quoted cell does not end on its line: {line[:60]!r}")
    return rows


def _most_headings(lines: list[str], separator: str, named: Collection[str]) -> int:
    rows = [
        line.split(separator, SAMPLE)
        for line in lines[:50]
        if not re.search(r"(?:^|[\t;|,])\s*\d", line)
    ]
    counts = [count_headings(row, named) for row in rows]
    return max((count for count in counts if count > 1), default=0)


def count_headings(cells: Iterable[str], named: Collection[str] = ()) -> int:
    """Those of times or of phases, and those that are `named`."""
    roles = (*TIME_ROLES, *PHASE_ROLES)
    names = set(map(plain, named))
    return sum(read_heading(cell).role in roles or plain(cell) in names for cell in cells)


def _leading_times(line: str) -> list[str]:
    row = _LEADING_TIMES.fullmatch(line.strip())
    return [cell for cell in row.groups() if cell] if row else []


def plain(word: str) -> str:
    """A header or a name without the differences that do not matter."""
    return re.sub(r"[\s_\u200b]+", "", unicodedata.normalize("NFKC", word)).casefold()


def file_name(address: str) -> str:
    """Of a path or a URL, from any system."""
    return re.split(r"[/\\]", address)[-1]
