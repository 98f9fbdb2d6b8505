"""Summarising the training features, so that unfamiliar pictures can be told from them."""

from dataclasses import replace

import numpy as np
import torch

from sprmamba_runtime._util.arrays import Floats
from sprmamba_runtime.bundle.familiarity import Familiarity, unit_length

_COMPONENTS = 64
_FRAMES_PER_COMPONENT = 8  # so that no component stands for a single frame


def fit_familiarity(training: Floats, validation: Floats) -> Familiarity | None:
    """From features (frames, D) of each split. None if there are too few to summarise."""
    distinct = np.unique(unit_length(training), axis=0)  # a still picture counts once
    count = min(_COMPONENTS, len(distinct) // _FRAMES_PER_COMPONENT, distinct.shape[1] // 4)
    if count < 2:
        return None
    mean = distinct.mean(0)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        _, _, directions = torch.svd_lowrank(torch.from_numpy(distinct - mean), 2 * count, niter=4)
    summary = Familiarity(mean, directions[:, :count].T.contiguous().numpy(), 0)
    limit = np.percentile(summary.distance(validation), 99)
    return replace(summary, limit=float(np.float32(limit)))
