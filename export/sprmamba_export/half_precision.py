"""FP16, typed in the graph: TensorRT 11 has no flag for it."""

from collections.abc import Callable, Container

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from sprmamba.model.backbone import Backbone
from sprmamba_export.graphs import with_nodes
from sprmamba_runtime._util.arrays import Pixels
from sprmamba_runtime.errors import SprmError

_PRODUCTS = ("Conv", "Gemm", "MatMul")  # always FP16
_FOLLOWERS = ("Add", "MaxPool", "Relu")  # FP16 where their inputs are
_LARGEST = float(np.finfo(np.float16).max)
_HEADROOM = 4  # for pictures that excite the network more than the test frames do


class HalfOverflowError(SprmError):
    """The backbone has values that FP16 cannot hold."""


def to_half(graph_bytes: bytes, only: Container[str] | None = None) -> bytes:
    """Inputs, outputs, normalisation, pooling sums and any softmax stay FP32.

    With `only`, the nodes that have those outputs become FP16, and no others.
    """
    model = onnx.load_from_string(graph_bytes)
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    in_half: set[str] = set()  # values whose FP16 form, NAME.half, exists
    only_half: set[str] = set()  # those of them with no FP32 form yet
    nodes = []

    def as_half(name: str) -> str:
        if name not in in_half:
            in_half.add(name)
            if name in constants:
                values = numpy_helper.to_array(constants[name])
                _check_range(float(np.abs(values).max()), _LARGEST, f"the weights {name}")
                half = numpy_helper.from_array(values.astype(np.float16), f"{name}.half")
                graph.initializer.append(half)
            else:
                nodes.append(
                    helper.make_node("Cast", [name], [f"{name}.half"], to=TensorProto.FLOAT16)
                )
        return f"{name}.half"

    def as_float(name: str) -> str:
        if name in only_half:
            only_half.remove(name)
            nodes.append(helper.make_node("Cast", [f"{name}.half"], [name], to=TensorProto.FLOAT))
        return name

    for node in graph.node:
        follows = node.op_type in _FOLLOWERS and only_half.issuperset(node.input)
        half = (node.op_type in _PRODUCTS or follows) if only is None else node.output[0] in only
        convert: Callable[[str], str] = as_half if half else as_float
        node.input[:] = [name and convert(name) for name in node.input]
        if half:
            in_half.add(node.output[0])
            only_half.add(node.output[0])
            node.output[0] += ".half"
        nodes.append(node)
    for output in graph.output:
        as_float(output.name)
    return with_nodes(model, nodes)


@torch.no_grad()
def check_activations_fit(backbone: Backbone, frames: Pixels) -> None:
    """A CPU computes an FP16 graph in FP32, so parity there would not show an overflow."""
    peaks: list[float] = []

    def note(module: nn.Module, inputs: tuple[object, ...], output: object) -> None:
        # A convolution's own output is not in the graph, which folds the batch norm into it.
        seen = inputs if isinstance(module, nn.Conv2d) else (*inputs, output)
        folded = isinstance(module, nn.BatchNorm2d)
        peaks.extend(float(t.abs().max()) for t in seen[folded:] if isinstance(t, Tensor))

    hooks = [module.register_forward_hook(note) for module in backbone.net.modules()]
    try:
        backbone(torch.from_numpy(frames))
    finally:
        for hook in hooks:
            hook.remove()
    _check_range(max(peaks), _LARGEST / _HEADROOM, "the activations")


def _check_range(peak: float, limit: float, what: str) -> None:
    if not peak <= limit:
        raise HalfOverflowError(
            f"{what} of this backbone reach {peak:.3g}, too much for fp16; use fp32"
        )
