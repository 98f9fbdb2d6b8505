"""A copy of the video, as H.264 in MP4, with the phase drawn under the picture."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import SupportsFloat

import av
import cv2
import numpy as np
from av import VideoFrame
from av.video.reformatter import VideoReformatter

from sprmamba_runtime._util.arrays import Pixels
from sprmamba_runtime._util.prefetch import prefetch
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.report.banner import Banner
from sprmamba_runtime.video.full import decode_all
from sprmamba_runtime.video.picture import PictureConverter
from sprmamba_runtime.video.source import Source
from sprmamba_runtime.video.timeline import Timeline

_TIME_BASE = Fraction(1, 90_000)
_NARROWEST = 640  # pixels; narrower pictures are enlarged, so that the words can be read
_BT709 = 1  # FFmpeg's number for that matrix, those primaries and that transfer curve


class _EveryFrame(Timeline[VideoFrame]):
    """Takes each frame as soon as it comes, when `elapsed_s` is its time."""

    def add(self, timestamp: int, item: VideoFrame | None) -> list[tuple[int, VideoFrame]]:
        super().add(timestamp, item)
        return [] if item is None else [(0, item)]

    def finish(self) -> list[tuple[int, VideoFrame]]:
        return []


def write_overlay(
    path: Path,
    parts: Sequence[tuple[Path, float]],
    input_fps: float | None,
    video_stream: int | None,
    banner_for: Callable[[int], Banner],
    tick: Callable[[], object],
    warnings: list[str],
) -> None:
    """`parts` are the files and their start times. Their sound and metadata are left out."""
    if "libx264" not in av.codecs_available:
        raise SprmError("--overlay needs an FFmpeg with libx264, which this PyAV lacks")
    try:
        with (
            closing(
                prefetch(_pictures(parts, input_fps, video_stream, warnings), depth=2)
            ) as pictures,
            path.open("wb") as file,
        ):
            first = next(pictures)
            height, width = first[1].shape[:2]
            with av.open(file, "w", "mp4") as container:
                stream = container.add_stream("libx264", options={"preset": "veryfast"})
                banner = banner_for(width)
                encoder = stream.codec_context
                encoder.width = width
                encoder.height = height + banner.height
                encoder.pix_fmt = "yuv420p"
                encoder.time_base = _TIME_BASE
                encoder.colorspace = encoder.color_primaries = encoder.color_trc = _BT709
                encoder.thread_type = av.codec.context.ThreadType.AUTO
                to_yuv = VideoReformatter()
                latest = -1
                for time_s, rgb in chain([first], pictures):
                    tick()
                    if (pts := round(time_s / _TIME_BASE)) <= latest:
                        continue
                    frame = VideoFrame.from_ndarray(np.vstack([rgb, banner.at(time_s)]), "rgb24")
                    frame = to_yuv.reformat(
                        frame, format="yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG"
                    )
                    frame.pts = pts
                    frame.time_base = _TIME_BASE
                    latest = pts
                    container.mux(stream.encode(frame))
                container.mux(stream.encode())
    except av.FFmpegError as error:
        raise SprmError(f"cannot encode the overlay of {parts[0][0]}: {error.strerror}") from error


def _pictures(
    parts: Sequence[tuple[Path, float]],
    input_fps: float | None,
    video_stream: int | None,
    warnings: list[str],
) -> Generator[tuple[float, Pixels], None, None]:
    """Every frame and its time, upright, with square pixels, at the size of the first."""
    size = None
    for path, start_s in parts:
        with closing(Source(path, input_fps, video_stream, warnings)) as source:
            timeline = _EveryFrame(source, None)
            converter = PictureConverter(source.report)
            for _, frame in decode_all(source, timeline):
                rgb = converter.to_rgb(frame)
                size = size or _shown_size(rgb, frame, source.decoder.sample_aspect_ratio or 1)
                if rgb.shape[1::-1] != size:
                    rgb = np.asarray(cv2.resize(rgb, size), np.uint8)
                yield start_s + float(timeline.elapsed_s or 0), rgb


def _shown_size(rgb: Pixels, frame: VideoFrame, pixel_aspect: SupportsFloat) -> tuple[int, int]:
    """Width and height, both even, as H.264 needs."""
    height, width = map(float, rgb.shape[:2])
    stretch = min(max(float(pixel_aspect), 0.25), 4)
    if frame.rotation % 180:  # it was turned on its side
        height *= stretch
    else:
        width *= stretch
    scale = max(1, _NARROWEST / width)
    return 2 * round(scale * width / 2), 2 * max(1, round(scale * height / 2))
