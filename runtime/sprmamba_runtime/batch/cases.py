"""Finding the cases in folders, and the parts of each."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from sprmamba_runtime._util.files import RECORDS, has_video_suffix
from sprmamba_runtime.errors import SprmError

OVERLAY = ".overlay.mp4"

# Besides the usual ones: features, bare streams and rarer containers.
_CONTAINERS = re.compile(rb"....ftyp|\x1a\x45\xdf\xa3|RIFF....AVI |G.{187}G.{187}G", re.DOTALL)
# Wastebaskets, snapshots and previews hold copies of the videos.
_SYSTEM_FOLDERS = re.compile(
    r"\..*|\$RECYCLE\.BIN|System Volume Information|@eaDir|[#@](recycle|snapshot)|__MACOSX"
    r"|lost\+found",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Case:
    key: str  # its path from the archive's root
    parts: tuple[Path, ...]
    stem: str  # the same without a file's suffix
    error: str | None = None  # why it cannot be run


@dataclass
class Listing:
    root: Path
    cases: list[Case] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)  # by suffix or kind


def natural(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts part2 before part10."""
    pieces = re.split(r"([0-9]+)", name.casefold())
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], name


def check_order(parts: list[Path]) -> None:
    """A shell's `part*` puts part10 before part2, which would shuffle the case."""
    for first, second in pairwise(map(str, parts)):
        alike = natural(first)[0][::2] == natural(second)[0][::2]
        if alike and len(first) > len(second) and natural(first) > natural(second):
            raise SprmError(
                f"{first} is named before {second}, so the parts look out of order; "
                "name them in order, or use --parts"
            )


def find_cases(inputs: list[Path], output: Path | None, join: bool, ending: str | None) -> Listing:
    """Every case in the folders and files, in the order of their names."""
    inputs = [absolute(path) for path in inputs]
    folders = [path for path in inputs if path.is_dir()]
    named = [path for path in inputs if not path.is_dir()]
    listing = Listing(Path(os.path.commonpath([*folders, *(path.parent for path in named)])))
    files = _walk(folders, output, listing)
    if join:
        groups = defaultdict(list)
        for path in sorted(files, key=lambda path: natural(path.name)):
            groups[path.parent].append(path)
        for folder, parts in groups.items():
            key = folder.name if folder == listing.root else _key(folder, listing)
            listing.cases.append(Case(key + "/" * (folder != listing.root), tuple(parts), key))
        if named:
            listing.cases.append(_case(named[0], named, listing))
    else:
        files = list(dict.fromkeys([*files, *named]))
        alone = (_case(path, [path], listing) for path in files)
        listing.cases += _numbered(files, ending, listing) if ending is not None else alone
    listing.cases.sort(key=lambda case: natural(case.key))
    return listing


def absolute(path: Path) -> Path:
    """Without `..`, but with its links, since those are the names that the user knows."""
    return path.resolve() if ".." in path.parts else path.absolute()


def _key(path: Path, listing: Listing) -> str:
    return path.relative_to(listing.root).as_posix()


def _case(name: Path, parts: Iterable[Path], listing: Listing, error: str | None = None) -> Case:
    stem = name.with_suffix("") if _has_input_suffix(name) else name
    return Case(_key(name, listing), tuple(parts), _key(stem, listing), error)


def _walk(folders: list[Path], output: Path | None, listing: Listing) -> list[Path]:
    files, seen = [], {output.resolve()} if output else set()
    waiting, linked = folders[::-1], list[Path]()
    while waiting or linked:  # links last, so that a folder goes by its own name
        folder = waiting.pop() if waiting else linked.pop(0)
        if (real := folder.resolve()) in seen:
            continue
        seen.add(real)
        try:
            with os.scandir(folder) as scan:
                entries = sorted(scan, key=lambda entry: entry.name)
        except OSError as error:
            problem = f"cannot read the folder {folder}: {error.strerror}"
            listing.cases.append(_case(folder, [], listing, problem))
            continue
        for entry in entries:
            path = Path(entry.path)
            if os.path.isdir(path):  # noqa: PTH112 - it is false where Path.is_dir raises
                if _SYSTEM_FOLDERS.fullmatch(entry.name):
                    listing.skipped["hidden or system folder"] += 1
                else:
                    (linked if entry.is_symlink() else waiting).append(path)
            elif _is_input(path):
                files.append(path)
            else:
                kind = path.suffix.lower() or "no suffix"
                listing.skipped[OVERLAY if path.name.endswith(OVERLAY) else kind] += 1
    return files


def _has_input_suffix(path: Path) -> bool:
    return has_video_suffix(path) or path.suffix.lower() == ".npy"


def _is_input(path: Path) -> bool:
    if path.name.startswith(("._", f"{RECORDS}-")) or path.name.endswith(OVERLAY):
        return False
    try:
        if _has_input_suffix(path):
            return path.is_file() or not path.exists()  # a broken link is a failure, a pipe is not
        if re.fullmatch(r"\.[A-Za-z]\w{1,4}", path.suffix) or not path.is_file():
            return False
        with path.open("rb") as file:
            return bool(_CONTAINERS.match(file.read(512)))
    except OSError:
        return True  # running it gives the cause


def _numbered(files: list[Path], ending: str, listing: Listing) -> Iterator[Case]:
    if ending.count("#") != 1:
        raise SprmError(f"--parts {ending!r} must have one # where the number is, as in '_part#'")
    before, after = map(re.escape, ending.split("#"))
    pattern = re.compile(f"(.+?){before}([0-9]+){after}", re.IGNORECASE | re.DOTALL)
    groups: dict[tuple[Path, str, str], list[tuple[int, Path]]] = defaultdict(list)
    for path in files:
        found = pattern.fullmatch(path.stem)
        stem, number = (found[1], int(found[2])) if found else (path.stem, -1)
        groups[path.parent, stem, path.suffix.lower()].append((number, path))
    for (folder, stem, _), members in groups.items():
        numbers, parts = zip(*sorted(members), strict=True)
        name = folder / (stem + parts[0].suffix)
        yield _case(name, parts, listing, _missing_part(name, list(numbers)))


def _missing_part(name: Path, numbers: list[int]) -> str | None:
    """A first part may have no number, which is -1 here."""
    unnumbered = numbers[0] < 0
    counted = numbers[unnumbered:]
    first = min(counted[0], 1 + unnumbered) if counted else 0
    if first >= 0 and counted == list(range(first, first + len(counted))):
        return None
    found = ", ".join(str(number) if number >= 0 else "(no number)" for number in numbers[:20])
    return (
        f"{name} has the parts {found}, so one is missing or there twice; --join runs those named"
    )
