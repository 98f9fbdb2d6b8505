"""A thread that keeps one input connected, and holds its newest sample. Only it loads FFmpeg."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from sprmamba_runtime.backends.pipeline import Prepared
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.live.clock import now
from sprmamba_runtime.live.input.address import Address
from sprmamba_runtime.live.settings import LiveSettings
from sprmamba_runtime.live.updates import RECORDING, Moment, Picture
from sprmamba_runtime.recognizer import Recognizer
from sprmamba_runtime.video.blank import Glance
from sprmamba_runtime.video.capture import CapturedFrame

_log = logging.getLogger(__name__)

_FIRST_WAIT_S = 0.1  # the back-off doubles from this
_LONGEST_WAIT_S = 1.0
_REFUSED_WAIT_S = 30.0
_PLAYLIST_PACKETS = 4000  # over a minute's worth


@dataclass(frozen=True, eq=False)
class Sample:
    picture: Picture
    prepared: Prepared
    glance: Glance


class Feed:
    """`wake` is called whenever there is something new to look at."""

    def __init__(
        self, address: Address, model: Recognizer, settings: LiveSettings, wake: Callable[[], None]
    ) -> None:
        self._address = address
        self._recipe = model.bundle.card.recipe
        self._prepare = model.prepare
        self._settings = settings
        self._wake = wake
        self._changed = threading.Condition()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="sprm-feed", daemon=True)
        self._interrupt: Callable[[], None] = lambda: None  # of the latest connection
        self._newest: Sample | None = None
        self._skip_to = 0
        self._has_worked = False
        self._wait_s = _FIRST_WAIT_S
        self._warned: set[str] = set()
        self.problem: str | None = None  # why it is reconnecting
        self.ended = False
        self.failure: Exception | None = None  # why it ended, if not at the end of its input

    def start(self, skip_to: int) -> None:
        """A recording carries on from the second `skip_to`."""
        self._skip_to = skip_to
        self._thread.start()

    def take(self) -> Sample | None:
        with self._changed:
            newest = self._newest
            self._newest = None
            self._changed.notify()
        return newest

    def stop(self) -> None:
        self._stopped.set()
        self.take()
        self._interrupt()

    def join(self, timeout_s: float) -> None:
        if self._thread.is_alive():
            self._thread.join(timeout_s)

    def _run(self) -> None:
        try:
            if self._address.kind == "file":
                self._deliver(self._replay())
            else:
                self._stay_connected()
        except Exception as error:  # the session raises it on its own thread
            self.failure = error
        finally:
            self.ended = True
            self._wake()

    def _replay(self) -> Iterator[Picture]:
        from sprmamba_runtime.video.reader import Video

        path = Path(self._address.target)
        settings = self._settings
        video = Video(
            path,
            settings.input_fps,
            self._recipe,
            video_stream=settings.video_stream,
            keep_blank=True,
        )
        origin = None
        for frame in video.frames():
            if frame.time_s >= self._skip_to:
                origin = origin or now() - frame.time_s
                self._stopped.wait(origin + frame.time_s - now())
            yield Picture(frame.rgb, Moment(now(), RECORDING, int(frame.time_s)), 0)

    def _stay_connected(self) -> None:
        from sprmamba_runtime.live.input.connection import Connection, RefusedError, SignalError
        from sprmamba_runtime.live.input.sampling import sample

        seen: deque[object] = deque(maxlen=_PLAYLIST_PACKETS)
        while not self._stopped.is_set():
            once = self._address.kind == "stdin"
            try:
                connection = Connection(self._address, self._settings, seen)
                self._interrupt = connection.backlog.close
                once |= connection.recorded
                with closing(connection.frames(self._skip_to)) as frames:
                    self._deliver(
                        sample(connection, frames, self._recipe, self._settings.timeout_s)
                    )
                if once or self._stopped.is_set():
                    if not (self._has_worked or self._stopped.is_set()):
                        raise SprmError("no frame of it can be decoded")
                    return
                raise SignalError("the stream ended")
            except SprmError as error:
                # A fault of the set-up is fatal, unless the same set-up has already worked.
                if once or not (self._has_worked or isinstance(error, SignalError)):
                    raise
                self._back_off(error, isinstance(error, RefusedError))

    def _back_off(self, error: SprmError, refused: bool) -> None:
        self.problem = str(error)
        self._wake()
        if self.problem not in self._warned:
            self._warned.add(self.problem)
            _log.warning("%s: %s. It keeps trying to connect.", self._address.name, error)
        self._stopped.wait(_REFUSED_WAIT_S if refused else self._wait_s)
        self._wait_s = min(2 * self._wait_s, _LONGEST_WAIT_S)

    def _deliver(self, pictures: Iterator[Picture]) -> None:
        for picture in pictures:
            if self._stopped.is_set():
                return
            if picture.moment.stretch == RECORDING and picture.moment.second < self._skip_to:
                continue
            frame = CapturedFrame(picture.rgb)
            fresh = Sample(picture, self._prepare(frame), frame.glance(self._recipe))
            with self._changed:
                # One that is early waits for its turn; any other takes the waiting one's place.
                self._changed.wait_for(lambda: self._newest is None, picture.due - now())
                if self._newest is None:
                    self._wake()
                self._newest = fresh
                self.problem = None
                self._has_worked = True
                self._wait_s = _FIRST_WAIT_S
            self._warned.clear()
