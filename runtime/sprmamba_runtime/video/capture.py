"""Frames as a program captures them: on the host or on a GPU, in one of several pixel formats."""

from typing import Any, NamedTuple

import cv2
import numpy as np

from sprmamba_runtime._util.arrays import Floats, Pixels
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.video import nv12
from sprmamba_runtime.video.blank import Glance, grid
from sprmamba_runtime.video.device_array import DeviceArray, on_device
from sprmamba_runtime.video.recipe import Recipe

PIXEL_FORMATS = ("rgb", "bgr", "rgba", "bgra", "nv12")
_TO_RGB = {"bgr": cv2.COLOR_BGR2RGB, "rgba": cv2.COLOR_RGBA2RGB, "bgra": cv2.COLOR_BGRA2RGB}


class Layout(NamedTuple):
    pixel_format: str
    height: int
    width: int

    @property
    def shape(self) -> tuple[int, ...]:
        if self.pixel_format == "nv12":
            return self.height * 3 // 2, self.width
        return self.height, self.width, len(self.pixel_format)

    def __str__(self) -> str:
        return f"{self.width}x{self.height} {self.pixel_format}"


class CapturedFrame:
    """A full-size, upright picture. It refers to the caller's memory."""

    def __init__(
        self,
        frame: Any,
        pixel_format: str = "rgb",
        matrix: str | None = None,
        color_range: str | None = None,
    ) -> None:
        if pixel_format not in PIXEL_FORMATS:
            raise SprmError(
                f"the pixel format is {pixel_format!r}; "
                f"it must be one of {', '.join(PIXEL_FORMATS)}"
            )
        self.yuv_to_rgb: Floats | None = None
        if pixel_format == "nv12":
            self.yuv_to_rgb = nv12.named_coefficients(matrix, color_range)
        elif matrix or color_range:
            raise SprmError("matrix and color_range are only for the pixel format nv12")
        self.pixels: Pixels | DeviceArray = _as_array(frame)
        self.layout = _layout_of(self.pixels, pixel_format)

    def rgb(self) -> Pixels:
        """uint8 (H, W, 3) on the host."""
        self.pixels = _on_host(self.pixels)
        if self.yuv_to_rgb is not None:
            return nv12.nv12_to_rgb(self.pixels, self.yuv_to_rgb)
        return self._in_rgb_order(self.pixels)

    def rgb_at(self, rows: slice, columns: slice) -> Pixels:
        """Those pixels of `rgb()`. Only they are converted, and only they leave a GPU.

        For NV12 the slices are rounded to even starts and steps, where its chroma lies.
        """
        if self.yuv_to_rgb is None:
            return self._in_rgb_order(_on_host(self.pixels[rows, columns]))
        height = self.layout.height
        top, bottom, row_step = _even(rows, height)
        left, right, step = _even(columns, self.layout.width)
        chroma_rows = slice(height + top // 2, height + (bottom + 1) // 2, row_step // 2)
        planes = [
            self.pixels[top:bottom:row_step, left:right:step],
            self.pixels[chroma_rows, left:right:step],
            self.pixels[chroma_rows, left + 1 : right + 1 : step],
        ]
        return nv12.convert(np.dstack([_on_host(plane) for plane in planes]), self.yuv_to_rgb)

    def _in_rgb_order(self, pixels: Pixels) -> Pixels:
        if self.layout.pixel_format == "rgb":
            return pixels
        return np.asarray(cv2.cvtColor(pixels, _TO_RGB[self.layout.pixel_format]), np.uint8)

    def glance(self, recipe: Recipe) -> Glance:
        return Glance(self.rgb_at(*grid(recipe, self.layout.height, self.layout.width)))


def _as_array(frame: Any) -> Any:
    if isinstance(frame, np.ndarray):
        return frame
    try:
        found = on_device(frame)
        if found is None and hasattr(frame, "__dlpack__"):
            return np.from_dlpack(frame)
    except (BufferError, RuntimeError) as error:
        raise SprmError(f"cannot read the frame: {error}") from error
    return frame if found is None else found


def _layout_of(pixels: Any, pixel_format: str) -> Layout:
    found = type(pixels).__name__
    if isinstance(pixels, np.ndarray | DeviceArray):
        found = f"{pixels.dtype} {pixels.shape}"
        rows, width = (*pixels.shape, 0, 0)[:2]
        is_nv12 = pixel_format == "nv12"
        layout = Layout(pixel_format, rows // 3 * 2 if is_nv12 else rows, width)
        fits = pixels.shape == layout.shape and not (is_nv12 and width % 2)
        if fits and rows and width and str(pixels.dtype) == "uint8":
            return layout
    wanted = f"(H, W, {len(pixel_format)})"
    if pixel_format == "nv12":
        wanted = "(3H/2, W) with even H and W"
    raise SprmError(f"a frame must be a uint8 {pixel_format.upper()} array {wanted}, not {found}")


def _on_host(pixels: Pixels | DeviceArray) -> Pixels:
    return pixels.to_host() if isinstance(pixels, DeviceArray) else pixels


def _even(cut: slice, length: int) -> tuple[int, int, int]:
    start, stop, step = cut.indices(length)
    return start - start % 2, stop, step + step % 2
