"""A sample a second, from a video or from a folder of pictures."""

import math
from collections.abc import Generator, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from sprmamba_runtime._util.arrays import Pixels
from sprmamba_runtime._util.folders import natural, visible, walk
from sprmamba_runtime._util.prefetch import prefetch
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.video.blank import BlankFilter
from sprmamba_runtime.video.finding import is_video
from sprmamba_runtime.video.recipe import LARGEST_PICTURE, Recipe

_PICTURES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")


def find_recordings(path: Path) -> list[Path]:
    """The file itself, or the videos under a folder or, if it has none, its folders of pictures."""
    if not path.is_dir():
        return [path]
    files = walk(path).visible()
    videos = {file for file in files if is_video(file)}
    if not (found := videos or {f.parent for f in files if f.suffix.lower() in _PICTURES}):
        raise SprmError(f"{path} holds no videos and no pictures")
    return sorted(found, key=natural)


def pictures_in(folder: Path) -> list[Path]:
    """In the order of the numbers in their names, so that 2.jpg comes before 10.jpg."""
    files = [path for path in visible(folder) if path.suffix.lower() in _PICTURES]
    if not files:
        raise SprmError(f"{folder} holds no pictures ({', '.join(_PICTURES)})")
    return files


class Samples:
    """Each second and its picture, to be read once. Blank ones are left out, as by `sprm-run`."""

    def __init__(
        self,
        source: Path,
        recipe: Recipe,
        fps: float | None = None,
        keep_blank: bool = False,
        video_stream: int | None = None,
    ) -> None:
        self._samples: Iterator[tuple[float, Pixels]]
        if source.is_dir():
            blank_filter = BlankFilter(source, recipe, keep_blank)
            files = prefetch(_sample_pictures(pictures_in(source), recipe, fps or 1), depth=4)
            self._samples = blank_filter.pictures(files)
            self._blanks = blank_filter.blanks
        else:
            from sprmamba_runtime.video.reader import Video  # only videos need PyAV

            video = Video(source, fps, recipe, video_stream=video_stream, keep_blank=keep_blank)
            self._samples = ((frame.time_s, frame.rgb) for frame in video.frames())
            self._blanks = video.blanks
        self._last_second = -1

    def __iter__(self) -> Iterator[tuple[int, Pixels]]:
        for time_s, rgb in self._samples:
            self._last_second = round(time_s)
            yield self._last_second, rgb

    @property
    def length(self) -> int:
        """The seconds read so far, with the blank ones."""
        return max([self._last_second + 1, *(round(end_s) for _, end_s in self._blanks)])


def _sample_pictures(
    files: list[Path], recipe: Recipe, fps: float
) -> Generator[tuple[int, Pixels], None, None]:
    """By the rule for videos, with picture n shown from n / fps seconds."""
    for second in range(math.floor((len(files) - 1) / fps + 1e-6) + 1):
        on_screen = files[math.floor(second * fps + 1e-6)]
        first, stop = (max(0, math.ceil(edge * fps - 1e-6)) for edge in (second - 1, second))
        if recipe.pick == "sharpest" and first < stop:  # of equally sharp ones, the latest
            yield second, max(map(_read, reversed(files[first:stop])), key=recipe.sharpness)
        else:
            yield second, _read(on_screen)


def _read(path: Path) -> Pixels:
    try:
        with Image.open(path) as image:
            if image.width * image.height > LARGEST_PICTURE or image.mode[0] in "IF":
                raise SprmError(f"{path} must have 8 bits a channel, and at most 8192x8192 pixels")
            return np.asarray((ImageOps.exif_transpose(image) or image).convert("RGB"))
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise SprmError(f"{path} is not a whole picture ({error})") from error
