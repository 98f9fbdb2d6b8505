"""Video inside a DICOM file. Only the tags that time it are read, so none about the patient."""

import io
import math
import os
import struct
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate
from pathlib import Path
from statistics import fmean
from typing import Any, BinaryIO

from sprmamba_runtime.errors import SprmError

MICROSECOND = Fraction(1, 1_000_000)
_TAGS = (
    "NumberOfFrames",
    "FrameTime",
    "FrameTimeVector",
    "FrameIncrementPointer",
    "CineRate",
    "RecommendedDisplayFrameRate",
)
_FRAME_TIME = 0x00181063
_JPEG = ("1.2.840.10008.1.2.4.50", "1.2.840.10008.1.2.4.51")  # baseline and extended
_PIXEL_DATA = b"\xe0\x7f\x10\x00"
_ITEM = b"\xfe\xff\x00\xe0"
_END_OF_ITEMS = b"\xfe\xff\xdd\xe0"
_LONGEST_FRAME_MS = 100_000
_MOST_FRAGMENTS = 5_000_000  # a day at 50 frames a second


def is_dicom(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


@dataclass(frozen=True)
class Header:
    encoding: str  # the name of its transfer syntax
    is_mpeg: bool
    is_jpeg: bool
    frames: int
    frame_time_ms: float | None
    frame_steps_ms: list[float]  # from each frame's predecessor, if they differ
    pixels_at: int | None  # None if the file ends before any

    @classmethod
    def read(cls, path: Path) -> "Header":
        import pydicom  # it is slow to load

        with path.open("rb") as file:
            try:
                tags = pydicom.dcmread(file, stop_before_pixels=True, specific_tags=list(_TAGS))
                pixels_at = file.tell()
                syntax = tags.file_meta.TransferSyntaxUID
                return cls(
                    syntax.name if syntax.is_transfer_syntax else "a private transfer syntax",
                    syntax in pydicom.uid.MPEGTransferSyntaxes,
                    syntax in _JPEG,
                    int(max(_numbers(tags, "NumberOfFrames"), default=1)),
                    _frame_time_ms(tags),
                    _frame_steps_ms(tags),
                    pixels_at if file.read(4) == _PIXEL_DATA else None,
                )
            except Exception:  # pydicom raises many kinds, and they may quote a tag's value
                raise SprmError(f"{path} has a DICOM header that is damaged") from None

    @property
    def is_video(self) -> bool:
        """A scan has many frames too, but they have no times."""
        is_timed = bool(self.frame_time_ms or self.frame_steps_ms)
        if self.is_jpeg:
            return self.frames > 1 or self.pixels_at is None
        return self.is_mpeg or (self.frames > 1 and is_timed)


def _numbers(tags: Any, name: str) -> list[float]:
    """From the tag's own text, since pydicom leaves one of over 64 KB unparsed. Empty if faulty."""
    text = (tags.get_item(name).value if name in tags else None) or b""
    try:
        numbers = [float(number) for number in text.strip(b"\0").split(b"\\")]
    except ValueError:
        return []
    return numbers if all(0 <= number < 1e8 for number in numbers) else []


def _frame_time_ms(tags: Any) -> float | None:
    rates = _numbers(tags, "CineRate") + _numbers(tags, "RecommendedDisplayFrameRate")
    times_ms = _numbers(tags, "FrameTime") + [1000 / rate for rate in rates if rate]
    return next((time_ms for time_ms in times_ms if 1 <= time_ms <= _LONGEST_FRAME_MS), None)


def _frame_steps_ms(tags: Any) -> list[float]:
    if tags.get("FrameIncrementPointer") == _FRAME_TIME and _numbers(tags, "FrameTime"):
        return []
    steps_ms = _numbers(tags, "FrameTimeVector")
    return steps_ms if len(steps_ms) > 1 and 1 <= fmean(steps_ms[1:]) <= _LONGEST_FRAME_MS else []


class DicomVideo:
    """Where the video is in the file: one stream of bytes, stored as a row of fragments."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.header = header = Header.read(path)
        if not header.is_video:
            raise SprmError(f"{path} is a DICOM file that holds no video")
        if not (header.is_mpeg or header.is_jpeg):
            raise SprmError(
                f"the frames of {path} are stored as {header.encoding}; DICOM video must be "
                "MPEG-2, H.264, HEVC or baseline JPEG"
            )
        self.is_cut_short = True
        self._places: list[int] = []  # of each fragment in the file
        self._starts = [0]  # of each in the stream, and then the stream's end
        self.frame_starts: list[int] = []  # of JPEG pictures, in the stream
        with path.open("rb", buffering=0) as file:
            self._find_fragments(file)
        if not self._starts[-1]:
            raise SprmError(f"{path} is cut short or damaged before its first frame")

    def _find_fragments(self, file: BinaryIO) -> None:
        if self.header.pixels_at is None:
            return
        size = file.seek(0, os.SEEK_END)
        file.seek(self.header.pixels_at + 12)  # past the tag, its type and its length
        items = self._items(file, size)
        next(items, None)  # a table of offsets, which is often empty
        for place, length, first_bytes in items:
            if first_bytes == b"\xff\xd8":
                self.frame_starts.append(self._starts[-1])
            self._places.append(place)
            self._starts.append(self._starts[-1] + length)
            if len(self._places) > _MOST_FRAGMENTS:
                raise SprmError(f"{self._path} exceeds the limit of {_MOST_FRAGMENTS} fragments")
        if self.header.is_jpeg:
            self._check_frames()

    def _items(self, file: BinaryIO, size: int) -> Iterator[tuple[int, int, bytes]]:
        """Each one's place, length and first two bytes. pydicom's walk gives none of a cut file."""
        place = file.tell()
        while (item := file.read(10)).startswith(_ITEM) and len(item) >= 8:
            (length,) = struct.unpack_from("<I", item, 4)
            yield place + 8, min(length, size - place - 8), item[8:]
            place = file.seek(place + 8 + length)
        self.is_cut_short = not item.startswith(_END_OF_ITEMS)

    def _check_frames(self) -> None:
        frames = self.header.frames
        if len(self._places) == frames:  # so even one whose start is damaged is a frame
            self.frame_starts = self._starts[:-1]
        elif len(self.frame_starts) < frames and not self.is_cut_short:
            if len(self.frame_starts) < len(self._places):
                raise SprmError(
                    f"{self._path} is damaged: it states {frames} frames and holds "
                    f"{len(self.frame_starts)}, so their times are unknown"
                )
            self.is_cut_short = True

    @property
    def rate(self) -> Fraction | None:
        """Frames a second, on average."""
        steps_ms = self.header.frame_steps_ms[1:]
        time_ms = fmean(steps_ms) if steps_ms else self.header.frame_time_ms
        return (1000 / Fraction(time_ms)).limit_denominator(1001) if time_ms else None

    def frame_times_us(self) -> list[int] | None:
        """Of each JPEG picture, if the file states them."""
        count = len(self.frame_starts)
        steps_ms = self.header.frame_steps_ms
        if not self.header.is_jpeg or self.rate is None:
            return None
        if not steps_ms:
            return [math.floor(number / self.rate / MICROSECOND) for number in range(count)]
        if len(steps_ms) < count:
            raise SprmError(f"{self._path} has {count} frames, and times for {len(steps_ms)}")
        return [round(1000 * time_ms) for time_ms in accumulate(steps_ms[1:count], initial=0.0)]

    def open(self) -> BinaryIO:
        """The stream, which is read from the file as it is needed."""
        return io.BufferedReader(_Fragments(self._path, self._places, self._starts))


class _Fragments(io.RawIOBase):
    def __init__(self, path: Path, places: list[int], starts: list[int]) -> None:
        self._file = path.open("rb", buffering=0)
        self._places = places
        self._starts = starts
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._starts[-1]}
        self._position = max(0, origins[whence] + offset)
        return self._position

    def readinto(self, buffer: Any) -> int:
        number = bisect_right(self._starts, self._position) - 1
        if number == len(self._places):
            return 0
        self._file.seek(self._places[number] + self._position - self._starts[number])
        left = self._starts[number + 1] - self._position
        count = self._file.readinto(memoryview(buffer)[:left]) or 0
        self._position += count
        return count

    def close(self) -> None:
        self._file.close()
        super().close()
