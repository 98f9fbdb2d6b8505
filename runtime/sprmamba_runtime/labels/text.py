"""Text files as lines and cells."""

import csv
import re
import unicodedata
from pathlib import Path

from sprmamba_runtime.errors import SprmError

LARGEST_MB = 200
_SAMPLE = 200  # lines that decide the separator
# Empty, or a comment, which a spreadsheet's #REF! is not.
_NOTHING = re.compile(r"""[\s,;|"\x1a]*(?:$|#(?!N/A|[A-Z/0]+[!?]))""")
_LEADING_NUMBERS = re.compile(r"(\d[\d:.,]*)\s+(?:(\d[\d:.,]*)\s+)?(\S.*)")


def read_text(path: Path, largest_mb: int = LARGEST_MB) -> str:
    try:
        if path.stat().st_size > largest_mb << 20:
            raise SprmError(f"{path} is over {largest_mb} MB, the limit for such a file")
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise SprmError(f"{path} is not UTF-8 text; save it as UTF-8 text or CSV") from error
    except OSError as error:
        raise SprmError(f"cannot read {path}: {error.strerror}") from error
    if "\0" in text:
        raise SprmError(f"{path} is not UTF-8 text; save it as UTF-8 text or CSV")
    return text


def read_lines(path: Path, largest_mb: int = LARGEST_MB) -> tuple[list[int], list[str]]:
    """The lines that hold something and are no comment, with their numbers."""
    every = read_text(path, largest_mb).split("\n")
    kept = [i for i, line in enumerate(every) if not _NOTHING.match(line)]
    if not kept:
        raise SprmError(f"{path} is empty")
    return [i + 1 for i in kept], [every[i] for i in kept]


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
