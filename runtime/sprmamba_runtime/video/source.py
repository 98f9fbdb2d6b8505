"""Opening a video file, and reading its packets on one steady clock."""

import logging
import math
from collections.abc import Iterator
from contextlib import closing
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import av
from av.codec.hwaccel import HWAccel
from av.container import InputContainer
from av.stream import Discard, Disposition
from av.video.stream import VideoStream

from sprmamba_runtime._util.cores import usable_cores
from sprmamba_runtime._util.times import clock
from sprmamba_runtime.errors import SprmError, TruncatedVideoError
from sprmamba_runtime.video.recipe import LARGEST_PICTURE
from sprmamba_runtime.video.truncation import is_cut_short

_log = logging.getLogger(__name__)

_TEXT_CODECS = ("ansi", "bintext", "idf", "xbin")  # FFmpeg would draw a text file as a video
_NVDEC_CODECS = ("h264", "hevc", "vp9")  # their standards make every decoder give the same pixels
_NO_TIMESTAMPS = 0x80  # AVFMT_NOTIMESTAMPS
_BEFORE_PYAV_19 = int(av.__version__.partition(".")[0]) < 19
# Later versions need no telling to accept a title that is not UTF-8, or %d in a file's name.
ANY_METADATA: dict[str, Any] = {"metadata_errors": "replace"} if _BEFORE_PYAV_19 else {}
_LITERAL_NAME = {"pattern_type": "none"} if _BEFORE_PYAV_19 else {}


class Source:
    """The file's video stream and its decoder."""

    def __init__(
        self,
        path: Path,
        input_fps: float | None,
        nvdec: bool = False,
        reopens: bool = True,
        warnings: list[str] | None = None,
    ) -> None:
        """What is odd about the file is logged and added to `warnings`, unless it is there."""
        if input_fps is not None and not 0.01 <= input_fps <= 1000:
            raise SprmError(f"the input frame rate is {input_fps}; it must be from 0.01 to 1000")
        self.path, self.can_reopen = path, reopens and path.is_file()
        self.warnings = [] if warnings is None else warnings
        self._open()
        if nvdec and self.can_reopen and self.decoder.name in _NVDEC_CODECS:
            self._try_nvdec()
        container, stream = self._container, self._stream
        self.stated_fps = float(stream.average_rate) if stream.average_rate else None
        self.stated_duration_s = container.duration and container.duration / av.time_base
        # Without timestamps, frames are counted, and the time base is one frame.
        self.counted = bool(container.format.flags & _NO_TIMESTAMPS) or (
            container.format.name.endswith("_pipe")
        )
        if self.counted:
            self.time_base = 1 / self._frame_rate(input_fps)
            self.stated_duration_s = None
        else:
            self.time_base = _fraction(stream.time_base)
            if input_fps is not None:
                self.report("it has timestamps, which are used in place of the frame rate given")

    def _try_nvdec(self) -> None:
        self.close()
        try:
            self._open(HWAccel("cuda", allow_software_fallback=True))
        except (SprmError, RuntimeError, ValueError):  # no driver, or an FFmpeg without NVDEC
            self._open()

    def _open_container(self, hwaccel: HWAccel | None) -> InputContainer:
        if self.path.is_dir():
            raise SprmError(f"{self.path} is a folder; name the videos in it")
        # A playlist or a crafted name must not reach the network.
        options = {"protocol_whitelist": "file", **_LITERAL_NAME}
        try:
            container: InputContainer = av.open(
                f"file:{self.path}" if _BEFORE_PYAV_19 else self.path,
                options={"max_pixels": str(LARGEST_PICTURE)},
                container_options=options,
                hwaccel=hwaccel,
                **ANY_METADATA,
            )
        except (av.FFmpegError, OSError) as error:
            raise SprmError(self._why_unreadable(error)) from error
        return container

    def _open(self, hwaccel: HWAccel | None = None) -> None:
        self._container = self._open_container(hwaccel)
        self._stream = self._video_stream()
        for other in self._container.streams:
            if other.index != self._stream.index:
                other.discard = Discard.all
        self.decoder = self._stream.codec_context
        if hwaccel is None:
            self.decoder.thread_type = av.codec.context.ThreadType.AUTO
            self.decoder.thread_count = min(usable_cores(), 16)  # FFmpeg would take one more
        self.reordered = False  # whether the timestamps read so far put packets in another order
        self.ends_damaged = False

    def _why_unreadable(self, error: av.FFmpegError | OSError) -> str:
        if isinstance(error, FileNotFoundError | PermissionError):
            return f"cannot read {self.path}: {error.strerror}"
        if self.can_reopen and not self.path.stat().st_size:
            return f"{self.path} is empty"
        if self.can_reopen and is_cut_short(self.path):
            return f"{self.path} is cut short and has lost its index, so no frame can be read"
        return f"{self.path} is not a video that FFmpeg can read ({error.strerror})"

    def _video_stream(self) -> VideoStream:
        streams = self._container.streams
        videos = [s for s in streams.video if not s.disposition & Disposition.attached_pic]
        best = streams.best("video")
        stream: VideoStream | None = next(chain((s for s in videos if s is best), videos), None)
        if stream is not None and not stream.codec_context:
            raise SprmError(f"FFmpeg has no decoder for the video in {self.path}")
        if stream is None or stream.codec_context.name in _TEXT_CODECS:
            raise SprmError(f"{self.path} has no video{', only audio' if streams.audio else ''}")
        self.check_size(stream.codec_context.width, stream.codec_context.height)
        return stream

    def check_size(self, width: int, height: int) -> None:
        """For the header and for decoded frames, since a header may state no size or another."""
        if width * height > LARGEST_PICTURE:
            raise SprmError(f"the pictures in {self.path} exceed the limit of 8192x8192 pixels")

    def _frame_rate(self, given: float | None) -> Fraction:
        if given is not None:
            return Fraction(given).limit_denominator(1001)
        rate = self._bitstream_rate() if self.can_reopen else None
        if not rate:
            raise SprmError(f"{self.path} has no timestamps and no frame rate; give --input-fps")
        self.report(f"it has no timestamps, so it is timed at its bitstream's {float(rate):g} fps")
        return rate

    def _bitstream_rate(self) -> Fraction | None:
        # The demuxer makes up 25 fps when the stream states nothing. A fresh decoder does not.
        fresh = av.CodecContext.create(self.decoder.codec, "r")
        assert isinstance(fresh, av.VideoCodecContext)
        fresh.thread_count = 1
        for packet in self.packets():
            try:
                if fresh.decode(packet):
                    break
            except av.FFmpegError:
                continue
        self.reopen()
        return _fraction(fresh.framerate) if fresh.framerate else None

    def reopen(self) -> None:
        """Start again, with the software decoder, which conceals and reports damage."""
        self.close()
        self._open()

    def close(self) -> None:
        self._container.close()

    def report(self, message: str) -> None:
        """Warn once, even if the file is read twice."""
        line = f"{self.path}: {message}."
        if line not in self.warnings:
            self.warnings.append(line)
            _log.warning("%s", line)

    def packets(self) -> Iterator["av.Packet[VideoStream]"]:
        """In decoding order. A last packet that is incomplete is left out."""
        previous = None
        packets = self._demux()
        for packet in packets if self.counted else self._on_one_clock(packets):
            if previous is not None:
                yield previous
            previous = packet if packet.is_corrupt else None
            if previous is None:
                yield packet
        self.ends_damaged |= previous is not None

    def _demux(self) -> Iterator["av.Packet[VideoStream]"]:
        try:
            yield from (packet for packet in self._container.demux(self._stream) if packet.size)
        except av.FFmpegError:
            self.ends_damaged = True

    def _on_one_clock(
        self, packets: Iterator["av.Packet[VideoStream]"]
    ) -> Iterator["av.Packet[VideoStream]"]:
        """Where the clock starts again, as in joined recordings, carry on from the last frame."""
        tolerance = math.ceil(Fraction(1, 2) / self.time_base)
        offset, first, latest, last_dts = 0, None, None, None
        for packet in packets:
            if packet.pts is None:
                yield packet
                continue
            pts, dts = packet.pts + offset, None if packet.dts is None else packet.dts + offset
            if not packet.is_discard:
                if first is None or latest is None:
                    first = latest = pts
                if dts is not None and last_dts is not None and dts < last_dts - tolerance:
                    shift = max(0, latest + max(packet.duration or 0, 1) - pts)
                    offset, pts, dts = offset + shift, pts + shift, dts + shift
                    at = clock((latest - first) * self.time_base)
                    self.report(f"its clock jumps back at {at}; times carry on from there")
                self.reordered |= pts < latest
                latest, last_dts = max(latest, pts), dts
            packet.pts = pts
            yield packet

    def check_whole(self, last_frame_s: Fraction | None) -> None:
        """Call after the last sample: raises if there were no frames, or the file stops early."""
        cut = self.ends_damaged or (self.can_reopen and is_cut_short(self.path))
        if last_frame_s is None:
            raise SprmError(f"no frame of {self.path} can be decoded{': it is cut short' * cut}")
        if cut:
            raise TruncatedVideoError(
                f"{self.path} is cut short: its last readable frame is at {clock(last_frame_s)} "
                f"({float(last_frame_s):.2f} s), and the results stop there"
            )


def _fraction(rational: Any) -> Fraction:
    return Fraction(rational.numerator, rational.denominator)


def stated_fps(path: Path) -> float | None:
    """The rate at which labels count its frames. Raises SprmError if it is not a video."""
    with closing(Source(path, None)) as source:
        return source.stated_fps
