"""Frames and features on disk, made once and named after all that they depend on."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sprmamba.samples import Samples, pictures_in
from sprmamba_runtime._util.arrays import Floats, Pixels
from sprmamba_runtime._util.files import new_file
from sprmamba_runtime.video.recipe import Recipe

_FORMAT_VERSION = 2  # part of every name


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="replace")).hexdigest()[:24]


def identity(path: Path) -> str:
    """It changes when the file, or a picture in the folder, does."""
    files = pictures_in(path) if path.is_dir() else [path]
    return digest(path.resolve(), [(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in files])


@dataclass(frozen=True)
class Frames:
    """A case's samples, as far as the recipe's square."""

    path: Path
    side: int

    def records(self) -> NDArray[Any]:
        record = [("second", "<i8"), ("rgb", "u1", (self.side, self.side, 3))]
        count = self.path.stat().st_size // np.dtype(record).itemsize
        return np.memmap(self.path, record, "r", shape=count)

    @property
    def length(self) -> int:
        """In seconds, with the blank ones that have no record. It is stored after the records."""
        return int(np.fromfile(self.path, "<i8", offset=self.path.stat().st_size - 8)[0])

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
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            with new_file(path, overwrite=True) as scratch, scratch.open("wb") as file:
                scratch.chmod(0o600)  # it holds pictures of a patient, and the folder may be open
                file.writelines(chunks())
        return path

    def frames(
        self,
        source: Path,
        recipe: Recipe,
        input_fps: float | None,
        keep_blank: bool = False,
        video_stream: int | None = None,
    ) -> Frames:
        def chunks() -> Iterator[bytes]:
            samples = Samples(source, recipe, input_fps, keep_blank, video_stream)
            for second, rgb in samples:
                yield second.to_bytes(8, "little") + recipe.square(rgb).tobytes()
            yield samples.length.to_bytes(8, "little")

        pictorial = replace(recipe, mean=(0, 0, 0), std=(1, 1, 1))
        name = digest(
            _FORMAT_VERSION, identity(source), pictorial, input_fps, keep_blank, video_stream
        )
        return Frames(self._entry(f"{name}.frames", chunks), recipe.resize)

    def features(
        self, frames: Frames, backbone: str, size: int, encode: Callable[[Pixels], Iterable[Floats]]
    ) -> Callable[[], Floats]:
        """`backbone` names the weights and recipe with which `encode` works."""
        name = f"{digest(frames.path.name, backbone)}.features"
        path = self._entry(name, lambda: (batch.tobytes() for batch in encode(frames.pixels)))
        return lambda: np.memmap(path, np.float32, "r").reshape(-1, size)
