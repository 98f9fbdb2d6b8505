"""Writing a file so that nothing is lost or left half-written."""

import fcntl
import hashlib
import os
import re
import shutil
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

from sprmamba_runtime.errors import SprmError

VIDEO_SUFFIX = re.compile(
    r"\.(?:mp4|m4v|mov|qt|mkv|webm|avi|mpe?g|m[12]v|m?ts|m2ts?|vob|mod|tod|wmv|asf|mxf|flv|f4v|ogv"
    r"|3gp|dv|h?26[45]|hevc|mjpe?g|ivf|nut|y4m|dcm|dicom)",
    re.IGNORECASE,
)
RECORDS = ".sprm"  # the folder that marks an archive's results
_SCRATCH = re.compile(r"\.sprm-[0-9a-f]{12}(\.[^.]*)?")
_BLOCKS = 16
_BLOCK_BYTES = 1 << 16


def has_video_suffix(path: Path) -> bool:
    return bool(VIDEO_SUFFIX.fullmatch(path.suffix))


def check_writable(path: Path, overwrite: bool) -> None:
    """Refuse now, before the work, what `new_file` would refuse after it."""
    if path.exists() and not path.is_file():
        raise SprmError(f"{path} exists and is not a file; choose another name")
    if os.path.lexists(path) and not overwrite:
        raise SprmError(f"{path} exists; choose another name or pass --overwrite")
    check_parent(path)


def check_parent(path: Path) -> None:
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise SprmError(f"cannot write {path}: {folder} is not a writable folder")


def check_not_an_input(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """No output may be an input, by any name or link."""
    read = {_inode(path) for path in inputs if path} - {None}
    for output in outputs:
        if output and _inode(output) in read:
            raise SprmError(f"{output} is an input, so it is never replaced; choose another name")


def _inode(path: Path) -> tuple[int, int] | None:
    found = status(path)
    return found and (found.st_dev, found.st_ino)


def status(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except OSError:
        return None


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A hidden folder that only its owner can enter. If we are killed, a later run removes it."""
    parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(parent.absolute())
    folder = parent / f"{RECORDS}-{os.urandom(6).hex()}"
    folder.mkdir(0o700)
    try:
        with (folder / "unlocked").open("w") as file:
            with suppress(OSError):  # a file system may have no locks
                fcntl.flock(file, fcntl.LOCK_EX)
                (folder / "unlocked").rename(folder / "lock")
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@cache  # once for each folder, which may hold many thousands of files
def _remove_abandoned(parent: Path) -> None:
    for path in parent.glob(f"{RECORDS}-*"):
        if not _SCRATCH.fullmatch(path.name):
            continue
        with suppress(OSError):
            if (path / "lock").exists():
                with (path / "lock").open("r+") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            elif time.time() - path.stat().st_mtime < 86_400:  # it may be in use
                continue
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


def give_permissions(new: Path, old: os.stat_result | None) -> None:
    """What replaces a private file or folder is as private."""
    if old is None:
        return
    mode = stat.S_IMODE(old.st_mode)
    try:
        os.chown(new, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
    except OSError:  # what the old group was allowed must not go to another
        mode &= ~stat.S_IRWXG
    with suppress(OSError):  # a file system may have no permissions
        new.chmod(mode)


@contextmanager
def new_file(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yields a scratch path, which becomes `path` only if the block succeeds."""
    check_writable(path, overwrite)
    target = path.resolve()
    try:
        with scratch_folder(target.parent) as folder:
            scratch = folder / f"new{target.suffix}"
            yield scratch
            check_writable(path, overwrite)
            give_permissions(scratch, status(target))
            scratch.replace(target)
    except OSError as error:
        raise SprmError(f"cannot write {path}: {error.strerror or error}") from error


def lock(file: IO[Any], if_taken: str) -> None:
    """Keep other runs out until the file is closed, or raise with that message."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise SprmError(if_taken) from None


def fingerprint(path: Path) -> str:
    """The size, and a hash of a small file or of 16 places in a large one. A copy has the same."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        digest = hashlib.sha256()
        if size <= 4 * _BLOCKS * _BLOCK_BYTES:
            digest.update(file.read())
        else:
            for i in range(_BLOCKS):
                file.seek((size - _BLOCK_BYTES) * i // (_BLOCKS - 1))
                digest.update(file.read(_BLOCK_BYTES))
    return f"{size}:{digest.hexdigest()[:32]}"


def printable(name: object) -> str:
    """One line that UTF-8 can hold: control characters and stray bytes become \\xNN."""
    return re.sub(
        r"[\x00-\x1f\x7f-\x9f\udc80-\udcff]", lambda odd: f"\\x{ord(odd[0]) & 0xFF:02x}", str(name)
    )
