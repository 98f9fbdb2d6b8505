"""Sampling by decoding only the packets that the samples need.

Packet timestamps predict which frames are samples. Each is decoded from the latest keyframe that
serves it, without the frames that nothing refers to. Every prediction is checked against what the
decoder returns, and the first that fails ends the attempt.
"""

import heapq
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice

import av
from av import VideoCodecContext, VideoFrame
from av.video.frame import PictureType
from av.video.stream import VideoStream

from sprmamba_runtime.video.source import Source
from sprmamba_runtime.video.timeline import Timeline

REORDER_FRAMES = 16  # the most that H.264 and HEVC allow
_PROBE_PACKETS = 600

# These decoders can skip pictures on request, and their keyframes may carry settings for later.
_MPEG_CODECS = ("h264", "hevc", "mpeg1video", "mpeg2video", "mpeg4")
# These, too, start afresh at every keyframe.
_OTHER_CODECS = ("av1", "ffv1", "msmpeg4v2", "msmpeg4v3", "vp8", "vp9", "wmv1", "wmv2")


class UnpredictableStreamError(Exception):
    """The packets do not tell which frames the decoder will give."""


def read_headers(decoder: VideoCodecContext, packet: "av.Packet[VideoStream]") -> None:
    """Pass over a packet, but let the decoder see any parameter sets in it."""
    if packet.is_keyframe and decoder.name in _MPEG_CODECS:
        decoder.skip_frame = "ALL"
        with suppress(av.FFmpegError):
            decoder.decode(packet)
        decoder.skip_frame = "DEFAULT"


@dataclass(order=True)
class _Picture:
    """The packet of one frame, or the packets of its two fields."""

    pts: int
    number: int  # of its first packet
    packets: list["av.Packet[VideoStream]"] = field(compare=False)

    @property
    def is_entry(self) -> bool:
        return self.packets[0].is_keyframe and not self.packets[0].is_discard


class SelectiveDecoder:
    def __init__(self, source: Source) -> None:
        self._source, self._decoder = source, source.decoder
        self.timeline: Timeline[_Picture] = Timeline(source, None)
        # Where a full decode would take over.
        self.origin: int | None = None
        self.last_second = -1
        self.restart_packet = 0

        self._interlaced = False
        self._unsent: deque[_Picture] = deque()
        self._entry: _Picture | None = None  # the keyframe last jumped to
        self._awaited: deque[tuple[int | None, _Picture]] = deque()  # None: a check, not a sample
        self._decoded: dict[int, VideoFrame] = {}
        self._latest_pts: int | None = None  # of the frames decoded

    def samples(self) -> Iterator[tuple[int, VideoFrame]]:
        """Each second and its frame. Raises UnpredictableStreamError rather than guess."""
        codec = self._decoder.codec
        known = codec.intra_only or codec.canonical_name in _MPEG_CODECS + _OTHER_CODECS
        _require(known and not self._source.counted)
        picture = None
        for picture in self._in_display_order():
            for second, wanted in self.timeline.add(picture.pts, picture):
                yield from self._fetch(second, wanted)
        assert picture is not None
        for second, wanted in self.timeline.finish():
            yield from self._fetch(second, wanted)
        # The number of samples rests on the last frame, and a cut shows in the last packet.
        yield from self._fetch(None, picture)
        while self._unsent:
            yield from self._send(self._unsent.popleft(), needed=True)
        yield from self._drain()

    def _in_display_order(self) -> Iterator[_Picture]:
        packets = self._source.packets()
        head = self._probe(packets)
        upcoming: list[_Picture] = []
        previous = None
        lookahead = 0 if self._decoder.codec.intra_only else 2 * REORDER_FRAMES
        for picture in chain(self._pictures(chain(_emptying(head), packets)), [None]):
            assert self.origin is not None
            if picture is not None:
                self._unsent.append(picture)
                if picture.pts >= self.origin and not picture.packets[0].is_discard:
                    heapq.heappush(upcoming, picture)
            while len(upcoming) > (lookahead if picture else 0):
                shown = heapq.heappop(upcoming)
                _require(shown.pts == self.origin if previous is None else shown.pts > previous)
                previous = shown.pts
                yield shown

    def _probe(
        self, packets: Iterator["av.Packet[VideoStream]"]
    ) -> deque["av.Packet[VideoStream]"]:
        """Find the first frame's time. Returns the packets that this took."""
        head: deque[av.Packet[VideoStream]] = deque()
        frames: list[VideoFrame] = []
        for packet in islice(chain(packets, [None]), _PROBE_PACKETS):
            if packet is not None:
                head.append(packet)
            if not frames:
                with suppress(av.FFmpegError):  # a recording may well start between keyframes
                    frames = self._decoder.decode(packet)
            if frames and self._stamps_are_display_times():
                break
        _require(bool(frames) and frames[0].pts is not None and self._stamps_are_display_times())
        self._source.check_size(frames[0].width, frames[0].height)
        self._decoder.flush_buffers()
        self.origin, self._interlaced = frames[0].pts, frames[0].interlaced_frame
        return head

    def _stamps_are_display_times(self) -> bool:
        # AVI and the like stamp packets in decoding order, whatever order they are shown in.
        return self._source.reordered or not self._decoder.has_b_frames

    def _pictures(self, packets: Iterator["av.Packet[VideoStream]"]) -> Iterator[_Picture]:
        rate = self._decoder.framerate
        has_fields = self._decoder.name == "h264" and self._interlaced and rate
        longest_field = 0.75 / float(rate) / self._source.time_base if has_fields else 0
        first_field = None
        for number, packet in enumerate(packets):
            is_field = 0 < (packet.duration or 0) < longest_field
            if first_field is not None:
                _require(is_field)
                first_field.packets.append(packet)
                yield first_field
                first_field = None
                continue
            if packet.pts is None:
                raise UnpredictableStreamError
            picture = _Picture(packet.pts, number, [packet])
            if is_field:
                first_field = picture
            else:
                yield picture
        _require(first_field is None)

    def _fetch(self, second: int | None, wanted: _Picture) -> Iterator[tuple[int, VideoFrame]]:
        """Send what `wanted` needs. Yields the samples that are ready, which lag behind."""
        run = []
        while self._unsent and self._unsent[0].number <= wanted.number:
            run.append(self._unsent.popleft())
        # A frame shown before its keyframe, in an open group, also needs the group before.
        start = max((i for i, p in enumerate(run) if p.is_entry and p.pts <= wanted.pts), default=0)
        if start:
            yield from self._drain()
            for skipped in run[:start]:
                read_headers(self._decoder, skipped.packets[0])
            self._decoder.decode(None)
            self._decoder.flush_buffers()
            self._entry = run[start]
            self._awaited.append((None, self._entry))
        self._awaited.append((second, wanted))
        for picture in run[start:]:
            yield from self._send(picture, needed=picture.pts >= wanted.pts or picture.is_entry)
        yield from self._ready()

    def _send(self, picture: _Picture, needed: bool) -> Iterator[tuple[int, VideoFrame]]:
        if self._decoder.name in _MPEG_CODECS:
            skip = not needed and self._source.reordered
            self._decoder.skip_frame = "NONREF" if skip else "DEFAULT"
        for packet in picture.packets:
            yield from self._decode(packet)

    def _drain(self) -> Iterator[tuple[int, VideoFrame]]:
        yield from self._decode(None)
        _require(not self._awaited)
        self._decoder.flush_buffers()

    def _decode(self, packet: "av.Packet[VideoStream] | None") -> Iterator[tuple[int, VideoFrame]]:
        try:
            frames = self._decoder.decode(packet)
        except av.FFmpegError as error:
            raise UnpredictableStreamError from error
        _require(self._stamps_are_display_times())
        for frame in frames:
            self._source.check_size(frame.width, frame.height)
            if frame.pts is None:
                raise UnpredictableStreamError
            if self._entry is not None and frame.pts <= self._entry.pts:
                if frame.pts < self._entry.pts:
                    continue  # it leads an open group, and lacks its references
                _require(frame.pict_type == PictureType.I)
            _require(not frame.is_corrupt)
            _require(self._latest_pts is None or frame.pts > self._latest_pts)
            self._decoded[frame.pts], self._latest_pts = frame, frame.pts
            yield from self._ready()

    def _ready(self) -> Iterator[tuple[int, VideoFrame]]:
        while self._awaited and self._latest_pts is not None:
            second, picture = self._awaited[0]
            self._decoded = {pts: f for pts, f in self._decoded.items() if pts >= picture.pts}
            if self._latest_pts < picture.pts:
                return
            _require(picture.pts in self._decoded)
            self._awaited.popleft()
            if second is not None:
                yield second, self._decoded[picture.pts]
                self.last_second = second
                if self._entry is not None:
                    self.restart_packet = self._entry.number


def _require(expected: bool) -> None:
    if not expected:
        raise UnpredictableStreamError


def _emptying(items: deque["av.Packet[VideoStream]"]) -> Iterator["av.Packet[VideoStream]"]:
    while items:
        yield items.popleft()
