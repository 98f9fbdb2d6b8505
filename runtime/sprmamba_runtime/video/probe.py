"""What a video's header says, without decoding it."""

from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from sprmamba_runtime.video.source import Source

VIDEO_SUFFIXES = frozenset(
    f".{name}"
    for name in [
        "mp4",
        "m4v",
        "mov",
        "mkv",
        "webm",
        "avi",
        "mpg",
        "mpeg",
        "ts",
        "mts",
        "m2ts",
        "vob",
        "wmv",
        "asf",
        "mxf",
        "flv",
        "ogv",
        "3gp",
        "dv",
    ]
)


class Header(NamedTuple):
    """Not to be trusted for timing frames."""

    fps: float | None
    duration_s: float | None


def probe(path: Path) -> Header:
    with closing(Source(path, None)) as source:
        rate = source._stream.average_rate
        return Header(float(rate) if rate else None, source.stated_duration_s)
