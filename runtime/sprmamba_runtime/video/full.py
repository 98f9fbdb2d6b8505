"""Sampling by decoding every frame. Slow, but it trusts nothing that it has not seen."""

import heapq
from collections import deque
from collections.abc import Iterator
from itertools import chain

import av
from av import VideoFrame

from sprmamba_runtime._util.times import clock
from sprmamba_runtime.video.selective import REORDER_FRAMES, read_headers
from sprmamba_runtime.video.source import Source
from sprmamba_runtime.video.timeline import Timeline


def decode_all(
    source: Source, timeline: Timeline[VideoFrame], first_packet: int = 0
) -> Iterator[tuple[int, VideoFrame]]:
    """Each second and its frame, from the keyframe at `first_packet` on."""
    frames = _frames(source, timeline, first_packet)
    for timestamp, frame in enumerate(frames) if source.counted else _timed(source, frames):
        yield from timeline.add(timestamp, frame)
    yield from timeline.finish()


def _frames(
    source: Source, timeline: Timeline[VideoFrame], first_packet: int
) -> Iterator[VideoFrame]:
    started = damaged = False
    sound_since = 0  # frames since the latest damage
    for number, packet in enumerate(chain(source.packets(), [None])):
        if number < first_packet and packet is not None:
            read_headers(source.decoder, packet)
            continue
        if number == first_packet:
            source.decoder.flush_buffers()
        try:
            frames, failed = source.decoder.decode(packet), False
        except av.FFmpegError:
            frames, failed = [], started  # a recording may well start between keyframes
        if failed or any(frame.is_corrupt for frame in frames):
            if not damaged:
                at = clock(timeline.elapsed_s or 0)
                source.report(f"it is damaged from about {at}, so some pictures may be wrong")
            damaged, sound_since = True, 0
        else:
            sound_since += len(frames)
        started |= bool(frames)
        for frame in frames:
            source.check_size(frame.width, frame.height)
        yield from frames
    # Only reordered frames can follow the last packet's own.
    source.ends_damaged |= damaged and sound_since <= source.decoder.reorder_depth


def _timed(source: Source, frames: Iterator[VideoFrame]) -> Iterator[tuple[int, VideoFrame]]:
    """Give frames, which leave the decoder in display order, their times.

    AVI and the like stamp packets in decoding order, so the stamps of a stream with B-frames
    come out shuffled and have to be sorted.
    """
    waiting: deque[VideoFrame] = deque()
    stamps: list[int] = []
    expected = 0
    for frame in frames:
        stamp = expected if frame.pts is None else frame.pts
        expected = stamp + (frame.duration or 0)
        waiting.append(frame)
        heapq.heappush(stamps, stamp)
        shuffled = source.decoder.has_b_frames and not source.reordered
        while len(waiting) > (REORDER_FRAMES if shuffled else 0):
            yield heapq.heappop(stamps), waiting.popleft()
    yield from zip(sorted(stamps), waiting, strict=True)
