"""Noticing that the automatic crop takes in a second picture, such as a room camera's."""

from collections.abc import Callable

import cv2
import numpy as np

from sprmamba_runtime._util.arrays import Pixels
from sprmamba_runtime.video.borders import Box, lit_grid
from sprmamba_runtime.video.recipe import Recipe

_SIGHTINGS = 3  # an instrument can split a picture in two, but not along the same lines for long
_LOOK_EVERY = 10  # samples, while there is no sign of one
_SMALLEST = 0.015  # of the frame
_FULLEST = 0.7  # of its own box; a circle fills 0.79
_WIDENING = 1.05  # of the crop's area


class SecondPictureWatch:
    """Reports once."""

    def __init__(self, recipe: Recipe, report: Callable[[str], object]) -> None:
        self._cut_left = recipe.cut_left
        self._report = report
        self._is_on = recipe.crop == "auto"
        self._samples = 0
        self._place: Box | None = None
        self._sightings = 0

    def look(self, rgb: Pixels) -> None:
        is_due = self._samples % _LOOK_EVERY == 0 or self._sightings > 0
        self._samples += 1
        if not (self._is_on and is_due and rgb.shape[1] > self._cut_left):
            return
        found = _two_pictures(rgb[:, self._cut_left :])
        if found is None:
            self._sightings = 0
            return
        main, second = found
        shift = max(abs(np.subtract(second, self._place or second)))
        self._sightings = self._sightings + 1 if shift <= rgb.shape[0] / 50 else 1
        self._place = second
        if self._sightings >= _SIGHTINGS:
            self._is_on = False
            self._report(
                "the automatic crop takes in a second picture, which the model then sees too; "
                f"a model built with --crop {','.join(map(str, main))} sees only the larger one"
            )


def _two_pictures(rgb: Pixels) -> tuple[Box, Box] | None:
    """The boxes of the largest lit patch and of another, if that one widens the crop."""
    lit, step = lit_grid(rgb)
    _, _, patches, _ = cv2.connectedComponentsWithStats(lit.view(np.uint8), connectivity=8)
    by_area = sorted(np.asarray(patches)[1:].tolist(), key=lambda patch: -patch[4])
    if len(by_area) < 2:
        return None
    main = by_area[0][:4]
    for *box, area in by_area[1:]:
        is_picture = area >= _SMALLEST * lit.size and area >= _FULLEST * box[2] * box[3]
        if is_picture and _joint_area(main, box) >= _WIDENING * main[2] * main[3]:
            return _in_pixels(main, step), _in_pixels(box, step)
    return None


def _joint_area(first: list[int], second: list[int]) -> int:
    width = max(first[0] + first[2], second[0] + second[2]) - min(first[0], second[0])
    height = max(first[1] + first[3], second[1] + second[3]) - min(first[1], second[1])
    return width * height


def _in_pixels(cells: list[int], step: int) -> Box:
    left, top, width, height = cells
    return left * step, top * step, (width - 1) * step + 1, (height - 1) * step + 1
