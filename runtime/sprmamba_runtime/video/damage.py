"""Marking the packets that damage has touched, by setting their `is_corrupt`."""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from operator import attrgetter

from av.video.stream import VideoStream

from sprmamba_runtime._util.times import LONGEST_HOLD_S
from sprmamba_runtime.video.decoding import Packet
from sprmamba_runtime.video.layouts import AviLayout, Layout
from sprmamba_runtime.video.payloads import Payloads

_PARSER_LAG = 3  # FFmpeg may flag a packet this far ahead of the one that lost data
_SETTLING = 3  # packets with times of their own, until FFmpeg's guesses between them hold again
_MOST_HELD = 256  # more packets than share a place in any container


def with_flags_checked(packets: Iterable[Packet], layout: Layout) -> Iterator[Packet]:
    """Keep those of FFmpeg's own flags that mean a loss.

    It flags any break in a transport stream's packet count, which also comes of joining two
    recordings, or of a recorder that counts wrongly throughout.
    """
    window: deque[Packet] = deque()
    after_flag = False
    suspects = 0
    for packet in packets:
        window.append(packet)
        if len(window) > _PARSER_LAG:
            is_flagged = window[0].is_corrupt
            if is_flagged:
                is_alone = not after_flag and not any(p.is_corrupt for p in islice(window, 1, None))
                window[0].is_corrupt = False
                if _is_loss(list(window), is_alone, layout):
                    suspects = _PARSER_LAG
            after_flag = is_flagged
            if suspects:
                window[0].is_corrupt = True
                suspects -= 1
            yield window.popleft()
    yield from window


def _is_loss(packets: list[Packet], is_alone: bool, layout: Layout) -> bool:
    """`packets` start with the flagged one."""
    for before, after in pairwise(packets):
        if before.dts is None or after.dts is None or not before.duration:
            continue
        step = after.dts - before.dts
        if step < 0 or after.stream is not before.stream:  # another recording begins
            return False
        if step > 1.5 * before.duration:
            return not after.is_keyframe or step * after.time_base <= LONGEST_HOLD_S
    if not (is_alone and any(packet.is_keyframe for packet in packets)):
        return is_alone
    # Each of a recorder's segments may start a new count, at a keyframe.
    places = [packet.pos for packet in packets if packet.pos is not None]
    return bool(places) and layout.skips_inside_frame(min(places), max(places))


class DamageFinder:
    """Holds each packet against the container's layout and the codec's rules."""

    def __init__(self, stream: VideoStream, layout: Layout, is_cut_short: bool = False) -> None:
        self._layout = layout
        self._is_cut_short = is_cut_short
        self._payloads = Payloads(stream.codec_context)
        self._avi_clock = _AviClock(stream, layout) if isinstance(layout, AviLayout) else None
        # Where a container has no display times, FFmpeg takes each from the next packet.
        self._borrows_times = stream.container.format.name == "asf"
        self.has_lost_start = False  # known once there is a first packet

    def marked(self, packets: Iterable[Packet]) -> Iterator[Packet]:
        """Damage also marks the packets just before it, since it may have begun inside them."""
        held: list[Packet] = []  # since the last one whose place in the file is known
        place = -1
        places_since_hole = _SETTLING
        for packet in packets:
            last_place = place
            place = place if packet.pos is None else max(place, packet.pos)
            follows_hole = place > last_place and not self._layout.reaches(place)
            if self._avi_clock:
                follows_hole = self._avi_clock.retime(packet, follows_hole)
                if self._avi_clock.is_lost:
                    yield from _spoiled(held)
                    return
            places_since_hole = 1 if follows_hole else places_since_hole + (place > last_place)
            if packet.pos is None and places_since_hole < _SETTLING:
                packet.is_corrupt = True
            if self._payloads.is_damaged(bytes(packet)):
                _spoiled([*held[-1:], packet])
            if follows_hole:
                self.has_lost_start |= not held
                self._spoil_before_hole(held)
            if place > last_place or len(held) >= _MOST_HELD:
                count = len(held) - 1 if self._borrows_times else len(held)
                yield from held[:count]
                del held[:count]
            held.append(packet)
        if self._is_cut_short or not self._layout.reaches_end():
            self._spoil_before_hole(held[-1:])
        yield from held

    def _spoil_before_hole(self, held: list[Packet]) -> None:
        for packet in _spoiled(held):
            if self._borrows_times and packet.pts is not None and packet.dts is not None:
                packet.pts = min(packet.pts, packet.dts + (packet.duration or 0))


def _spoiled(packets: list[Packet]) -> list[Packet]:
    for packet in packets:
        packet.is_corrupt = True
    return packets


class _AviClock:
    """AVI has no timestamps. FFmpeg counts the frames that it finds, so a hole would shift time."""

    def __init__(self, stream: VideoStream, layout: AviLayout) -> None:
        self._layout = layout
        self._index = stream.index_entries
        indexes = [other.index_entries for other in stream.container.streams]
        self._first_indexed = min((index[0].pos for index in indexes if len(index)), default=0)
        # In a file without an index, FFmpeg makes one from its own count as it reads.
        self._is_stated = len(self._index) > 0 and (
            0 < stream.frames <= self._index[-1].timestamp + 2
        )
        self._missed = 0
        self.is_lost = False  # there is no telling how many frames a hole held

    def retime(self, packet: Packet, follows_hole: bool) -> bool:
        """Put the packet at its time in the index. Returns whether frames went missing."""
        if packet.dts is None or packet.pos is None:
            return follows_hole
        if follows_hole:
            missed = self._missed_before(packet.pos - 8, packet.dts)
            self.is_lost = missed is None or not (missed or self._is_stated)
            follows_hole = missed != self._missed
            self._missed = missed or 0
        packet.dts += self._missed
        if packet.pts is not None:
            packet.pts += self._missed
        return follows_hole

    def _missed_before(self, position: int, count: int) -> int | None:
        # FFmpeg lines the index up with the first chunk that it finds, even if earlier are lost.
        for place in (position + self._first_indexed - self._layout.first_chunk, position):
            number = bisect_left(self._index, place, key=attrgetter("pos"))
            if number < len(self._index) and self._index[number].pos == place:
                return self._index[number].timestamp - count
        return None
