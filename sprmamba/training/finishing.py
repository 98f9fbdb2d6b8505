"""What is fitted to the validation cases once the weights are trained."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sprmamba.checkpoint import Checkpoint
from sprmamba.model import TemporalModel
from sprmamba.training.examples import Example, sample
from sprmamba.training.familiarity import fit_familiarity
from sprmamba.training.temporal import TemporalTask
from sprmamba_runtime.labels.clock import UNLABELLED
from sprmamba_runtime.results.debounce import choose_debounce

# Validation cases without a single error would call for an ever lower one.
_TEMPERATURES = np.geomspace(0.5, 16, 101).tolist()


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """The divisor of logits (frames, phases) that makes the labels most likely."""
    losses = [F.cross_entropy(logits / t, labels, ignore_index=UNLABELLED) for t in _TEMPERATURES]
    return float(_TEMPERATURES[int(torch.stack(losses).argmin())])


@torch.no_grad()
def fold_temperature(model: TemporalModel, temperature: float) -> None:
    """Only the last stage's output changes, and never which phase is the most probable."""
    for weight in model.stages[-1].get_submodule("head").parameters():
        weight.div_(temperature)


def finished(
    checkpoint: Checkpoint,
    task: TemporalTask,
    training: Sequence[Example],
    validation: Sequence[Example],
    calibrate: bool = True,
) -> tuple[Checkpoint, float]:
    """With a debounce and a summary of familiar features, and the temperature that it now holds."""
    logits = [task.logits(example) for example in validation]
    temperature = 1.0
    if calibrate:
        labels = np.concatenate([example.labels for example in validation])
        temperature = fit_temperature(torch.cat(logits), torch.from_numpy(labels))
        fold_temperature(checkpoint.temporal, temperature)
    cases = [
        (example.labels.tolist(), own.argmax(-1).tolist())
        for example, own in zip(validation, logits, strict=True)
    ]
    card = replace(checkpoint.card, debounce=choose_debounce(cases))
    familiarity = fit_familiarity(sample(training)[0].numpy(), sample(validation)[0].numpy())
    return replace(checkpoint, card=card, familiarity=familiarity), temperature
