"""Training the demo's temporal model."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sprmamba.model import Settings, TemporalModel
from sprmamba.training import fit_standardisation, train_temporal
from sprmamba_export.demo.procedures import LABELS
from sprmamba_runtime.console import progress

_SETTINGS = Settings(
    len(LABELS), first_width=32, stages=2, blocks=4, window=16, stride=4, history=64
)
_STEPS, _BATCH, _LENGTH = 200, 6, 96


def train_model(cases: list[tuple[Tensor, Tensor]], rng: np.random.Generator) -> TemporalModel:
    """`cases` are features (T, D) with their label indices (T,)."""
    torch.manual_seed(int(rng.integers(2**31)))
    features = torch.cat([features for features, _ in cases])
    model = TemporalModel(replace(_SETTINGS, feature_size=features.shape[1]))
    fit_standardisation(model, features)
    losses = train_temporal(model, _batches(cases, rng), _STEPS, learning_rate=3e-3)
    for _ in progress(losses, _STEPS, "Training", " steps"):
        pass
    return model


def _batches(
    cases: list[tuple[Tensor, Tensor]], rng: np.random.Generator
) -> Iterator[tuple[Tensor, Tensor]]:
    """Cases replayed at a changing pace, so that a dozen of them cannot be learned by heart."""
    while True:
        replays = []
        for i in rng.integers(len(cases), size=_BATCH):
            features, labels = cases[i]
            pace = rng.uniform(0.5, 2, _LENGTH // 8).repeat(8).cumsum()
            seconds = torch.from_numpy((pace / pace[-1] * (len(labels) - 1)).astype(np.int64))
            replays.append((features[seconds], labels[seconds]))
        yield torch.stack([f for f, _ in replays]), torch.stack([y for _, y in replays])
