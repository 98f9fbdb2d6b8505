"""Writing a file so that nothing is lost or left half-written."""

import fcntl
import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from sprmamba_runtime.errors import SprmError

VIDEO_SUFFIX = re.compile(
    r"\.(?:mp4|m4v|mov|qt|mkv|webm|avi|mpe?g|m[12]v|m?ts|m2ts?|vob|mod|tod|wmv|asf|mxf|flv|f4v|ogv"
    r"|3gp|dv|h?26[45]|hevc|mjpe?g|ivf|nut|y4m)",
    re.IGNORECASE,
)
RECORDS = ".sprm"  # the folder that marks an archive's results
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


def scratch_name(path: Path) -> Path:
    """An unused hidden name beside `path`, whose folder is made if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".sprm-{os.urandom(6).hex()}{path.suffix}")


@contextmanager
def new_file(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yields a scratch path, which becomes `path` only if the block succeeds."""
    check_writable(path, overwrite)
    target = path.resolve()
    scratch = scratch_name(target)
    try:
        yield scratch
        check_writable(path, overwrite)
        scratch.replace(target)
    except OSError as error:
        raise SprmError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        scratch.unlink(missing_ok=True)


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
