"""The step graph of a causal model."""

import copy
from itertools import chain

import onnx
import torch
from torch import Tensor, nn

from sprmamba.model import TemporalModel
from sprmamba.model.state import CACHE_NAMES, Cache, Clock, Position
from sprmamba.model.temporal import Block
from sprmamba_export.graphs import export_graph
from sprmamba_export.scan_node import single_step_body
from sprmamba_export.stitching import Template, placeholder, stitch


def step_graph(model: TemporalModel) -> onnx.ModelProto:
    """`features` (1, D), `frame` (1,) and the state entries read, to `probabilities` (1, phases)
    and the entries to write."""
    caches = model.new_state().read()
    frame = torch.zeros(1, dtype=torch.int32)
    clock = Clock.at(frame, model.settings)
    templates: dict[int, Template] = {}
    repeats: dict[str, tuple[nn.Module, Template]] = {}
    skeleton = copy.deepcopy(model)
    for name, block in model.named_modules():
        if isinstance(block, Block):
            width, stage = block.out_proj.in_features, int(name.split(".")[1])
            if width not in templates:
                cache = [part[:1] for part in caches[stage]]
                examples = _flatten(torch.zeros(1, width), clock, cache)
                templates[width] = Template(
                    f"width{width}", _BlockStep(block), examples, 1 + len(cache)
                )
            repeats[name] = block, templates[width]
            skeleton.set_submodule(name, _Placeholder(name, templates[width].output_shapes))

    state = state_inputs(caches)
    inputs = {"features": torch.zeros(1, model.settings.feature_size), "frame": frame, **state}
    outputs = ["probabilities", *(f"{name}.new" for name in state)]
    return stitch(export_graph(_ModelStep(skeleton), inputs, outputs), repeats, single_step_body())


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
        y, *update = placeholder(self.name, _flatten(x, clock, cache), self.shapes)
        return y, update


class _BlockStep(nn.Module):
    """A block's step as a function of `_flatten`'s tensors."""

    def __init__(self, block: Block) -> None:
        super().__init__()
        self.block = block

    def forward(self, x: Tensor, count: Tensor, *rest: Tensor) -> tuple[Tensor, ...]:
        clock = Clock(count, Position(*rest[:2]), Position(*rest[2:4]))
        y, update = self.block.step(x, clock, list(rest[4:]))
        return y, *update
