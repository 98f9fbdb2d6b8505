"""Lines as cells."""

import csv
import re
import unicodedata
from pathlib import Path

from sprmamba_runtime.errors import SprmError

_SAMPLE = 200  # lines that decide the separator
_LEADING_NUMBERS = re.compile(r"(\d[\d:.,]*)\s+(?:(\d[\d:.,]*)\s+)?(\S.*)")


def split_cells(lines: list[str], path: Path) -> list[list[str]]:
    """A row per line, split by the separator that most lines have. Cells are not yet trimmed."""
    sample = lines[:: max(1, len(lines) // _SAMPLE)]
    for separator in "\t;|,":
        if 2 * sum(separator in line for line in sample) >= len(sample):
            break
    else:
        if 2 * sum(bool(_LEADING_NUMBERS.fullmatch(line.strip())) for line in sample) > len(sample):
            return [_split_at_spaces(line.strip()) for line in lines]
        separator = "\x1f"  # one column
    try:
        rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=separator != "\t"))
    except csv.Error as error:
        raise SprmError(f"{path} is not a table ({error})") from error
    if len(rows) != len(lines):
        line = next(line for line in lines if line.count('"') % 2)
        raise SprmError(f"{path}: a quoted cell does not end on its line: {line[:60]!r}")
    return rows


def _split_at_spaces(line: str) -> list[str]:
    row = _LEADING_NUMBERS.fullmatch(line)
    return [cell for cell in row.groups() if cell] if row else line.split()


def plain(word: str) -> str:
    """A header or a name without the differences that do not matter."""
    return re.sub(r"[\s_\u200b]+", "", unicodedata.normalize("NFKC", word)).casefold()
