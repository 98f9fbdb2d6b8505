"""The packets between a connection and its decoder."""

import threading
from collections import deque
from dataclasses import dataclass
from typing import Any

from sprmamba_runtime.live.clock import now

_AHEAD = 4  # packets read ahead from a source that is faster than real time
_BEHIND_S = 1.0  # past this, the decoder jumps to the next keyframe
_FAR_BEHIND_S = 5.0  # past this, it stops and waits for one
_MOST_PACKETS = 10_000


@dataclass(frozen=True)
class Arrival:
    packet: Any
    at: float
    due: float  # when it would have come, had the source kept to real time


class Backlog:
    """Packets that came early wait their turn. Those that fall behind are thrown away."""

    def __init__(self) -> None:
        self._waiting: deque[Arrival] = deque()
        self._changed = threading.Condition()
        self._closed = self._to_keyframe = False
        self.skips = 0

    def put(self, packet: Any, due: float) -> bool:
        """False once it is closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._closed or len(self._waiting) < _AHEAD, due - now())
            at = now()
            behind_s = at - max(self._waiting[0].at, self._waiting[0].due) if self._waiting else 0
            limit_s = _BEHIND_S if packet.is_keyframe else _FAR_BEHIND_S
            if behind_s > limit_s or len(self._waiting) >= _MOST_PACKETS:
                self._waiting.clear()
                self.skips += 1
                self._to_keyframe = True
            # Without the frames that it refers to, a packet would decode to a wrong picture.
            self._to_keyframe &= not packet.is_keyframe
            if not self._to_keyframe:
                self._waiting.append(Arrival(packet, at, due))
                self._changed.notify_all()
            return not self._closed

    def get(self) -> Arrival | None:
        """Waits. None once it is closed and empty."""
        with self._changed:
            self._changed.wait_for(lambda: self._closed or self._waiting)
            self._changed.notify_all()
            return self._waiting.popleft() if self._waiting else None

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
