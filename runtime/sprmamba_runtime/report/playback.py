"""What a report's player must know of a video: where it is, what it is, and when it starts."""

import zlib
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import av

from sprmamba_runtime._util.files import printable
from sprmamba_runtime.video.container import VideoFile
from sprmamba_runtime.video.streams import video_streams

_CHECKED_BYTES = 1 << 18  # from the middle of a file; player.js reads the same
_PACKETS_TO_A_KEYFRAME = 2000  # at most
# By FFmpeg's names: what people call it, and what a browser does.
_CONTAINERS = {"mov": ("MP4", "video/mp4"), "matroska": ("Matroska", "video/x-matroska")}
_CODECS = {
    "h264": ("H.264", "avc1.640028"),
    "hevc": ("HEVC", "hvc1.1.6.L120.90"),
    "vp8": ("VP8", "vp8"),
    "vp9": ("VP9", "vp09.00.10.08"),
    "av1": ("AV1", "av01.0.08M.08"),
}


@dataclass(frozen=True)
class Part:
    """One file of a case."""

    name: str
    url: str  # from the report
    start_s: float  # on the case's clock
    format: str = "a pipe"  # in words
    media_type: str | None = None  # None if no browser shows this video
    size: int = 0  # with the checksum, it tells the file from another patient's
    checksum: int = 0
    duration_s: float | None = None
    file_start_s: float = 0  # on the file's own clock: its first sound or picture
    first_frame_s: float = 0  # on that clock too


def describe_part(path: Path, url: str, start_s: float) -> Part:
    """From the file's header and its first packets."""
    part = Part(printable(path.name), url, start_s)
    if not path.is_file():
        return part
    size = path.stat().st_size
    with path.open("rb") as file:
        file.seek(max(0, (size - _CHECKED_BYTES) // 2))
        part = replace(part, size=size, checksum=zlib.adler32(file.read(_CHECKED_BYTES)))
    with closing(VideoFile(path)) as video:
        return replace(part, format="a DICOM file") if video.dicom else _with_header(part, video)


def _with_header(part: Part, video: VideoFile) -> Part:
    container = video.open()
    streams = video_streams(container)
    if len(streams) != 1:
        return replace(part, format="a file of several videos, of which it may take another")
    (stream,) = streams
    kind = container.format.name.partition(",")[0]
    container_name, media_type = _CONTAINERS.get(kind, (kind.upper(), None))
    codec = stream.codec_context.codec
    codec_name, codec_type = _CODECS.get(codec.canonical_name, (codec.long_name, None))
    part = replace(part, format=f"{codec_name} in {container_name}")
    if not (media_type and codec_type):
        return part
    # The results count from the first frame that can be decoded, or from before a damaged start.
    packets = islice(video.packets(stream, is_only_video=True), _PACKETS_TO_A_KEYFRAME)
    keyframe = next((one.pts for one in packets if one.is_keyframe or one.is_corrupt), None)
    first_frame = 0 if video.has_lost_start else max(stream.start_time or 0, keyframe or 0)
    return replace(
        part,
        media_type=f'{media_type}; codecs="{codec_type}"',
        duration_s=container.duration and container.duration / av.time_base,
        file_start_s=max(0, container.start_time or 0) / av.time_base,
        first_frame_s=float(first_frame * (stream.time_base or 0)),
    )
