"""A frame inside the recipe's graph."""

from typing import NamedTuple

import numpy as np

from sprmamba_export.graph_builder import Value


class Box(NamedTuple):
    """float32 scalars, in pixels."""

    left: Value
    top: Value
    width: Value
    height: Value


class Image(NamedTuple):
    pixels: Value  # float32 (height, width, channels)
    height: Value  # int64, known from the frame's shape alone
    width: Value
    channels: str  # their order, such as "bgra"

    def flat(self) -> Value:
        """(height * width, channels)."""
        return self.pixels.reshape(-1, len(self.channels))

    def rgb(self, pixels: Value) -> Value:
        """The red, green and blue of pixels (..., channels) that were taken from this image."""
        if self.channels == "rgb":
            return pixels
        return pixels.take([self.channels.index(colour) for colour in "rgb"], -1)


def inside(positions: Value, count: Value) -> Value:
    """Each position moved to the nearest of 0 to `count` - 1."""
    return positions.clip(0, count.cast(np.float32) - 1)


def from_nv12(frame: Value, height: Value, width: Value, yuv_to_rgb: Value) -> Image:
    """As `nv12_to_rgb`, of a float32 frame (3H/2, W)."""
    graph = frame.graph
    y_gain, u_gain, v_gain, offset = (yuv_to_rgb.take(column, 1) for column in range(4))
    chroma = frame.take(graph.arange(height // 2) + height.cast(np.float32))
    pairs = graph.arange(width // 2) * 2
    tint = chroma.take(pairs, 1).unsqueeze(2) * u_gain + offset
    tint += chroma.take(pairs + 1, 1).unsqueeze(2) * v_gain  # (H/2, W/2, 3)
    rows = graph.arange(height)
    tint = tint.take(graph.arange(width) // 2, 1).take(rows // 2)
    rgb = frame.take(rows).unsqueeze(2) * y_gain + tint
    return Image(rgb.floor().clip(0, 255), height, width, "rgb")
