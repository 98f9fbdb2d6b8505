"""The recipe's resizing as graph nodes, rounding as OpenCV does.

How often the crop is halved depends on the pixels. So every level of halving is computed, all are
laid end to end, and the last step reads from the one that the crop calls for.
"""

from typing import NamedTuple

import numpy as np

from sprmamba_export.graph_builder import Value, where
from sprmamba_export.recipe_graph.image import Box, Image, inside
from sprmamba_runtime.video.recipe import Recipe

_UNIT = 2048  # OpenCV's bilinear weights are whole multiples of 1 / _UNIT

Sides = tuple[Value, Value]  # int64 height and width


class _Level(NamedTuple):
    """Where the crop lies among the pixels of all levels. The first three are int32."""

    start: Value
    image_height: Value
    image_width: Value
    left: Value
    top: Value
    width: Value
    height: Value


def resize(
    image: Image, box: Box, recipe: Recipe, least: Sides, most: Sides, shorter_side: int
) -> Value:
    """RGB (size, size, 3). The box's sides lie between `least` and `most`."""
    pixels, level = _halve_until_small(image, box, recipe.resize, shorter_side)
    bilinear = level.height.minimum(level.width) < recipe.resize

    def most_taps(longest: Value, shortest_across: Value) -> Value:
        # After halving, the shorter side shrinks by less than 2, and the other in proportion.
        return (longest // recipe.resize).minimum((longest * 2 // shortest_across).maximum(1)) + 2

    rows, row_weights = _taps(level.height, most_taps(most[0], least[1]), bilinear, recipe)
    columns, column_weights = _taps(level.width, most_taps(most[1], least[0]), bilinear, recipe)
    rows = inside(rows + level.top, level.image_height).cast(np.int32)
    columns = inside(columns + level.left, level.image_width).cast(np.int32)
    row_starts = rows * level.image_width + level.start
    # (column taps, row taps, size, size, channels). Rows are summed last, as in OpenCV.
    taken = pixels.take(row_starts.unsqueeze(0, 3) + columns.unsqueeze(1, 2))
    ones = np.ones(len(image.channels))  # a CPU is slow to spread a weight over a few values
    lines = (taken * (column_weights.unsqueeze(1, 2, 4) * ones)).sum(0)
    row_weights = row_weights.unsqueeze(2, 3)
    averaged = (lines * row_weights).sum(0).round()
    interpolated = ((lines // 16 * row_weights // 65536).sum(0) + 2) // 4
    return image.rgb(where(bilinear, interpolated, averaged))


def _halve_until_small(
    image: Image, box: Box, side: int, shorter_side: int
) -> tuple[Value, _Level]:
    graph = image.pixels.graph
    zero = graph.constant(0, np.float32)
    start = graph.constant(0, np.int32)
    levels = [image.flat()]
    chosen = _Level(start, image.height.cast(np.int32), image.width.cast(np.int32), *box)
    while shorter_side >= 2 * side:
        shorter_side //= 2
        start += (image.height * image.width).cast(np.int32)
        image = _halve(image, box)
        levels.append(image.flat())
        small = box.height.minimum(box.width) < 2 * side
        box = Box(zero, zero, box.width // 2, box.height // 2)
        halved = _Level(start, image.height.cast(np.int32), image.width.cast(np.int32), *box)
        chosen = _Level(*(where(small, *choices) for choices in zip(chosen, halved, strict=True)))
    return graph.concat(levels), chosen


def _halve(image: Image, box: Box) -> Image:
    """The rounded means of 2 x 2 pixels, from the box's corner on."""
    pixels = image.pixels
    sides = []
    for axis, first, count in ((0, box.top, image.height), (1, box.left, image.width)):
        sides.append((count // 2).maximum(1))
        even = pixels.graph.arange(sides[-1]) * 2 + first
        pixels = pixels.take(inside(even, count), axis) + pixels.take(inside(even + 1, count), axis)
    return Image((pixels + 2) // 4, sides[0], sides[1], image.channels)


def _taps(length: Value, count: Value, bilinear: Value, recipe: Recipe) -> tuple[Value, Value]:
    """The pixels (count, size) behind each kept output along a side, and their weights."""
    graph = length.graph
    side = recipe.resize
    outputs = graph.arange(recipe.size) + (side - recipe.size) // 2
    steps = graph.arange(count).unsqueeze(1)

    # In units of 1 / side of a pixel. The half keeps a GPU's inexact division off whole numbers.
    begin = outputs * length
    covered = (begin + 0.5) // side + steps
    overlap = ((covered + 1) * side).minimum(begin + length) - (covered * side).maximum(begin)
    area_weights = overlap.maximum(0) / length

    centre = (begin * 2 + length - side) / (2 * side)
    near = centre.floor() + steps
    near_weights = (((near - centre).abs() * -_UNIT).maximum(-_UNIT) + _UNIT).round()
    positions = inside(where(bilinear, near, covered), length)
    return positions, where(bilinear, near_weights, area_weights)
