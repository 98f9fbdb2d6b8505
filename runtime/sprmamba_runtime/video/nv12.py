"""NV12 to RGB, in arithmetic that every processor and the recipe's graph carry out exactly."""

import cv2
import numpy as np

from sprmamba_runtime._util.arrays import Floats, Pixels
from sprmamba_runtime.errors import SprmError

# The shares of red and of blue in the luma.
MATRICES = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}
DEFAULT_MATRIX = "bt601"  # which FFmpeg and OpenCV also assume

_PRECISION = 2**14  # with it, every product and sum fits the 24 bits of a float32
_BAND = 32  # rows at a time, so that their floats stay in the cache


def coefficients(matrix: str, full_range: bool) -> Floats:
    """k (3, 4), where channel c is floor(k[c] . (Y, U, V, 1)), kept within 0 to 255."""
    if matrix not in MATRICES:
        raise SprmError(f"the colour matrix is {matrix!r}; it must be one of {', '.join(MATRICES)}")
    red, blue = MATRICES[matrix]
    green = 1 - red - blue
    gains = np.array(
        [
            [1, 0, 2 * (1 - red)],
            [1, -2 * blue * (1 - blue) / green, -2 * red * (1 - red) / green],
            [1, 2 * (1 - blue), 0],
        ]
    )
    if not full_range:
        gains *= [255 / 219, 255 / 224, 255 / 224]
    gains = np.round(gains * _PRECISION) / _PRECISION
    black = [0 if full_range else 16, 128, 128]
    return np.column_stack([gains, 0.5 - gains @ black]).astype(np.float32)


def named_coefficients(matrix: str | None, color_range: str | None) -> Floats:
    """From a user's words. The range is limited by default."""
    if color_range not in (None, "limited", "full"):
        raise SprmError(f"the colour range is {color_range!r}; it must be limited or full")
    return coefficients(matrix or DEFAULT_MATRIX, color_range == "full")


def nv12_to_rgb(frame: Pixels, yuv_to_rgb: Floats) -> Pixels:
    """(3H/2, W) to (H, W, 3). Each chroma sample serves its 2 x 2 pixels."""
    height = len(frame) * 2 // 3
    width = frame.shape[1]
    chroma = frame[height:].reshape(height // 2, width // 2, 2)
    rgb = np.empty((height, width, 3), np.uint8)
    for top in range(0, height, _BAND):
        bottom = min(height, top + _BAND)
        size = (width, bottom - top)
        band = cv2.resize(chroma[top // 2 : bottom // 2], size, interpolation=cv2.INTER_NEAREST)
        rgb[top:bottom] = convert(np.asarray(cv2.merge([frame[top:bottom], band])), yuv_to_rgb)
    return rgb


def convert(yuv: Pixels, yuv_to_rgb: Floats) -> Pixels:
    """Y, U and V (H, W, 3) to RGB."""
    return np.clip(cv2.transform(yuv.astype(np.float32), yuv_to_rgb), 0, 255).astype(np.uint8)
