"""The recipe, the backbone and the temporal model, joined into graphs of fixed shapes."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from sprmamba_export.frame_format import FrameFormat
from sprmamba_export.graph_builder import Graph, Value
from sprmamba_export.recipe_graph import apply_recipe, frame_shape
from sprmamba_export.standalone.temporal import Temporal
from sprmamba_runtime.bundle import Bundle
from sprmamba_runtime.video.recipe import Recipe


@dataclass(frozen=True)
class Encoder:
    frames: FrameFormat
    recipe: Recipe
    backbone: Path

    def encode(self, graph: Graph) -> Value:
        """Give the graph its `frame` input, and return the features."""
        frames = self.frames
        frame = graph.input("frame", np.uint8, frame_shape(frames.pixel_format, frames.size))
        if frames.prepared:
            picture = frame.cast(np.float32)
        else:
            gains = frames.yuv_to_rgb
            colours = None if gains is None else graph.constant(gains, np.float32)
            picture, _ = apply_recipe(self.recipe, frame, frames.pixel_format, frames.size, colours)
        return graph.include(onnx.load(self.backbone), {"frames": picture})["features"]


def join(bundle: Bundle, encoder: Encoder | None, temporal: Temporal | None) -> onnx.ModelProto:
    """The graph of both parts, or of one, whose loose end is `features`."""
    graph = Graph("sprmamba")
    feature_shape = (1, bundle.sizes.feature_size)
    if encoder:
        features = encoder.encode(graph)
    else:
        features = graph.input("features", np.float32, feature_shape)
    if temporal:
        state_shape = (1, temporal.state_floats)
        state = graph.input("state", np.float32, state_shape)
        probabilities, new_state = temporal.step(features, state)
        graph.output("probabilities", probabilities, np.float32, (1, bundle.sizes.phases))
        graph.output("new_state", new_state, np.float32, state_shape)
    else:
        graph.output("features", features, np.float32, feature_shape)
    return graph.model
