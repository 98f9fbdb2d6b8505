"""Rounded blocks as QuantizeLinear and DequantizeLinear nodes."""

from collections.abc import Sequence

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from sprmamba_export.graphs import with_nodes
from sprmamba_export.int8.network import Block
from sprmamba_export.int8.rounding import RoundedBlock


def write_graph(exact: bytes, blocks: Sequence[Block | RoundedBlock], symmetric: bool) -> bytes:
    """Signed around zero with FP32 biases, as TensorRT wants, or else unsigned, for CPUs."""
    model = onnx.load_from_string(exact)
    rounded = [block for block in blocks if isinstance(block, RoundedBlock)]
    grids = {name: grid for block in rounded for name, grid in block.grids.items()}
    convs = {
        layer.output: (layer, block.steps[layer.output].numpy())
        for block in rounded
        for layer in block.layers
        if layer.kind == "Conv"
    }
    nodes = []

    def constant(name: str, values: ArrayLike, dtype: DTypeLike) -> str:
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def stored(name: str, values: np.ndarray, steps: np.ndarray, dtype: DTypeLike) -> str:
        inputs = [
            constant(f"{name}.q", (values.T.astype(float) / steps).T.round(), dtype),
            constant(f"{name}.step", steps, np.float32),
            constant(f"{name}.zero", np.zeros(len(steps)), dtype),
        ]
        nodes.append(helper.make_node("DequantizeLinear", inputs, [name], axis=0))
        return name

    width = model.graph.input[0].type.tensor_type.shape.dim[2].dim_value
    for tensor in (t for t in model.graph.initializer if t.name in ("mean", "scale")):
        # The integer kernels have the channels last, where spreading three values is slow.
        row = numpy_helper.to_array(tensor).repeat(1 if symmetric else width, -1)
        tensor.CopyFrom(numpy_helper.from_array(row, tensor.name))
    for node in model.graph.node:
        name = node.output[0]
        if name in convs:
            conv, steps = convs[name]
            bias, bias_steps = conv.bias.numpy(), steps * np.float32(grids[conv.inputs[0]].step)
            node.input[1:] = [
                stored(f"{name}.weight", conv.weight.numpy(), steps, np.int8),
                constant(f"{name}.bias", bias, np.float32)
                if symmetric
                else stored(f"{name}.bias", bias, bias_steps, np.int32),
            ]
        nodes.append(node)
        if grid := grids.get(name):
            zero = (0, np.int8) if symmetric else (grid.zero, np.uint8)
            scale = [
                constant(f"{name}.step", grid.step, np.float32),
                constant(f"{name}.zero", *zero),
            ]
            node.output[0] = f"{name}.exact"
            nodes.append(helper.make_node("QuantizeLinear", [*node.output, *scale], [f"{name}.q"]))
            nodes.append(helper.make_node("DequantizeLinear", [f"{name}.q", *scale], [name]))
    return with_nodes(model, nodes)
