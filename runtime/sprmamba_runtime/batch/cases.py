"""Finding the cases in folders, and the parts of each."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

from sprmamba_runtime._util.files import RECORDS, has_video_suffix
from sprmamba_runtime._util.folders import natural, walk
from sprmamba_runtime.batch.settings import OVERLAY
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.results.output import Output
from sprmamba_runtime.video.finding import is_video


@dataclass(frozen=True)
class Case:
    key: str  # its path from the archive's root
    parts: tuple[Path, ...]
    stem: str  # the same without a file's suffix
    error: str | None = None  # why it cannot be run


@dataclass
class Listing:
    root: Path
    is_archive: bool
    cases: list[Case] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)  # by suffix or kind

    def seen_from(self, root: Path) -> list[Case]:
        """The cases, with their paths from a folder further up."""
        prefix = "".join(f"{name}/" for name in self.root.relative_to(root).parts)
        return [
            replace(case, key=prefix + case.key, stem=prefix + case.stem) for case in self.cases
        ]


def find_cases(
    inputs: list[Path], output: Output | None, join: bool, ending: str | None
) -> Listing:
    """Every case in the folders and files: an archive's by name, and else in the order given."""
    folders = [_absolute(path) for path in inputs if path.is_dir()]
    named = [path for path in inputs if not path.is_dir()]
    if join:
        _check_order(named)
    root = Path(os.path.commonpath([*folders, *(_absolute(path).parent for path in named)]))
    listing = Listing(root, is_archive=bool(folders and output and not output.file))
    leave_out = [output.folder] if output and listing.is_archive else []
    if leave_out and any(folder.resolve() == leave_out[0].resolve() for folder in folders):
        raise SprmError(f"-o {leave_out[0]} is an input; give the results a folder of their own")
    if folders:
        named = list(map(_absolute, named))
    found = (path for folder in folders for path in _inputs_below(folder, leave_out, listing))
    files = list({path.parent.resolve() / path.name: path for path in found}.values())
    if join:
        groups = defaultdict(list)
        for path in sorted(files, key=lambda path: natural(path.name)):
            groups[path.parent].append(path)
        for folder, parts in groups.items():
            stem = folder.name if folder == root else _key(folder, listing)
            listing.cases.append(Case(stem if folder == root else f"{stem}/", tuple(parts), stem))
        if named:
            listing.cases.append(_case(named[0], named, listing))
    else:
        files = list({_absolute(path): path for path in files + named}.values())
        alone = (_case(path, [path], listing) for path in files)
        listing.cases += _numbered(files, ending, listing) if ending is not None else alone
    if listing.is_archive:
        listing.cases.sort(key=lambda case: natural(case.key))
    elif folders and not ((join or ending is not None) and len(listing.cases) == 1):
        raise SprmError(f"{folders[0]} is a folder, so -o must name a folder for the results")
    return listing


def _check_order(parts: list[Path]) -> None:
    """A shell's `part*` puts part10 before part2, which would shuffle the case."""
    for first, second in pairwise(map(str, parts)):
        alike = natural(first)[0][::2] == natural(second)[0][::2]
        if alike and len(first) > len(second) and natural(first) > natural(second):
            raise SprmError(
                f"{first} is named before {second}, so the parts look out of order; "
                "name them in order, or use --parts"
            )


def _inputs_below(folder: Path, leave_out: list[Path], listing: Listing) -> list[Path]:
    found = walk(folder, leave_out)
    for path, error in found.unreadable.items():
        problem = f"cannot read the folder {path}: {error.strerror}"
        listing.cases.append(_case(path, [], listing, problem))
    inputs = []
    kinds = ["hidden or system folder"] * found.system_folders
    for path in found.files:
        if _is_input(path):
            inputs.append(path)
        else:
            kinds.append(
                OVERLAY if path.name.endswith(OVERLAY) else path.suffix.lower() or "no suffix"
            )
    # Among other inputs, features that we kept are an earlier run's output.
    files = set(found.files)
    fresh = [
        path for path in inputs if path.suffix != ".npy" or Path(f"{path}.json") not in files
    ] or inputs
    listing.skipped.update(kinds + ["kept features"] * (len(inputs) - len(fresh)))
    return fresh


def _absolute(path: Path) -> Path:
    """Without `..`, but with its links, since those are the names that the user knows."""
    return path.resolve() if ".." in path.parts else path.absolute()


def _key(path: Path, listing: Listing) -> str:
    return _absolute(path).relative_to(listing.root).as_posix()


def _case(name: Path, parts: Iterable[Path], listing: Listing, error: str | None = None) -> Case:
    stem = name.with_suffix("") if _has_input_suffix(name) else name
    return Case(_key(name, listing), tuple(parts), _key(stem, listing), error)


def _has_input_suffix(path: Path) -> bool:
    return has_video_suffix(path) or path.suffix.lower() == ".npy"


def _is_input(path: Path) -> bool:
    if path.name.startswith(("._", f"{RECORDS}-")) or path.name.endswith(OVERLAY):
        return False
    if path.suffix.lower() == ".npy":
        return os.path.isfile(path) or not os.path.exists(path)  # noqa: PTH110, PTH113 - no raising
    return is_video(path)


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
