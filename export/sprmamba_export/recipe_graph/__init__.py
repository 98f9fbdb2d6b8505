"""The recipe as an ONNX graph. `Recipe.apply` is its specification.

No shape depends on the pixels, so a GPU replays it as one CUDA graph. Whole numbers are held as
float32, which is exact for them and which every runtime computes with.
"""

import numpy as np
import onnx
from torch import nn

from sprmamba_export.graph_builder import Graph, Shape, Value
from sprmamba_export.recipe_graph.borders import find_picture
from sprmamba_export.recipe_graph.image import Box, Image, from_nv12
from sprmamba_export.recipe_graph.in_torch import TorchGraph
from sprmamba_export.recipe_graph.resizing import resize
from sprmamba_runtime.bundle import LARGEST_GRAPH_SIDE
from sprmamba_runtime.video.recipe import Recipe

FrameSize = tuple[int, int]  # height and width

# The nodes mean the same in later opsets, but for those ONNX Runtime's CUDA provider has lacked
# ReduceMax, ReduceMin and AveragePool, and run them on the host.
_OPSET = 18


def recipe_graph(
    recipe: Recipe, pixel_format: str, size: FrameSize | None = None
) -> onnx.ModelProto:
    """`frame`, and `yuv_to_rgb` for NV12, to `picture` and `box`; by default for any size."""
    graph = Graph("recipe")
    frame = graph.input("frame", np.uint8, frame_shape(pixel_format, size))
    yuv_to_rgb = graph.input("yuv_to_rgb", np.float32, (3, 4)) if pixel_format == "nv12" else None
    picture, box = apply_recipe(recipe, frame, pixel_format, size, yuv_to_rgb)
    graph.output("picture", picture, np.uint8, (1, recipe.size, recipe.size, 3))
    graph.output("box", graph.concat([part.unsqueeze(0) for part in box]), np.int32, (4,))
    graph.model.opset_import[0].version = _OPSET
    return graph.model


def torch_recipe(recipe: Recipe, pixel_format: str, height: int, width: int) -> nn.Module:
    """`recipe_graph` as a module, which a CUDA graph can capture."""
    return TorchGraph(recipe_graph(recipe, pixel_format, (height, width)).graph)


def frame_shape(pixel_format: str, size: FrameSize | None) -> Shape:
    if pixel_format == "nv12":
        return (1, size[0] * 3 // 2, size[1]) if size else (1, "rows", "W")
    return (1, *(size or ("H", "W")), len(pixel_format))


def apply_recipe(
    recipe: Recipe,
    frame: Value,
    pixel_format: str,
    size: FrameSize | None,
    yuv_to_rgb: Value | None,
) -> tuple[Value, Box]:
    """The float32 picture (1, size, size, 3), and the box that it was made from."""
    graph = frame.graph
    pixels = frame.cast(np.float32)  # TensorRT allows nothing else on uint8, not even Shape
    if size:
        shape = graph.constant(frame_shape(pixel_format, size), np.int64)
    else:
        shape = graph.node("Shape", [pixels], np.int64)
    if yuv_to_rgb is None:
        image = Image(pixels.squeeze(0), shape.take(1), shape.take(2), pixel_format)
    else:
        image = from_nv12(pixels.squeeze(0), shape.take(1) * 2 // 3, shape.take(2), yuv_to_rgb)

    # The crop's height and width lie between `least` and `most`, whatever the pixels.
    left, top = recipe.cut_left, 0
    most = (image.height, (image.width - left).maximum(1))
    if not isinstance(recipe.crop, str):
        left += recipe.crop[0]
        top = recipe.crop[1]
        most = (graph.constant(recipe.crop[3], np.int64), graph.constant(recipe.crop[2], np.int64))
    least = most
    box = Box(
        graph.constant(left, np.float32),
        graph.constant(top, np.float32),
        most[1].cast(np.float32),
        most[0].cast(np.float32),
    )
    if recipe.crop == "auto":
        box = find_picture(image, box, *most)
        # A quarter of the grid is lit, which is over a fifth of the pixels.
        least = ((most[0] // 5).maximum(1), (most[1] // 5).maximum(1))
    shorter_side = min(size) if size else LARGEST_GRAPH_SIDE
    return resize(image, box, recipe, least, most, shorter_side).unsqueeze(0), box
