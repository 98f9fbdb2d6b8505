"""A file that grows by whole records, so that a crash or a full disk leaves none half-written."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sprmamba_runtime._util.files import lock
from sprmamba_runtime.errors import SprmError


class AppendFile:
    """Made if it is not there, and locked against other runs while it is open."""

    def __init__(self, path: Path, *, must_be_new: bool = False, mode: int = 0o666) -> None:
        self.path = path
        flags = os.O_RDWR | os.O_APPEND | os.O_CREAT | (os.O_EXCL if must_be_new else 0)
        with self._writing():
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = os.fdopen(os.open(path, flags, mode), "r+b", buffering=0)
            taken = f"another run is using {path}; stop it, or choose other names for this one"
            try:
                lock(self._file, taken)
            except SprmError:
                self._file.close()
                raise

    @property
    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def read(self, offset: int, count: int) -> bytes:
        return os.pread(self._file.fileno(), count, offset)

    def append(self, record: bytes) -> None:
        size = self.size
        with self._writing():
            try:
                while record:
                    record = record[self._file.write(record) :]
            except OSError:
                with suppress(OSError):
                    self._file.truncate(size)
                raise

    def truncate(self, size: int) -> None:
        with self._writing():
            self._file.truncate(size)

    def sync(self) -> None:
        with self._writing():
            os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            cause = "the disk is full; free some space and start again" if full else error.strerror
            raise SprmError(f"cannot write {self.path}: {cause}") from error
