"""The file of `--events`, which each run adds to."""

import json
from pathlib import Path

from sprmamba_runtime._util.files import check_writable
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.live.store.append_file import AppendFile
from sprmamba_runtime.live.updates import FORMAT_VERSION, Event

_LONGEST_LINE = 1 << 16


class EventFile:
    def __init__(self, path: Path, overwrite: bool) -> None:
        check_writable(path, overwrite=True)
        self._file = AppendFile(path)
        try:
            self._prepare(path, overwrite)
        except SprmError:
            self.close()
            raise

    def _prepare(self, path: Path, overwrite: bool) -> None:
        size = self._file.size
        if not size:
            return
        try:
            first = json.loads(self._file.read(0, _LONGEST_LINE).partition(b"\n")[0])
            version = int(first["format_version"]) if "event" in first else None
        except (KeyError, TypeError, ValueError):
            version = None
        if version is None:
            check_writable(path, overwrite)
            self._file.truncate(0)
        elif version > FORMAT_VERSION:
            raise SprmError(
                f"{path} has format version {version}, and this release writes {FORMAT_VERSION}; "
                "upgrade the package, or choose another name"
            )
        elif self._file.read(size - 1, 1) != b"\n":  # cut short by a power failure
            self._file.append(b"\n")

    def write(self, event: Event) -> None:
        self._file.append(event.to_json().encode() + b"\n")

    def close(self) -> None:
        self._file.close()
