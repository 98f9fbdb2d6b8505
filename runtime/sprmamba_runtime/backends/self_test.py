"""Comparing a back end with PyTorch's stored outputs. It needs no PyTorch."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save

from sprmamba_runtime._util.arrays import Floats, Pixels
from sprmamba_runtime._util.defaults import DEFAULT_CONTEXT
from sprmamba_runtime.backends.pipeline import Pipeline
from sprmamba_runtime.bundle import Bundle
from sprmamba_runtime.errors import SprmError

LARGEST_ERROR = 1e-4  # of FP32
LIVE_CONTEXT = 5  # of the stored live outputs
# Of FP16 and INT8: the mean cosine of features, and the share of equal phases.
LEAST_SIMILARITY = 0.99


@dataclass(frozen=True)
class Check:
    name: str
    frames: int
    measure: str  # "error", which must be small, or "cosine" or "agreement", which must be large
    value: float

    @property
    def passed(self) -> bool:  # False for NaN
        if self.measure == "error":
            return self.value <= LARGEST_ERROR
        return self.value >= LEAST_SIMILARITY

    def __str__(self) -> str:
        if self.measure == "error":
            found = f"error {self.value:.1e} (at most {LARGEST_ERROR:.0e})"
        else:
            found = f"{self.measure} {self.value:.5f} (at least {LEAST_SIMILARITY})"
        return f"{self.name}, {self.frames} frames: {found}"


def stepped(
    pipeline: Pipeline, features: Iterable[Floats], context: int = DEFAULT_CONTEXT
) -> Floats:
    """The probabilities of a new case, frame by frame."""
    step = pipeline.new_stream(context)
    return np.stack([step(vector) for vector in features])


def offline(pipeline: Pipeline, features: Floats) -> Floats:
    """What should equal PyTorch's whole-video pass."""
    return pipeline.sequence.run(features) if pipeline.sequence else stepped(pipeline, features)


def check_temporal(name: str, found: Floats, expected: Floats) -> Check:
    """The temporal model is FP32 at every precision. The error is absolute, in a probability."""
    return Check(name, len(found), "error", float(np.abs(found - expected).max()))


def check_features(name: str, bundle: Bundle, found: Floats, expected: Floats) -> Check:
    """The error is relative to each frame's largest feature."""
    if bundle.precision == "fp32":
        errors = np.abs(found - expected).max(1) / np.abs(expected).max(1).clip(1e-30)
        return Check(name, len(found), "error", float(errors.max()))
    return Check(name, len(found), "cosine", mean_cosine(found, expected))


def mean_cosine(found: Floats, expected: Floats) -> float:
    lengths = np.linalg.norm(found, axis=1) * np.linalg.norm(expected, axis=1)
    return float(((found * expected).sum(1) / lengths).mean())


def check_end_to_end(name: str, bundle: Bundle, found: Floats, expected: Floats) -> list[Check]:
    if bundle.precision == "fp32":
        return [check_temporal(name, found, expected)]
    if bundle.card.training == "untrained":  # its phases flip on near ties
        return []
    agreement = float(np.mean(found.argmax(1) == expected.argmax(1)))
    return [Check(name, len(found), "agreement", agreement)]


@dataclass(frozen=True)
class SelfTest:
    """Synthetic inputs, never a user's frames, with PyTorch's outputs."""

    features: Floats  # (T, D)
    probabilities: Floats
    frames: Pixels | None = None  # (N, size, size, 3), for a bundle with a backbone
    frame_features: Floats | None = None
    frame_probabilities: Floats | None = None
    live: Floats | None = None  # of the first features, for a model that looks at later frames
    # With INT8, PyTorch rounds as the graph does: synthetic frames lie outside the calibrated
    # ranges.
    int8_cpu_features: Floats | None = None
    int8_gpu_features: Floats | None = None

    @classmethod
    def load(cls, path: Path) -> "SelfTest":
        return cls(**load_file(path))

    def save(self, path: Path) -> None:
        path.write_bytes(save({name: a for name, a in vars(self).items() if a is not None}))

    def run(self, bundle: Bundle, pipeline: Pipeline) -> list[Check]:
        try:
            found = offline(pipeline, self.features)
            checks = [check_temporal("temporal", found, self.probabilities)]
            if self.live is not None:
                found = stepped(pipeline, self.features[: len(self.live)], LIVE_CONTEXT)
                checks.append(check_temporal("live window", found, self.live))
            return checks + (self._check_frames(bundle, pipeline) if pipeline.encoder else [])
        except SprmError as error:
            return [Check(f"stopped ({error})", 0, "error", np.nan)]

    def _check_frames(self, bundle: Bundle, pipeline: Pipeline) -> list[Check]:
        if self.frames is None or self.frame_features is None or self.frame_probabilities is None:
            return []
        features = pipeline.encode(self.frames)
        rounded = self.int8_gpu_features if pipeline.on_gpu else self.int8_cpu_features
        if rounded is not None:
            return [check_features("backbone", bundle, features, rounded)]
        if pipeline.sequence:
            paths = {"end to end": pipeline.sequence.run(features)}
        else:
            stream = pipeline.new_stream()
            live = [pipeline.push([stream], [frame])[1] for frame in self.frames]
            paths = {"end to end": np.concatenate(live)}
            if pipeline.batch > 1:  # batches take another path
                streams = [pipeline.new_stream()] * len(self.frames)
                paths["in a batch"] = pipeline.push(streams, self.frames)[1]
        checks = [check_features("backbone", bundle, features, self.frame_features)]
        for name, found in paths.items():
            checks += check_end_to_end(name, bundle, found, self.frame_probabilities)
        return checks
