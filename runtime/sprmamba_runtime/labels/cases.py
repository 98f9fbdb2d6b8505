"""Which case a file is about, and files that list cases."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from sprmamba_runtime._util.files import RECORDS, VIDEO_SUFFIX
from sprmamba_runtime._util.folders import visible, walk
from sprmamba_runtime._util.text import read_lines
from sprmamba_runtime.errors import SprmError, fault
from sprmamba_runtime.labels.forms import read_table
from sprmamba_runtime.labels.json_forms import read_label_studio
from sprmamba_runtime.labels.mapping import mapping_beside
from sprmamba_runtime.labels.settings import LabelSettings
from sprmamba_runtime.labels.table import heading, role_of
from sprmamba_runtime.labels.text import plain, split_cells
from sprmamba_runtime.labels.track import Track
from sprmamba_runtime.results.output import SUFFIXES
from sprmamba_runtime.results.provenance import note_path

T = TypeVar("T")

_READERS = {
    **dict.fromkeys((".txt", ".csv", ".tsv", ".jsonl"), read_table),
    ".json": read_label_studio,
}
_NOT_LABELS = {"mapping", "readme", "license", "licence"}
_EXTENSION = rf"(?:\.(?:txt|csv|tsv|jsonl?|npy)|{VIDEO_SUFFIX.pattern})$"
# What the public data sets add to a video's name.
_AFFIXES = r"^(?:labels?|case)[-_ ]|(?:[-_ ](?:annotations?|phases?|labels?|pred(?:ictions?)?))+$"


def case_key(name: str) -> str:
    """The same for a video and its labels: video01.mp4, Video01-phase.txt and video_01."""
    stem = re.sub(_EXTENSION, "", name.strip().casefold())
    stem = re.sub(r"(?<=\d)[-_ ]+(?=\d)", ".", re.sub(_AFFIXES, "", stem) or stem)
    return plain(stem).replace("-", "")


def by_case(named: Iterable[tuple[str, T]], where: object) -> dict[str, tuple[str, T]]:
    """Each name and its value, by the case's key."""
    cases: dict[str, tuple[str, T]] = {}
    for name, value in named:
        if (key := case_key(name)) in cases:
            raise SprmError(f"{where}: {cases[key][0]} and {name} name the same case; keep one")
        cases[key] = name, value
    return cases


def label_files(folder: Path) -> list[Path]:
    return [
        file
        for file in visible(folder)
        if file.suffix.lower() in _READERS
        and file.stem.casefold() not in _NOT_LABELS
        and not file.name.lower().endswith((".csv.json", ".jsonl.json", ".npy.json"))  # our notes
    ]


def _files_at(path: Path) -> list[Path]:
    if (path / RECORDS).is_dir():  # an archive's results, beside its index and other files
        files = [file for file in walk(path).visible() if file.suffix in SUFFIXES]
        return [file for file in files if file != path / "index.csv"]
    return label_files(path) if path.is_dir() else [path]


def label_inputs(path: Path | None) -> list[Path]:
    """Every file that reading labels from there opens. No command may write over one."""
    if path is None:
        return []
    files = _files_at(path)
    return [*files, *map(note_path, files), *filter(None, [mapping_beside(path)])]


def read_cases(path: Path, options: LabelSettings | None = None) -> dict[str, tuple[str, Track]]:
    """The name and track of every case in a file or a folder of files, by the case's key."""
    if not path.exists():
        raise SprmError(f"there is no file or folder at {path}")
    files = _files_at(path)
    if not files:
        raise SprmError(f"{path} holds no label files ({', '.join(_READERS)})")
    named = []
    for file in files:
        tracks = _READERS.get(file.suffix.lower(), read_table)(file)
        named += [(name or file.stem, track) for name, track in tracks.items()]
    return by_case(named, path)


def read_split(path: Path, known: Iterable[str]) -> list[str]:
    """The keys of the cases that a split file lists, a line each. All must be `known`."""
    numbers, lines = read_lines(path, 10)
    known, column = set(known), None
    keys: dict[str, int] = {}
    for number, row in zip(numbers, split_cells(lines, path), strict=True):
        cells = [cell.strip() for cell in row]
        titles = [i for i, c in enumerate(cells) if role_of(c) == "case" or heading(c) == "name"]
        if titles and case_key(cells[titles[0]]) not in known:
            column = titles[0]
            continue
        names = list(filter(None, cells if column is None else cells[column : column + 1]))
        key = case_key(re.split(r"[/\\]", names[0])[-1]) if len(names) == 1 else None
        if key not in known:
            if not keys and column is None and "videoname" in plain("".join(lines[:5])):
                continue  # a title above the header
            found = ", ".join(filter(None, cells))[:60]
            raise fault(path, number, f"{found!r} is not the name of a case with labels")
        if key in keys:
            raise fault(path, number, f"{names[0]} is on line {keys[key]} too")
        keys[key] = number
    if not keys:
        raise SprmError(f"{path} lists no case")
    return list(keys)
