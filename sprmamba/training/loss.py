"""The paper's loss."""

from torch import Tensor
from torch.nn import functional as F

from sprmamba_runtime.labels.clock import UNLABELLED

SMOOTHING_WEIGHT = 0.15  # lambda and tau of MS-TCN's smoothing loss, which the paper takes over
SMOOTHING_LIMIT = 4.0


def multi_stage_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy plus the truncated squared change in log-probability, summed over stages.

    logits is (stages, batch, T, phases) and labels is (batch, T). Unlabelled frames add nothing.
    """
    log_p, known = logits.float().log_softmax(-1), labels != UNLABELLED
    targets = labels.repeat(len(logits), 1).flatten()
    entropy = F.nll_loss(log_p.flatten(0, 2), targets, ignore_index=UNLABELLED, reduction="sum")
    change = (log_p[:, :, 1:] - log_p[:, :, :-1].detach()).square().clamp(max=SMOOTHING_LIMIT**2)
    smoothing = (change.mean(-1) * known[:, 1:]).sum() / known[:, 1:].sum().clamp(min=1)
    return entropy / known.sum().clamp(min=1) + SMOOTHING_WEIGHT * smoothing
