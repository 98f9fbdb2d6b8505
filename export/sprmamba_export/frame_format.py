"""The frames that a standalone graph takes. It imports no PyTorch, so that refusals are quick."""

import re
from dataclasses import dataclass

import numpy as np

from sprmamba_runtime._util.arrays import Floats
from sprmamba_runtime.bundle import LARGEST_GRAPH_SIDE, Bundle
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.video import nv12
from sprmamba_runtime.video.recipe import Recipe


def fits_a_graph(recipe: Recipe) -> bool:
    return "released" not in (recipe.crop, recipe.resample)


@dataclass(frozen=True)
class FrameFormat:
    width: int
    height: int
    pixel_format: str = "rgb"
    matrix: str | None = None  # of NV12
    color_range: str | None = None
    prepared: bool = False  # whether the host has already applied the recipe

    @classmethod
    def for_bundle(
        cls,
        bundle: Bundle,
        frame_size: str | None,
        pixel_format: str,
        matrix: str | None,
        color_range: str | None,
    ) -> "FrameFormat | None":
        """From the command's options. None for a bundle that takes only features."""
        if pixel_format == "nv12":
            matrix = matrix or nv12.DEFAULT_MATRIX
            color_range = color_range or "limited"
        elif matrix or color_range:
            raise SprmError("--matrix and --color-range are only for --pixel-format nv12")
        if frame_size is None:
            if bundle.has_backbone:
                raise SprmError("give the size of your frames, as in --frame-size 1920x1080")
            return None
        bundle.require_backbone()
        width, height = parse_size(frame_size, pixel_format)
        recipe = bundle.card.recipe
        if fits_a_graph(recipe):
            recipe.apply(np.zeros((height, width, 3), np.uint8))  # refuses a crop that is too large
        elif (width, height, pixel_format) != (recipe.size, recipe.size, "rgb"):
            raise SprmError(
                f"this model's recipe ({recipe}) has no graph, so your program must apply it; "
                f"pass --frame-size {recipe.size}x{recipe.size} to take its RGB result"
            )
        return cls(width, height, pixel_format, matrix, color_range, not fits_a_graph(recipe))

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def yuv_to_rgb(self) -> Floats | None:
        return nv12.named_coefficients(self.matrix, self.color_range) if self.matrix else None

    def __str__(self) -> str:
        text = f"{self.width}x{self.height} {self.pixel_format} frames"
        if self.matrix:
            return f"{text}, {self.matrix}, {self.color_range} range"
        return f"{text}, to which your program has applied the recipe" if self.prepared else text


def parse_size(text: str, pixel_format: str) -> tuple[int, int]:
    """The width and height of `--frame-size`."""
    sides = re.fullmatch(r"\s*(\d{1,9})\s*[xX\N{MULTIPLICATION SIGN}]\s*(\d{1,9})\s*", text)
    if not sides or not all(1 <= int(side) <= LARGEST_GRAPH_SIDE for side in sides.groups()):
        raise SprmError(
            f"--frame-size is {text!r}; it must be WIDTHxHEIGHT, "
            f"each from 1 to {LARGEST_GRAPH_SIDE}, as in 1920x1080"
        )
    width, height = map(int, sides.groups())
    if pixel_format == "nv12" and (width % 2 or height % 2):
        raise SprmError(f"--frame-size is {text}, but both sides of NV12 must be even")
    return width, height
