"""The append-only record of the current case, from which its state can be rebuilt.

The file is a line that names the format and its version, a line of JSON, and then entries of one
size, each ending in its CRC-32.
"""

import json
import re
import struct
import zlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from sprmamba_plugins.layout import StepSizes
from sprmamba_runtime._util.arrays import Floats
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.live.store.append_file import AppendFile

FORMAT_VERSION = 1
_TITLE = b"sprmamba journal %d\n"
_LONGEST_HEAD = 8192
_TIMES = struct.Struct("<ddq?")


@dataclass(frozen=True)
class Heading:
    case: str
    rows: str  # the name of its result file, in the same folder
    fingerprint: str  # of everything that must stay the same for the case to carry on


@dataclass(frozen=True, eq=False)
class Entry:
    time_s: float  # in the case
    at: float  # by `clock.now`
    second: int  # in the source
    after_gap: bool
    features: Floats
    probabilities: Floats


class Journal:
    """It exists while a run is unfinished, and is empty between cases."""

    def __init__(self, path: Path, sizes: StepSizes) -> None:
        self.was_left = path.exists()
        self._file = AppendFile(path, mode=0o600)
        self._features = sizes.feature_size
        self._entry_bytes = _TIMES.size + 4 * (sizes.feature_size + sizes.phases) + 4
        self._start = 0

    def heading(self) -> Heading | None:
        """None if no case was left unfinished, or nothing can be made of it."""
        head = self._file.read(0, _LONGEST_HEAD)
        title = re.match(rb"sprmamba journal (\d{1,9})\n", head)
        if title and int(title[1]) > FORMAT_VERSION:
            raise SprmError(
                f"{self._file.path} has format version {int(title[1])}, and this release reads "
                f"up to {FORMAT_VERSION}; upgrade the package, or delete it to start a new case"
            )
        try:
            _, line, rest = head.split(b"\n", 2)
            heading = Heading(**json.loads(line))
            self._start = len(head) - len(rest)
            return heading if title and Path(heading.rows).name == heading.rows else None
        except (TypeError, ValueError):
            return None

    def entries(self) -> Iterator[Entry]:
        """Those after the heading, up to the first that is cut short or damaged."""
        for offset in range(self._start, self._file.size, self._entry_bytes):
            data = self._file.read(offset, self._entry_bytes)
            if len(data) < self._entry_bytes or data != _with_crc(data[:-4]):
                return
            time_s, at, second, after_gap = _TIMES.unpack_from(data)
            values = np.frombuffer(data[_TIMES.size : -4], "<f4")
            features, probabilities = np.split(values, [self._features])
            yield Entry(time_s, at, second, after_gap, features, probabilities)

    def keep(self, entries: int) -> None:
        self._file.truncate(self._start + entries * self._entry_bytes)

    def begin(self, heading: Heading) -> None:
        self._file.append(_TITLE % FORMAT_VERSION + json.dumps(asdict(heading)).encode() + b"\n")

    def add(self, entry: Entry) -> None:
        times = _TIMES.pack(entry.time_s, entry.at, entry.second, entry.after_gap)
        values = np.concatenate([entry.features, entry.probabilities]).astype("<f4")
        self._file.append(_with_crc(times + values.tobytes()))

    def clear(self) -> None:
        self._file.truncate(0)

    def close(self, keep: bool) -> None:
        if not keep:
            self._file.path.unlink(missing_ok=True)
        self._file.close()


def _with_crc(data: bytes) -> bytes:
    return data + zlib.crc32(data).to_bytes(4, "little")
