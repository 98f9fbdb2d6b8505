"""Exporting a model that repeats one module many times.

The exporter takes minutes over thousands of nodes. So it is given the model with a placeholder
for each repeat, and each kind of repeat once, with its weights as inputs; then that kind's nodes
are copied in at every placeholder.
"""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from sprmamba.model.scan import SelectiveScan
from sprmamba_export.graphs import export_graph
from sprmamba_export.scan_node import DOMAIN, ScanNode


def placeholder(name: str, inputs: Sequence[Tensor], shapes: Sequence[Any]) -> Sequence[Tensor]:
    return torch.onnx.ops.symbolic_multi_out(
        f"{DOMAIN}::Placeholder",
        inputs,
        {"name": name},
        dtypes=[inputs[0].dtype] * len(shapes),
        shapes=shapes,
        version=1,
    )


class _WeightsAsInputs(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        module = copy.deepcopy(module).eval()
        for parent in list(module.modules()):
            if isinstance(getattr(parent, "scan", None), SelectiveScan):
                parent.scan = ScanNode()
        self.hidden = [module]  # from the exporter, which would bake its weights in
        self.names = list(module.state_dict())

    def forward(self, *tensors: Tensor) -> Any:
        count = len(tensors) - len(self.names)
        weights = dict(zip(self.names, tensors[count:], strict=True))
        return torch.func.functional_call(self.hidden[0], weights, tensors[:count])


class Template:
    """The graph of a module from tensors to `outputs` tensors, for any weights of its shapes."""

    def __init__(
        self,
        name: str,
        module: nn.Module,
        examples: Sequence[Tensor],
        outputs: int,
        any_length: bool = False,
    ) -> None:
        """With `any_length`, the examples' axis 1 can have any size."""
        weights = list(module.state_dict().values())
        inputs = {f"in{i}": tensor.clone() for i, tensor in enumerate([*examples, *weights])}
        axes = (*[{1: torch.export.Dim.DYNAMIC}] * len(examples), *[None] * len(weights))
        self._graph = export_graph(
            _WeightsAsInputs(module),
            inputs,
            [f"out{i}" for i in range(outputs)],
            dynamic_shapes=(axes,) if any_length else None,
        ).graph
        self._shared = {
            constant.name: f"{name}/{constant.name}" for constant in self._graph.initializer
        }
        self.output_shapes = [
            [dim.dim_value for dim in output.type.tensor_type.shape.dim]
            for output in self._graph.output
        ]

    def constants(self) -> list[onnx.TensorProto]:
        return [
            numpy_helper.from_array(numpy_helper.to_array(constant), self._shared[constant.name])
            for constant in self._graph.initializer
        ]

    def nodes(self, prefix: str, inputs: list[str], outputs: list[str]) -> list[onnx.NodeProto]:
        own = [value.name for value in (*self._graph.input, *self._graph.output)]
        names = {"": "", **self._shared, **dict(zip(own, inputs + outputs, strict=True))}
        nodes = [copy.deepcopy(node) for node in self._graph.node]
        for node in nodes:
            node.name = f"{prefix}/{node.name}"
            for values in (node.input, node.output):
                values[:] = [names.get(name, f"{prefix}/{name}") for name in values]
        return nodes


def stitch(
    skeleton: onnx.ModelProto,
    repeats: Mapping[str, tuple[nn.Module, Template]],
    scan_body: onnx.FunctionProto,
) -> onnx.ModelProto:
    """Replace each placeholder by its template's nodes, with the weights of its own module."""
    graph, nodes = skeleton.graph, []
    for node in graph.node:
        if node.domain != DOMAIN:
            nodes.append(node)
            continue
        name = node.attribute[0].s.decode()
        module, template = repeats[name]
        weights = [
            numpy_helper.from_array(w.numpy(), f"{name}.{k}")
            for k, w in module.state_dict().items()
        ]
        graph.initializer.extend(weights)
        nodes += template.nodes(name, [*node.input, *(w.name for w in weights)], list(node.output))
    del graph.node[:]
    graph.node.extend(nodes)
    for template in dict.fromkeys(template for _, template in repeats.values()):
        graph.initializer.extend(template.constants())
    skeleton.functions.append(scan_body)
    onnx.checker.check_model(skeleton)
    return skeleton
