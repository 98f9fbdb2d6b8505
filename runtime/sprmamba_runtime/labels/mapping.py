"""Files that list the phases as `id name`."""

import csv
import re
from pathlib import Path

from sprmamba_runtime._util.text import read_lines
from sprmamba_runtime.errors import SprmError, fault

_ROW = re.compile(r'"?(\d{1,9})"?(?: *([,;|\t]) *|[ \xa0]+)(.+)')
_NO_PHASE = re.compile(r"-1\b")  # which PitVis lists under three names


def read_ids(path: Path) -> dict[int, str]:
    """The names by id, in the order of the ids."""
    names: dict[int, str] = {}
    for number, line in zip(*read_lines(path, 1), strict=True):
        line = line.strip().strip(",;").strip()
        if _NO_PHASE.match(line):
            continue
        if row := _ROW.fullmatch(line):
            if int(row[1]) in names:
                raise fault(path, number, f"the id {row[1]} is there twice")
            (cells,) = csv.reader([row[3]], delimiter=row[2] or "\t")
            if len(cells) > 1:
                raise fault(path, number, "keep just two columns, the id and the name")
            if (name := cells[0].strip()) in names.values():
                raise fault(path, number, f"the name {name!r} is there twice")
            names[int(row[1])] = name
        elif names or line[0].isdigit():  # before the first row, it is a title or a header
            raise fault(path, number, f"expected `id name`, not {line[:60]!r}")
    if not names:
        raise SprmError(f"{path} must have a line `id name` for each phase")
    return dict(sorted(names.items()))


def read_mapping(path: Path) -> list[str]:
    """The names of a model's outputs, whose ids start at 0."""
    names = read_ids(path)
    if list(names) != list(range(len(names))):
        raise SprmError(
            f"{path} must have a line `id name` for each of the model's outputs, with ids from 0 "
            f"and no gaps; it has the ids {list(names)[:20]}"
        )
    return list(names.values())


def mapping_beside(labels: Path) -> Path | None:
    """The mapping.txt in a folder of label files or, in the MS-TCN layout, beside `groundTruth`."""
    folder = labels if labels.is_dir() else labels.parent
    places = [folder] * labels.is_dir()
    places += [folder.resolve().parent] * (folder.resolve().name.casefold() == "groundtruth")
    return next((p / "mapping.txt" for p in places if (p / "mapping.txt").is_file()), None)
