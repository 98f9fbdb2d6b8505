"""Listing and walking folders, in the order in which people count."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

# Wastebaskets, snapshots and previews hold copies of the files.
_SYSTEM_FOLDERS = re.compile(
    r"\..*|\$RECYCLE\.BIN|System Volume Information|@eaDir|[#@](recycle|snapshot)|__MACOSX"
    r"|lost\+found",
    re.IGNORECASE,
)


def natural(name: object) -> tuple[list[str | int], str]:
    """A sort key that puts part2 before part10."""
    pieces = re.split(r"([0-9]+)", str(name).casefold())
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], str(name)


def is_hidden(path: Path) -> bool:
    return path.name.startswith((".", "~$"))  # the latter is an open spreadsheet's lock


def visible(folder: Path) -> list[Path]:
    """The folder's own files and folders."""
    return sorted((path for path in folder.iterdir() if not is_hidden(path)), key=natural)


@dataclass
class Walk:
    files: list[Path] = field(default_factory=list)
    system_folders: int = 0  # these are not entered
    unreadable: dict[Path, OSError] = field(default_factory=dict)

    def visible(self) -> list[Path]:
        """The files that are not hidden. Raises if a folder could not be read."""
        if self.unreadable:
            raise next(iter(self.unreadable.values()))
        return sorted((path for path in self.files if not is_hidden(path)), key=natural)


def walk(folder: Path, leave_out: Sequence[Path] = ()) -> Walk:
    """Every file below the folder, once. Links are followed."""
    found = Walk()
    seen = {path.resolve() for path in leave_out}
    waiting = [folder]
    linked: list[Path] = []
    while waiting or linked:  # links last, so that a folder goes by its own name
        folder = waiting.pop() if waiting else linked.pop(0)
        if folder.resolve() in seen:
            continue
        seen.add(folder.resolve())
        try:
            paths = sorted(folder.iterdir())
        except OSError as error:
            found.unreadable[folder] = error
            continue
        for path in paths:
            if not os.path.isdir(path):  # noqa: PTH112 - it is false where Path.is_dir raises
                found.files.append(path)
            elif _SYSTEM_FOLDERS.fullmatch(path.name):
                found.system_folders += 1
            else:
                (linked if path.is_symlink() else waiting).append(path)
    return found
