"""The paper's loss, and a plain loop that trains the temporal model on ready features."""

import math
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from sprmamba.model import TemporalModel

SMOOTHING_WEIGHT = 0.15  # lambda and tau of MS-TCN's smoothing loss, which the paper takes over
SMOOTHING_LIMIT = 4.0


def multi_stage_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy plus the truncated squared change in log-probability, summed over stages.

    logits is (stages, batch, T, phases) and labels is (batch, T).
    """
    stages = len(logits)
    log_p = logits.log_softmax(-1)
    entropy = F.nll_loss(log_p.flatten(0, 2), labels.repeat(stages, 1).flatten())
    change = (log_p[:, :, 1:] - log_p[:, :, :-1].detach()).square().clamp(max=SMOOTHING_LIMIT**2)
    return stages * (entropy + SMOOTHING_WEIGHT * change.sum() / max(change.numel(), 1))


@torch.no_grad()
def fit_standardisation(model: TemporalModel, features: Tensor) -> None:
    """Set the model's own input scaling from training features (frames, D)."""
    deviation, mean = torch.std_mean(features, 0)
    # A channel that hardly varied in training must not be blown up when it does vary later.
    floor = 0.1 * deviation.mean().clamp(min=1e-5)
    model.feature_mean.copy_(mean)
    model.feature_scale.copy_(1 / deviation.clamp(min=floor))


def train_temporal(
    model: TemporalModel,
    batches: Iterable[tuple[Tensor, Tensor]],
    steps: int,
    learning_rate: float = 5e-4,
) -> Iterator[float]:
    """Train on `steps` batches of features (batch, T, D) and labels, yielding each one's loss.

    AdamW, with a linear warm-up over a fifth of the steps and then a cosine decay.
    """
    optimiser = torch.optim.AdamW(model.parameters(), learning_rate, weight_decay=1e-5, fused=True)
    warm_up = max(1, steps // 5)
    model.train()
    for step, (features, labels) in zip(range(steps), batches, strict=False):
        decay = (1 + math.cos(math.pi * max(0, step - warm_up) / max(1, steps - warm_up))) / 2
        optimiser.param_groups[0]["lr"] = learning_rate * min(1, (step + 1) / warm_up) * decay
        loss = multi_stage_loss(model(features), labels)
        optimiser.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimiser.step()
        yield loss.item()
    model.eval()
