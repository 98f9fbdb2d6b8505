"""Telling from a container's own byte counts that a file was cut short.

Stated durations and frame counts are often wrong in whole files, so they are not used.
"""

from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

_ASF_HEADER = bytes.fromhex("3026b2758e66cf11")
_ASF_DATA = bytes.fromhex("3626b2758e66cf11")
_EBML = bytes.fromhex("1a45dfa3")
_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"styp")


def is_cut_short(path: Path) -> bool:
    """Covers MP4 and MOV, Matroska and WebM, AVI, ASF and MPEG-TS; False for anything else."""
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(1024)
        if head[4:8] in _FIRST_BOXES:
            return _overruns(file, size, _box_size)
        if head.startswith(_EBML):
            return _overruns(file, size, _element_size)
        if head.startswith(b"RIFF"):
            return _overruns(file, size, _riff_size)
        if head.startswith(_ASF_HEADER):
            return _overruns(file, size, _asf_size)
    for packet, sync in ((188, 0), (192, 4), (204, 0)):
        if head[sync::packet][:5] == b"GGGGG":
            return size % packet != 0
    return False


def _overruns(file: BinaryIO, size: int, chunk_size: Callable[[bytes], int]) -> bool:
    """Walk the top-level chunks. `chunk_size` gives 0 for a header that it cannot vouch for."""
    position = 0
    while position < size:
        file.seek(position)
        if not (step := chunk_size(file.read(24))):
            return False
        position += step
    return position > size


def _box_size(header: bytes) -> int:
    if header[4:8] not in (*_FIRST_BOXES, b"moof", b"sidx", b"skip", b"uuid", b"meta"):
        return 0
    size = int.from_bytes(header[:4], "big")
    return int.from_bytes(header[8:16], "big") if size == 1 else size


def _element_size(header: bytes) -> int:
    # Top-level elements have four-byte IDs, except padding (0xEC). The size's own length is
    # given by its leading zeros.
    id_bytes = 1 if header[0] == 0xEC else 4 if header[0] >> 4 == 1 else 0
    if not id_bytes or len(header) <= id_bytes or not header[id_bytes]:
        return 0
    length = 9 - header[id_bytes].bit_length()
    unknown = (1 << 7 * length) - 1
    size = int.from_bytes(header[id_bytes : id_bytes + length], "big") & unknown
    # An element of unknown size, from a live recording, is entered rather than passed.
    return id_bytes + length + (0 if size == unknown else size)


def _riff_size(header: bytes) -> int:
    size = int.from_bytes(header[4:8], "little")
    return 8 + size if header.startswith(b"RIFF") and size not in (0, 0xFFFFFFFF) else 0


def _asf_size(header: bytes) -> int:
    known = header[:8] in (_ASF_HEADER, _ASF_DATA)
    return int.from_bytes(header[16:24], "little") if known else 0
