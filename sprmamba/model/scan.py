"""Mamba's selective scan, with state in and out."""

import torch
from torch import Tensor, nn


def selective_scan(
    x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor, state: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Run `h = exp(dt * A) * h + dt * B * x`, `y = C . h + D * x` along the length.

    x is (batch, length, E), dt (batch, length, H), A (H, N) or (H, 1), B and C (batch, length, N),
    D (E,), and state (batch, E, N), zero by default. Each of the H heads has E / H neighbouring
    channels. Returns y, shaped like x, and the final state.
    """
    if state is None:
        state = x.new_zeros(len(x), x.shape[2], B.shape[2])
    if (size := x.shape[2] // len(A)) > 1:
        dt, A = dt.repeat_interleave(size, 2), A.repeat_interleave(size, 0)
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
