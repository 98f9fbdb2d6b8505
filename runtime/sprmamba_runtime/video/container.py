"""A video file as FFmpeg reads it: opening it, and taking its packets out."""

import os
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import av
from av.container import Container, InputContainer
from av.video.stream import VideoStream

from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.video.damage import DamageFinder, with_flags_checked
from sprmamba_runtime.video.decoding import Packet
from sprmamba_runtime.video.dicom import DicomVideo, is_dicom
from sprmamba_runtime.video.joined import joined_packets, of_first_recording
from sprmamba_runtime.video.layouts import Layout, layout_of
from sprmamba_runtime.video.mp4 import Mp4Layout
from sprmamba_runtime.video.recipe import LARGEST_PICTURE
from sprmamba_runtime.video.streams import demux, video_streams

_BEFORE_PYAV_19 = int(av.__version__.partition(".")[0]) < 19
# Later versions need no telling to accept a title that is not UTF-8, or %d in a file's name.
ANY_METADATA: dict[str, Any] = {"metadata_errors": "replace"} if _BEFORE_PYAV_19 else {}
_LITERAL_NAME = {"pattern_type": "none"} if _BEFORE_PYAV_19 else {}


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

    def video_streams(self, container: InputContainer) -> list[VideoStream]:
        videos = video_streams(container)
        may_be_joined = len(videos) > 1 and container.format.name == "mpegts" and self.can_reopen
        return of_first_recording(videos, self.open) if may_be_joined else videos

    def packets(self, stream: VideoStream, is_only_video: bool) -> Iterator[Packet]:
        """In decoding order. Those that damage has touched are flagged `is_corrupt`."""
        if not self.can_reopen:
            packets = with_flags_checked(demux(stream.container, stream), Layout())
            yield from DamageFinder(stream, Layout()).marked(packets)
            return
        format_name = stream.container.format.name
        with self._open_bytes() as file:
            layout = Mp4Layout(file) if _is_mp4(stream.container) else layout_of(file, format_name)
            if format_name == "mpegts" and is_only_video:
                packets = joined_packets(stream, file, self.open)
            else:
                packets = demux(stream.container, stream, file.seek(0, os.SEEK_END))
            packets = with_flags_checked(packets, layout)
            if self.dicom and self.frame_times_us:
                packets = _timed(packets, self.dicom.frame_starts, self.frame_times_us)
            finder = DamageFinder(stream, layout, bool(self.dicom and self.dicom.is_cut_short))
            for packet in finder.marked(packets):
                self.has_lost_start = finder.has_lost_start
                yield packet


def _is_mp4(container: Container) -> bool:
    return container.format.name.startswith("mov,")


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
