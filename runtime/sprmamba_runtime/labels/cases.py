"""Which case a file is about, and files that list cases."""

import logging
import re
import zipfile
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TypeVar

from sprmamba_runtime._util.files import RECORDS, VIDEO_SUFFIX
from sprmamba_runtime._util.folders import visible, walk
from sprmamba_runtime._util.text import read_lines
from sprmamba_runtime.errors import SprmError, fault, listed
from sprmamba_runtime.labels import forms
from sprmamba_runtime.labels.forms import cvat
from sprmamba_runtime.labels.forms.containers import opened_archive
from sprmamba_runtime.labels.forms.data_sets import CATARACT_1K_PHASES, CATARACT_1K_VIDEO
from sprmamba_runtime.labels.headings import read_heading
from sprmamba_runtime.labels.mapping import mapping_beside
from sprmamba_runtime.labels.settings import LabelSettings
from sprmamba_runtime.labels.text import file_name, plain, split_cells
from sprmamba_runtime.labels.track import Track
from sprmamba_runtime.results.output import SUFFIXES
from sprmamba_runtime.results.provenance import note_path

_log = logging.getLogger(__name__)

T = TypeVar("T")
Cases = dict[str, tuple[str, Track]]  # the name and the track, by the case's key

_NOT_LABELS = {"mapping", "label_mapping", "readme", "license", "licence"}
_NOT_LABELS |= {"map_steps", "map_instruments", "video_encoder_details"}  # PitVis's
_EXTENSION = rf"(?:\.(?:txt|csv|tsv|jsonl?|npy|eaf)|{VIDEO_SUFFIX.pattern})$"
# What the public data sets add to a video's name.
_AFFIXES = (
    r"^(?:labels?|case)[-_ ]"
    r"|(?:[-_ ](?:annotations?|phases?|labels?|pred(?:ictions?)?|timestamp))+$"
)
_CAMERA = re.compile(r"(?<=.)capture\d$")  # JIGSAWS films each trial twice
_JIGSAWS_CLIP = re.compile(r"(\S+_[A-Z]\d{3})_\d{6}_\d{6}\.txt\s+\w+")


def case_key(name: str) -> str:
    """The same for a video and its labels: video01.mp4, Video01-phase.txt and video_01."""
    stem = re.sub(_EXTENSION, "", name.strip().casefold())
    stem = re.sub(r"(?<=\d)[-_ ]+(?=\d)", ".", re.sub(_AFFIXES, "", stem) or stem)
    return plain(stem).replace("-", "")


def label_key(key: str, known: Collection[str]) -> str:
    """The key of the labels that serve a video: its own, or else its trial's."""
    return key if key in known else _CAMERA.sub("", key)


def one_camera(inputs: dict[str, T], labelled: Collection[str]) -> dict[str, T]:
    """By the keys of their labels. Of two cameras on one trial, the first is kept."""
    kept: dict[str, T] = {}
    for key, value in inputs.items():
        own = label_key(key, labelled)
        kept.setdefault(own if own in labelled else key, value)
    if len(kept) < len(inputs):
        _log.info("%d trials have two cameras; the first is used.", len(inputs) - len(kept))
    return kept


def by_case(named: Iterable[tuple[str, T]], where: object) -> dict[str, tuple[str, T]]:
    """Each name and its value, by the case's key."""
    cases: dict[str, tuple[str, T]] = {}
    for name, value in named:
        if (key := case_key(name)) in cases:
            raise SprmError(f"{where}: {cases[key][0]} and {name} name the same case; keep one")
        cases[key] = name, value
    return cases


def label_files(folder: Path) -> list[Path]:
    """Its own, and those that Cataract-1K and CVAT put in a folder for each case."""
    files: list[Path] = []
    for path in visible(folder):
        if path.is_dir():
            inside = [path / f"{path.name}{CATARACT_1K_PHASES}", path / cvat.FILE_NAME]
            files += filter(Path.is_file, inside)
        elif path.is_file() and _holds_labels(path):  # which leaves out a FIFO
            files.append(path)
        elif not path.exists() and path.suffix.lower() in forms.SUFFIXES:
            raise SprmError(f"{path} is a link to nothing")
    return files


def _holds_labels(path: Path) -> bool:
    name = path.name.lower()
    if path.stem.casefold() in _NOT_LABELS or path.suffix.lower() == ".md":
        return False
    if name.endswith((".csv.json", ".jsonl.json", ".npy.json")):  # our notes
        return False
    if name.endswith(CATARACT_1K_VIDEO):
        return not path.with_name(
            path.name[: -len(CATARACT_1K_VIDEO)] + CATARACT_1K_PHASES
        ).exists()
    if path.suffix.lower() in forms.SUFFIXES:
        return True
    if name.endswith(".zip") and zipfile.is_zipfile(path):
        with opened_archive(path) as archive:
            return cvat.FILE_NAME in archive.namelist()
    if path.suffix.lower() not in ("", ".recog"):
        return False
    with path.open("rb") as file:  # MS-TCN gives its results no suffix
        return file.read(4) == b"### "


def _files_at(path: Path) -> list[Path]:
    if (path / RECORDS).is_dir():  # an archive's results, beside its index and other files
        files = [file for file in walk(path).visible() if file.suffix in SUFFIXES]
        return [file for file in files if file != path / "index.csv" and file.is_file()]
    return label_files(path) if path.is_dir() else [path]


def label_inputs(path: Path | None) -> list[Path]:
    """Every file that reading labels from there opens. No command may write over one."""
    if path is None:
        return []
    files = _files_at(path)
    rates = [Path(str(file).replace(CATARACT_1K_PHASES, CATARACT_1K_VIDEO)) for file in files]
    return [*files, *rates, *map(note_path, files), *filter(None, [mapping_beside(path)])]


def read_cases(
    path: Path, options: LabelSettings | None = None, wanted: Collection[str] = ()
) -> Cases:
    """Every case in a file or a folder of files. `wanted` are the keys of the known videos."""
    options = options or LabelSettings()
    cases = read_tracks(path, options, wanted)
    check_applied(options, [track for _, track in cases.values()], path)
    return cases


def read_tracks(path: Path, options: LabelSettings, wanted: Collection[str] = ()) -> Cases:
    """As `read_cases`, where --columns and --tier may be meant for other files."""
    if not path.exists():
        raise SprmError(f"there is no file or folder at {path}")
    files = _files_at(path)
    if not files:
        raise SprmError(f"{path} holds no label files. We read: {forms.FORMS}")
    wanted = {*wanted, *(label_key(key, ()) for key in wanted)}
    named = []
    for file in files:
        tracks = forms.read_file(file, options)
        own_name = file.parent.resolve().name if file.name == cvat.FILE_NAME else file.stem
        for name, track in tracks.items():
            # A file of one case may name a video that has been renamed since, along with it.
            by_own_name = case_key(name) not in wanted and case_key(own_name) in wanted
            named.append(
                (own_name if not name or (by_own_name and len(tracks) == 1) else name, track)
            )
    return by_case(named, path)


def check_applied(options: LabelSettings, tracks: list[Track], where: object) -> None:
    applied = {option for track in tracks for option in track.applied}
    forms_read = listed(list(dict.fromkeys(track.form for track in tracks)))
    if options.columns and "columns" not in applied:
        raise SprmError(
            f"no table of {where} has all the columns of {options.columns_flag} "
            f"{options.columns}; without it, it reads as: {forms_read}"
        )
    if options.tier and "tier" not in applied:
        raise SprmError(f"{where} has no tier {options.tier!r}; it reads as: {forms_read}")


def read_split(path: Path, known: Iterable[str]) -> list[str]:
    """The keys of the cases that a split file lists, a line each. All must be `known`."""
    numbers, lines = read_lines(path, 10)
    known = set(known)
    clips = [_JIGSAWS_CLIP.fullmatch(line.strip()) for line in lines]
    if all(clips):  # a line for each gesture of each trial
        trials = {clip[1]: number for number, clip in zip(numbers, clips, strict=True) if clip}
        numbers = list(trials.values())
        lines = list(trials)
    column = None
    keys: dict[str, int] = {}
    for number, row in zip(numbers, split_cells(lines, path), strict=True):
        cells = [cell.strip() for cell in row]
        titles = [i for i, cell in enumerate(cells) if _heads_cases(cell)]
        if titles and case_key(cells[titles[0]]) not in known:
            column = titles[0]
            continue
        names = list(filter(None, cells if column is None else cells[column : column + 1]))
        key = label_key(case_key(file_name(names[0])), known) if len(names) == 1 else None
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


def _heads_cases(cell: str) -> bool:
    heading = read_heading(cell)
    return heading.role in ("case", "name") and not heading.unknown
