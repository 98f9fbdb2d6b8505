"""Writing a file so that nothing is lost or left half-written."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sprmamba_runtime.errors import SprmError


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
