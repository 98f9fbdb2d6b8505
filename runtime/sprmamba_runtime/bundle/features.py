"""Feature vectors: checking one, and reading and writing a .npy file of them."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import ArrayLike
from safetensors import safe_open

from sprmamba_runtime._util.arrays import Floats, Pixels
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


@dataclass(frozen=True)
class FeatureNote:
    """What `sprm-run` wrote beside the features that it kept."""

    recipe: Recipe
    response: list[float]  # of the backbone; see `_response`
    times_s: list[float]  # of each column
    cut_short: bool

    def made_by(self, recipe: Recipe, self_test_features: Floats) -> bool:
        """Whether by this recipe, and the backbone that gives these of the self-test's frames."""
        return self.recipe == recipe and self._responds(_response(self_test_features))

    def made_like(self, other: "FeatureNote") -> bool:
        return self.recipe == other.recipe and self._responds(np.array(other.response))

    def _responds(self, response: Floats) -> bool:
        return bool(np.abs(response - self.response).max() <= 1e-4 * np.abs(response).max())


def read_note(path: Path) -> FeatureNote | None:
    """The note beside a .npy file, if it has one."""
    note = path.with_name(path.name + NOTE_SUFFIX)
    if not note.exists():
        return None
    with unsealed(note.read_bytes(), FORMAT_VERSION, note) as record:
        if record["fingerprint"] != fingerprint(path):
            raise damaged(path, f"it is not the file that {note.name} describes")
        backbone = record["backbone"]
        recipe = Recipe.from_json(backbone["recipe"])
        return FeatureNote(recipe, backbone["response"], record["times_s"], record["cut_short"])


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
        note = read_note(self._path)
        if note is None:
            return ((float(second), vector) for second, vector in enumerate(self.vectors()))
        if bundle.has_backbone and not note.made_by(
            bundle.card.recipe, _self_test_features(bundle)
        ):
            raise SprmError(
                f"{self._path} was made by another backbone or recipe than this model's; "
                "run the model on the video"
            )
        return self._timed(note.times_s, note.cut_short)

    def _timed(self, times_s: list[float], cut_short: bool) -> Iterator[tuple[float, Floats]]:
        yield from zip(times_s, self.vectors(), strict=True)
        if cut_short:
            raise TruncatedVideoError(
                f"{self._path} was made from a video that is cut short or damaged"
            )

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
                "response": _response(_self_test_features(self._bundle)).tolist(),
            },
            "cut_short": cut_short,
            "times_s": self._times_s,
        }
        return seal(record, FORMAT_VERSION)

    def _write_header(self) -> None:
        shape = (self._bundle.sizes.feature_size, len(self._times_s))
        header = {"descr": "<f4", "fortran_order": True, "shape": shape}
        np.lib.format.write_array_header_1_0(self._file, header)


def probe_frames(size: int) -> Pixels:
    """The self-test's pictures: coloured waves, noise, and flat colours.

    They never change, since the notes of kept features tell backbones apart by them.
    """
    rng = np.random.default_rng(0)
    y, x = np.mgrid[:size, :size, :1][:2] / size
    waves = [128 + 127 * np.sin(a * x + b * y * y) for a, b in rng.uniform(-40, 40, (2, 2, 3))]
    noise = rng.integers(0, 256, (size, size, 3))
    flat = [
        np.full_like(noise, colour) for colour in (0, 255, (255, 0, 0), (0, 255, 0), (0, 0, 255))
    ]
    return np.stack([*waves, noise, *flat]).astype(np.uint8)


def _self_test_features(bundle: Bundle) -> Floats:
    with safe_open(bundle.folder / SELF_TEST, "numpy") as tensors:
        features: Floats = tensors.get_tensor("frame_features")
    return features


def _response(self_test_features: Floats) -> Floats:
    """PyTorch's features of the self-test's pictures, in 64 sums.

    They tell backbones apart, and unlike a hash they survive a new export or another precision.
    """
    parts = np.array_split(self_test_features.ravel(), 64)
    return np.array([part.sum() for part in parts], np.float32)
