"""Preprocessing: from a full-size picture to what the backbone sees."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import cv2
import numpy as np
from PIL import Image

from sprmamba_runtime._util.arrays import Pixels
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.video.borders import Box, find_picture, find_picture_as_released

LARGEST_PICTURE = 8192 * 8192  # pixels
_CROPS = {
    "auto": "trim the black border",
    "released": "trim the border as released",
    "none": "no crop",
}
_FORMS = {
    "pick": "on-screen or sharpest",
    "cut_left": "a number of pixels",
    "crop": "auto, released, none or LEFT,TOP,WIDTH,HEIGHT",
    "resample": "area or released",
    "mean": "R,G,B from 0 to 1",
    "std": "R,G,B, each above 0 and up to 1",
}


@dataclass(frozen=True)
class Recipe:
    """Pick a frame, cut, crop and resize it. The backbone applies `mean` and `std`."""

    crop: Literal["auto", "released", "none"] | Box = "auto"  # of what `cut_left` leaves
    resize: int = 250
    size: int = 224
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    pick: Literal["on-screen", "sharpest"] = "on-screen"
    cut_left: int = 0
    resample: Literal["area", "released"] = "area"

    def __post_init__(self) -> None:
        valid = {
            "pick": self.pick in ("on-screen", "sharpest"),
            "cut_left": self.cut_left >= 0,
            "crop": self.crop in _CROPS if isinstance(self.crop, str) else _is_box(self.crop),
            "resample": self.resample in ("area", "released"),
            "mean": len(self.mean) == 3 and all(0 <= value <= 1 for value in self.mean),
            "std": len(self.std) == 3 and all(0 < value <= 1 for value in self.std),
        }
        for name, fine in valid.items():
            if not fine:
                raise _senseless(name, getattr(self, name))
        if not 32 <= self.size <= self.resize <= 2048:
            raise SprmError(f"cannot take {self.size} pixels from a picture of {self.resize}")

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Recipe":
        values: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()
        }
        return cls(**values)

    def __str__(self) -> str:
        steps = ["the sharpest of each second"] if self.pick == "sharpest" else []
        steps += [f"cut {self.cut_left} pixels off the left"] if self.cut_left else []
        steps.append(
            _CROPS[self.crop]
            if isinstance(self.crop, str)
            else "crop {2}x{3} at {0},{1}".format(*self.crop)
        )
        if self.resample == "area":
            steps += [f"resize to {self.resize}x{self.resize}", f"centre {self.size}"]
        else:
            steps += [f"bicubic to {self.resize}x{self.resize}", f"bilinear to {self.size}"]
        for name, values in (("mean", self.mean), ("std", self.std)):
            steps.append(f"{name} {' '.join(f'{value:.3f}' for value in values)}")
        return ", ".join(steps)

    def check_keyframes(self, tolerance_s: float | None) -> None:
        if tolerance_s is not None and not 0 < tolerance_s <= 0.5:
            raise SprmError(f"--keyframes is {tolerance_s:g}; it must be above 0, up to 0.5 s")
        if tolerance_s and self.pick == "sharpest":
            raise SprmError("this model takes the sharpest frame of each second, not --keyframes")

    def apply(self, rgb: Pixels) -> Pixels:
        """uint8 (H, W, 3) to uint8 (size, size, 3). It depends on this picture alone."""
        return self.finish(self.square(rgb))

    def finish(self, square: Pixels) -> Pixels:
        """What `apply` does after `square`."""
        if self.resample == "released":
            return np.array(
                Image.fromarray(square).resize((self.size,) * 2, Image.Resampling.BILINEAR)
            )
        margin = (self.resize - self.size) // 2
        return square[margin : margin + self.size, margin : margin + self.size].copy()

    def square(self, rgb: Pixels) -> Pixels:
        """The picture as far as `resize`."""
        check_frame(rgb)
        picture = self._cropped(rgb)
        if self.resample == "area":
            return _resize(picture, self.resize)
        return np.asarray(
            cv2.resize(picture, (self.resize,) * 2, interpolation=cv2.INTER_CUBIC), np.uint8
        )

    def sharpness(self, rgb: Pixels) -> float:
        """The authors' measure: the variance of the Laplacian plus the mean Sobel magnitude."""
        square = self.square(rgb)
        laplacian = cv2.Laplacian(cv2.cvtColor(square, cv2.COLOR_RGB2GRAY), cv2.CV_16S)
        dx, dy = (
            cv2.Sobel(square, cv2.CV_32F, *order, borderType=cv2.BORDER_REFLECT)
            for order in ((1, 0), (0, 1))
        )
        edges = np.mean(cv2.mean(cv2.magnitude(dx, dy))[:3]) / (4 * 255 * math.sqrt(2))
        return float(cv2.meanStdDev(laplacian)[1][0, 0] ** 2 + edges)

    def _cropped(self, rgb: Pixels) -> Pixels:
        rest = rgb[:, self.cut_left :]
        least = (0, 0, 1, 1) if isinstance(self.crop, str) else self.crop
        if least[0] + least[2] > rest.shape[1] or least[1] + least[3] > len(rest):
            raise SprmError(
                f"the model's recipe ({self}) does not fit a {rgb.shape[1]}x{len(rgb)} picture; "
                "build the bundle with a --cut-left and --crop that suit this recorder"
            )
        if self.crop == "none":
            return rest
        find = find_picture if self.crop == "auto" else find_picture_as_released
        left, top, width, height = find(rest) if isinstance(self.crop, str) else self.crop
        return rest[top : top + height, left : left + width]


def check_frame(rgb: Pixels) -> None:
    if not (isinstance(rgb, np.ndarray) and rgb.dtype == np.uint8 and rgb.size):
        found = f"{rgb.dtype} {rgb.shape}" if isinstance(rgb, np.ndarray) else type(rgb).__name__
        raise SprmError(f"a frame must be a uint8 RGB array (H, W, 3), not {found}")
    if rgb.shape[2:] != (3,):
        raise SprmError(f"a frame must be RGB with shape (H, W, 3), not {rgb.shape}")


def _is_box(values: tuple[int, ...]) -> bool:
    return len(values) == 4 and min(values[:2]) >= 0 and min(values[2:]) > 0


def _senseless(name: str, value: object) -> SprmError:
    return SprmError(f"--{name.replace('_', '-')} is {value!r}; it must be {_FORMS[name]}")


def parse_changes(**options: str | None) -> dict[str, Any]:
    """Command-line options to checked values for `dataclasses.replace` on a recipe."""
    changes: dict[str, Any] = {}
    for name, text in options.items():
        if text is None:
            continue
        try:
            if name == "cut_left":
                changes[name] = int(text)
            elif name in ("mean", "std") or (name == "crop" and "," in text):
                changes[name] = tuple(map(int if name == "crop" else float, text.split(",")))
            else:
                changes[name] = text.strip().lower()
        except ValueError as error:
            raise _senseless(name, text) from error
    replace(Recipe(), **changes)
    return changes


def _resize(rgb: Pixels, side: int) -> Pixels:
    """Area averaging. Exact halving is several times faster, so that does most of the work."""
    picture: Any = rgb
    while min(picture.shape[:2]) >= 2 * side:
        height = picture.shape[0] // 2
        width = picture.shape[1] // 2
        even = picture[: 2 * height, : 2 * width]
        picture = cv2.resize(even, (width, height), interpolation=cv2.INTER_AREA)
    method = cv2.INTER_AREA if min(picture.shape[:2]) >= side else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(picture, (side, side), interpolation=method), np.uint8)


_RELEASED = Recipe(crop="released", pick="sharpest", resample="released")
PRESETS = {
    # The cut removes the side panel of the authors' ESD recorder.
    "released-esd": replace(
        _RELEASED,
        cut_left=640,
        mean=(0.4921294, 0.34441853, 0.29559746),
        std=(0.22656082, 0.2103699, 0.18450819),
    ),
    "released-cholec80": replace(
        _RELEASED,
        mean=(0.40774766, 0.25766712, 0.25444105),
        std=(0.22692588, 0.20076735, 0.19523472),
    ),
}
