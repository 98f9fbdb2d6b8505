"""Making quiet channels louder, so that they keep more of the levels that all channels share.

A positive factor passes through Relu, MaxPool and Add unchanged. So the convolutions that write a
channel can multiply it and those that read it can divide it, and the network stays the same.
"""

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor

from sprmamba_export.graphs import with_nodes
from sprmamba_export.int8.network import Block, Layer, output_of, read_body, run_block

_MOST_GAIN = 4  # a channel that was silent in calibration may speak later


def equalised(graph: bytes, pixels: Tensor) -> bytes:
    """The same function, in which each channel's range is halfway to the largest beside it."""
    model = onnx.load_from_string(graph)
    blocks = read_body(model.graph)
    layers = [layer for block in blocks for layer in block]
    group_of = _groups(layers)
    gains = {}
    for group, peaks in _peaks(blocks, pixels, group_of).items():
        gains[group] = (peaks.max() / peaks).nan_to_num(1).sqrt().clamp(max=_MOST_GAIN)
    del gains[group_of[layers[-1].output]]  # these are the features
    convolutions = {layer.output: layer for layer in layers if layer.kind == "Conv"}
    for node in model.graph.node:
        if layer := convolutions.get(node.output[0]):
            written = gains.get(group_of[layer.output], torch.ones(1))
            read = gains.get(group_of.get(layer.inputs[0], ""), torch.ones(1))
            weight = layer.weight * written[:, None, None, None] / read[None, :, None, None]
            node.input[1:] = [f"{layer.output}.even_weight", f"{layer.output}.even_bias"]
            for name, values in zip(node.input[1:], (weight, layer.bias * written), strict=True):
                model.graph.initializer.append(numpy_helper.from_array(values.numpy(), name))
    return with_nodes(model, list(model.graph.node))


def _groups(layers: list[Layer]) -> dict[str, str]:
    """For each tensor, the first of those that have the same channels as it."""
    group_of: dict[str, str] = {}
    for layer in layers:
        if layer.kind == "Conv":
            group_of[layer.output] = layer.output
            continue
        first, *joined = (group_of[name] for name in layer.inputs)
        group_of = {name: first if own in joined else own for name, own in group_of.items()}
        group_of[layer.output] = first
    return group_of


def _peaks(blocks: list[Block], x: Tensor, group_of: dict[str, str]) -> dict[str, Tensor]:
    """Each channel's largest value, by group."""
    peaks: dict[str, Tensor] = {}
    for block in blocks:
        values = run_block(block, x)
        for layer in block:
            peak = values[layer.output].amax((0, 2, 3)).clamp(min=0)
            group = group_of[layer.output]
            peaks[group] = torch.maximum(peak, peaks.get(group, peak))
        x = output_of(values)
    return peaks
