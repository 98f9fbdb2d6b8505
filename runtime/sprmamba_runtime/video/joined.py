"""Transport streams that were joined end to end, each of which may have its own video PID."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import Any, BinaryIO

from av.container import InputContainer
from av.video.stream import VideoStream

from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.video.decoding import Packet
from sprmamba_runtime.video.streams import SEARCH_BYTES, demux, discard_others

OpenFrom = Callable[[int], InputContainer]  # opens the file from that byte on

_PACKET_BYTES = 188
_VIDEO_FRAME = re.compile(rb"\x00\x00\x01[\xe0-\xef]..[\x80-\xbf]", re.DOTALL)
_FIRST_FRAMES = 500


def of_first_recording(videos: list[VideoStream], open_from: OpenFrom) -> list[VideoStream]:
    """Streams that are recorded together take turns. Those of joined recordings do not."""
    pids = [pid for pid, _ in _first_frames(open_from(0))]
    turns = len(list(groupby(pids)))
    present = pids if turns > 2 * len(set(pids)) else pids[:1]
    return [stream for stream in videos if stream.id in present] or videos


def joined_packets(stream: VideoStream, file: BinaryIO, open_from: OpenFrom) -> Iterator[Packet]:
    """Those of `stream`, and then of each stream that takes over from it."""
    size = file.seek(0, os.SEEK_END)
    following: VideoStream | None = stream
    while following:
        stream = following
        discard_others(stream)
        last = None
        for packet in chain(demux(stream.container, stream, size), [None]):
            following = None
            if last is not None and last.pos is not None and _is_jump(last, packet):
                stop = size if packet is None else packet.pos or 0
                following = _stream_in(file, last.pos + _PACKET_BYTES, stop, stream.id, open_from)
            if following or packet is None:
                break
            yield packet
            if packet.pos is not None:
                last = packet


def _is_jump(last: Packet, packet: Packet | None) -> bool:
    """Whether the stream ends, or its clock moves by other than a frame or two."""
    if packet is None:
        return True
    if packet.dts is None or last.dts is None:
        return False
    step_s = (packet.dts - last.dts) * float(packet.time_base)
    return not 0 <= step_s <= 0.5


def _stream_in(
    file: BinaryIO, start: int, stop: int, own_pid: int, open_from: OpenFrom
) -> VideoStream | None:
    """Another video stream that has frames in these bytes."""
    for position in range(start, stop, SEARCH_BYTES):
        file.seek(position)
        if _VIDEO_FRAME.search(file.read(min(SEARCH_BYTES, stop - position))):
            break
    else:
        return None
    skip_bytes = max(start, position - SEARCH_BYTES)  # its tables come before its frames
    with suppress(SprmError):
        for pid, place in _first_frames(open_from(skip_bytes)):
            if pid != own_pid and place < stop:
                videos = open_from(skip_bytes).streams.video
                return next((other for other in videos if other.id == pid), None)
    return None


def _first_frames(container: InputContainer) -> list[tuple[int, int]]:
    """The PID and the place of each. It closes the container."""
    with container:
        packets: Iterator[Any] = demux(container, None)
        frames = (p for p in packets if p.stream.type == "video" and p.pos is not None)
        found = [(packet.stream.id, packet.pos) for packet in islice(frames, _FIRST_FRAMES)]
    return sorted(found, key=itemgetter(1))
