"""Following a container's own byte counts, to find where a file is broken.

FFmpeg passes over broken bytes in silence. Stated durations and frame counts are often wrong in
whole files, so they cannot show it. But a container is a chain of chunks, each of which states its
size, and in a whole file that chain leads from each packet to the next, and then to the end.
"""

import os
import re
import zlib
from dataclasses import dataclass
from itertools import pairwise
from typing import BinaryIO

_HEADER_BYTES = 48  # enough for any chunk's header
_ASF_HEADER = bytes.fromhex("3026b2758e66cf11")
_ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf11")
_ASF_DATA = bytes.fromhex("3626b2758e66cf11")
_MATROSKA_SEGMENT = 0x18538067
_MATROSKA_GROUPS = (_MATROSKA_SEGMENT, 0x1F43B675, 0xA0)  # also a cluster and a block group
_MATROSKA_BLOCKS = (0xA1, 0xA3)
_FOUR_LETTERS = re.compile(rb"[ -~]{4}")
_TS_PACKET_SIZES = (188, 192, 204)


@dataclass(frozen=True)
class _Chunk:
    step: int  # to the next chunk. That of a group leads to its first member
    group_size: int = 0  # if it is a group that states one
    is_outermost: bool = False  # what follows such a group need not belong to the container


class Layout:
    """A walk along one file. This one knows no container, and finds nothing wrong."""

    def reaches(self, packet_position: int) -> bool:
        """Whether the file is whole from the packet last asked about up to this one."""
        return True

    def reaches_end(self) -> bool:
        return True

    def skips_inside_frame(self, start: int, stop: int) -> bool:
        """Whether the count that a stream's pieces carry skips, other than at a frame's start."""
        return False


class Walk(Layout):
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._size = file.seek(0, os.SEEK_END)
        self._position = 0

    def _is_at_end(self) -> bool:
        """DICOM pads a stream to an even length."""
        return self._position == self._size or self._read(self._position, 2) == b"\0"

    def _read(self, position: int, count: int) -> bytes:
        self._file.seek(min(max(position, 0), self._size))
        return self._file.read(count)


class _Chain(Walk):
    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self._promised_end = 0
        self._outermost_end: int | None = None

    def reaches(self, packet_position: int) -> bool:
        start = self._chunk_start(packet_position)
        self._walk(start)
        arrived = self._position == start
        self._position = start
        return arrived

    def reaches_end(self) -> bool:
        self._walk(self._size)
        is_at_end = self._position == self._outermost_end or self._is_at_end()
        return is_at_end and self._promised_end <= self._size

    def _walk(self, stop: int) -> None:
        while self._position < stop:
            chunk = self._chunk(self._read(self._position, _HEADER_BYTES))
            if chunk is None:
                return
            if chunk.group_size:
                end = self._position + chunk.group_size
                self._promised_end = max(self._promised_end, end)
                if chunk.is_outermost:
                    self._outermost_end = end
            elif self._position == self._outermost_end:
                return
            self._position += chunk.step

    def _chunk_start(self, packet_position: int) -> int:
        return packet_position

    def _chunk(self, header: bytes) -> _Chunk | None:
        """None if no chunk starts like this."""
        raise NotImplementedError


class _Matroska(_Chain):
    def _chunk_start(self, packet_position: int) -> int:
        before = self._read(packet_position - 9, 9)
        for length in range(1, 9):  # of the block's size, which follows its one-byte ID
            if before[8 - length] in _MATROSKA_BLOCKS and _ebml_length(before[-length]) == length:
                return packet_position - length - 1
        return packet_position

    def _chunk(self, header: bytes) -> _Chunk | None:
        id_length = _ebml_length(header[0])
        if id_length > 4 or len(header) <= id_length or not header[id_length]:
            return None
        element = int.from_bytes(header[:id_length], "big")
        size_length = _ebml_length(header[id_length])
        header_length = id_length + size_length
        unknown = (1 << 7 * size_length) - 1  # the size that a live recording states
        size = int.from_bytes(header[id_length:header_length], "big") & unknown
        if element not in _MATROSKA_GROUPS:
            return _Chunk(header_length + size)
        group_size = 0 if size == unknown else header_length + size
        return _Chunk(header_length, group_size, element == _MATROSKA_SEGMENT)


def _ebml_length(first_byte: int) -> int:
    """A number's leading zero bits give its length in bytes."""
    return 9 - first_byte.bit_length()


class AviLayout(_Chain):
    first_chunk = 0  # where the frames begin, once the walk has come so far

    def _chunk_start(self, packet_position: int) -> int:
        return packet_position - 8

    def _chunk(self, header: bytes) -> _Chunk | None:
        if not _FOUR_LETTERS.match(header):
            return None
        size = int.from_bytes(header[4:8], "little")
        padded = 8 + size + size % 2
        if header[:4] == b"RIFF":
            is_unfinished = size in (0, 0xFFFFFFFF)
            return _Chunk(12, 0 if is_unfinished else 8 + size, is_outermost=True)
        if header[:4] == b"LIST" and header[8:12] in (b"movi", b"rec "):
            self.first_chunk = self.first_chunk or self._position + 12
            return _Chunk(12)
        return _Chunk(padded)


class _Flv(_Chain):
    def _chunk(self, header: bytes) -> _Chunk | None:
        if header.startswith(b"FLV"):
            return _Chunk(int.from_bytes(header[5:9], "big") + 4)
        if header[0] & 0x1F not in (8, 9, 15, 18):  # sound, video and two kinds of metadata
            return None
        return _Chunk(11 + int.from_bytes(header[1:4], "big") + 4)


class _Asf(_Chain):
    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self._packet_size = 0

    def _chunk(self, header: bytes) -> _Chunk | None:
        size = int.from_bytes(header[16:24], "little")
        if header.startswith(_ASF_HEADER):
            properties = self._read(0, min(size, 1 << 24)).partition(_ASF_PROPERTIES)[2]
            self._packet_size = int.from_bytes(properties[84:88], "little")
            return _Chunk(size) if size else None
        if header.startswith(_ASF_DATA):
            return _Chunk(50, size if size > 50 else 0, is_outermost=True)
        if self._position + size == self._size:  # a broadcast states no size, and has an index too
            return _Chunk(size)
        is_packet = self._packet_size and _payloads_fit(
            self._read(self._position, self._packet_size)
        )
        return _Chunk(self._packet_size) if is_packet else None


def _payloads_fit(asf_packet: bytes) -> bool:
    """An ASF packet may hold several frames. Pairs of flag bits give the lengths of its fields."""
    position = 0

    def take(length_code: int) -> int:
        nonlocal position
        start = position
        position += (0, 1, 2, 4)[length_code & 3]
        return int.from_bytes(asf_packet[start:position], "little")

    if asf_packet[0] & 0x80:  # error correction, which is two zeros
        if asf_packet[:3] != b"\x82\0\0":
            return False
        position = 3
    flags = take(1)
    properties = take(1)
    size = take(flags >> 5) or len(asf_packet)
    take(flags >> 1)  # a sequence number
    end = size - take(flags >> 3)  # less its padding
    position += 6  # a time and a duration
    has_several = flags & 1
    payload_flags = take(1) if has_several else 1
    for _ in range(payload_flags & 0x3F):
        if not take(1) & 0x7F:  # the stream's number
            return False
        take(properties >> 4)  # the frame's number
        take(properties >> 2)  # the offset in the frame
        skipped = take(properties)
        position += skipped
        length = take(payload_flags >> 6) if has_several else 0
        position += length
    return position <= end <= len(asf_packet)


class _Ivf(_Chain):
    def _chunk(self, header: bytes) -> _Chunk | None:
        if header.startswith(b"DKIF"):
            return _Chunk(32)
        return _Chunk(12 + int.from_bytes(header[:4], "little")) if any(header) else None


class _Ogg(_Chain):
    """FFmpeg drops a page whose checksum is wrong, with all the frames in it."""

    _BITS_REVERSED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))

    def _chunk(self, header: bytes) -> _Chunk | None:
        if len(header) < 27 or not header.startswith(b"OggS"):
            return None
        lengths = self._read(self._position + 27, header[26])
        size = 27 + header[26] + sum(lengths)
        page = self._read(self._position, size).translate(self._BITS_REVERSED)
        # Ogg's checksum is zlib's, but for the order of the bits and the inversion at either end.
        checksum = zlib.crc32(page[:22] + bytes(4) + page[26:], 0xFFFFFFFF) ^ 0xFFFFFFFF
        return _Chunk(size) if checksum == int.from_bytes(page[22:26], "big") else None


class _ProgramStream(_Chain):
    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        # Some recorders write a header of their own, and a file may be split inside a pack.
        first_pack = re.search(rb"\x00\x00\x01\xba", self._read(0, 2400))
        if first_pack and any(self._read(0, 16)):
            self._position = first_pack.start()

    def reaches(self, packet_position: int) -> bool:
        return packet_position < self._position <= 2400 or super().reaches(packet_position)

    def _chunk(self, header: bytes) -> _Chunk | None:
        zeros = len(header) - len(header.lstrip(b"\0"))
        if 2 < zeros < _HEADER_BYTES:  # a Video CD pads its packs with a few
            return _Chunk(zeros if zeros == len(header) else zeros - 2)
        if len(header) < 4 or not header.startswith(b"\0\0\1") or header[3] < 0xB9:
            return None
        if header[3] == 0xB9:  # the end of a programme
            return _Chunk(4)
        if header[3] > 0xBA:
            return _Chunk(6 + int.from_bytes(header[4:6], "big"))
        is_mpeg2 = len(header) > 13 and header[4] >> 6 == 1
        return _Chunk(14 + (header[13] & 7) if is_mpeg2 else 12)


class _Mxf(_Chain):
    _KEY = bytes.fromhex("060e2b34")

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self._position = max(0, self._read(0, 1 << 16).find(self._KEY))  # after any run-in

    def _chunk(self, header: bytes) -> _Chunk | None:
        if len(header) < 17 or not header.startswith(self._KEY):
            return None
        if header[16] < 0x80:
            return _Chunk(17 + header[16])
        header_length = 17 + (header[16] & 0x7F)
        return _Chunk(header_length + int.from_bytes(header[17:header_length], "big"))


class _TransportStream(Walk):
    """Its packets have one size, and each starts with the letter G."""

    _BLOCK = 4096  # packets read at a time
    _FRAME_START = 0x400000

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self._packet_size = 0
        self._lead = 0  # a Blu-ray's packets have a time in front of the G

    def reaches(self, packet_position: int) -> bool:
        if not self._packet_size:
            self._measure(packet_position)
        whole = self._is_in_step(packet_position)
        self._position = packet_position
        return whole

    def reaches_end(self) -> bool:
        if not self._packet_size:
            return True
        return self._is_in_step(self._size + (4 - self._lead if self._packet_size == 192 else 0))

    def skips_inside_frame(self, start: int, stop: int) -> bool:
        if not self._packet_size:
            self._measure(start)
        data = self._read(start + self._lead, min(stop - start, 1 << 24))
        headers = [
            int.from_bytes(data[i : i + 4], "big") for i in range(0, len(data), self._packet_size)
        ]
        # The stream's number and the flag for a payload are those of the first.
        own = [header for header in headers if not (header ^ headers[0]) & 0x1FFF10]
        return any(
            (after - before) % 16 > 1 and not after & self._FRAME_START
            for before, after in pairwise(own)
        )

    def _measure(self, first_position: int) -> None:
        data = self._read(first_position, 64 * max(_TS_PACKET_SIZES))
        forms = [(size, 0) for size in _TS_PACKET_SIZES] + [(192, 4)]
        self._packet_size, self._lead = max(
            forms, key=lambda form: data[form[1] :: form[0]].count(b"G")
        )
        self._position = first_position % self._packet_size  # it may start inside a packet

    def _is_in_step(self, stop: int) -> bool:
        size = self._packet_size
        for start in range(self._position, stop, self._BLOCK * size):
            data = self._read(start, min(stop - start, self._BLOCK * size))
            if data[self._lead :: size].strip(b"G"):
                return False
        return (stop - self._position) % size == 0


_LAYOUTS: dict[str, type[Walk]] = {
    "asf": _Asf,
    "avi": AviLayout,
    "flv": _Flv,
    "ivf": _Ivf,
    "matroska": _Matroska,
    "mpeg": _ProgramStream,
    "mpegts": _TransportStream,
    "mxf": _Mxf,
    "ogg": _Ogg,
}


def layout_of(file: BinaryIO, format_name: str) -> Layout:
    """`format_name` is that of FFmpeg's demuxer."""
    kind = _LAYOUTS.get(format_name.partition(",")[0])
    return kind(file) if kind else Layout()
