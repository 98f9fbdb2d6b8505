"""Feature vectors: checking one, and reading and writing a .npy file of them."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike
from safetensors import safe_open

from sprmamba_runtime._util.arrays import Floats
from sprmamba_runtime._util.files import fingerprint
from sprmamba_runtime._util.sealed import damaged, seal, unsealed
from sprmamba_runtime.bundle import SELF_TEST, Bundle
from sprmamba_runtime.errors import SprmError, TruncatedVideoError
from sprmamba_runtime.video.recipe import Recipe

FORMAT_VERSION = 1  # of the note beside kept features
NOTE_SUFFIX = ".json"  # added to their name
LARGEST = 1e6  # far above any network's features, far below what would overflow the norms
_CHUNK = 1024  # frames read at a time


def checked(vector: ArrayLike, size: int) -> Floats:
    """The vector as float32 (size,). One bad value would spoil a stream's state for good."""
    array = np.asarray(vector)
    if array.shape != (size,) or array.dtype.kind not in "fiu":
        raise SprmError(
            f"features must be {size} numbers, not {array.dtype} of shape {array.shape}"
        )
    if not float(np.abs(array).max()) <= LARGEST:
        raise SprmError(f"the features hold NaN, infinity or a value beyond {LARGEST:g}")
    return array.astype(np.float32, copy=False)


class FeatureFile:
    """A .npy array (D, T), read a few columns at a time."""

    def __init__(self, path: Path, size: int) -> None:
        try:
            array = np.lib.format.open_memmap(path, mode="r")
        except OSError as error:
            raise SprmError(f"cannot read {path}: {error.strerror}") from error
        except ValueError as error:
            raise SprmError(f"{path} is not a whole .npy array of numbers ({error})") from error
        if array.ndim != 2 or len(array) != size or not array.size or array.dtype.kind not in "fiu":
            hint = "; transpose it" if array.shape[1:] == (size,) else ""
            raise SprmError(
                f"{path} holds {array.dtype} of shape {array.shape}, but this model takes numbers "
                f"of shape ({size}, T), a column per second{hint}"
            )
        self.length: int = array.shape[1]
        self._path = path
        self._size = size
        self._dtype = array.dtype
        self._offset = array.offset
        self._by_frame = array.flags.f_contiguous

    def samples(self, bundle: Bundle) -> Iterator[tuple[float, Floats]]:
        """Each column and its time. Features that we kept must suit `bundle`'s backbone."""
        note = self._path.with_name(self._path.name + NOTE_SUFFIX)
        if not note.exists():
            return ((float(second), vector) for second, vector in enumerate(self.vectors()))
        with unsealed(note.read_bytes(), FORMAT_VERSION, note) as record:
            if record["fingerprint"] != fingerprint(self._path):
                raise damaged(self._path, f"it is not the file that {note.name} describes")
            if bundle.has_backbone and not _same_backbone(record["backbone"], bundle):
                raise SprmError(
                    f"{self._path} was made by another backbone or recipe than this model's; "
                    "run the model on the video"
                )
            return self._timed(record["times_s"], record["cut_short"])

    def _timed(self, times_s: list[float], cut_short: bool) -> Iterator[tuple[float, Floats]]:
        yield from zip(times_s, self.vectors(), strict=True)
        if cut_short:
            raise TruncatedVideoError(f"{self._path} was made from a video that is cut short")

    def vectors(self) -> Iterator[Floats]:
        for second, vector in enumerate(self._columns()):
            try:
                yield checked(vector, self._size)
            except SprmError as error:
                raise SprmError(f"{self._path}, second {second}: {error}") from error

    def _columns(self) -> Iterator[Floats]:
        # Plain reads: pages touched through the memory map would stay resident.
        with self._path.open("rb", buffering=0) as file:

            def read(first: int, count: int) -> Floats:
                file.seek(self._offset + first * self._dtype.itemsize)
                return np.frombuffer(file.read(count * self._dtype.itemsize), self._dtype)

            for start in range(0, self.length, _CHUNK):
                count = min(_CHUNK, self.length - start)
                if self._by_frame:
                    yield from read(start * self._size, count * self._size).reshape(count, -1)
                else:
                    rows = [read(row * self.length + start, count) for row in range(self._size)]
                    yield from np.stack(rows).T.copy()


class FeatureWriter:
    """Writes a float32 .npy array (D, T) a column at a time, and the note that goes beside it."""

    def __init__(self, file: BinaryIO, bundle: Bundle) -> None:
        self._file = file
        self._bundle = bundle
        self._times_s: list[float] = []
        self._write_header()

    def add(self, time_s: float, vector: Floats) -> None:
        self._times_s.append(time_s)
        self._file.write(vector.astype("<f4", copy=False).tobytes())

    def finish(self, cut_short: bool) -> str:
        """Complete the array, and return the note's text."""
        self._file.seek(0)
        self._write_header()  # NumPy pads it, so that a longer shape takes no more room
        self._file.flush()
        record = {
            "fingerprint": fingerprint(Path(self._file.name)),
            "backbone": {
                "recipe": asdict(self._bundle.card.recipe),
                "response": _response(self._bundle).tolist(),
            },
            "cut_short": cut_short,
            "times_s": self._times_s,
        }
        return seal(record, FORMAT_VERSION)

    def _write_header(self) -> None:
        shape = (self._bundle.sizes.feature_size, len(self._times_s))
        header = {"descr": "<f4", "fortran_order": True, "shape": shape}
        np.lib.format.write_array_header_1_0(self._file, header)


def _response(bundle: Bundle) -> Floats:
    """PyTorch's features of the self-test's pictures, in 64 sums.

    They tell backbones apart, and unlike a hash they survive a new export or another precision.
    """
    with safe_open(bundle.folder / SELF_TEST, "numpy") as tensors:
        features = tensors.get_tensor("frame_features").ravel()
    return np.array([part.sum() for part in np.array_split(features, 64)], np.float32)


def _same_backbone(stored: dict[str, Any], bundle: Bundle) -> bool:
    response = _response(bundle)
    return Recipe.from_json(stored["recipe"]) == bundle.card.recipe and bool(
        np.abs(response - stored["response"]).max() <= 1e-4 * np.abs(response).max()
    )
