"""Scaled Residual TranMamba, the paper's equations 5 to 11."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sprmamba.model.norm import instance_norm, instance_norm_step
from sprmamba.model.sampling import Sampling
from sprmamba.model.scan import SelectiveScan
from sprmamba.model.settings import Settings
from sprmamba.model.state import MixerCache, Position


class SRTM(nn.Module):
    """Mixes frames within the sequences of `sampling`; causal attention sees `span` entries.

    C is the width, E the expanded width and N the scan's state size. The norms run over the
    video in time order, whatever the sampling.
    """

    def __init__(self, settings: Settings, width: int, sampling: Sampling, span: int) -> None:
        super().__init__()
        self.causal, self.sampling, self.span = settings.causal, sampling, span
        self.epsilon = settings.norm_epsilon
        inner, hidden, N = settings.expand * width, settings.mlp_ratio * width, settings.state_size
        rank = math.ceil(width / 16)
        self.branch_sizes = [width // 4, width // 4, width // 2]
        self.selection_sizes = [rank, N, N]

        self.gate = nn.Linear(width // 4, inner)
        self.in_proj = nn.Linear(width // 4, inner)
        self.conv = nn.Conv1d(inner, inner, settings.conv_width, groups=inner)
        self.x_proj = nn.Linear(inner, rank + 2 * N, bias=False)
        self.dt_proj = nn.Linear(rank, inner)
        self.A_log = nn.Parameter(torch.arange(1.0, N + 1).log().repeat(inner, 1))
        self.D = nn.Parameter(torch.ones(inner))
        self.scan = SelectiveScan()
        self.scan_norm = nn.LayerNorm(inner)
        self.qkv = nn.Linear(width // 2, 3 * (width // 2))
        self.attention_proj = nn.Linear(width // 2, inner)
        self.dropout = nn.Dropout(settings.dropout)
        self.out_proj = nn.Linear(inner, width)
        self.beta = nn.Parameter(torch.ones(width))
        self.fc1 = nn.Linear(width, hidden)
        self.fc2 = nn.Linear(hidden, width)

        with torch.no_grad():  # Mamba's start: step sizes log-uniform from 0.001 to 0.1
            dt = torch.empty(inner).uniform_(math.log(1e-3), math.log(1e-1)).exp()
            self.dt_proj.bias.copy_(dt.expm1().log())

    def forward(self, x: Tensor) -> Tensor:
        """x is (batch, T, C)."""
        batch, frames, _ = x.shape
        gate, u, q, k, v = self._branches(
            self.sampling.split(instance_norm(x, self.causal, self.epsilon))
        )
        u = self.conv(F.pad(u.mT, (self.conv.kernel_size[0] - 1, 0))).mT
        y, _ = self._scan(u)
        if self.causal:
            attended = _causal_attention(q, k, v, self.span)
        else:
            # Finite, so that a sequence of padding alone still has a softmax.
            padding = (self.sampling.split(torch.ones_like(x[..., :1])).mT - 1) * 1e9
            attended = (q @ k.mT / math.sqrt(q.shape[-1]) + padding).softmax(-1) @ v
        mixed = self.sampling.join(self._merge(gate, y, attended), batch, frames)
        return self._mlp(instance_norm(self.beta * x + mixed, self.causal, self.epsilon))

    def step(
        self, x: Tensor, count: Tensor, position: Position, cache: MixerCache
    ) -> tuple[Tensor, MixerCache]:
        """x is (1, C). Changes nothing; returns the output and the new entries of the state."""
        normed, norm_in = instance_norm_step(x, cache.norm_in, count, self.epsilon)
        gate, u, q, k, v = self._branches(normed[:, None])  # each (1, 1, ...)
        recent = torch.cat([cache.conv * position.carry, u], 1)
        y, scan = self._scan(self.conv(recent.mT).mT, cache.scan * position.carry)
        scores = q @ torch.cat([cache.keys, k], 1).mT / math.sqrt(q.shape[-1])
        weights = torch.where(position.visible, scores, -math.inf).softmax(-1)
        mixed = self._merge(gate, y, weights @ torch.cat([cache.values, v], 1))[:, 0]
        normed, norm_out = instance_norm_step(
            self.beta * x + mixed, cache.norm_out, count, self.epsilon
        )
        return self._mlp(normed), MixerCache(norm_in, norm_out, recent[:, 1:], scan, k, v)

    def _branches(self, normed: Tensor) -> tuple[Tensor, ...]:
        first, second, third = torch.split(normed, self.branch_sizes, -1)
        return F.silu(self.gate(first)), self.in_proj(second), *self.qkv(third).chunk(3, -1)

    def _scan(self, u: Tensor, *state: Tensor) -> tuple[Tensor, Tensor]:
        low_rank, B, C = self.x_proj(u).split(self.selection_sizes, -1)
        dt = F.softplus(self.dt_proj(low_rank))
        y, final = self.scan(u, dt, -self.A_log.exp(), B, C, self.D, *state)
        return y, final

    def _merge(self, gate: Tensor, y: Tensor, attended: Tensor) -> Tensor:
        short_term = self.dropout(self.attention_proj(F.gelu(attended)))
        merged: Tensor = self.out_proj(gate * self.scan_norm(y) + short_term)
        return merged

    def _mlp(self, x: Tensor) -> Tensor:
        out: Tensor = self.fc2(F.gelu(self.fc1(x)))
        return out


def _causal_attention(q: Tensor, k: Tensor, v: Tensor, span: int) -> Tensor:
    """Each entry attends to the last `span`. Done in chunks, so the cost is linear in length."""
    index = torch.arange(q.shape[1], device=q.device)
    chunks = []
    for start in range(0, q.shape[1], span):
        rows, seen = slice(start, start + span), slice(max(0, start - span), start + span)
        age = index[rows, None] - index[seen]
        mask = (age >= 0) & (age < span)
        chunks.append(F.scaled_dot_product_attention(q[:, rows], k[:, seen], v[:, seen], mask))
    return torch.cat(chunks, 1)
