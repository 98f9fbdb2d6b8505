"""The temporal step graph on ONNX Runtime. The state lives here; the graph sees one slice of it."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from sprmamba_runtime.arrays import Floats
from sprmamba_runtime.backends.onnx_session import open_session
from sprmamba_runtime.bundle import STEP_GRAPH, Bundle


class _Slots:
    """A value per subsequence, replaced whole."""

    def __init__(self, shape: list[int], slots: int) -> None:
        self.values = np.zeros((slots, *shape), np.float32)

    def read(self, frame: int) -> Floats:
        own: Floats = self.values[frame % len(self.values)]
        return own

    def write(self, frame: int, new: Floats) -> None:
        self.read(frame)[...] = new


class _History(_Slots):
    """Keys or values: a ring (blocks, entries, channels) per subsequence, one entry a step."""

    def __init__(self, shape: list[int], slots: int, entry: Callable[[int], int]) -> None:
        super().__init__(shape, slots)
        self._entry = entry

    def write(self, frame: int, new: Floats) -> None:
        ring = self.read(frame)
        ring[:, self._entry(frame) % ring.shape[1]] = new[:, 0]


class _Taps:
    """The past inputs of a stage's dilated convolutions: a ring of 2 * 2^i rows for block i."""

    def __init__(self, shape: list[int]) -> None:
        blocks, _, width = shape
        self._dilation = 2 ** np.arange(blocks)[:, None]
        self._rings = np.zeros((2 * self._dilation.sum(), width), np.float32)

    def _rows(self, frame: int) -> NDArray[np.int64]:
        d = self._dilation
        return np.asarray(2 * (d - 1) + (frame + d * [0, 1]) % (2 * d))

    def read(self, frame: int) -> Floats:
        return self._rings[self._rows(frame)]

    def write(self, frame: int, new: Floats) -> None:
        self._rings[self._rows(frame)[:, 0]] = new


class OnnxStep:
    def __init__(self, bundle: Bundle) -> None:
        self._sizes = bundle.sizes
        self._session = open_session(bundle.folder / STEP_GRAPH, threads=1)  # its nodes are tiny

    def new_stream(self) -> Callable[[Floats], Floats]:
        state = {i.name: self._new_part(i.name, i.shape) for i in self._session.get_inputs()[2:]}
        outputs = ["probabilities", *(f"{name}.new" for name in state)]
        frame = 0

        def step(features: Floats) -> Floats:
            nonlocal frame
            inputs = {name: part.read(frame) for name, part in state.items()}
            probabilities, *updates = self._session.run(
                outputs,
                {"features": features[None], "frame": np.array([frame], np.int32), **inputs},
            )
            for part, new in zip(state.values(), updates, strict=True):
                part.write(frame, new)
            frame += 1
            return np.array(probabilities[0])

        return step

    def _new_part(self, name: str, shape: list[int]) -> _Slots | _Taps:
        """Inputs are named `stageN.taps` and `stageN.window.KIND` or `stageN.long.KIND`."""
        window, stride = self._sizes.window, self._sizes.stride
        match name.split(".")[1:]:
            case ["taps"]:
                return _Taps(shape)
            case ["window", "keys" | "values"]:
                return _History(shape, 1, lambda frame: frame % window)
            case ["long", "keys" | "values"]:
                return _History(shape, stride, lambda frame: frame // stride)
            case ["long", "conv" | "scan"]:
                return _Slots(shape, stride)
            case _:
                return _Slots(shape, 1)
