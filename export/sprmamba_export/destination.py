"""Putting a bundle in place without destroying anything."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sprmamba_runtime._util.files import check_parent, scratch_name
from sprmamba_runtime.bundle import FILES, MANIFEST, WEIGHTS
from sprmamba_runtime.errors import SprmError


def check_destination(folder: Path, overwrite: bool) -> None:
    """A bundle goes where there is nothing, an empty folder or, with `overwrite`, only a bundle."""
    check_parent(folder)
    if not folder.exists():
        return
    if not folder.is_dir():
        raise SprmError(f"{folder} is a file; choose another folder for the bundle")
    if folder.samefile(Path.cwd()):
        raise SprmError("a bundle needs a folder of its own, not the current one")
    entries = sorted(folder.iterdir())
    foreign = [e for e in entries if e.name not in (MANIFEST, *FILES) or not e.is_file()]
    if foreign or (entries and not _is_our_manifest(folder / MANIFEST)):
        raise SprmError(
            f"{folder} holds {(foreign or entries)[0].name}, so it is not just a bundle and is "
            "never replaced; choose another folder"
        )
    if entries and not overwrite:
        raise SprmError(f"{folder} holds a bundle; choose another folder or pass --overwrite")


def _is_our_manifest(path: Path) -> bool:
    return path.exists() and WEIGHTS.encode() in path.read_bytes()


@contextmanager
def new_bundle_folder(folder: Path, overwrite: bool) -> Iterator[Path]:
    """Yields an empty scratch folder, which becomes `folder` only if the block succeeds."""
    check_destination(folder, overwrite)
    target = folder.resolve()
    scratch, previous = scratch_name(target), scratch_name(target)
    scratch.mkdir()
    try:
        yield scratch
        check_destination(folder, overwrite)
        try:
            if target.exists():
                target.rename(previous)
            scratch.rename(target)
        finally:
            if previous.exists() and not target.exists():
                previous.rename(target)
        shutil.rmtree(previous, ignore_errors=True)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
