"""A video file as FFmpeg reads it: opening it, and taking its packets out."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import chain, groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any, BinaryIO

import av
from av.container import Container, InputContainer
from av.video.stream import VideoStream

from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.video.damage import DamageFinder, with_flags_checked
from sprmamba_runtime.video.decoding import Packet
from sprmamba_runtime.video.dicom import DicomVideo, is_dicom
from sprmamba_runtime.video.layouts import Layout, layout_of
from sprmamba_runtime.video.mp4 import Mp4Layout
from sprmamba_runtime.video.recipe import LARGEST_PICTURE
from sprmamba_runtime.video.streams import discard_others

_BEFORE_PYAV_19 = int(av.__version__.partition(".")[0]) < 19
# Later versions need no telling to accept a title that is not UTF-8, or %d in a file's name.
ANY_METADATA: dict[str, Any] = {"metadata_errors": "replace"} if _BEFORE_PYAV_19 else {}
_LITERAL_NAME = {"pattern_type": "none"} if _BEFORE_PYAV_19 else {}
_SEARCH_BYTES = 1 << 16  # after so many without a packet, FFmpeg gives up
_TS_PACKET = 188
_TS_VIDEO_FRAME = re.compile(rb"\x00\x00\x01[\xe0-\xef]..[\x80-\xbf]", re.DOTALL)


class VideoFile:
    """It may be opened again and again. `close` closes all that was opened."""

    def __init__(self, path: Path) -> None:
        if path.is_dir():
            raise SprmError(f"{path} is a folder; name the videos in it")
        self._path = path
        self._opened = ExitStack()
        self.can_reopen = path.is_file()
        self.has_lost_start = False
        try:
            self.dicom = DicomVideo(path) if self.can_reopen and is_dicom(path) else None
        except OSError as error:
            raise SprmError(f"cannot read {path}: {error.strerror}") from error
        self.frame_times_us = self.dicom.frame_times_us() if self.dicom else None

    def open(self, skip_bytes: int = 0) -> InputContainer:
        # A playlist or a crafted name must not reach the network.
        options = {"protocol_whitelist": "file", **_LITERAL_NAME}
        target: Any = f"file:{self._path}" if _BEFORE_PYAV_19 else self._path
        format_name = None
        if self.dicom:
            target = self._opened.enter_context(self.dicom.open())
            format_name = "mjpeg" if self.dicom.header.is_jpeg else None
        if skip_bytes:
            options["skip_initial_bytes"] = str(skip_bytes)
            format_name = "mpegts"
        try:
            container: InputContainer = av.open(
                target,
                "r",
                format=format_name,
                options={"max_pixels": str(LARGEST_PICTURE)},
                container_options=options,
                **ANY_METADATA,
            )
        except (av.FFmpegError, OSError) as error:
            raise SprmError(self._why_unreadable(error)) from error
        self._opened.callback(container.close)
        if self.can_reopen and _is_mp4(container):
            with self._open_bytes() as file:
                if Mp4Layout(file).has_damaged_index():
                    self.close()
                    raise SprmError(f"{self._path} has a damaged index, so its times are unknown")
        return container

    def close(self) -> None:
        self._opened.close()

    def _open_bytes(self) -> BinaryIO:
        return self.dicom.open() if self.dicom else self._path.open("rb", buffering=0)

    def _why_unreadable(self, error: av.FFmpegError | OSError) -> str:
        if isinstance(error, FileNotFoundError | PermissionError):
            return f"cannot read {self._path}: {error.strerror}"
        if self.can_reopen and not self._path.stat().st_size:
            return f"{self._path} is empty"
        if self.can_reopen:
            with self._open_bytes() as file:
                if Mp4Layout(file).is_unfinished():
                    return (
                        f"{self._path} is cut short and has lost its index, so no frame can be read"
                    )
        return f"{self._path} is not a video that FFmpeg can read ({error.strerror})"

    def at_once(self, videos: list[VideoStream]) -> list[VideoStream]:
        """Without the streams of recordings that were joined to the first one's end."""
        if len(videos) < 2 or videos[0].container.format.name != "mpegts" or not self.can_reopen:
            return videos
        ids = [number for number, _ in self._first_frames()]
        turns = len(list(groupby(ids)))
        present = ids if turns > 2 * len(set(ids)) else ids[:1]
        return [stream for stream in videos if stream.id in present] or videos

    def packets(self, stream: VideoStream, is_only_video: bool) -> Iterator[Packet]:
        """In decoding order. Those that damage has touched are flagged `is_corrupt`."""
        if not self.can_reopen:
            packets = with_flags_checked(_stream_packets(stream), Layout())
            yield from DamageFinder(stream, Layout()).marked(packets)
            return
        format_name = stream.container.format.name
        with self._open_bytes() as file:
            layout = Mp4Layout(file) if _is_mp4(stream.container) else layout_of(file, format_name)
            attempts = 8 + file.seek(0, 2) // _SEARCH_BYTES
            if format_name == "mpegts" and is_only_video:
                packets = self._joined(stream, file, attempts)
            else:
                packets = _stream_packets(stream, attempts)
            packets = with_flags_checked(packets, layout)
            if self.dicom and self.frame_times_us:
                packets = _timed(packets, self.dicom.frame_starts, self.frame_times_us)
            finder = DamageFinder(stream, layout, bool(self.dicom and self.dicom.is_cut_short))
            for packet in finder.marked(packets):
                self.has_lost_start = finder.has_lost_start
                yield packet

    def _joined(self, stream: VideoStream, file: BinaryIO, attempts: int) -> Iterator[Packet]:
        """Transport streams can be joined end to end, and each may number its video differently."""
        packets: Iterator[Packet | None] = chain(_stream_packets(stream, attempts), [None])
        last = None
        while True:
            packet = next(packets)
            if last is not None and last.pos is not None and _is_jump(last, packet):
                stop = packet.pos if packet is not None else file.seek(0, 2)
                if other := self._next_recording(stream, file, last.pos + _TS_PACKET, stop or 0):
                    stream = other
                    discard_others(stream)
                    packets = chain(_stream_packets(stream, attempts), [None])
                    last = None
                    continue
            if packet is None:
                return
            yield packet
            last = packet if packet.pos is not None else last

    def _next_recording(
        self, stream: VideoStream, file: BinaryIO, start: int, stop: int
    ) -> VideoStream | None:
        """The video stream that fills the bytes in which `stream` has no packets, if one does."""
        for position in range(start, stop, _SEARCH_BYTES):
            file.seek(position)
            if _TS_VIDEO_FRAME.search(file.read(min(_SEARCH_BYTES, stop - position))):
                break
        else:
            return None
        skip_bytes = max(start, position - _SEARCH_BYTES)  # its tables come before its frames
        with suppress(SprmError):
            for number, place in self._first_frames(skip_bytes):
                if number != stream.id and place < stop:
                    videos = self.open(skip_bytes).streams.video
                    return next((other for other in videos if other.id == number), None)
        return None

    def _first_frames(self, skip_bytes: int = 0) -> list[tuple[int, int]]:
        """The stream's number and the place of each of a transport stream's first frames."""
        with self.open(skip_bytes) as container:
            packets: Iterator[Any] = _demux(container, None)
            frames = (p for p in packets if p.stream.type == "video" and p.pos is not None)
            found = [(packet.stream.id, packet.pos) for packet in islice(frames, 500)]
        return sorted(found, key=itemgetter(1))


def _is_mp4(container: Container) -> bool:
    return container.format.name.startswith("mov,")


def _is_jump(last: Packet, packet: Packet | None) -> bool:
    """Whether the stream ends, or its clock moves by other than a frame or two."""
    if packet is None:
        return True
    if packet.dts is None or last.dts is None:
        return False
    step_s = (packet.dts - last.dts) * float(packet.time_base)
    return not 0 <= step_s <= 0.5


def _stream_packets(stream: VideoStream, attempts: int = 1) -> Iterator[Packet]:
    assert isinstance(stream.container, InputContainer)
    return _demux(stream.container, stream, attempts)


def _demux(
    container: InputContainer, stream: VideoStream | None, attempts: int = 1
) -> Iterator[Packet]:
    """Of one stream or all. After an error, FFmpeg may find more packets further on."""
    last = None
    for _ in range(attempts):
        try:
            for packet in container.demux(*filter(None, [stream])):
                if packet.size:
                    if last is not None:
                        yield last
                    last = packet
        except av.FFmpegError:
            if last is not None:
                last.is_corrupt = True
        except IndexError:  # how PyAV 17 ends a file in which a stream turned up late
            break
        else:
            break
    if last is not None:
        yield last


def _timed(packets: Iterator[Packet], starts: list[int], times_us: list[int]) -> Iterator[Packet]:
    """Time DICOM's JPEG pictures by their places, which damage to an earlier one cannot move."""
    position = 0
    for packet in packets:
        first = bisect_right(starts, position) - 1
        last = bisect_right(starts, position + packet.size - 1) - 1
        if first != last or starts[first] != position:
            packet.is_corrupt = True
        packet.pts = packet.dts = times_us[max(first, 0)]
        packet.duration = times_us[min(last + 1, len(starts) - 1)] - packet.pts
        position += packet.size
        yield packet
