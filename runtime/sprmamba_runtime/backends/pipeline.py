"""What a back end provides: an encoder, joined to a temporal model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from sprmamba_runtime._util.arrays import Floats, Pixels
from sprmamba_runtime._util.defaults import DEFAULT_CONTEXT
from sprmamba_runtime.bundle import Bundle
from sprmamba_runtime.bundle.features import checked
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.video.capture import CapturedFrame

Step = Callable[[Floats], Floats]  # a frame's features (D,) to its probabilities; it owns its state
Frames = Sequence["Prepared"] | Pixels
Loader = Callable[[Bundle, bool], "Pipeline"]  # the flag says whether to load the backbone


class Deferred(Protocol):
    """A full-size frame to which its encoder will apply the recipe."""

    def picture(self) -> Pixels:
        """What the recipe makes of it there."""


Prepared = Pixels | Deferred  # the former is the recipe's picture, (size, size, 3)


class Encoder(Protocol):
    def encode(self, frames: Frames) -> Floats:
        """At most a batch of frames to their features (N, D)."""


class CausalModel(Protocol):
    def new_stream(self) -> Step: ...


class SequenceModel(Protocol):
    """A temporal model that looks at later frames."""

    def run(self, features: Floats) -> Floats:
        """One pass, from (T, D) to probabilities (T, phases)."""

    def new_stream(self, context: int) -> Step:
        """Each result is the last of a pass over the latest `context` frames."""


@dataclass
class Pipeline:
    """It has a `causal` or a `sequence` model, and hands it the features on the host."""

    bundle: Bundle
    encoder: Encoder | None
    causal: CausalModel | None = None
    sequence: SequenceModel | None = None
    batch: int = 1  # the number of frames that it takes best at once; a CPU gains nothing from more
    on_gpu: bool = False
    defer: Callable[[CapturedFrame], Deferred | None] | None = None  # None leaves it to the host

    def new_stream(self, context: int = DEFAULT_CONTEXT) -> Step:
        if self.sequence is not None:
            return self.sequence.new_stream(context)
        assert self.causal is not None
        return self.causal.new_stream()

    def prepare(self, frame: CapturedFrame) -> Prepared:
        deferred = self.defer(frame) if self.defer else None
        return deferred or self.bundle.card.recipe.apply(frame.rgb())

    def encode(self, frames: Frames) -> Floats:
        assert self.encoder is not None
        batches = (frames[i : i + self.batch] for i in range(0, len(frames), self.batch))
        return np.concatenate([self.encoder.encode(batch) for batch in batches])

    def push(self, streams: Sequence[Any], frames: Frames) -> tuple[Floats, Floats]:
        """Step each of `new_stream`'s streams by its frame; one may be named several times.

        Returns new arrays of features and of probabilities. A frame whose features are unusable
        gets NaN, and leaves its stream as it was.
        """
        features = np.empty((len(frames), self.bundle.sizes.feature_size), np.float32)
        probabilities = np.empty((len(frames), self.bundle.sizes.phases), np.float32)
        for start in range(0, len(frames), self.batch):
            rows = slice(start, start + self.batch)
            features[rows], probabilities[rows] = self._push_batch(streams[rows], frames[rows])
        return features, probabilities

    def _push_batch(self, streams: Sequence[Any], frames: Frames) -> tuple[Floats, Floats]:
        features = self.encode(frames)
        probabilities = np.full((len(frames), self.bundle.sizes.phases), np.nan, np.float32)
        for row, (step, vector) in enumerate(zip(streams, features, strict=True)):
            try:
                checked(vector, len(vector))
            except SprmError:
                continue
            probabilities[row] = step(vector)
        return features, probabilities
