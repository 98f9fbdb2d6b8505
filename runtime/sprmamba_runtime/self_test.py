"""Comparing a back end with PyTorch's stored outputs. It needs no PyTorch."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save

from sprmamba_runtime.arrays import Floats, Pixels
from sprmamba_runtime.recognizer import Recognizer

TOLERANCE = 1e-4


@dataclass(frozen=True)
class Check:
    """The largest difference from PyTorch: absolute in a probability, relative in a feature."""

    name: str
    error: float

    @property
    def passed(self) -> bool:
        return self.error <= TOLERANCE  # False for NaN


def check_probabilities(
    name: str, recognizer: Recognizer, features: Iterable[Floats], expected: Floats
) -> Check:
    stream = recognizer.stream()
    found = np.stack([stream.push_features(vector).probabilities for vector in features])
    return Check(f"{name}, {len(found)} frames", float(np.abs(found - expected).max()))


def check_features(name: str, found: Floats, expected: Floats) -> Check:
    errors = np.abs(found - expected).max(1) / np.abs(expected).max(1).clip(1e-30)
    return Check(f"{name}, {len(found)} frames", float(errors.max()))


@dataclass(frozen=True)
class SelfTest:
    """Synthetic inputs, never a user's frames, with PyTorch's outputs."""

    features: Floats  # (T, D)
    probabilities: Floats
    frames: Pixels | None = None  # (N, size, size, 3), for a bundle with a backbone
    frame_features: Floats | None = None
    frame_probabilities: Floats | None = None

    @classmethod
    def load(cls, path: Path) -> "SelfTest":
        return cls(**load_file(path))

    def save(self, path: Path) -> None:
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        path.write_bytes(save({name: a for name, a in arrays.items() if a is not None}))

    def run(self, recognizer: Recognizer) -> list[Check]:
        checks = [check_probabilities("temporal", recognizer, self.features, self.probabilities)]
        if self.frames is not None:
            assert self.frame_features is not None and self.frame_probabilities is not None
            features = recognizer.encoder.encode(self.frames)
            checks += [
                check_features("backbone", features, self.frame_features),
                check_probabilities("end to end", recognizer, features, self.frame_probabilities),
            ]
        return checks
