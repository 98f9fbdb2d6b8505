"""A video stream with its decoder, and its packets on one steady clock."""

import logging
import math
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.video.stream import VideoStream

from sprmamba_runtime._util.times import clock
from sprmamba_runtime.errors import SprmError, TruncatedVideoError, listed
from sprmamba_runtime.video.container import VideoFile
from sprmamba_runtime.video.decoding import Care, Packet, set_up
from sprmamba_runtime.video.dicom import MICROSECOND
from sprmamba_runtime.video.losses import Losses
from sprmamba_runtime.video.recipe import LARGEST_PICTURE
from sprmamba_runtime.video.streams import choose_stream, discard_others, video_streams

_log = logging.getLogger(__name__)

_NO_TIMESTAMPS = 0x80  # AVFMT_NOTIMESTAMPS
_CLOCK_FROM_ZERO = ("asf", "avi", "flv", "matroska,webm", "mxf")


class BaseSource:
    """What files and live connections share. `path` is the name in messages."""

    can_reopen = False

    def __init__(
        self,
        path: Path,
        input_fps: float | None,
        video_stream: int | None = None,
        warnings: list[str] | None = None,
    ) -> None:
        """What is odd about the video is logged and added to `warnings`, unless it is there."""
        if input_fps is not None and not 0.01 <= input_fps <= 1000:
            raise SprmError(f"the input frame rate is {input_fps}; it must be from 0.01 to 1000")
        self.path = path
        self.warnings = [] if warnings is None else warnings
        self._stream_number = video_stream
        self._open(Care.STRICT if self.can_reopen else Care.LENIENT)
        container = self._container
        rate = self._stream.average_rate
        self.stated_fps = float(rate) if rate else None
        self.stated_duration_s = container.duration and container.duration / av.time_base
        # Without timestamps, frames are counted, and the time base is one frame.
        self.counted = bool(container.format.flags & _NO_TIMESTAMPS) or (
            container.format.name.endswith("_pipe")
        )
        self._set_clock(input_fps)

    def _set_clock(self, input_fps: float | None) -> None:
        if self.counted:
            self.time_base = 1 / self._frame_rate(input_fps)
            self.stated_duration_s = None
        else:
            self.time_base = _fraction(self._stream.time_base)
            self._ignore(input_fps)

    def _ignore(self, input_fps: float | None) -> None:
        if input_fps is not None:
            self.report("it has timestamps, which are used in place of the frame rate given")

    def _open_container(self) -> InputContainer:
        raise NotImplementedError

    def _demux(self) -> Iterator[Packet]:
        raise NotImplementedError

    def _open(self, care: Care) -> None:
        self._container = self._open_container()
        try:
            self._stream = self._video_stream()
        except SprmError:
            self.close()
            raise
        discard_others(self._stream)
        self.decoder = self._stream.codec_context
        self.care = care
        set_up(self.decoder, care)
        self.reordered = False  # whether the timestamps read so far put packets in another order

    def _video_streams(self) -> list[VideoStream]:
        return video_streams(self._container)

    def _video_stream(self) -> VideoStream:
        videos = self._video_streams()
        if not videos:
            only_audio = ", only audio" if self._container.streams.audio else ""
            raise SprmError(f"{self.path} has no video{only_audio}")
        self.has_other_streams = len(videos) > 1
        stream = choose_stream(self.path, videos, self._stream_number)
        if not stream.codec_context:
            raise SprmError(f"FFmpeg has no decoder for the video in {self.path}")
        self.check_size(stream.codec_context.width, stream.codec_context.height)
        return stream

    def check_size(self, width: int, height: int) -> None:
        """For the header and for decoded frames, since a header may state no size or another."""
        if width * height > LARGEST_PICTURE:
            raise SprmError(f"the pictures in {self.path} exceed the limit of 8192x8192 pixels")

    def _frame_rate(self, given: float | None) -> Fraction:
        if given is None:
            raise SprmError(f"{self.path} has no timestamps and no frame rate; give --input-fps")
        return Fraction(given).limit_denominator(1001)

    def close(self) -> None:
        self._container.close()

    def report(self, message: str) -> None:
        """Warn once, even if the file is read twice."""
        line = f"{self.path}: {message}."
        if line not in self.warnings:
            self.warnings.append(line)
            _log.warning("%s", line)

    def packets(self) -> Iterator[Packet]:
        """In decoding order."""
        return self._demux() if self.counted else self._on_one_clock(self._demux())

    def _on_one_clock(self, packets: Iterator[Packet]) -> Iterator[Packet]:
        """Where the clock starts again, as in joined recordings, carry on from the last frame."""
        tolerance = math.ceil(Fraction(1, 2) / self.time_base)
        offset = 0
        first = latest = last_dts = None
        stream: object = self._stream
        for packet in packets:
            if packet.pts is None:
                yield packet
                continue
            pts = packet.pts + offset
            dts = None if packet.dts is None else packet.dts + offset
            if not (packet.is_discard or packet.is_corrupt):
                if first is None or latest is None:
                    first = latest = pts
                jumps_back = dts is not None and last_dts is not None and dts < last_dts - tolerance
                is_new = packet.stream is not stream
                if jumps_back or is_new:
                    shift = latest + max(packet.duration or 0, 1) - pts
                    shift = shift if is_new else max(0, shift)
                    offset += shift
                    pts += shift
                    dts = None if dts is None else dts + shift
                    stream = packet.stream
                    what = "another recording follows" if is_new else "its clock jumps back"
                    at = clock((latest - first) * self.time_base)
                    self.report(f"{what} at {at}; times carry on from there")
                self.reordered |= pts < latest
                latest = max(latest, pts)
                last_dts = dts
            packet.pts = pts
            yield packet


class Source(BaseSource):
    """A file's video. Packets that damage has touched are flagged `is_corrupt`."""

    def __init__(
        self,
        path: Path,
        input_fps: float | None,
        video_stream: int | None = None,
        warnings: list[str] | None = None,
    ) -> None:
        self._file = VideoFile(path)
        self.can_reopen = self._file.can_reopen
        self.losses = Losses()
        super().__init__(path, input_fps, video_stream, warnings)

    def _open_container(self) -> InputContainer:
        return self._file.open()

    def _video_streams(self) -> list[VideoStream]:
        return self._file.video_streams(self._container)

    def _set_clock(self, input_fps: float | None) -> None:
        """DICOM's tags time a stream that has no timestamps of its own."""
        dicom = self._file.dicom
        self.rests_on_rate = self.counted and not (dicom and dicom.rate)
        if not (self.counted and dicom and dicom.rate):
            super()._set_clock(input_fps)
            return
        self._ignore(input_fps)
        self.counted = not self._file.frame_times_us
        self.time_base = 1 / dicom.rate if self.counted else MICROSECOND
        self.stated_fps = float(dicom.rate)
        self.stated_duration_s = dicom.header.frames / self.stated_fps

    def _frame_rate(self, given: float | None) -> Fraction:
        rate = self._bitstream_rate() if given is None and self.can_reopen else None
        if not rate:
            return super()._frame_rate(given)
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
        self.reopen(self.care)
        return _fraction(fresh.framerate) if fresh.framerate else None

    def _demux(self) -> Iterator[Packet]:
        packets = self._file.packets(self._stream, not self.has_other_streams)
        for number, packet in enumerate(packets):
            if number == 0 and self._file.has_lost_start:
                yield self._lost_start(packet)
            yield packet

    def _lost_start(self, first: Packet) -> Packet:
        """A packet to stand for those that are missing, so that times count from before them."""
        packet: Packet = av.Packet(1)
        packet.pts = 0 if self._container.format.name in _CLOCK_FROM_ZERO else first.pts
        packet.is_corrupt = True
        return packet

    def reopen(self, care: Care) -> None:
        """Start again from the first packet."""
        self.close()
        self._open(care)

    def close(self) -> None:
        self._file.close()

    def damage(self) -> TruncatedVideoError | None:
        """After the last sample: the error that says what was lost, if a sample was."""
        if brief_s := self.losses.brief_s:
            self.report(
                f"it is damaged at {listed(list(map(clock, brief_s)))}, but no sample is lost"
            )
        return self.losses.error(self.path, self.stated_duration_s, self._file.has_lost_start)


def _fraction(rational: Any) -> Fraction:
    return Fraction(rational.numerator, rational.denominator)
