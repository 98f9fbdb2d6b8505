"""The mixer of the authors' released code, which differs from their paper and is not causal."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sprmamba.model.sampling import Sampling
from sprmamba.model.scan import SelectiveScan
from sprmamba.model.settings import Settings

HEAD_SIZE = 4  # channels that share a step size and a decay


class Mamba2(nn.Module):
    """mamba-ssm's layer of that name with one group, and with its parameters' names."""

    def __init__(self, settings: Settings, width: int) -> None:
        super().__init__()
        inner, N = settings.expand * width, settings.state_size
        heads, convolved = inner // HEAD_SIZE, inner + 2 * N
        self.projection_sizes, self.convolved_sizes = [inner, convolved, heads], [inner, N, N]
        self.in_proj = nn.Linear(width, sum(self.projection_sizes), bias=False)
        self.conv1d = nn.Conv1d(convolved, convolved, settings.conv_width, groups=convolved)
        self.dt_bias = nn.Parameter(torch.zeros(heads))
        self.A_log = nn.Parameter(torch.zeros(heads))
        self.D = nn.Parameter(torch.ones(heads))
        self.scan = SelectiveScan()
        self.norm = nn.RMSNorm(inner, eps=1e-5)
        self.out_proj = nn.Linear(inner, width, bias=False)

    def forward(self, u: Tensor) -> Tensor:
        """u is (sequences, length, width)."""
        gate, x, B, C, dt = self.project(u)
        A, D = -self.A_log.exp()[:, None], self.D[:, None].expand(-1, HEAD_SIZE).flatten()
        y, _ = self.scan(x, dt, A, B, C, D)
        out: Tensor = self.out_proj(self.norm(y * F.silu(gate)))
        return out

    def project(self, u: Tensor) -> tuple[Tensor, ...]:
        """The gate, and the scan's x, B, C and dt."""
        gate, xBC, dt = self.in_proj(u).split(self.projection_sizes, -1)
        xBC = F.silu(self.conv1d(F.pad(xBC.mT, (self.conv1d.kernel_size[0] - 1, 0))).mT)
        return gate, *torch.split(xBC, self.convolved_sizes, -1), F.softplus(dt + self.dt_bias)


class ReleasedMixer(nn.Module):
    """Mamba-2 on the first half of the channels, attention on the second, then one MLP on each."""

    def __init__(self, settings: Settings, width: int, sampling: Sampling) -> None:
        super().__init__()
        half, self.heads, self.sampling = width // 2, settings.heads, sampling
        self.mamba = Mamba2(settings, half)
        self.query = nn.Linear(half, self.heads * half, bias=False)
        self.key = nn.Linear(half, self.heads * half, bias=False)
        self.value = nn.Linear(half, self.heads * half, bias=False)
        self.attention_proj = nn.Linear(self.heads * half, half)
        self.fc1 = nn.Linear(half, settings.mlp_ratio * half)
        self.fc2 = nn.Linear(settings.mlp_ratio * half, half)

    def forward(self, x: Tensor, guide: Tensor | None = None) -> Tensor:
        """x is (batch, T, C). The queries come from `guide` (batch, T, C / 2), else from x.

        The padding after the last frame is not masked: the released weights were trained so.
        """
        batch, frames, _ = x.shape
        sequences = self.sampling.split(x)
        first, second = sequences.chunk(2, -1)
        asking = second if guide is None else self.sampling.split(guide)
        q, k, v = (
            torch.unflatten(part, -1, (self.heads, -1)).transpose(1, 2)
            for part in (self.query(asking), self.key(second), self.value(second))
        )
        attended = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        halves = torch.cat([self.mamba(first), self.attention_proj(F.gelu(attended))], -1)
        mixed = self.fc2(F.gelu(self.fc1(halves.view(-1, self.fc1.in_features))))
        return self.sampling.join(mixed.view_as(sequences), batch, frames)
