"""The fused step's memory: its sizes, and its weights in the order that the kernel reads them."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

LAYOUT_VERSION = 1  # of the packed weights and the state, which graphs and engines may hold
PANEL = 16  # as in kernels/teamwork.h
_MOST_PREFETCHED_PANELS = 2**24  # the largest count that a float32 holds exactly
_ACTIVATION_ROWS = 13  # FusedStep::ROWS
_SCAN_PARTS = ("gate", "in_proj", "conv", "x_proj", "dt_proj", "A_log", "D", "scan_norm")
_ATTENTION_PARTS = ("qkv", "attention_proj")


def _padded(size: int) -> int:
    return size + -size % PANEL


@dataclass(frozen=True)
class StepSizes:
    """The model's settings of the same names, in the order of the kernel's `Sizes`."""

    phases: int
    feature_size: int
    first_width: int
    width: int
    stages: int
    blocks: int
    window: int
    stride: int
    history: int
    expand: int
    mlp_ratio: int
    state_size: int
    conv_width: int
    # The ablations. A part that is left out runs with weights that make it do nothing.
    scans: int = 1
    attends: int = 1
    window_mixers: int = 1  # of a block's two; they come first
    dilates: int = 1
    convolves: int = 1

    def __post_init__(self) -> None:
        values = astuple(self)
        fine = all(type(value) is int and value >= 0 for value in values) and all(values[:-5])
        if not fine or self.blocks > 24 or max(values[-5:]) > 2:
            raise ValueError(f"these are not a model's sizes: {self}")

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "StepSizes":
        branches, convolution = settings.get("branches"), settings.get("convolution", "dilated")
        return cls(
            **{field.name: settings[field.name] for field in fields(cls)[:-5]},
            scans=int(branches != "attention"),
            attends=int(branches != "mamba"),
            window_mixers=("long", "both", "window").index(settings.get("sampling", "both")),
            dilates=int(convolution == "dilated"),
            convolves=int(convolution != "none"),
        )

    @property
    def dilations(self) -> list[int]:
        return [2**i if self.dilates else 1 for i in range(self.blocks)]

    @property
    def strided(self) -> list[bool]:
        return [mixer >= self.window_mixers for mixer in (0, 1)]

    def attention_width(self, width: int) -> int:
        return width // 2 if self.scans else width

    @property
    def widths(self) -> list[int]:
        return [self.first_width] + [self.width] * (self.stages - 1)

    def as_array(self) -> NDArray[np.int32]:
        return np.array([*astuple(self), self.row_floats], np.int32)

    @property
    def scratch_floats(self) -> int:
        spans = 2 * _padded(max(self.window, self.history))
        return (
            _ACTIVATION_ROWS * self.row_floats
            + spans
            + _padded(max(self.feature_size, self.phases))
        )

    @property
    def state_floats(self) -> int:
        total = PANEL  # the frame counter
        for width in self.widths:
            total += 2 * sum(self.dilations) * _padded(width)
            half = self.attention_width(width)
            for strided in self.strided:
                slots, span = (self.stride, self.history) if strided else (1, self.window)
                slot = (self.conv_width - 1 + self.state_size) * _padded(self.expand * width)
                slot += _padded(span) * half + span * _padded(half)
                total += self.blocks * (8 * _padded(width) + slots * slot)
        return total

    @property
    def row_floats(self) -> int:
        width = max(self.widths)
        selection = math.ceil(width / 16) + 2 * self.state_size
        return _padded(max(self.expand * width, self.mlp_ratio * width, selection, self.phases))


PAPER_SIZES = StepSizes(8, 2048, 64, 32, 4, 9, 64, 64, 256, 1, 1, 16, 4)


def aligned_zeros(floats: int) -> Floats:
    """Zeros that start on a cache line."""
    block = np.zeros(floats + PANEL, np.float32)
    start = -block.ctypes.data % 64 // 4
    return block[start : start + floats]


def pack_weights(sizes: StepSizes, weights: Mapping[str, Floats], norm_epsilon: float) -> Floats:
    """Lay out the PyTorch model's state dict. Raises ValueError if it does not fit `sizes`."""
    parts = [np.zeros(PANEL, np.float32), *map(_panels, _Packer(sizes, weights).model())]
    packed = np.concatenate(parts, out=aligned_zeros(sum(map(len, parts))))
    packed[0] = norm_epsilon
    packed[1] = min(len(packed) // PANEL, _MOST_PREFETCHED_PANELS)  # where prefetching stops
    return packed


def _pad(array: Floats, axis: int) -> Floats:
    shape = list(array.shape)
    shape[axis] = -shape[axis] % PANEL
    return np.concatenate([array, np.zeros(shape, np.float32)], axis) if shape[axis] else array


def _panels(matrix: Floats) -> Floats:
    """(outputs, rows) or (outputs,) to panels of (rows, PANEL)."""
    matrix = _pad(matrix, 0)
    return matrix.reshape(len(matrix) // PANEL, PANEL, -1).transpose(0, 2, 1).ravel()


class _Packer:
    """Yields each vector and matrix. A linear layer is (outputs, inputs + 1), bias last."""

    def __init__(self, sizes: StepSizes, weights: Mapping[str, Floats]) -> None:
        self.sizes, self.weights = sizes, weights

    def get(self, name: str, *shape: int) -> Floats:
        n, part = self.sizes, name.split(".")[5:6]  # within an SRTM
        if part and part[0] in _SCAN_PARTS * (not n.scans) + _ATTENTION_PARTS * (not n.attends):
            return np.zeros(shape, np.float32)
        # The kernel trusts the sizes, so every shape is checked against them here.
        if name not in self.weights or self.weights[name].shape != shape:
            raise ValueError(f"the weights hold no {name} of shape {shape}")
        return self.weights[name]

    def linear(self, name: str, outputs: int, *inputs: int) -> Floats:
        weight = self.get(f"{name}.weight", outputs, *inputs).reshape(outputs, -1)
        return np.column_stack([weight, self.get(f"{name}.bias", outputs)])

    def model(self) -> Iterator[Floats]:
        n = self.sizes
        yield self.get("feature_mean", n.feature_size)
        yield self.get("feature_scale", n.feature_size)
        for s, width in enumerate(n.widths):
            yield self.linear(f"stages.{s}.in_proj", width, n.phases if s else n.feature_size)
            for b in range(n.blocks):
                yield from self.block(f"stages.{s}.blocks.{b}", width)
            yield self.linear(f"stages.{s}.head", n.phases, width)

    def block(self, name: str, width: int) -> Iterator[Floats]:
        if self.sizes.convolves:
            taps = self.get(f"{name}.conv.weight", width, width, 3).transpose(0, 2, 1)
            bias = self.get(f"{name}.conv.bias", width)
        else:
            taps, bias = np.zeros((width, 3, width), np.float32), np.zeros(width, np.float32)
            taps[:, -1] = np.eye(width)
        yield np.column_stack([_pad(taps, 2).reshape(width, -1), bias])
        yield from self.srtm(f"{name}.window", width)
        yield from self.srtm(f"{name}.long", width)
        yield self.linear(f"{name}.out_proj", width, width)

    def srtm(self, name: str, width: int) -> Iterator[Floats]:
        n = self.sizes
        inner, hidden, half = n.expand * width, n.mlp_ratio * width, n.attention_width(width)
        rank, quarter = math.ceil(width / 16), width // 4 if n.attends else width
        yield self.linear(f"{name}.gate", inner, quarter)
        yield self.linear(f"{name}.in_proj", inner, quarter)
        yield self.linear(f"{name}.conv", inner, 1, n.conv_width)
        query, key, value = self.linear(f"{name}.qkv", 3 * half, half).reshape(3, half, -1)
        yield from (query / np.float32(math.sqrt(half)), key, value)

        x_proj = self.get(f"{name}.x_proj.weight", rank + 2 * n.state_size, inner)
        yield np.column_stack([x_proj, np.zeros(len(x_proj), np.float32)])
        yield self.linear(f"{name}.dt_proj", inner, rank)
        yield -np.exp(self.get(f"{name}.A_log", inner, n.state_size))
        yield self.get(f"{name}.D", inner)
        yield self.get(f"{name}.scan_norm.weight", inner)
        yield self.get(f"{name}.scan_norm.bias", inner)

        yield self.get(f"{name}.beta", width)
        out_proj = self.linear(f"{name}.out_proj", width, inner)
        attention_proj = self.linear(f"{name}.attention_proj", inner, half)
        # einsum, since a matrix product would leave BLAS threads spinning beside the decoder.
        folded = np.einsum("ce,eh->ch", out_proj[:, :-1], attention_proj, dtype=np.float64)
        folded[:, -1] += out_proj[:, -1]
        yield np.column_stack([_pad(out_proj[:, :-1], 1), folded.astype(np.float32)])
        yield self.linear(f"{name}.fc1", hidden, width)
        yield self.linear(f"{name}.fc2", width, hidden)
