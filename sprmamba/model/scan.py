"""Mamba's selective scan, with state in and out."""

import torch
from torch import Tensor, nn


def selective_scan(
    x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor, state: Tensor
) -> tuple[Tensor, Tensor]:
    """Run `h = exp(dt * A) * h + dt * B * x`, `y = C . h + D * x` along the length.

    x and dt are (batch, length, E), A is (E, N), B and C are (batch, length, N), D is (E,) and
    state is (batch, E, N). Returns y, shaped like x, and the final state.
    """
    outputs = []
    for dt_t, drive_t, B_t, C_t in zip(
        dt[..., None].unbind(1),  # (batch, E, 1)
        (dt * x)[..., None].unbind(1),
        B[:, :, None].unbind(1),  # (batch, 1, N)
        C[:, :, None].unbind(1),
        strict=True,
    ):
        state = torch.addcmul(drive_t * B_t, torch.exp(dt_t * A), state)
        outputs.append((state * C_t).sum(-1))
    return torch.stack(outputs, 1) + D * x, state


class SelectiveScan(nn.Module):
    """The scan as a module, so that an exporter can put one graph node in its place."""

    def forward(self, *operands: Tensor) -> tuple[Tensor, Tensor]:
        return selective_scan(*operands)
