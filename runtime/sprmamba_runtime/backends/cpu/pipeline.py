"""Joining an encoder and a temporal model that take and give host arrays."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sprmamba_runtime._util.arrays import Floats, Pixels
from sprmamba_runtime._util.defaults import DEFAULT_CONTEXT
from sprmamba_runtime.backends.protocols import Encoder, Sequence, Temporal
from sprmamba_runtime.bundle.features import checked


@dataclass
class HostPipeline:
    """It has either a causal `temporal` model or a `sequence` model."""

    encoder: Encoder | None
    temporal: Temporal | None = None
    sequence: Sequence | None = None
    batch: int = 1  # a CPU gains nothing from more
    on_gpu: bool = False

    def encode(self, frames: Pixels) -> Floats:
        assert self.encoder is not None
        return self.encoder.encode(frames)

    def new_case(self, context: int = DEFAULT_CONTEXT) -> "_HostCase":
        if self.sequence is not None:
            return _HostCase(self, self.sequence.new_stream(context))
        assert self.temporal is not None
        return _HostCase(self, self.temporal.new_stream())


class _HostCase:
    def __init__(self, encoder: Encoder, step: Callable[[Floats], Floats]) -> None:
        self._encoder, self._step = encoder, step

    def step(self, features: Floats) -> Floats:
        return self._step(features)

    def step_frames(self, frames: Pixels) -> Floats:
        return np.stack([self._step(checked(f, len(f))) for f in self._encoder.encode(frames)])
