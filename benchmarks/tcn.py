"""The peer of the temporal model: a causal multi-stage TCN, as in TeCNO (arXiv 2003.10751)."""

import torch
from torch import nn
from torch.nn import functional as F

from sprmamba.training.temporal import standardisation


class _Stage(nn.Module):
    def __init__(self, inputs, phases, width, layers):
        super().__init__()
        self.in_proj, self.head = nn.Linear(inputs, width), nn.Linear(width, phases)
        self.convs = nn.ModuleList(nn.Conv1d(width, width, 3, dilation=2**i) for i in range(layers))
        self.mixes = nn.ModuleList(nn.Linear(width, width) for _ in range(layers))

    def forward(self, x):
        x = self.in_proj(x)
        for i, (conv, mix) in enumerate(zip(self.convs, self.mixes, strict=True)):
            x = x + F.dropout(mix(conv(F.pad(x.mT, (2 << i, 0))).mT.relu()), 0.5, self.training)
        return self.head(x)


class CausalTCN(nn.Module):
    """By default of MS-TCN's sizes. It has the same standardised input as our model."""

    def __init__(self, features, phases, floor, stages=4, width=64, layers=10):
        super().__init__()
        mean, scale = standardisation(features, floor)
        self.register_buffer("feature_mean", mean)
        self.register_buffer("feature_scale", scale)
        sizes = [len(mean)] + [phases] * (stages - 1)
        self.stages = nn.ModuleList(_Stage(inputs, phases, width, layers) for inputs in sizes)

    def forward(self, features):
        x, outputs = (features - self.feature_mean) * self.feature_scale, []
        for stage in self.stages:
            outputs.append(stage(x))
            x = outputs[-1].softmax(-1)
        return torch.stack(outputs)
