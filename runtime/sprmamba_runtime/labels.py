"""Phase names."""

import csv
import re
from pathlib import Path

from sprmamba_runtime.errors import SprmError

_LARGEST_BYTES = 1 << 20
_ROW = re.compile(r'"?(\d+)"?(?: *([,;|\t]) *| +)(.+)')


def read_mapping(path: Path) -> list[str]:
    """The names in a file of `id name` lines, in the order of their ids, which start at 0."""
    if path.stat().st_size > _LARGEST_BYTES:
        raise SprmError(f"{path} is over 1 MB, so it is not a list of phase names")
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise SprmError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    names: dict[int, str] = {}
    for number, line in enumerate(lines, 1):
        line = line.strip().rstrip(",;").strip()
        if not line or line.startswith("#"):
            continue
        if row := _ROW.fullmatch(line):
            if int(row[1]) in names:
                raise SprmError(f"{path}, line {number}: the id {row[1]} is there twice")
            (cells,) = csv.reader([row[3]], delimiter=row[2] or "\t")
            if len(cells) > 1:
                raise SprmError(
                    f"{path}, line {number}: keep just two columns, the id and the name"
                )
            names[int(row[1])] = cells[0].strip()
        elif names or line[0].isdigit():  # before the first row, it is a title or a header
            raise SprmError(f"{path}, line {number}: expected `id name`, not {line[:60]!r}")
    if not names or sorted(names) != list(range(len(names))):
        raise SprmError(
            f"{path} must have a line `id name` for each of the model's outputs, with ids from 0 "
            f"and no gaps; it has the ids {sorted(names)[:20]}"
        )
    return [names[i] for i in sorted(names)]
