"""What a V4L2 capture device needs beyond FFmpeg's support for it."""

import fcntl
import os
import struct
import time
from collections.abc import Iterator
from dataclasses import dataclass

from av.container import InputContainer
from av.video.stream import VideoStream

from sprmamba_runtime.video.decoding import Packet, with_data

NO_WAITING = "+4"  # one of FFmpeg's `fflags`, with no name. Its waiting read ignores any timeout
_POLL_S = 0.002

# From linux/videodev2.h.
_VIDIOC_G_FMT = 0xC0D05604
_FORMAT_BYTES = 208
# By buffer type: the height, field, colour space, Y'CbCr encoding and quantization in v4l2_format.
_FORMAT_FIELDS = {1: "=12xI4xI8xI8xII", 9: "=12xI4xII162xBB"}
_WOVEN_FIELDS = (4, 8, 9)
_STACKED_FIELDS = (5, 6)
_ALTERNATE_FIELDS = 7
_MATRIX_OF_ENCODING = {2: "bt709", 4: "bt709", 6: "bt2020nc", 7: "bt2020nc", 8: "smpte240m"}
_MATRIX_OF_COLOUR_SPACE = {2: "smpte240m", 3: "bt709", 10: "bt2020nc", 12: "bt709"}
_BT601 = "bt470bg"
_JPEG_COLOUR_SPACE = 7
_FULL_RANGE = 1
_SD_LINES = 576


@dataclass(frozen=True)
class RawFormat:
    """What the driver says about uncompressed frames, and FFmpeg does not pass on."""

    height: int
    field: int
    colour_space: int
    encoding: int
    quantization: int

    @classmethod
    def of(cls, device: str) -> "RawFormat":
        """The format that is set now. Raises OSError."""
        descriptor = os.open(device, os.O_RDWR | os.O_NONBLOCK)
        try:
            try:
                return cls._ask(descriptor, buffer_type=1)
            except OSError:
                return cls._ask(descriptor, buffer_type=9)  # one with several planes
        finally:
            os.close(descriptor)

    @classmethod
    def _ask(cls, descriptor: int, buffer_type: int) -> "RawFormat":
        request = struct.pack("=I", buffer_type).ljust(_FORMAT_BYTES, b"\0")
        answer = fcntl.ioctl(descriptor, _VIDIOC_G_FMT, request)
        return cls(*struct.unpack_from(_FORMAT_FIELDS[buffer_type], answer))

    @property
    def has_stacked_fields(self) -> bool:
        return self.field in _STACKED_FIELDS

    @property
    def decoder_options(self) -> dict[str, str]:
        """With these, the decoder tags each frame as a file's would be tagged."""
        is_jpeg = self.colour_space == _JPEG_COLOUR_SPACE
        is_full = self.quantization == _FULL_RANGE if self.quantization else is_jpeg
        return {
            "colorspace": self._matrix,
            "color_range": "pc" if is_full else "tv",
            "field_order": "tt" if self.field in _WOVEN_FIELDS else "progressive",
        }

    @property
    def _matrix(self) -> str:
        """Zero leaves the encoding to the colour space, and that to the size, by V4L2's rules."""
        if self.encoding:
            return _MATRIX_OF_ENCODING.get(self.encoding, _BT601)
        if self.colour_space:
            return _MATRIX_OF_COLOUR_SPACE.get(self.colour_space, _BT601)
        lines = 2 * self.height if self.field == _ALTERNATE_FIELDS else self.height
        return "bt709" if lines > _SD_LINES else _BT601


def device_packets(
    container: InputContainer, stream: VideoStream, timeout_s: float
) -> Iterator[Packet]:
    """Raises TimeoutError if the device stalls."""
    deadline = time.monotonic() + timeout_s
    while time.monotonic() < deadline:
        packet = _next_packet(container, stream)
        if packet is None:
            time.sleep(_POLL_S)
        else:
            yield packet
            deadline = time.monotonic() + timeout_s
    raise TimeoutError


def _next_packet(container: InputContainer, stream: VideoStream) -> Packet | None:
    """A copy, since FFmpeg's packet is the driver's buffer, which closing the device unmaps."""
    try:
        lent = next(container.demux(stream))
    except BlockingIOError:
        return None
    return with_data(lent, lent) if lent.size else None  # an empty one was flagged as faulty
