"""What a back end provides: frames to features, and features to probabilities."""

from collections.abc import Callable
from typing import Protocol

from sprmamba_runtime._util.arrays import Floats, Pixels

Enqueue = Callable[[], None]


class Encoder(Protocol):
    def encode(self, frames: Pixels) -> Floats:
        """Preprocessed frames (N, size, size, 3) to features (N, D)."""


class Temporal(Protocol):
    def new_stream(self) -> Callable[[Floats], Floats]:
        """A function from each frame's features (D,) to its probabilities. It owns its state."""


class Sequence(Protocol):
    """A temporal model that looks at later frames."""

    def run(self, features: Floats) -> Floats:
        """One pass, from (T, D) to probabilities (T, phases)."""

    def new_stream(self, context: int) -> Callable[[Floats], Floats]:
        """Like `Temporal`'s: each result is the last of a pass over the latest `context` frames."""


class DeviceEncoder(Protocol):
    """An encoder on a GPU, tied to one CUDA stream. Its arguments are device addresses."""

    capturable: bool  # whether a CUDA graph can record it

    def bind(self, frames: int, features: int, batch: int) -> Enqueue: ...


class DeviceTemporal(Protocol):
    """The same for one frame of the temporal model. A CUDA graph can always record it."""

    state_floats: int
    skips_nan: bool  # whether features that are not finite leave the state as it was

    def bind(self, features: int, handle: int, probabilities: int) -> Enqueue:
        """`handle` holds the `state_handle` of the stream to advance."""


class Case(Protocol):
    """One stream's state. Results are copies."""

    def step(self, features: Floats) -> Floats:
        """(D,) to probabilities (phases,)."""

    def step_frames(self, frames: Pixels) -> Floats:
        """The next N preprocessed frames to probabilities (N, phases)."""


class Pipeline(Encoder, Protocol):
    """An encoder joined to a temporal model, on the host or on a GPU."""

    batch: int  # the number of frames that it takes best at once
    on_gpu: bool

    @property
    def sequence(self) -> Sequence | None:
        """None for a causal model."""

    def new_case(self, context: int = ...) -> Case:
        """A causal model has no use for `context`."""
