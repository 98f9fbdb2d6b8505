"""What a back end provides."""

from collections.abc import Callable
from typing import Protocol

from sprmamba_runtime.arrays import Floats, Pixels


class Encoder(Protocol):
    def encode(self, frames: Pixels) -> Floats:
        """Preprocessed frames (N, size, size, 3) to features (N, D)."""


class Temporal(Protocol):
    def new_stream(self) -> Callable[[Floats], Floats]:
        """A function from each frame's features (D,) to its probabilities. It owns its state."""
