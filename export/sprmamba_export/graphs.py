"""PyTorch to ONNX, in the form that every supported TensorRT version reads."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from sprmamba.model.backbone import Backbone

_log = logging.getLogger(__name__)

OPSET = 20
IR_VERSION = 10


def export_graph(
    module: nn.Module, inputs: Mapping[str, Tensor], outputs: Sequence[str], **options: Any
) -> onnx.ModelProto:
    with _quiet(), torch.no_grad():
        program = torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=outputs,
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
            **options,
        )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    model.ir_version = IR_VERSION
    # The exporter's notes hold stack traces, with paths of the exporting machine.
    graph = model.graph
    del graph.value_info[:]
    parts: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer]
    for part in parts:
        del part.metadata_props[:]
    return model


def backbone_graph(backbone: Backbone, size: int) -> bytes:
    """`frames`, uint8 (N, size, size, 3), to `features` (N, D)."""
    _log.info("Exporting the backbone.")
    frames = torch.zeros(2, size, size, 3, dtype=torch.uint8)
    model = export_graph(backbone, {"frames": frames}, ["features"], dynamic_shapes=[{0: "N"}])
    # TensorRT lets uint8 feed only a Cast, so a network that needs N reads it from the result.
    nodes = list(model.graph.node)
    cast = next(node for node in nodes if node.op_type == "Cast" and "frames" in node.input)
    nodes.remove(cast)
    for node in nodes:
        node.input[:] = [cast.output[0] if name == "frames" else name for name in node.input]
    return with_nodes(model, [cast, *nodes])


def with_nodes(model: onnx.ModelProto, nodes: Sequence[onnx.NodeProto]) -> bytes:
    """The model with these nodes in place of its own, and only the constants that they use."""
    graph, used = model.graph, {name for node in nodes for name in node.input}
    kept = [tensor for tensor in graph.initializer if tensor.name in used]
    graph.CopyFrom(onnx.helper.make_graph(nodes, graph.name, graph.input, graph.output, kept))
    return bytes(model.SerializeToString())


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns about its own internals. Parity is what judges its work."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)
