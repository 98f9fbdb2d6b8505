"""Sampling by decoding only the packets that the samples need.

Packet timestamps predict which frames are samples. Each is decoded from the latest keyframe that
serves it, without the frames that nothing refers to. Every prediction is checked against what the
decoder returns, and the first that fails ends the attempt.
"""

import heapq
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice

import av
from av import VideoFrame
from av.video.frame import PictureType

from sprmamba_runtime.video.decoding import (
    MPEG_CODECS,
    REORDER_FRAMES,
    Care,
    Packet,
    drain,
    looks_ahead,
    read_headers,
)
from sprmamba_runtime.video.payloads import Payloads
from sprmamba_runtime.video.source import Source
from sprmamba_runtime.video.timeline import Timeline

_PROBE_PACKETS = 600

# These, like the MPEG codecs, start afresh at every keyframe.
_OTHER_CODECS = ("av1", "ffv1", "msmpeg4v2", "msmpeg4v3", "vp8", "vp9", "wmv1", "wmv2")


class UnpredictableStreamError(Exception):
    """The packets do not tell which frames the decoder will give."""


class FalseAlarmError(UnpredictableStreamError):
    """A strict decoder has failed where a whole H.264 stream may well make it fail."""


@dataclass(order=True)
class _Picture:
    """The packet of one frame, or the packets of its two fields."""

    pts: int
    number: int  # of its first packet
    packets: list[Packet] = field(compare=False)

    @property
    def is_entry(self) -> bool:
        return self.packets[0].is_keyframe and not self.packets[0].is_discard


class SelectiveDecoder:
    def __init__(self, source: Source) -> None:
        self._source, self._decoder = source, source.decoder
        self.timeline: Timeline[_Picture] = Timeline(source, None)
        # Where a full decode would take over.
        self.origin: int | None = None
        self.restart_packet = 0

        self._interlaced = False
        self._unsent: deque[_Picture] = deque()
        self._entry: _Picture | None = None  # the keyframe last jumped to
        self._awaited: deque[tuple[int | None, _Picture]] = deque()  # None: a check, not a sample
        self._decoded: dict[int, VideoFrame] = {}
        self._latest_pts: int | None = None  # of the frames decoded
        self._last_sent: Packet | None = None  # since the decoder was drained
        self._last_keyframe: Packet | None = None

    def samples(self) -> Iterator[tuple[int, VideoFrame]]:
        """Each second and its frame. Raises UnpredictableStreamError rather than guess."""
        codec = self._decoder.codec
        known = codec.intra_only or codec.canonical_name in MPEG_CODECS + _OTHER_CODECS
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
        packets = map(_sound, self._source.packets())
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

    def _probe(self, packets: Iterator[Packet]) -> deque[Packet]:
        """Find the first frame's time. Returns the packets that this took."""
        head: deque[Packet] = deque()
        frames: list[VideoFrame] = []
        has_failed = False
        for packet in islice(chain(packets, [None]), _PROBE_PACKETS):
            if packet is not None:
                head.append(packet)
            if not frames:
                try:
                    frames = self._decoder.decode(packet)
                except av.FFmpegError:  # a recording may well start between keyframes
                    has_failed = True
            if frames and self._stamps_are_display_times():
                break
        has_first = frames and (frames[0].pts or 0) <= (head[0].pts or 0)
        if has_failed and head and head[0].is_keyframe and not has_first:
            raise self._failure(may_be_harmless=True)
        _require(bool(frames) and frames[0].pts is not None and self._stamps_are_display_times())
        self._source.check_size(frames[0].width, frames[0].height)
        self._decoder.flush_buffers()
        self.origin, self._interlaced = frames[0].pts, frames[0].interlaced_frame
        return head

    def _stamps_are_display_times(self) -> bool:
        # AVI and the like stamp packets in decoding order, whatever order they are shown in.
        return self._source.reordered or not self._decoder.has_b_frames

    def _pictures(self, packets: Iterator[Packet]) -> Iterator[_Picture]:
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
        if self._decoder.name in MPEG_CODECS:
            skip = not needed and self._source.reordered
            self._decoder.skip_frame = "NONREF" if skip else "DEFAULT"
        for packet in picture.packets:
            yield from self._decode(packet)
            self._last_sent = packet
            if packet.is_keyframe:
                self._last_keyframe = packet

    def _drain(self) -> Iterator[tuple[int, VideoFrame]]:
        yield from self._decode(None)
        yield from self._ready(all_sound=True)
        self._last_sent = None
        _require(not self._awaited)
        self._decoder.flush_buffers()

    def _decode(self, packet: Packet | None) -> Iterator[tuple[int, VideoFrame]]:
        try:
            if packet is None:
                frames = drain(self._decoder, self._last_sent)
            else:
                frames = self._decoder.decode(packet)
        except av.FFmpegError as error:
            # After a jump to an open group, frames mention others that the decoder never saw.
            keyframe = self._last_keyframe
            is_open = keyframe and Payloads(self._decoder).is_open_group(bytes(keyframe))
            raise self._failure(may_be_harmless=bool(is_open)) from error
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

    def _failure(self, may_be_harmless: bool) -> UnpredictableStreamError:
        is_strict_h264 = self._source.care is Care.STRICT and self._decoder.name == "h264"
        return (
            FalseAlarmError() if may_be_harmless and is_strict_h264 else UnpredictableStreamError()
        )

    def _ready(self, all_sound: bool = False) -> Iterator[tuple[int, VideoFrame]]:
        while self._awaited and self._latest_pts is not None:
            second, picture = self._awaited[0]
            self._decoded = {pts: f for pts, f in self._decoded.items() if pts >= picture.pts}
            if self._latest_pts < picture.pts:
                return
            _require(picture.pts in self._decoded)
            if not (all_sound or self._is_vouched_for()):
                return
            self._awaited.popleft()
            if second is not None:
                yield second, self._decoded[picture.pts]
                if self._entry is not None:
                    self.restart_packet = self._entry.number

    def _is_vouched_for(self) -> bool:
        """Whether any damage to the frames that the next sample is made from would have shown."""
        if self._source.care is Care.STRICT or len(self._decoded) > REORDER_FRAMES:
            return True
        return not all(looks_ahead(self._decoder, frame) for frame in self._decoded.values())


def _sound(packet: Packet) -> Packet:
    _require(not packet.is_corrupt)
    return packet


def _require(expected: bool) -> None:
    if not expected:
        raise UnpredictableStreamError


def _emptying(items: deque[Packet]) -> Iterator[Packet]:
    while items:
        yield items.popleft()
