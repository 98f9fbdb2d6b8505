"""Preprocessing: from a full-size picture to what the backbone sees."""

from dataclasses import dataclass
from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from sprmamba_runtime.arrays import Pixels
from sprmamba_runtime.errors import SprmError

Box = tuple[int, int, int, int]  # left, top, width, height in pixels of the upright picture
Crop = Literal["auto", "none"] | Box

_BLACK = 20  # no channel of a border pixel is brighter
_GRID = 96  # the border is first found on about this many rows
_MEDIAN = 7  # grid cells; overlay text and specks thinner than half of this do not count


@dataclass(frozen=True)
class Recipe:
    """Crop, resize to a square, keep the centre. The backbone applies `mean` and `std`."""

    crop: Crop = "auto"
    resize: int = 250
    size: int = 224
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)

    def __post_init__(self) -> None:
        if self.crop not in ("auto", "none") and not (
            len(self.crop) == 4
            and all(
                type(value) is int and value >= least
                for value, least in zip(self.crop, (0, 0, 1, 1), strict=True)
            )
        ):
            raise SprmError(f"the crop {self.crop} is not auto, none or LEFT,TOP,WIDTH,HEIGHT")
        if not 32 <= self.size <= self.resize <= 2048:
            raise SprmError(f"cannot take {self.size} pixels from a picture of {self.resize}")

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Recipe":
        values: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()
        }
        return cls(**values)

    def __str__(self) -> str:
        if isinstance(self.crop, str):
            crop = "trim the black border" if self.crop == "auto" else "whole picture"
        else:
            crop = "crop {2}x{3} at {0},{1}".format(*self.crop)
        return f"{crop}, resize to {self.resize}x{self.resize}, centre {self.size}"

    def apply(self, rgb: Pixels) -> Pixels:
        """uint8 (H, W, 3) to uint8 (size, size, 3). It depends on this picture alone."""
        if not (isinstance(rgb, np.ndarray) and rgb.dtype == np.uint8 and rgb.size):
            found = (
                f"{rgb.dtype} {rgb.shape}" if isinstance(rgb, np.ndarray) else type(rgb).__name__
            )
            raise SprmError(f"a frame must be a uint8 RGB array (H, W, 3), not {found}")
        if rgb.shape[2:] != (3,):
            raise SprmError(f"a frame must be RGB with shape (H, W, 3), not {rgb.shape}")
        left, top, width, height = self._box(rgb)
        square = _resize(rgb[top : top + height, left : left + width], self.resize)
        margin = (self.resize - self.size) // 2
        return square[margin : margin + self.size, margin : margin + self.size].copy()

    def _box(self, rgb: Pixels) -> Box:
        height, width, _ = rgb.shape
        if isinstance(self.crop, str):
            return find_picture(rgb) if self.crop == "auto" else (0, 0, width, height)
        if self.crop[0] + self.crop[2] > width or self.crop[1] + self.crop[3] > height:
            raise SprmError(
                f"the model's recipe ({self}) does not fit a {width}x{height} picture; "
                "build the bundle with a --crop that suits this recorder"
            )
        return self.crop


def parse_crop(text: str) -> Crop:
    word = text.strip().lower()
    if word in ("auto", "none"):
        return "auto" if word == "auto" else "none"
    try:
        left, top, width, height = map(int, text.split(","))
    except ValueError as error:
        raise SprmError(f"the crop {text!r} is not auto, none or LEFT,TOP,WIDTH,HEIGHT") from error
    return Recipe((left, top, width, height)).crop


def find_picture(rgb: Pixels) -> Box:
    """The box inside the black border, or the whole frame if too little of it is lit to tell."""
    height, width, _ = rgb.shape
    step = max(1, min(height, width) // _GRID)
    lit = cv2.medianBlur(_lit(rgb[::step, ::step]).view(np.uint8), _MEDIAN).astype(bool)
    if lit.any(1).mean() < 0.25 or lit.any(0).mean() < 0.25:
        return 0, 0, width, height
    top, bottom = _extent(rgb, lit, step)
    left, right = _extent(rgb.swapaxes(0, 1), lit.T, step)
    return left, top, right - left, bottom - top


def _lit(rgb: Pixels) -> NDArray[np.bool_]:
    return np.greater(np.maximum(np.maximum(rgb[..., 0], rgb[..., 1]), rgb[..., 2]), _BLACK)


def _extent(rgb: Pixels, lit: NDArray[np.bool_], step: int) -> tuple[int, int]:
    """The first lit row and the one after the last: from the grid, then refined to the pixel."""

    def lit_rows(cell: int, start: int, stop: int) -> int:
        strip = rgb[max(start, 0) : stop, ::step][:, lit[cell]]
        return int((_lit(strip).mean(1) > 0.5).sum())

    first, last = np.flatnonzero(lit.any(1))[[0, -1]].tolist()
    top, bottom = first * step, last * step + 1
    return top - lit_rows(first, top - step + 1, top), bottom + lit_rows(
        last, bottom, bottom + step - 1
    )


def _resize(rgb: Pixels, side: int) -> Pixels:
    """Area averaging. Exact halving is several times faster, so that does most of the work."""
    picture: Any = rgb
    while min(picture.shape[:2]) >= 2 * side:
        height, width = picture.shape[0] // 2, picture.shape[1] // 2
        even = picture[: 2 * height, : 2 * width]
        picture = cv2.resize(even, (width, height), interpolation=cv2.INTER_AREA)
    method = cv2.INTER_AREA if min(picture.shape[:2]) >= side else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(picture, (side, side), interpolation=method), np.uint8)
