"""Which part of a stream's state the step graph reads and writes at each frame."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sprmamba_plugins.layout import Floats, StepSizes

_ALIGNMENT = 64  # floats; TensorRT wants tensors at multiples of 256 bytes


class _Move(NamedTuple):
    """At frame t, `floats` of the tensors pair with those of the state at
    state + t % slots * slot_stride + (t // divisor % period + shift) % ring * floats."""

    tensor: int
    state: int
    floats: int
    slots: int = 1
    slot_stride: int = 0
    divisor: int = 1
    period: int = 1
    shift: int = 0
    ring: int = 1


class StateMoves:
    """The plan for a graph whose state inputs have these shapes.

    The graph's `frame`, state inputs and `.new` outputs lie in one buffer, at `offsets`. That
    buffer and the state both start with the frame number, and a new state is all zeros.
    """

    def __init__(self, sizes: StepSizes, inputs: Mapping[str, Sequence[int]]) -> None:
        self.offsets, self.shapes = {"frame": 0}, {"frame": [1]}
        self.tensor_floats = self.state_floats = _ALIGNMENT
        self._reads: list[_Move] = []
        self._writes: list[_Move] = []
        for name, shape in inputs.items():
            if name.endswith(".taps"):
                self._add_taps(name, sizes.dilations, *shape[1:])
            elif name not in ("features", "frame"):
                self._add_mixer_part(name, list(shape), sizes)
        self.reads, self.writes = np.array(self._reads, np.int64), np.array(self._writes, np.int64)

    def _add_tensor(self, name: str, shape: list[int]) -> int:
        self.offsets[name], self.shapes[name] = self.tensor_floats, shape
        self.tensor_floats += math.prod(shape) + -math.prod(shape) % _ALIGNMENT
        return self.offsets[name]

    def _add_state(self, floats: int) -> int:
        self.state_floats += floats
        return self.state_floats - floats

    def _add_taps(self, name: str, dilations: list[int], taps: int, width: int) -> None:
        blocks = len(dilations)
        old = self._add_tensor(name, [blocks, taps, width])
        new = self._add_tensor(f"{name}.new", [blocks, width])
        for b, dilation in enumerate(dilations):
            ring = 2 * dilation
            oldest = _Move(0, self._add_state(ring * width), width, period=ring, ring=ring)
            self._reads.append(oldest._replace(tensor=old + 2 * b * width))
            self._reads.append(oldest._replace(tensor=old + (2 * b + 1) * width, shift=dilation))
            self._writes.append(oldest._replace(tensor=new + b * width))

    def _add_mixer_part(self, name: str, shape: list[int], sizes: StepSizes) -> None:
        _, mixer, kind = name.split(".")
        strided = sizes.strided[mixer == "long"]
        slots = sizes.stride if strided and not kind.startswith("norm") else 1
        size = math.prod(shape)
        whole = _Move(
            self._add_tensor(name, shape), self._add_state(slots * size), size, slots, size
        )
        self._reads.append(whole)
        if kind not in ("keys", "values"):
            self._writes.append(whole._replace(tensor=self._add_tensor(f"{name}.new", shape)))
            return
        blocks, ring, width = shape
        new = self._add_tensor(f"{name}.new", [blocks, 1, width])
        period = ring if strided else sizes.window
        entry = whole._replace(floats=width, divisor=slots, period=period, ring=ring)
        for b in range(blocks):
            self._writes.append(
                entry._replace(tensor=new + b * width, state=whole.state + b * ring * width)
            )

    def read(self, state: Floats, tensors: Floats) -> None:
        """Fill the graph's inputs, on the host. kernels/move_state.h does it on a GPU."""
        frame = tensors.view(np.int32)[0] = state.view(np.int32)[0]
        for tensor, kept, count in _places(self.reads, frame):
            tensors[tensor : tensor + count] = state[kept : kept + count]

    def write(self, state: Floats, tensors: Floats) -> None:
        """Keep the graph's outputs, and move to the next frame."""
        frame = tensors.view(np.int32)[0]
        for tensor, kept, count in _places(self.writes, frame):
            state[kept : kept + count] = tensors[tensor : tensor + count]
        state.view(np.int32)[0] = frame + 1


class WindowMoves:
    """The plan for a ring of the latest `context` frames, of `size` floats each.

    The state and the tensors are `floats` long. The read lays the ring out from oldest to newest
    at `window_offset`; the caller replaces the last row by the new frame; the write keeps that.
    """

    window_offset = _ALIGNMENT

    def __init__(self, context: int, size: int) -> None:
        self.floats = _ALIGNMENT + context * size
        rows = [
            _Move(
                _ALIGNMENT + i * size, _ALIGNMENT, size, period=context, shift=i + 1, ring=context
            )
            for i in range(context)
        ]
        self.reads, self.writes = np.array(rows, np.int64), np.array(rows[-1:], np.int64)


def _places(moves: NDArray[np.int64], t: int) -> list[list[int]]:
    tensor, state, count, slots, slot_stride, divisor, period, shift, ring = moves.T
    kept = state + t % slots * slot_stride + (t // divisor % period + shift) % ring * count
    places: list[list[int]] = np.stack([tensor, kept, count], 1).tolist()
    return places
