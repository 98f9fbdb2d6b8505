"""The convolutional body of a backbone's graph, run in PyTorch with or without rounding."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor
from torch.nn import functional as F

from sprmamba_runtime.errors import SprmError

Values = dict[str, Tensor]


@dataclass
class Layer:
    kind: str  # Conv, Relu, Add or MaxPool
    inputs: list[str]
    output: str
    attributes: dict[str, Any]
    weight: Tensor = field(default_factory=lambda: torch.empty(0))
    bias: Tensor = field(default_factory=lambda: torch.empty(0))

    @property
    def geometry(self) -> dict[str, Any]:
        return {"stride": self.attributes["strides"], "padding": self.attributes["pads"][:2]}

    def __call__(self, *inputs: Tensor) -> Tensor:
        if self.kind == "Conv":
            return F.conv2d(inputs[0], self.weight, self.bias, **self.geometry)
        if self.kind == "MaxPool":
            pooled: Tensor = F.max_pool2d(
                inputs[0], self.attributes["kernel_shape"], **self.geometry
            )
            return pooled
        return inputs[0].relu() if self.kind == "Relu" else inputs[0] + inputs[1]


# Layers between two points that all data passes through: the stem, or a residual block.
Block = list[Layer]


def read_body(graph: onnx.GraphProto) -> list[Block]:
    """From the first convolution up to the global pooling."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    first = next((node for node in graph.node if node.op_type == "Conv"), graph.node[0])
    inside, layers = {first.input[0]}, list[Layer]()
    for node in (node for node in graph.node if inside & set(node.input)):
        pools = node.op_type in ("ReduceMean", "GlobalAveragePool")
        if pools and all(n.output[0] in inside for n in graph.node if n.op_type == "Conv"):
            return _blocks(layers)
        given = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        unusual = (
            given.get("group", 1) > 1
            or given.get("ceil_mode")
            or max(given.get("dilations", [1])) > 1
        )
        if unusual or node.op_type not in ("Conv", "Relu", "Add", "MaxPool"):
            break
        names = [name for name in node.input if name in inside]
        weights = [
            torch.tensor(numpy_helper.to_array(constants[n])) for n in node.input if n in constants
        ]
        if node.op_type == "Conv" and len(weights) == 1:
            weights.append(torch.zeros(len(weights[0])))
        layers.append(Layer(node.op_type, names, node.output[0], given, *weights))
        inside.add(node.output[0])
    raise SprmError("int8 is for plain ResNets, and this backbone has other layers")


def _blocks(layers: list[Layer]) -> list[Block]:
    blocks: list[Block] = [[]]
    for i, layer in enumerate(layers):
        blocks[-1].append(layer)
        forks = sum(layer.output in later.inputs for later in layers[i:]) > 1
        if forks:
            blocks.append([])
    return blocks


def run_block(
    block: Block, x: Tensor, after: Callable[[str, Tensor], Tensor] = lambda name, y: y
) -> Values:
    """Every value in the block, its output last. `after` may change each."""
    values = {block[0].inputs[0]: x}
    for layer in block:
        values[layer.output] = after(layer.output, layer(*(values[n] for n in layer.inputs)))
    return values


def output_of(values: Values) -> Tensor:
    return next(reversed(values.values()))
