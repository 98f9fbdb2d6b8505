"""The paper's loss, and a term for the agreement of two views."""

from torch import Tensor
from torch.nn import functional as F

from sprmamba_runtime.labels.clock import UNLABELLED

SMOOTHING_LIMIT = 4.0  # tau of MS-TCN's smoothing loss, which the paper takes over


def multi_stage_loss(logits: Tensor, labels: Tensor, smoothing_weight: float = 0.15) -> Tensor:
    """Cross-entropy plus the truncated squared change in log-probability, summed over stages.

    logits is (stages, batch, T, phases) and labels is (batch, T). Unlabelled frames add nothing.
    """
    log_p, known = logits.float().log_softmax(-1), labels != UNLABELLED
    targets = labels.repeat(len(logits), 1).flatten()
    entropy = F.nll_loss(log_p.flatten(0, 2), targets, ignore_index=UNLABELLED, reduction="sum")
    change = (log_p[:, :, 1:] - log_p[:, :, :-1].detach()).square().clamp(max=SMOOTHING_LIMIT**2)
    smoothing = (change.mean(-1) * known[:, 1:]).sum() / known[:, 1:].sum().clamp(min=1)
    return entropy / known.sum().clamp(min=1) + smoothing_weight * smoothing


def disagreement(first: Tensor, second: Tensor, labels: Tensor) -> Tensor:
    """The symmetric Kullback-Leibler divergence of two views' logits, summed over stages."""
    log_p = first.float().log_softmax(-1)
    log_q = second.float().log_softmax(-1)
    divergence = ((log_p.exp() - log_q.exp()) * (log_p - log_q)).sum(-1)
    known = labels != UNLABELLED
    return (divergence * known).sum() / known.sum().clamp(min=1)
