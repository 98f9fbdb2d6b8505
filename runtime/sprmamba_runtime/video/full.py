"""Sampling by decoding every frame. Slow, but it trusts nothing that it has not seen.

From a damaged packet to the next keyframe, pictures may be wrong, so they are left out.
"""

import heapq
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice

import av
from av import VideoFrame

from sprmamba_runtime.video.decoding import (
    REORDER_FRAMES,
    Care,
    Packet,
    drain,
    looks_ahead,
    read_headers,
    with_data,
)
from sprmamba_runtime.video.payloads import Payloads
from sprmamba_runtime.video.source import Source
from sprmamba_runtime.video.timeline import Timeline


@dataclass(frozen=True)
class _Break:
    """The sound frames stop here, for now."""

    stamps: list[int]  # of the packets read so far whose frames are left out


class _DecoderComplaint(Exception):
    pass


def decode_all(
    source: Source, timeline: Timeline[VideoFrame], first_packet: int = 0
) -> Iterator[tuple[int, VideoFrame]]:
    """Each second and its frame, from the keyframe at `first_packet` on."""
    frames = _frames(source, first_packet)
    for timestamp, frame in _counted(frames) if source.counted else _timed(source, frames):
        yield from timeline.add(timestamp, frame)
        assert timeline.elapsed_s is not None
        source.losses.note(timeline.elapsed_s, has_picture=frame is not None)
    yield from timeline.finish()


def _frames(source: Source, first_packet: int) -> Iterator[VideoFrame | _Break]:
    """On every core until the decoder complains. Then one core finds out at which packet."""
    given = 0
    try:
        for frame in _stretches(source, first_packet):
            given += 1
            yield frame
    except _DecoderComplaint:
        source.reopen(Care.CAREFUL)
        yield from islice(_stretches(source, first_packet), given, None)


def _stretches(source: Source, first_packet: int) -> Iterator[VideoFrame | _Break]:
    packets = source.packets()
    for packet in islice(packets, first_packet):
        read_headers(source.decoder, packet)
    keyframes = (packet for packet in packets if packet.is_keyframe and not packet.is_corrupt)
    for number, first in enumerate(chain(islice(packets, 1), keyframes)):
        yield from _Stretch(source, first, opens_file=not (number or first_packet)).frames(packets)


class _Stretch:
    """The frames from one packet up to the next damage."""

    def __init__(self, source: Source, first: Packet, opens_file: bool) -> None:
        self._source = source
        self._decoder = source.decoder
        self._first = first
        self._opens_file = opens_file
        self._last_sent: Packet | None = None
        self._has_frames = False
        self._stamps: deque[int] = deque(maxlen=4 * REORDER_FRAMES)  # of frames not yet given
        self._waiting: list[VideoFrame] = []

    def frames(self, packets: Iterator[Packet]) -> Iterator[VideoFrame | _Break]:
        self._decoder.flush_buffers()
        try:
            for packet in chain([self._first], packets):
                if packet.pts is not None and not packet.is_discard:
                    self._stamps.append(packet.pts)
                if packet.is_corrupt:
                    # A frame that is missing may belong before the last few.
                    frames = self._decode(None)
                    sound = max(0, len(frames) - self._decoder.reorder_depth)
                    yield from self._give(self._waiting + frames[:sound])
                    break
                for frame in self._decode(packet):
                    yield from self._give(self._proven_by(frame))
            else:
                yield from self._give(self._waiting + self._decode(None))
                return
        except _DecoderComplaint:
            if self._source.can_reopen and self._source.care is not Care.CAREFUL:
                raise
            with suppress(av.FFmpegError):
                self._decoder.decode(None)
        yield _Break(list(self._stamps))

    def _decode(self, packet: Packet | None) -> list[VideoFrame]:
        try:
            if packet is None:
                frames = drain(self._decoder, self._last_sent)
            else:
                frames = self._decoder.decode(self._essence(packet))
                self._last_sent = packet
        except av.FFmpegError as error:
            if self._may_lack_references(packet):
                return []
            raise _DecoderComplaint from error
        frames = [frame for frame in frames if self._opens_file or not self._leads(frame.pts)]
        if any(frame.is_corrupt for frame in frames):
            raise _DecoderComplaint
        for frame in frames:
            self._source.check_size(frame.width, frame.height)
            self._has_frames = True
        return frames

    def _essence(self, packet: Packet) -> Packet:
        """HEVC's decoder fails alike on a damaged picture and on a recorder's faulty remarks."""
        if self._decoder.name != "hevc" or self._source.care is not Care.CAREFUL:
            return packet
        data = Payloads(self._decoder).without_free_form(bytes(packet))
        # The copy of a frame that an edit list hides would be shown.
        return with_data(packet, data) if data and not packet.is_discard else packet

    def _may_lack_references(self, packet: Packet | None) -> bool:
        if not self._first.is_keyframe:  # a recording may well start between keyframes
            return not self._has_frames
        return packet is not None and self._source.care is Care.CAREFUL and self._leads(packet.pts)

    def _leads(self, pts: int | None) -> bool:
        """Whether it is shown before the keyframe, and so may need frames before that."""
        first = self._first
        if pts is None or first.pts is None or not first.is_keyframe:
            return False
        return pts < first.pts

    def _proven_by(self, frame: VideoFrame) -> list[VideoFrame]:
        """The frames that are now known to be sound."""
        self._waiting.append(frame)
        if looks_ahead(self._decoder, frame) and len(self._waiting) <= REORDER_FRAMES:
            return []
        proven = self._waiting
        self._waiting = []
        return proven

    def _give(self, frames: list[VideoFrame]) -> list[VideoFrame]:
        for frame in frames:
            if frame.pts is not None and frame.pts in self._stamps:
                self._stamps.remove(frame.pts)
        return frames


def _counted(frames: Iterator[VideoFrame | _Break]) -> Iterator[tuple[int, VideoFrame | None]]:
    """Without timestamps, nothing after the first damage has a time."""
    for number, frame in enumerate(frames):
        if isinstance(frame, _Break):
            yield number, None
            return
        yield number, frame


def _timed(
    source: Source, frames: Iterator[VideoFrame | _Break]
) -> Iterator[tuple[int, VideoFrame | None]]:
    """Give frames, which leave the decoder in display order, their times. None begins a loss.

    AVI and the like stamp packets in decoding order, so the stamps of a stream with B-frames
    come out shuffled and have to be sorted.
    """
    waiting: deque[VideoFrame] = deque()
    stamps: list[int] = []
    expected = 0
    latest: tuple[int, VideoFrame] | None = None  # of the frames given
    is_lost = False
    for frame in frames:
        if isinstance(frame, _Break):
            if not is_lost:
                yield from _before_loss(waiting, stamps + frame.stamps, latest)
            waiting.clear()
            stamps.clear()
            is_lost = True
            continue
        if is_lost and frame.pts is None:
            continue  # counting on from before the loss would make it too early
        stamp = expected if frame.pts is None else frame.pts
        expected = stamp + (frame.duration or 0)
        shuffled = source.decoder.has_b_frames and not source.reordered
        was_lost = is_lost
        is_lost = False
        if was_lost and shuffled:
            continue  # the keyframe's stamp may be that of a lost frame that led it
        waiting.append(frame)
        heapq.heappush(stamps, stamp)
        while len(waiting) > (REORDER_FRAMES if shuffled else 0):
            latest = heapq.heappop(stamps), waiting.popleft()
            yield latest
    yield from zip(sorted(stamps), waiting, strict=True)


def _before_loss(
    waiting: deque[VideoFrame], stamps: list[int], latest: tuple[int, VideoFrame] | None
) -> Iterator[tuple[int, VideoFrame | None]]:
    """The frames that wait for their times, and then the time at which the loss begins."""
    stamps = sorted(stamp for stamp in stamps if latest is None or stamp >= latest[0])
    for latest in zip(stamps, waiting, strict=False):
        yield latest
    ends = stamps[len(waiting) :][:1]
    if latest is not None:  # frames may be missing before the next stamp that is known
        ends.append(latest[0] + (latest[1].duration or 1))
    yield min(ends, default=0), None
