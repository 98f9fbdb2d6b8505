"""What both ways of sampling ask of a decoder."""

from contextlib import suppress
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, TypeAlias

import av
from av import VideoCodecContext, VideoFrame
from av.codec.context import ThreadType
from av.video.frame import PictureType

from sprmamba_runtime._util.cores import usable_cores

if TYPE_CHECKING:
    Packet: TypeAlias = av.Packet[Any]
else:  # it is generic only in its stubs
    Packet = av.Packet

REORDER_FRAMES = 16  # the most that H.264 and HEVC allow
# These decoders can skip pictures on request, and their keyframes may carry settings for later.
MPEG_CODECS = ("h264", "hevc", "mpeg1video", "mpeg2video", "mpeg4")


class Care(Enum):
    """How a decoder meets damage."""

    STRICT = auto()  # on every core, and any fault is an error
    LENIENT = auto()  # on every core. It mends what it can, and does not always flag that frame
    CAREFUL = auto()  # on one core, where each fault shows at the same packet in every run


def set_up(decoder: VideoCodecContext, care: Care) -> None:
    decoder.thread_type = ThreadType.AUTO
    # Left to itself, FFmpeg would take one thread more than there are cores.
    decoder.thread_count = 1 if care is Care.CAREFUL else min(usable_cores(), 16)
    # On one core, H.264's flags can be trusted, and unlike its errors they spare harmless faults.
    if care is Care.STRICT or (care is Care.CAREFUL and decoder.name != "h264"):
        decoder.options = {**decoder.options, "err_detect": "explode"}


def with_data(original: Packet, data: "bytes | Packet") -> Packet:
    """A packet of its own with a copy of `data`, and with the original's times."""
    packet: Packet = av.Packet(len(memoryview(data)))
    packet.update(data)
    packet.stream = original.stream
    packet.pts = original.pts
    packet.dts = original.dts
    packet.duration = original.duration
    packet.is_keyframe = original.is_keyframe
    return packet


def read_headers(decoder: VideoCodecContext, packet: Packet) -> None:
    """Pass over a packet, but let the decoder see any parameter sets in it."""
    if packet.is_keyframe and decoder.name in MPEG_CODECS:
        decoder.skip_frame = "ALL"
        with suppress(av.FFmpegError):
            decoder.decode(packet)
        decoder.skip_frame = "DEFAULT"


def drain(decoder: VideoCodecContext, last_sent: Packet | None) -> list[VideoFrame]:
    """The frames that the decoder still holds.

    An error or a flag of a thread that is still at work can get lost in draining. So each thread
    is first given a packet to skip, which it takes only once its last one is accounted for.
    """
    frames = []
    if last_sent is not None and decoder.name in ("h264", "hevc", "mpeg4"):
        decoder.skip_frame = "ALL"
        try:
            for _ in range(decoder.thread_count - 1):
                frames += decoder.decode(last_sent)
        finally:
            decoder.skip_frame = "DEFAULT"
    return frames + decoder.decode(None)


def looks_ahead(decoder: VideoCodecContext, frame: VideoFrame) -> bool:
    """Whether it is made from a later frame. If that one is damaged, only that one is flagged."""
    return frame.pict_type == PictureType.B and decoder.has_b_frames
