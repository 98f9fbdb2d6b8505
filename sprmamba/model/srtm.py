"""Scaled Residual TranMamba, the paper's equations 5 to 11."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sprmamba.model.norm import InstanceNorm, instance_norm_step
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
        self.norm = InstanceNorm(settings.causal, settings.norm_epsilon)
        self.scans, self.attends = settings.branches != "attention", settings.branches != "mamba"
        inner, hidden = settings.expand * width, settings.mlp_ratio * width
        if self.scans:
            self._add_scan(settings, width, inner, width // 4 if self.attends else width)
        if self.attends:
            size = settings.attention_width(width)
            self.qkv = nn.Linear(size, 3 * size)
            self.attention_proj = nn.Linear(size, inner)
            self.dropout = nn.Dropout(settings.dropout)
        self.out_proj = nn.Linear(inner, width)
        self.beta = nn.Parameter(torch.ones(width))
        self.fc1 = nn.Linear(width, hidden)
        self.fc2 = nn.Linear(hidden, width)

    def _add_scan(self, settings: Settings, width: int, inner: int, inputs: int) -> None:
        rank, N = math.ceil(width / 16), settings.state_size
        self.selection_sizes = [rank, N, N]
        self.gate = nn.Linear(inputs, inner)
        self.in_proj = nn.Linear(inputs, inner)
        self.conv = nn.Conv1d(inner, inner, settings.conv_width, groups=inner)
        self.x_proj = nn.Linear(inner, rank + 2 * N, bias=False)
        self.dt_proj = nn.Linear(rank, inner)
        self.A_log = nn.Parameter(torch.arange(1.0, N + 1).log().repeat(inner, 1))
        self.D = nn.Parameter(torch.ones(inner))
        self.scan = SelectiveScan()
        self.scan_norm = nn.LayerNorm(inner)
        with torch.no_grad():  # Mamba's start: step sizes log-uniform from 0.001 to 0.1
            dt = torch.empty(inner).uniform_(math.log(1e-3), math.log(1e-1)).exp()
            self.dt_proj.bias.copy_(dt.expm1().log())

    def forward(self, x: Tensor) -> Tensor:
        """x is (batch, T, C)."""
        batch, frames, _ = x.shape
        first, second, third = self._parts(self.sampling.split(self.norm(x)))
        terms = []
        if self.scans:
            u = F.pad(self.in_proj(second).mT, (self.conv.kernel_size[0] - 1, 0))
            terms.append(self._long_term(first, self.conv(u).mT)[0])
        if self.attends:
            q, k, v = self.qkv(third).chunk(3, -1)
            if self.causal:
                attended = _causal_attention(q, k, v, self.span)
            else:
                # Finite, so that a sequence of padding alone still has a softmax.
                padding = (self.sampling.split(torch.ones_like(x[..., :1])).mT - 1) * 1e9
                attended = (q @ k.mT / math.sqrt(q.shape[-1]) + padding).softmax(-1) @ v
            terms.append(self._short_term(attended))
        mixed = self.sampling.join(self.out_proj(sum(terms[1:], terms[0])), batch, frames)
        return self._mlp(self.norm(self.beta * x + mixed))

    def step(
        self, x: Tensor, count: Tensor, position: Position, cache: MixerCache
    ) -> tuple[Tensor, MixerCache]:
        """x is (1, C). Changes nothing; returns the output and the new entries of the state."""
        normed, norm_in = instance_norm_step(x, cache.norm_in, count, self.norm.epsilon)
        first, second, third = self._parts(normed[:, None])  # each (1, 1, ...)
        conv, scan, terms = cache.conv * position.carry, cache.scan * position.carry, []
        if self.scans:
            recent = torch.cat([conv, self.in_proj(second)], 1)
            long_term, scan = self._long_term(first, self.conv(recent.mT).mT, scan)
            conv = recent[:, 1:]
            terms.append(long_term)
        if self.attends:
            q, k, v = self.qkv(third).chunk(3, -1)
            scores = q @ torch.cat([cache.keys, k], 1).mT / math.sqrt(q.shape[-1])
            weights = torch.where(position.visible, scores, -math.inf).softmax(-1)
            terms.append(self._short_term(weights @ torch.cat([cache.values, v], 1)))
        else:  # the state keeps its form
            k, v = -cache.keys[:, :1], -cache.values[:, :1]
        mixed = self.out_proj(sum(terms[1:], terms[0]))[:, 0]
        normed, norm_out = instance_norm_step(
            self.beta * x + mixed, cache.norm_out, count, self.norm.epsilon
        )
        return self._mlp(normed), MixerCache(norm_in, norm_out, conv, scan, k, v)

    def _parts(self, normed: Tensor) -> tuple[Tensor, ...]:
        """The channels of the gate, the scan and the attention."""
        if not (self.scans and self.attends):
            return normed, normed, normed
        quarter = self.gate.in_features
        return torch.split(normed, [quarter, quarter, 2 * quarter], -1)

    def _long_term(self, gate: Tensor, u: Tensor, *state: Tensor) -> tuple[Tensor, Tensor]:
        low_rank, B, C = self.x_proj(u).split(self.selection_sizes, -1)
        dt = F.softplus(self.dt_proj(low_rank))
        y, final = self.scan(u, dt, -self.A_log.exp(), B, C, self.D, *state)
        return F.silu(self.gate(gate)) * self.scan_norm(y), final

    def _short_term(self, attended: Tensor) -> Tensor:
        term: Tensor = self.dropout(self.attention_proj(F.gelu(attended)))
        return term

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
