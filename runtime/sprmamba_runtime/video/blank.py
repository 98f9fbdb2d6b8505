"""Telling a picture from what a tower sends without one: a flat colour, a message, colour bars."""

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

import cv2
import numpy as np

from sprmamba_runtime._util.arrays import Pixels
from sprmamba_runtime._util.times import clock
from sprmamba_runtime.errors import SprmError, TruncatedVideoError, listed
from sprmamba_runtime.video.recipe import Recipe, check_frame

BLANK = "the picture is blank"
TEST_PATTERN = "the picture is a test pattern"
GRACE_S = 5  # a red-out, smoke or a dark trocar is over sooner

_GRID_ROWS = 54
_GRID_COLUMNS = 96
_BLACK = 24
# Yellow, cyan, green, magenta, red and blue, as digits whose bits are red, green and blue.
_BAR_ORDER = "632541"


def grid(recipe: Recipe, height: int, width: int) -> tuple[slice, slice]:
    """The rows and columns of a frame that are looked at: at most 54 by 96, inside its crop."""
    box = (0, 0, width, height) if isinstance(recipe.crop, str) else recipe.crop
    left, top, columns, rows = box
    left = min(left + recipe.cut_left, width - 1)
    top = min(top, height - 1)
    right = min(left + columns, width)
    bottom = min(top + rows, height)
    step = math.ceil(max((bottom - top) / _GRID_ROWS, (right - left) / _GRID_COLUMNS))
    return slice(top, bottom, step), slice(left, right, step)


class Glance:
    """A frame's pixels on the grid. Their median leaves out noise and the strokes of letters."""

    def __init__(self, pixels: Pixels) -> None:
        self._pixels = np.array(pixels, order="C")
        self._smooth: Any = cv2.medianBlur(self._pixels, 5)
        noise = _quantile(cv2.absdiff(self._pixels, self._smooth).ravel()[::7], 0.8)
        self._tolerance = min(16, 5 + int(noise))

    @classmethod
    def at(cls, rgb: Pixels, recipe: Recipe) -> "Glance":
        check_frame(rgb)
        return cls(rgb[grid(recipe, *rgb.shape[:2])])

    def problem(self) -> str | None:
        """Why it is no picture, if it is none."""
        if self._has_colour_bars():
            return TEST_PATTERN
        return BLANK if self._is_flat() else None

    def is_like(self, other: "Glance") -> bool:
        """The same but for noise, and for something as small as a clock."""
        if self._smooth.shape != other._smooth.shape:
            return False
        changed = _outside(cv2.absdiff(self._smooth, other._smooth), np.zeros(3), self._tolerance)
        return bool(changed.mean() <= 0.01)

    def _has_colour_bars(self) -> bool:
        """Whether a tenth of the rows have the standard bars, each a sixteenth of a row or more."""
        rows, columns = self._smooth.shape[:2]
        bright = (self._smooth > 96).view(np.uint8)
        digits = ord("0") + 4 * bright[..., 0] + 2 * bright[..., 1] + bright[..., 2]
        bars = ".{0,2}".join(f"{digit}{{{math.ceil(columns / 16)},}}" for digit in _BAR_ORDER)
        found = re.findall(bars.encode(), b"\n".join(map(bytes, digits)))
        return bool(len(found) >= rows / 10)

    def _is_flat(self) -> bool:
        """Whether it has one colour, but for a black border and lines of text."""
        inside = np.s_[0 : len(self._smooth), 0 : self._smooth.shape[1]]
        left, top, width, height = cv2.boundingRect(_outside(self._smooth, np.zeros(3), _BLACK))
        if 2 * width * height > self._smooth[..., 0].size and min(width, height) > 2:
            inside = np.s_[top + 1 : top + height - 1, left + 1 : left + width - 1]
        background = _quantile(self._smooth[inside][::3, ::3].reshape(-1, 3), 0.5)
        odd = _outside(self._smooth[inside], background, self._tolerance)
        if odd.mean() > 0.2 or (odd.mean(axis=1) > 0.05).mean() > 0.4:
            return False
        unsmoothed = _outside(self._pixels[inside], background, self._tolerance)
        return not _has_solid_patch(odd, unsmoothed)


def _quantile(values: Any, share: float) -> Any:
    """Along the first axis. It is several times quicker than NumPy's own."""
    return np.sort(values, axis=0, kind="stable")[int(share * len(values))]


def _outside(pixels: Any, colour: Any, tolerance: int) -> Any:
    """A mask with a one for each pixel that is further than that from the colour."""
    centre = colour.astype(float)
    return (cv2.inRange(pixels, centre - tolerance, centre + tolerance) == 0).view(np.uint8)


def _has_solid_patch(odd: Any, unsmoothed: Any) -> bool:
    """Such as the light at the end of a trocar. Text is small or wide, and has holes."""
    joined = cv2.morphologyEx(odd, cv2.MORPH_CLOSE, np.ones((1, 7), np.uint8))
    patches = cv2.connectedComponentsWithStats(joined)[2][1:].tolist()
    if not patches:
        return False
    left, top, width, height, area = max(patches, key=lambda patch: patch[cv2.CC_STAT_AREA])
    if not len(odd) / 12 <= width < 2 * height:
        return False
    box = np.s_[top : top + height, left : left + width]
    return bool((unsmoothed & joined)[box].sum() > 0.95 * area > 0.5 * width * height)


class BlankWatch:
    """Says which of a case's samples get no phase. It looks at no later sample."""

    def __init__(self) -> None:
        self.picture_s = -math.inf  # the time of the latest sample that was a picture
        self._blank: tuple[Glance, str] | None = None  # the latest since then, and what it was
        self._is_lost = True

    def problem(self, glance: Glance, time_s: float) -> str | None:
        """Why the sample is left out, if it is."""
        if kind := glance.problem():
            self._blank = glance, kind
        elif self._blank is None or not glance.is_like(self._blank[0]):  # else noise hid it
            self._blank = None
            self._is_lost = False
            self.picture_s = time_s
            return None
        self._is_lost |= time_s - self.picture_s > GRACE_S
        return self._blank[1] if self._is_lost else None

    def lose(self) -> None:
        """From now until there is a picture, every blank sample is left out."""
        self._is_lost = True


class BlankFilter:
    """Leaves the blank samples out of a recording, and remembers where they were."""

    def __init__(self, name: object, recipe: Recipe, keep_blank: bool) -> None:
        self._name = name
        self._recipe = recipe
        self._keep_blank = keep_blank
        self.blanks: list[tuple[float, float]] = []  # start and end in seconds

    def pictures(self, samples: Iterable[tuple[float, Pixels]]) -> Iterator[tuple[float, Pixels]]:
        """Raises if there is none."""
        if self._keep_blank:
            yield from samples
            return
        watch = BlankWatch()
        in_blank = False
        try:
            for time_s, rgb in samples:
                if watch.problem(Glance.at(rgb, self._recipe), time_s):
                    start_s = self.blanks.pop()[0] if in_blank else time_s
                    self.blanks.append((start_s, time_s + 1))
                    in_blank = True
                else:
                    in_blank = False
                    yield time_s, rgb
        except TruncatedVideoError:
            self._check_not_all_blank(watch)
            raise
        self._check_not_all_blank(watch)

    def _check_not_all_blank(self, watch: BlankWatch) -> None:
        if self.blanks and watch.picture_s == -math.inf:
            raise SprmError(
                f"{self._name} has no picture: every sample is blank or a test pattern. "
                "--keep-blank takes them all the same"
            )

    def __str__(self) -> str:
        stretches = [f"from {clock(start_s)} to {clock(end_s)}" for start_s, end_s in self.blanks]
        return f"it has no picture {listed(stretches)}, so those seconds are left out"
