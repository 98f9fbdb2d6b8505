"""The temporal step graph.

The exporter takes minutes over thousands of nodes. So it is given the model with a placeholder
for each block, and one block of each width with its weights as inputs; then that block's nodes
are copied in at every placeholder.
"""

import copy
import logging
from itertools import chain

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from sprmamba.model import TemporalModel
from sprmamba.model.state import CACHE_NAMES, Cache, Clock, Position
from sprmamba.model.temporal import Block, Stage
from sprmamba_export.graphs import export_graph
from sprmamba_export.scan_node import DOMAIN, ScanNode, single_step_body

_log = logging.getLogger(__name__)


def step_graph(model: TemporalModel) -> onnx.ModelProto:
    """`features` (1, D), `frame` (1,) and the state entries read, to `probabilities` (1, phases)
    and the entries to write."""
    _log.info("Exporting the temporal step.")
    caches = model.new_state().read()
    frame = torch.zeros(1, dtype=torch.int32)
    clock = Clock.at(frame, model.settings)
    templates: dict[int, _Template] = {}
    blocks: dict[str, tuple[Block, _Template]] = {}
    skeleton = copy.deepcopy(model)
    for s, (stage, width) in enumerate(zip(skeleton.stages, model.settings.widths, strict=True)):
        assert isinstance(stage, Stage)
        for b, block in enumerate(list(stage.blocks)):
            assert isinstance(block, Block)
            if width not in templates:
                templates[width] = _Template(block, clock, [part[:1] for part in caches[s]])
            name = f"stages.{s}.blocks.{b}"
            blocks[name] = block, templates[width]
            stage.blocks[b] = _Placeholder(name, templates[width].output_shapes)

    state = state_inputs(caches)
    inputs = {"features": torch.zeros(1, model.settings.feature_size), "frame": frame, **state}
    outputs = ["probabilities", *(f"{name}.new" for name in state)]
    exported = export_graph(_ModelStep(skeleton), inputs, outputs)

    graph, nodes = exported.graph, []
    for node in graph.node:
        if node.domain != DOMAIN:
            nodes.append(node)
            continue
        name = node.attribute[0].s.decode()
        block, template = blocks[name]
        weights = [
            numpy_helper.from_array(w.numpy(), f"{name}.{k}") for k, w in block.state_dict().items()
        ]
        graph.initializer.extend(weights)
        nodes += template.nodes(name, [*node.input, *(w.name for w in weights)], list(node.output))
    del graph.node[:]
    graph.node.extend(nodes)
    graph.initializer.extend(chain.from_iterable(t.constants() for t in templates.values()))
    exported.functions.append(single_step_body())
    onnx.checker.check_model(exported)
    return exported


def state_inputs(caches: list[Cache]) -> dict[str, Tensor]:
    """The graph's state inputs, by name."""
    return {
        f"stage{s}.{name}": part.clone()
        for s, cache in enumerate(caches)
        for name, part in zip(CACHE_NAMES, cache, strict=True)
    }


def _flatten(x: Tensor, clock: Clock, cache: Cache) -> list[Tensor]:
    return [x, clock.count, *clock.window, *clock.long, *cache]


class _ModelStep(nn.Module):
    def __init__(self, model: TemporalModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, features: Tensor, frame: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        size = len(CACHE_NAMES)
        caches = [list(state[i : i + size]) for i in range(0, len(state), size)]
        logits, updates = self.model.advance(features, frame, caches)
        return logits.softmax(-1), *chain.from_iterable(updates)


class _Placeholder(nn.Module):
    def __init__(self, name: str, shapes: list[list[int]]) -> None:
        super().__init__()
        self.name, self.shapes = name, shapes

    def step(self, x: Tensor, clock: Clock, cache: Cache) -> tuple[Tensor, Cache]:
        y, *update = torch.onnx.ops.symbolic_multi_out(
            f"{DOMAIN}::Block",
            _flatten(x, clock, cache),
            {"name": self.name},
            dtypes=[x.dtype] * len(self.shapes),
            shapes=self.shapes,
            version=1,
        )
        return y, update


class _BlockStep(nn.Module):
    """A block's step as a function of `_flatten`'s tensors followed by the weights."""

    def __init__(self, block: Block) -> None:
        super().__init__()
        block = copy.deepcopy(block)
        block.window.scan = block.long.scan = ScanNode()  # type: ignore[assignment]
        block.forward = block.step  # type: ignore[assignment,method-assign]
        self.hidden = [block]  # from the exporter, which would bake its weights in
        self.names = list(block.state_dict())

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        x, count, *rest = tensors[: -len(self.names)]
        clock = Clock(count, Position(*rest[:2]), Position(*rest[2:4]))
        weights = dict(zip(self.names, tensors[-len(self.names) :], strict=True))
        y, update = torch.func.functional_call(self.hidden[0], weights, (x, clock, rest[4:]))
        return y, *update


class _Template:
    """The exported step of any block of one width."""

    def __init__(self, block: Block, clock: Clock, cache: Cache) -> None:
        width = block.out_proj.in_features
        tensors = [*_flatten(torch.zeros(1, width), clock, cache), *block.state_dict().values()]
        inputs = {f"in{i}": tensor.clone() for i, tensor in enumerate(tensors)}
        outputs = [f"out{i}" for i in range(1 + len(cache))]
        self._graph = export_graph(_BlockStep(block), inputs, outputs).graph
        self._shared = {c.name: f"width{width}/{c.name}" for c in self._graph.initializer}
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
