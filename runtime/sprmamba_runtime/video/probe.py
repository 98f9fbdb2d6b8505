"""What a video's header says, without decoding it."""

from contextlib import closing
from pathlib import Path

from sprmamba_runtime.video.source import Source


def stated_fps(path: Path) -> float | None:
    """The rate at which labels count its frames. Raises SprmError if it is not a video."""
    with closing(Source(path, None)) as source:
        return source.stated_fps
