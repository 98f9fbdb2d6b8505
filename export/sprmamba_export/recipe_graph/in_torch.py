"""Running the recipe's graph with PyTorch's operators, so that the recipe is written once."""

from collections.abc import Callable
from typing import Any

import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn
from torch.nn import functional as F

_TYPES = {
    TensorProto.FLOAT: torch.float32,
    TensorProto.INT32: torch.int32,
    TensorProto.UINT8: torch.uint8,
}


def _divide(a: Tensor, b: Tensor) -> Tensor:
    return a / b if a.is_floating_point() else a // b


def _gather(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    axis %= x.dim()
    taken = x.index_select(axis, indices.flatten())
    return taken.view(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])


def _unsqueeze(x: Tensor, axes: list[int]) -> Tensor:
    for axis in axes:
        x = x.unsqueeze(axis)
    return x


_ON_TENSORS: dict[str, Callable[..., Tensor]] = {
    "Abs": torch.abs,
    "Add": torch.add,
    "And": torch.logical_and,
    "AveragePool": lambda x, kernel_shape: F.avg_pool2d(x, kernel_shape, stride=1),
    "Cast": lambda x, to: x.to(_TYPES[to]),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Div": _divide,
    "Floor": torch.floor,
    "Gather": _gather,
    "Greater": torch.gt,
    "Less": torch.lt,
    "Max": torch.maximum,
    "Min": torch.minimum,
    "Mul": torch.mul,
    "Or": torch.logical_or,
    "Range": torch.arange,
    "Round": torch.round,
    "Sub": torch.sub,
    "Transpose": lambda x, perm: x.permute(perm),
    "Where": torch.where,
}
# Their second input is a list of axes or sizes, which must stay on the host.
_WITH_A_LIST: dict[str, Callable[..., Tensor]] = {
    "ReduceMax": lambda x, axes, keepdims: x.amax(axes, bool(keepdims)),
    "ReduceMin": lambda x, axes, keepdims: x.amin(axes, bool(keepdims)),
    "ReduceSum": lambda x, axes, keepdims: x.sum(axes, bool(keepdims)),
    "Reshape": torch.reshape,
    "Squeeze": torch.squeeze,
    "Unsqueeze": _unsqueeze,
}


class _Node:
    def __init__(self, node: onnx.NodeProto, constants: dict[str, Tensor]) -> None:
        self.inputs = list(node.input)
        self.output = node.output[0]
        self._operator = (_ON_TENSORS | _WITH_A_LIST)[node.op_type]
        self._attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        self._lists: list[Any] = []
        if node.op_type in _WITH_A_LIST:
            self._lists.append(constants[self.inputs.pop()].tolist())

    def run(self, values: dict[str, Tensor]) -> None:
        tensors = [values[name] for name in self.inputs]
        values[self.output] = self._operator(*tensors, *self._lists, **self._attributes)


class TorchGraph(nn.Module):
    """What does not depend on the inputs is computed once, and kept in buffers."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        super().__init__()
        self._inputs = [value.name for value in graph.input]
        self._outputs = [value.name for value in graph.output]
        constants = {t.name: torch.tensor(numpy_helper.to_array(t)) for t in graph.initializer}
        self._nodes = []
        for proto in graph.node:
            node = _Node(proto, constants)
            if all(name in constants for name in node.inputs):
                node.run(constants)
            else:
                self._nodes.append(node)
        self._last_reader = {name: node for node in self._nodes for name in node.inputs}
        for name in constants.keys() & {*self._last_reader, *self._outputs}:
            self.register_buffer(name, constants[name])

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        values = dict(self.named_buffers(remove_duplicate=False))
        values.update(zip(self._inputs, inputs, strict=True))
        for node in self._nodes:
            node.run(values)
            for name in set(node.inputs):
                if self._last_reader[name] is node:
                    del values[name]
        return tuple(values[name] for name in self._outputs)
