"""Choosing each tensor's range, one block after another."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from sprmamba_export.int8.network import Block, Values, output_of, run_block
from sprmamba_export.int8.weights import RoundedWeights

_SAMPLE = 200_000  # values on which a range is chosen


class QuantParams(NamedTuple):
    """The values step * (n - zero), for n from 0 to 255."""

    step: float
    zero: int

    @classmethod
    def over(cls, low: float, high: float, symmetric: bool) -> "QuantParams":
        if symmetric:
            return cls(max(-low, high, 1e-12) / 127, 128)
        step = max(high - low, 1e-12) / 255
        return cls(step, min(255, round(-low / step)))

    def __call__(self, x: Tensor) -> Tensor:
        return (x / self.step).round_().clamp_(-self.zero, 255 - self.zero).mul_(self.step)


@dataclass
class RoundedBlock:
    """A block in integers: its layers have rounded weights, and `grids` has its tensors'."""

    layers: Block
    grids: dict[str, QuantParams] = field(default_factory=dict)  # the block's input among them
    steps: Values = field(default_factory=dict)  # of each convolution's weights, by its output

    def __call__(self, x: Tensor) -> Tensor:
        def rounded(name: str, y: Tensor) -> Tensor:
            return self.grids[name](y) if name in self.grids else y

        return output_of(run_block(self.layers, rounded(self.layers[0].inputs[0], x), rounded))


def round_block(
    block: Block, weights: RoundedWeights, x: Tensor, symmetric: bool, given: QuantParams | None
) -> tuple[RoundedBlock, Tensor]:
    """The block fitted to its exact input `x`, whose grid may be `given`, and its exact output.

    ONNX Runtime's integer kernels round every tensor. TensorRT (`symmetric`) adds a branch's last
    convolution to the shortcut before it rounds.
    """
    exact, source = run_block(block, x), block[0].inputs[0]
    own = RoundedBlock(weights.layers, steps=weights.steps)
    grids, readers = own.grids, {name: layer for layer in block for name in layer.inputs}
    grids[source] = given or _best_grid(x, None, symmetric)
    for layer in own.layers:
        name, reader = layer.output, readers.get(layer.output)
        if layer.kind == "MaxPool":
            grids[name] = grids[layer.inputs[0]]
        elif reader and reader.kind == "Add":
            if not (symmetric and name == reader.inputs[0]):
                (other,) = set(reader.inputs) - {name}
                grids[name] = _best_grid(exact[name], exact[other], symmetric)
        elif not (reader and reader.kind == "Relu"):
            grids[name] = _best_grid(exact[name], None, symmetric)
    return own, output_of(exact)


def _best_grid(x: Tensor, added: Tensor | None, symmetric: bool) -> QuantParams:
    """The least squared error in x or, where x goes into a sum and a Relu, in their result."""
    low, high = min(0.0, float(x.min())), max(0.0, float(x.max()))
    x, other = x.flatten(), None if added is None else added.flatten()
    # The extremes each count once, and an even sample stands for the rest.
    every = 1 + len(x) // _SAMPLE | 1
    limit = float(x[::every].abs().quantile(0.999))
    extreme = (x.abs() > limit).nonzero()[:_SAMPLE, 0]
    usual = torch.arange(0, len(x), every)
    usual = usual[x[usual].abs() <= limit]
    rows = torch.cat([extreme, usual])
    counts = torch.cat([torch.ones(len(extreme)), torch.full((len(usual),), float(every))])
    x, other = x[rows], None if other is None else other[rows]

    def error(low: float, high: float) -> float:
        y = QuantParams.over(low, high, symmetric)(x)
        miss = y - x if other is None else (y + other).relu() - (x + other).relu()
        return float(miss.square() @ counts)

    shrinks = [0.87**i for i in range(16)]
    if low < 0:
        low *= min(shrinks, key=lambda shrink: error(low * shrink, high))
    high *= min(shrinks, key=lambda shrink: error(low, high * shrink))
    return QuantParams.over(low, high, symmetric)


def round_body(
    blocks: list[Block], weights: list[RoundedWeights], pixels: Tensor, symmetric: bool
) -> list[RoundedBlock]:
    rounded: list[RoundedBlock] = []
    for block, own_weights in zip(blocks, weights, strict=True):
        given = rounded[-1].grids[block[0].inputs[0]] if rounded else None
        own, pixels = round_block(block, own_weights, pixels, symmetric, given)
        rounded.append(own)
    return rounded


def features(blocks: Sequence[Block | RoundedBlock], x: Tensor) -> Tensor:
    for block in blocks:
        x = block(x) if isinstance(block, RoundedBlock) else output_of(run_block(block, x))
    return x.mean((2, 3))


def by_sensitivity(blocks: list[Block], rounded: list[RoundedBlock], x: Tensor) -> list[int]:
    """The blocks' numbers, from the one whose rounding alone moves the features most."""
    exact, cosines = features(blocks, x), []
    for i, own in enumerate(rounded):
        found = features([own, *blocks[i + 1 :]], x)
        cosines.append(float(torch.cosine_similarity(found.double(), exact.double()).mean()))
        x = output_of(run_block(blocks[i], x))
    return sorted(range(len(blocks)), key=cosines.__getitem__)
