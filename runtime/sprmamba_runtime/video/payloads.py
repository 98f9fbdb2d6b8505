"""Looking inside a packet for damage that a decoder would turn into a picture without complaint."""

from collections.abc import Iterator

from av import VideoCodecContext

from sprmamba_runtime.video.decoding import MPEG_CODECS

_ZEROS = bytes(32)  # in a slice, the MPEG standards never allow three in a row
_ZEROED_SECTOR = bytes(512)
_START_CODE = b"\0\0\1"
_MPEG_USER_DATA = 0xB2
_H264_IDR = 5
_JPEG_TABLES = 0xC4
_JPEG_SCAN = 0xDA


class Payloads:
    """Reads the packets of one stream."""

    def __init__(self, decoder: VideoCodecContext) -> None:
        self._codec = decoder.codec.canonical_name
        # MP4 and Matroska put a length in front of each unit, where others have a start code.
        extradata = decoder.extradata or b""
        place = {"h264": 4, "hevc": 21}.get(self._codec, len(extradata))
        has_lengths = len(extradata) > place and extradata[0] == 1
        self._length_bytes = 1 + (extradata[place] & 3) if has_lengths else 0

    def is_damaged(self, data: bytes) -> bool:
        if self._codec == "mjpeg":
            return _ZEROS in data and _has_zeroed_scan(data)
        if self._codec == "vp9":
            return _ZEROED_SECTOR in data.rstrip(b"\0")
        if self._codec not in MPEG_CODECS:
            return False
        if self._length_bytes and not self._lengths_fit(data) and _START_CODE not in data[:4]:
            return True
        if _ZEROS not in data:
            return False
        # Zeros may pad the end of a unit.
        units = [unit.rstrip(b"\0") for unit in self._units(data)]
        coded = [unit for unit in units if unit and not self._is_free_form(unit[0])]
        return not any(units) or any(_ZEROS in unit for unit in coded)

    def is_open_group(self, keyframe: bytes) -> bool:
        """Whether the frames after an H.264 keyframe may mention frames before it."""
        kinds = (unit[0] & 0x1F for unit in self._units(keyframe) if unit)
        return self._codec == "h264" and _H264_IDR not in kinds

    def without_free_form(self, data: bytes) -> bytes:
        """Only the units that the picture needs."""
        units = [
            unit for unit in self._units(data) if any(unit) and not self._is_free_form(unit[0])
        ]
        if self._length_bytes:
            return b"".join(len(unit).to_bytes(self._length_bytes, "big") + unit for unit in units)
        return b"".join(_START_CODE + unit for unit in units)

    def _is_free_form(self, first_byte: int) -> bool:
        """Recorders fill units of these kinds as they please."""
        if self._codec == "h264":
            return first_byte & 0x1F == 6 or first_byte & 0x1F > 9
        if self._codec == "hevc":
            return first_byte >> 1 & 0x3F > 37
        return first_byte == _MPEG_USER_DATA

    def _spans(self, data: bytes) -> Iterator[tuple[int, int]]:
        """Where each unit starts and ends, by the lengths."""
        end = 0
        while end + self._length_bytes < len(data):
            start = end + self._length_bytes
            length = int.from_bytes(data[end:start], "big")
            if not length and not any(data[start:]):
                return
            end = start + length if length else len(data) + 1
            yield start, end

    def _lengths_fit(self, data: bytes) -> bool:
        return all(end <= len(data) for _, end in self._spans(data))

    def _units(self, data: bytes) -> list[bytes]:
        pieces = [data]
        if self._length_bytes and self._lengths_fit(data):
            pieces = [data[start:end] for start, end in self._spans(data)]
        return [unit for piece in pieces for unit in piece.split(_START_CODE)]


def _has_zeroed_scan(jpeg: bytes) -> bool:
    """Zeros code a flat picture only with tables in which the first code ends a block."""
    if not jpeg.startswith(b"\xff\xd8"):
        return jpeg.startswith(_ZEROS)
    zeros_are_flat = False
    position = 2
    while position + 4 < len(jpeg):
        if jpeg[position] != 0xFF:
            return jpeg.startswith(_ZEROS, position)
        marker = jpeg[position + 1]
        end = position + 2 + int.from_bytes(jpeg[position + 2 : position + 4], "big")
        if marker == _JPEG_SCAN:
            scan = jpeg[end:].partition(b"\xff\xd9")[0].rstrip(b"\0")
            return _ZEROS in scan and not zeros_are_flat
        if marker == _JPEG_TABLES:
            zeros_are_flat |= _first_code_ends_block(jpeg[position + 4 : end])
        elif 0xC2 <= marker <= 0xCF or marker == 0xFF:  # progressive, lossless or padded
            return False
        position = end
    return False


def _first_code_ends_block(tables: bytes) -> bool:
    """Each table is its kind, the number of codes of each of 16 lengths, and their meanings."""
    while len(tables) > 17:
        if tables[0] == 0x10 and tables[17] == 0:  # that for the brightness within a block
            return True
        tables = tables[17 + sum(tables[1:17]) :]
    return False
