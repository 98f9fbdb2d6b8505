"""Following the boxes of an MP4 or MOV file, to find where it is broken."""

import re
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from sprmamba_runtime.video.layouts import Walk

_TOP_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"styp", b"moof", b"sidx", b"skip")
_INDEX_GROUPS = (b"moov", b"trak", b"mdia", b"minf", b"stbl")
_TIME_TABLES = (b"stts", b"ctts")  # each row is a number of frames, and a time for them
_NAME = re.compile(rb"[ -~\xa9]{4}")
_PADDING = 16  # QuickTime may end a group with a few zeros


class Mp4Layout(Walk):
    """Its index gives every packet's place and time. Only a fragment's can go missing."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self._is_fragmented = False
        self._is_stuck = False

    def reaches(self, packet_position: int) -> bool:
        return self._walk(packet_position)

    def reaches_end(self) -> bool:
        whole = self._walk(self._size)
        if self._is_stuck and not self._is_fragmented:
            return True  # cameras put data of their own after the last box
        return whole and self._is_at_end()

    def is_unfinished(self) -> bool:
        """For a file that FFmpeg cannot open, which may be of another kind."""
        return self._read(4, 4) in _TOP_BOXES and not self.reaches_end()

    def has_damaged_index(self) -> bool:
        """FFmpeg would take the times in it as they are."""
        position = 0
        while box := self._box(position):
            kind, body, position = box
            if kind == b"moov":
                return not self._is_whole_group(body, min(position, self._size), depth=1)
        return False

    def _is_whole_group(self, position: int, end: int, depth: int) -> bool:
        while position + _PADDING < end:
            box = self._box(position)
            if box is None:
                return depth == 1  # what follows the tracks does not matter
            kind, body, position = box
            if not self._is_whole_table(kind, body, min(position, end)):
                return False
            is_group = depth < len(_INDEX_GROUPS) and kind == _INDEX_GROUPS[depth]
            if is_group and not self._is_whole_group(body, min(position, end), depth + 1):
                return False
        return True

    def _is_whole_table(self, kind: bytes, body: int, end: int) -> bool:
        if kind == b"stsz":  # the size of each frame
            return not (self._numbers(body + 12, end) < 0).any()
        if kind not in _TIME_TABLES:
            return True
        rows = int.from_bytes(self._read(body + 4, 4), "big")
        table = self._numbers(body + 8, min(end, body + 8 + 8 * rows))
        return bytes(32) not in table.tobytes() and not (table[::2] < 0).any()

    def _numbers(self, start: int, end: int) -> NDArray[np.int32]:
        data = self._read(start, max(0, end - start))
        return np.frombuffer(data, ">i4", len(data) // 4)

    def _box(self, position: int) -> tuple[bytes, int, int] | None:
        """Its kind, and where its body starts and ends. None if no box starts here."""
        header = self._read(position, 16)
        kind = header[4:8]
        size = int.from_bytes(header[:4], "big")
        body = position + 8
        if size == 1:
            size = int.from_bytes(header[8:], "big")
            body += 8
        elif size == 0 and kind == b"mdat":
            size = self._size - position
        is_plausible = kind in _TOP_BOXES or (position + size <= self._size and _NAME.match(kind))
        return (kind, body, position + size) if size >= 8 and is_plausible else None

    def _walk(self, stop: int) -> bool:
        whole = True
        while self._position < stop and not self._is_stuck:
            box = self._box(self._position)
            if box is None:
                self._is_stuck = True
                break
            kind, body, self._position = box
            if kind == b"moof":
                self._is_fragmented = True
                may_be_empty = self._position - body < 128
                whole &= may_be_empty or b"trun" in self._read(body, 512)
        return whole
