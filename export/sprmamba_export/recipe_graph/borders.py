"""`video.borders.find_picture` as graph nodes."""

from collections.abc import Callable

import numpy as np

from sprmamba_export.graph_builder import Value, where
from sprmamba_export.recipe_graph.image import Box, Image, inside
from sprmamba_runtime.video.borders import BLACK, GRID, MEDIAN

# From positions along one axis and across it, which broadcast, to 1 where that pixel is lit.
Lit = Callable[[Value, Value], Value]


def find_picture(image: Image, whole: Box, height: Value, width: Value) -> Box:
    """The box inside the black border of `whole`, whose sides are also given as int64."""
    graph = height.graph
    pixels = image.flat()

    def lit(rows: Value, columns: Value) -> Value:
        starts = inside(rows, height).cast(np.int32) * image.width.cast(np.int32)
        offsets = inside(inside(columns, width) + whole.left, image.width).cast(np.int32)
        return (image.rgb(pixels.take(starts + offsets)).max(-1) > BLACK).cast(np.float32)

    step = (height.minimum(width) // GRID).maximum(1)
    grid_height = (height + step - 1) // step
    grid_width = (width + step - 1) // step

    def padded_cells(count: Value) -> Value:
        return inside(graph.arange(count + (MEDIAN - 1)) - MEDIAN // 2, count)

    def positions(cells: Value) -> Value:
        return cells * step.cast(np.float32)

    rows = positions(padded_cells(grid_height))
    columns = positions(padded_cells(grid_width))
    # The median of zeros and ones is their majority.
    samples = lit(rows.unsqueeze(1), columns).unsqueeze(0, 1)
    share = graph.node("AveragePool", [samples], np.float32, kernel_shape=[MEDIAN, MEDIAN])
    grid = (share.squeeze(0, 1) > 0.5).cast(np.float32)
    turned = graph.node("Transpose", [grid], np.float32, perm=[1, 0])

    top, bottom = _extent(lit, grid, grid_height, grid_width, step, whole.height)
    left, right = _extent(
        lambda along, across: lit(across, along), turned, grid_width, grid_height, step, whole.width
    )
    dark = _under_a_quarter(grid, grid_height) | _under_a_quarter(turned, grid_width)
    found = Box(whole.left + left, top, right - left, bottom - top)
    return Box(*(where(dark, *choices) for choices in zip(whole, found, strict=True)))


def _under_a_quarter(grid: Value, rows: Value) -> Value:
    return grid.max(1).sum(0) * 4 < rows.cast(np.float32)


def _extent(
    lit: Lit, grid: Value, grid_height: Value, grid_width: Value, step: Value, height: Value
) -> tuple[Value, Value]:
    """The first lit row and the one after the last: from the grid, then refined to the pixel."""
    graph = grid.graph
    cells = graph.arange(grid_height)
    any_lit = grid.max(1) > 0
    first = where(any_lit, cells, (grid_height - 1).cast(np.float32)).min(0)
    last = where(any_lit, cells, 0).max(0)

    # Axis 0 is the two ends, and axis 1 the distance outwards from each.
    ends = graph.concat([first.unsqueeze(0), last.unsqueeze(0)])
    outwards = graph.constant([-1, 1], np.float32)
    distances = graph.arange(step)
    edges = ends * step.cast(np.float32)
    rows = edges.unsqueeze(1) + outwards.unsqueeze(1) * distances
    counted = grid.take(ends).unsqueeze(1)
    columns = graph.arange(grid_width) * step.cast(np.float32)
    mostly_lit = (lit(rows.unsqueeze(2), columns) * counted).sum(2) * 2 > counted.sum(2)
    in_strip = (distances > 0) & (rows > -1) & (rows < height)
    edges += outwards * (mostly_lit & in_strip).cast(np.float32).sum(1)
    return edges.take(0), edges.take(1) + 1
