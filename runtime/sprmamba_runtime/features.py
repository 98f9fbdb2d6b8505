"""Feature vectors: checking one, and reading a .npy file of them."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from sprmamba_runtime.arrays import Floats
from sprmamba_runtime.errors import SprmError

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
        self._path, self._size, self._dtype, self._offset = path, size, array.dtype, array.offset
        self._by_frame = array.flags.f_contiguous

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
