"""One connection to a stream, a device or standard input."""

import errno
import re
import ssl
import threading
import warnings
from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from av import VideoFrame
from av.codec.context import ThreadType
from av.container import InputContainer
from av.video.stream import VideoStream

from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.live.clock import now
from sprmamba_runtime.live.input.address import Address
from sprmamba_runtime.live.input.device import NO_WAITING, RawFormat, device_packets
from sprmamba_runtime.live.settings import LiveSettings
from sprmamba_runtime.video.container import ANY_METADATA
from sprmamba_runtime.video.recipe import LARGEST_PICTURE
from sprmamba_runtime.video.source import BaseSource
from sprmamba_runtime.video.streams import PLAYLISTS, StreamChoiceError

_NO_PICTURE_S = 30  # longer than any sensible distance between keyframes
_DRIFT = 0.999  # so that a source whose clock runs a little fast does not count as early
_CLOCK_RATE = 1000  # ticks a second, where frames are timed by their arrival
_TLS = ("https", "rtsps", "rtmps", "tls")
_REFUSED = (av.HTTPUnauthorizedError, av.HTTPForbiddenError, PermissionError)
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


class SignalError(SprmError):
    """There are no frames at present. It is worth trying again."""


class RefusedError(SprmError):
    """The login was refused. Trying again and again could lock the account."""


@dataclass(frozen=True)
class Decoded:
    frame: VideoFrame
    stamp: int  # in the connection's time base
    arrival: Arrival  # of the packet that completed it


class Connection(BaseSource):
    """A source that is read as its packets come, whatever the decoder is doing.

    FFmpeg's errors quote the URL, so none is passed on, not even as a cause.
    """

    def __init__(self, address: Address, settings: LiveSettings, seen: deque[object]) -> None:
        """`seen` marks the latest packets of a playlist, and outlasts the connection."""
        self._address = address
        self._settings = settings
        self._seen = seen
        self.backlog = Backlog()
        self._by_arrival = False
        self._failure: SprmError | None = None
        super().__init__(Path(address.name), settings.input_fps, settings.video_stream)
        self._is_playlist = self._container.format.name in PLAYLISTS
        has_size = (self._container.size or 0) > 0 and not self._is_playlist
        # It has an end, and a second connection would start it again from the beginning.
        self.recorded = address.kind == "url" and bool(self.stated_duration_s or has_size)
        # A live playlist comes in bursts of several seconds.
        self._paced = settings.realtime or (self._is_playlist and not self.recorded)
        if self.decoder.width * self.decoder.height <= 1920 * 1200:
            self.decoder.thread_type = ThreadType.SLICE  # each frame thread holds a frame back
        self.has_stacked_fields = False
        if address.kind == "device" and self.decoder.name == "rawvideo":
            self._follow_driver()

    def _follow_driver(self) -> None:
        try:
            raw = RawFormat.of(self._address.target)
        except OSError as error:
            self.close()
            raise self._explain(error) from None
        self.decoder.options = {**self.decoder.options, **raw.decoder_options}
        self.has_stacked_fields = raw.has_stacked_fields

    def _open_container(self) -> InputContainer:
        address = self._address
        timeout_s = self._settings.timeout_s
        options = {**_options(address), **self._settings.input_options}
        if address.kind == "device":
            options["fflags"] = options.get("fflags", "") + NO_WAITING
        timeouts: Any = None if address.kind == "stdin" else (timeout_s + 1, timeout_s)
        # This warning quotes the options' values, which may be secrets.
        warnings.filterwarnings("error", "The .* did not use these", module=re.escape(__name__))
        try:
            container = av.open(
                address.target,
                format="v4l2" if address.kind == "device" else None,
                options={"max_pixels": str(LARGEST_PICTURE)},
                container_options=options,
                timeout=timeouts,
                **ANY_METADATA,
            )
        except (av.FFmpegError, OSError) as error:
            failure = self._explain(error)
        except Warning as warning:
            unused = [key for key in options if f"'{key}':" in str(warning)]
            failure = SprmError(f"FFmpeg has no option {', '.join(unused)} for this input")
        else:
            assert isinstance(container, InputContainer)
            return container
        raise failure

    def _explain(self, error: av.FFmpegError | OSError) -> SprmError:
        if isinstance(error, av.ExitError | TimeoutError):
            return SignalError("it timed out")
        if isinstance(error, _REFUSED):
            remedy = "the device's group" if self._address.kind == "device" else "the login"
            return RefusedError(f"access was refused ({error.strerror}); check {remedy}")
        if isinstance(error, av.ProtocolNotFoundError):
            return SprmError("FFmpeg does not know the URL's protocol")
        if self._address.kind == "stdin":
            return SprmError(f"it is not a video that can be read from a pipe ({error.strerror})")
        if error.errno == errno.EIO and self._address.scheme in _TLS:
            return SignalError(
                f"{error.strerror}; if its certificate is your own, add --input-option ca_file=FILE"
            )
        return SignalError(error.strerror)

    def _video_stream(self) -> VideoStream:
        try:
            return super()._video_stream()
        except StreamChoiceError:
            raise
        except SprmError as error:  # an encoder that is starting up may not have announced it yet
            raise error if self._address.kind == "stdin" else SignalError(str(error)) from None

    def _frame_rate(self, given: float | None) -> Fraction:
        if given is not None or self._address.kind == "stdin":
            return super()._frame_rate(given)
        self._by_arrival = True
        self.report("it has no timestamps, so its frames are timed by their arrival")
        return Fraction(_CLOCK_RATE)

    def report(self, message: str) -> None:
        if len(self.warnings) < 100:  # a connection may last for months
            super().report(message)

    def _demux(self) -> Iterator[Any]:
        packets = self._container.demux(self._stream)
        if self._address.kind == "device":
            packets = device_packets(self._container, self._stream, self._settings.timeout_s)
        try:
            for packet in packets:
                if packet.size and not self._is_repeat(packet):
                    yield packet
        except (av.FFmpegError, OSError) as error:
            self._failure = self._explain(error)
        except IndexError:  # how PyAV 17 ends an input in which a stream turned up late
            return

    def _is_repeat(self, packet: Any) -> bool:
        """A playlist that has stalled offers its last segments again to each new connection."""
        if not self._is_playlist:
            return False
        mark = packet.pts, packet.size
        if mark in self._seen:
            return True
        self._seen.append(mark)
        return False

    def frames(self, skip_s: float) -> Generator[Decoded, None, None]:
        """The sound frames, until the source ends or fails. The connection is closed afterwards.

        With `realtime`, the first `skip_s` seconds of a recording come as fast as they can.
        """
        finished = threading.Event()
        start = now() - skip_s if self.recorded and self._paced else now()
        reader = threading.Thread(target=self._read, args=[start, finished], daemon=True)
        reader.start()
        try:
            yield from self._decode()
        finally:
            self.backlog.close()
            finished.set()
            reader.join(self._settings.timeout_s)  # a device cannot be opened twice
        if self._failure:
            raise self._failure

    def _read(self, due: float, finished: threading.Event) -> None:
        latest = None
        try:
            for number, packet in enumerate(self.packets()):
                stamp = number if self.counted else packet.pts
                if self._by_arrival:
                    due = now()
                    packet.pts = round(due * _CLOCK_RATE)
                elif stamp is not None and (latest is None or stamp > latest):
                    step_s = 0 if latest is None else float((stamp - latest) * self.time_base)
                    due += _DRIFT * min(step_s, self._settings.timeout_s)
                    latest = stamp
                if self._paced:
                    finished.wait(due - now())
                if not self.backlog.put(packet, due):
                    break
        finally:
            self.backlog.close()
            finished.wait()  # the decoder belongs to the container
            self.close()

    def _decode(self) -> Iterator[Decoded]:
        count = expected = 0
        fruitless_since = last = None
        shift = None  # RTSP's first frame may have no timestamp, and the next can have any
        while True:
            arrival = self.backlog.get()
            last = arrival or last
            if last is None:
                return
            if self.backlog.skips:
                self.report("decoding cannot keep up, so it skips ahead and some rows are missing")
            try:
                frames = self.decoder.decode(arrival.packet if arrival else None)
            except av.FFmpegError:
                frames = []
            for frame in frames:
                self.check_size(frame.width, frame.height)
            fruitless_since = fruitless_since or last.at
            for frame in frames:
                stamp = expected
                if frame.pts is not None:
                    shift = expected - frame.pts if shift is None else shift
                    stamp = frame.pts + shift
                if self.counted and not self._by_arrival:
                    stamp = count
                count += 1
                expected = stamp + (frame.duration or 0)
                if frame.is_corrupt:
                    self.report("some frames arrive damaged, and are left out")
                else:
                    fruitless_since = None
                    yield Decoded(frame, stamp, last)
            if arrival is None:
                return
            stuck = fruitless_since and last.at - fruitless_since > _NO_PICTURE_S
            if stuck and self._address.kind != "stdin":
                raise SignalError("data arrives, but no picture can be decoded")


def _options(address: Address) -> dict[str, str]:
    options = {"analyzeduration": "500000", "fpsprobesize": "0"}  # FFmpeg would listen for 5 s
    if address.kind == "stdin":  # a playlist must not reach files or the network
        options["protocol_whitelist"] = "pipe"
    if address.kind == "device":  # or it asks a card with no signal for a frame, without pause
        options["max_ts_probe"] = "0"
    if address.scheme in ("rtsp", "rtsps"):
        options |= {"rtsp_flags": "prefer_tcp", "allowed_media_types": "video"}
    if address.scheme in _TLS:
        options["tls_verify"] = "1"
        if authorities := ssl.get_default_verify_paths().cafile:
            options["ca_file"] = authorities
    return options
