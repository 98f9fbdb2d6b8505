"""Joining an encoder and a temporal model that work on host arrays."""

from dataclasses import dataclass

import numpy as np

from sprmamba_runtime.arrays import Floats, Pixels
from sprmamba_runtime.backends.protocols import Encoder, Temporal
from sprmamba_runtime.features import checked


@dataclass
class HostPipeline:
    encoder: Encoder | None
    temporal: Temporal
    batch = 1  # a CPU gains nothing from more
    on_gpu = False

    def encode(self, frames: Pixels) -> Floats:
        assert self.encoder is not None
        return self.encoder.encode(frames)

    def new_case(self) -> "_HostCase":
        return _HostCase(self)


class _HostCase:
    def __init__(self, pipeline: HostPipeline) -> None:
        self._encode, self._step = pipeline.encode, pipeline.temporal.new_stream()

    def step(self, features: Floats) -> Floats:
        return self._step(features)

    def step_frames(self, frames: Pixels) -> Floats:
        return np.stack([self._step(checked(f, len(f))) for f in self._encode(frames)])
