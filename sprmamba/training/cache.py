"""Frames and features on disk, made once and named after all that they depend on."""

import hashlib
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from sprmamba_runtime.arrays import Floats, Pixels
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.files import new_file
from sprmamba_runtime.prefetch import prefetch
from sprmamba_runtime.recipe import Recipe
from sprmamba_runtime.video import Video
from sprmamba_runtime.video.source import LARGEST_PICTURE

_FORMAT_VERSION = 1  # part of every name
_PICTURES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="replace")).hexdigest()[:24]


def _pictures(folder: Path) -> list[Path]:
    """In the order of the numbers in their names, so that 2.jpg comes before 10.jpg."""
    files = [p for p in folder.iterdir() if p.suffix.lower() in _PICTURES and p.name[0] != "."]
    if not files:
        raise SprmError(f"{folder} holds no pictures ({', '.join(_PICTURES)})")
    return sorted(files, key=lambda p: re.sub(r"\d+", lambda n: n[0].zfill(20), p.name.casefold()))


def identity(path: Path) -> str:
    """It changes when the file, or a picture in the folder, does."""
    files = _pictures(path) if path.is_dir() else [path]
    return digest(path.resolve(), [(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in files])


@dataclass(frozen=True)
class Frames:
    """A case's samples, as far as the recipe's square."""

    path: Path
    side: int

    def records(self) -> NDArray[Any]:
        return np.memmap(
            self.path, [("second", "<i8"), ("rgb", "u1", (self.side,) * 2 + (3,))], "r"
        )

    @property
    def pixels(self) -> Pixels:
        return self.records()["rgb"]

    @property
    def seconds(self) -> NDArray[np.int64]:
        return np.array(self.records()["second"])


@dataclass(frozen=True)
class Cache:
    folder: Path

    def _entry(self, name: str, chunks: Callable[[], Iterable[bytes]]) -> Path:
        if not (path := self.folder / name).exists():
            self.folder.mkdir(0o700, parents=True, exist_ok=True)  # it holds pictures of patients
            with new_file(path, overwrite=True) as scratch, scratch.open("wb") as file:
                file.writelines(chunks())
        return path

    def frames(self, source: Path, recipe: Recipe, input_fps: float | None) -> Frames:
        def chunks() -> Iterator[bytes]:
            for second, rgb in _samples(source, recipe, input_fps):
                yield second.to_bytes(8, "little") + recipe.square(rgb).tobytes()

        pictorial = replace(recipe, mean=(0, 0, 0), std=(1, 1, 1))
        name = digest(_FORMAT_VERSION, identity(source), pictorial, input_fps)
        return Frames(self._entry(f"{name}.frames", chunks), recipe.resize)

    def features(
        self, frames: Frames, backbone: str, size: int, encode: Callable[[Pixels], Iterable[Floats]]
    ) -> Callable[[], Floats]:
        """`backbone` names the weights and recipe with which `encode` works."""
        name = f"{digest(frames.path.name, backbone)}.features"
        path = self._entry(name, lambda: (batch.tobytes() for batch in encode(frames.pixels)))
        return lambda: np.memmap(path, np.float32, "r").reshape(-1, size)


def _samples(source: Path, recipe: Recipe, fps: float | None) -> Iterator[tuple[int, Pixels]]:
    if not source.is_dir():
        return ((round(f.time_s), f.rgb) for f in Video(source, fps, recipe).frames())
    files, rate = _pictures(source), fps or 1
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
