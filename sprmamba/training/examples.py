"""Cases as the temporal model sees them: features and labels."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sprmamba_runtime._util.arrays import Floats
from sprmamba_runtime.labels.clock import UNLABELLED, Indices

_SAMPLE_FRAMES = 30_000  # enough for means, deviations and a linear model

Opener = Callable[[], np.ndarray]  # (T, D), opened when needed so that memory stays bounded


class Example(NamedTuple):
    name: str
    features: Opener
    labels: Indices
    varied: Sequence[Opener] = ()  # the features of further views of the same frames

    def read(self, rows: slice | Indices = slice(None), view: int = 0) -> Floats:
        """Only these rows are converted, whatever type the file has."""
        features = self.varied[view - 1] if view else self.features
        return np.asarray(features()[rows], np.float32)


def accuracy(predicted: Indices, labels: Indices) -> float:
    return float(100 * (predicted == labels)[labels != UNLABELLED].mean())


def sample(examples: Sequence[Example]) -> tuple[Tensor, Tensor]:
    """Features and labels of frames spread evenly over the cases."""
    step = 1 + sum(len(example.labels) for example in examples) // _SAMPLE_FRAMES
    kept = [np.flatnonzero(example.labels != UNLABELLED)[::step] for example in examples]
    parts = [(e.read(rows), e.labels[rows]) for e, rows in zip(examples, kept, strict=True)]
    features, labels = (torch.from_numpy(np.concatenate(p)) for p in zip(*parts, strict=True))
    return features, labels
