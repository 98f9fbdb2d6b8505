"""A sample a second, from a video or from a folder of pictures."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from sprmamba_runtime._util.arrays import Pixels
from sprmamba_runtime._util.files import has_video_suffix
from sprmamba_runtime._util.prefetch import prefetch
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.video.recipe import LARGEST_PICTURE, Recipe

_PICTURES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")


def find_recordings(path: Path) -> list[Path]:
    """The file itself, or the videos under a folder or, if it has none, its folders of pictures."""
    if not path.is_dir():
        return [path]
    files = [f for f in path.rglob("*") if not any(p[0] == "." for p in f.relative_to(path).parts)]
    videos = {file for file in files if has_video_suffix(file)}
    if not (found := videos or {f.parent for f in files if f.suffix.lower() in _PICTURES}):
        raise SprmError(f"{path} holds no videos and no pictures")
    return sorted(found)


def pictures_in(folder: Path) -> list[Path]:
    """In the order of the numbers in their names, so that 2.jpg comes before 10.jpg."""
    files = [p for p in folder.iterdir() if p.suffix.lower() in _PICTURES and p.name[0] != "."]
    if not files:
        raise SprmError(f"{folder} holds no pictures ({', '.join(_PICTURES)})")
    return sorted(files, key=lambda p: re.sub(r"\d+", lambda n: n[0].zfill(20), p.name.casefold()))


def read_samples(
    source: Path, recipe: Recipe, fps: float | None = None
) -> Iterator[tuple[int, Pixels]]:
    if not source.is_dir():
        from sprmamba_runtime.video.reader import Video  # only videos need PyAV

        return ((round(f.time_s), f.rgb) for f in Video(source, fps, recipe).frames())
    files, rate = pictures_in(source), fps or 1
    seconds = range(math.floor((len(files) - 1) / rate + 1e-6) + 1)
    return prefetch(((k, _read(files[math.floor(k * rate + 1e-6)])) for k in seconds), depth=4)


def _read(path: Path) -> Pixels:
    try:
        with Image.open(path) as image:
            if image.width * image.height > LARGEST_PICTURE or image.mode[0] in "IF":
                raise SprmError(f"{path} must have 8 bits a channel, and at most 8192x8192 pixels")
            return np.asarray((ImageOps.exif_transpose(image) or image).convert("RGB"))
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise SprmError(f"{path} is not a whole picture ({error})") from error
