"""Finding the picture inside an endoscope's black border."""

import cv2
import numpy as np
from numpy.typing import NDArray

from sprmamba_runtime._util.arrays import Pixels

Box = tuple[int, int, int, int]  # left, top, width, height in pixels

BLACK = 20  # no channel of a border pixel is brighter
GRID = 96  # the border is first found on about this many rows
MEDIAN = 7  # grid cells; overlay text and specks thinner than half of this do not count


def find_picture(rgb: Pixels) -> Box:
    """The box inside the black border, or the whole frame if too little of it is lit to tell."""
    height, width, _ = rgb.shape
    lit, step = lit_grid(rgb)
    if lit.any(1).mean() < 0.25 or lit.any(0).mean() < 0.25:
        return 0, 0, width, height
    top, bottom = _extent(rgb, lit, step)
    left, right = _extent(rgb.swapaxes(0, 1), lit.T, step)
    return left, top, right - left, bottom - top


def lit_grid(rgb: Pixels) -> tuple[NDArray[np.bool_], int]:
    """Which cells of a coarse grid are not black, and the pixels from one cell to the next."""
    step = max(1, min(rgb.shape[:2]) // GRID)
    return cv2.medianBlur(_lit(rgb[::step, ::step]).view(np.uint8), MEDIAN).astype(bool), step


def _lit(rgb: Pixels) -> NDArray[np.bool_]:
    return np.greater(np.maximum(np.maximum(rgb[..., 0], rgb[..., 1]), rgb[..., 2]), BLACK)


def _extent(rgb: Pixels, lit: NDArray[np.bool_], step: int) -> tuple[int, int]:
    """The first lit row and the one after the last: from the grid, then refined to the pixel."""

    def lit_rows(cell: int, start: int, stop: int) -> int:
        strip = rgb[max(start, 0) : stop, ::step][:, lit[cell]]
        return int((_lit(strip).mean(1) > 0.5).sum())

    first, last = np.flatnonzero(lit.any(1))[[0, -1]].tolist()
    top = first * step
    bottom = last * step + 1
    return top - lit_rows(first, top - step + 1, top), bottom + lit_rows(
        last, bottom, bottom + step - 1
    )


def find_picture_as_released(rgb: Pixels) -> Box:
    """The authors' rule: the bounds of grey above 15 after a 19-pixel median.

    As in their script, ten columns at each side never count, and the last lit row and column
    are left out.
    """
    _, lit = cv2.threshold(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), 15, 1, cv2.THRESH_BINARY)
    # The median of two values is a majority, and counting is much quicker than sorting.
    counts = cv2.boxFilter(lit, -1, (19, 19), normalize=False, borderType=cv2.BORDER_REPLICATE)
    left, top, width, height = cv2.boundingRect((counts[:, 10:-10] > 19 * 19 // 2).view(np.uint8))
    if min(width, height) < 2:
        return 0, 0, rgb.shape[1], rgb.shape[0]
    return left + 10, top, width - 1, height - 1
