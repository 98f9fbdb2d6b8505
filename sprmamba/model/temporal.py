"""The temporal model: stages of LSTContext blocks."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sprmamba.model.sampling import Sampling
from sprmamba.model.settings import Settings
from sprmamba.model.srtm import SRTM
from sprmamba.model.state import Cache, Clock, StreamState, split_cache


class Block(nn.Module):
    """LSTContext: dilated convolution, SRTM over windows, SRTM over strided subsequences."""

    def __init__(self, settings: Settings, width: int, dilation: int) -> None:
        super().__init__()
        self.padding = (2 * dilation, 0) if settings.causal else (dilation, dilation)
        self.conv = nn.Conv1d(width, width, 3, dilation=dilation)
        self.window = SRTM(settings, width, Sampling(settings.window, False), settings.window)
        self.long = SRTM(settings, width, Sampling(settings.stride, True), settings.history)
        self.out_proj = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        """x is (batch, T, C)."""
        u = F.gelu(self.conv(F.pad(x.mT, self.padding)).mT)
        u = u + self.window(u)
        u = u + self.long(u)
        out: Tensor = x + self.out_proj(u)
        return out

    def step(self, x: Tensor, clock: Clock, cache: Cache) -> tuple[Tensor, Cache]:
        """x is (1, C). Nothing here depends on the dilation: the state supplies the taps."""
        taps, window, long = split_cache(cache)
        inputs = torch.cat([taps, x[:, None]], 1).mT.flatten(1)
        u = F.gelu(F.linear(inputs, self.conv.weight.flatten(1), self.conv.bias))
        mixed, window = self.window.step(u, clock.count, clock.window, window)
        u = u + mixed
        mixed, long = self.long.step(u, clock.count, clock.long, long)
        return x + self.out_proj(u + mixed), [x, *window, *long]


class Stage(nn.Module):
    def __init__(self, settings: Settings, inputs: int, width: int) -> None:
        super().__init__()
        self.in_proj = nn.Linear(inputs, width)
        self.blocks = nn.ModuleList(Block(settings, width, 2**i) for i in range(settings.blocks))
        self.head = nn.Linear(width, settings.phases)  # the paper's 1x1 convolution

    def forward(self, x: Tensor) -> Tensor:
        x = self.in_proj(x)
        for block in self.blocks:
            x = block(x)
        logits: Tensor = self.head(x)
        return logits

    def step(self, x: Tensor, clock: Clock, cache: Cache) -> tuple[Tensor, Cache]:
        x = self.in_proj(x)
        updates = []
        for block, *own in zip(self.blocks, *(torch.split(c, 1) for c in cache), strict=True):
            x, update = block.step(x, clock, own)
            updates.append(update)
        return self.head(x), [torch.cat(parts) for parts in zip(*updates, strict=True)]


class TemporalModel(nn.Module):
    """Frame features to phase logits. Later stages refine the softmax of the stage before."""

    feature_mean: Tensor
    feature_scale: Tensor

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.register_buffer("feature_mean", torch.zeros(settings.feature_size))
        self.register_buffer("feature_scale", torch.ones(settings.feature_size))
        self.stages = nn.ModuleList(
            Stage(settings, settings.phases if i else settings.feature_size, width)
            for i, width in enumerate(settings.widths)
        )

    def forward(self, features: Tensor) -> Tensor:
        """Whole videos (batch, T, D) to the logits of every stage (stages, batch, T, phases)."""
        x = self._standardise(features)
        logits = []
        for stage in self.stages:
            logits.append(stage(x))
            x = logits[-1].softmax(-1)
        return torch.stack(logits)

    def new_state(self) -> StreamState:
        if not self.settings.causal:
            raise ValueError("this model looks at later frames (causal = false), so it cannot step")
        return StreamState(self.settings, self.feature_mean)

    @torch.no_grad()
    def step(self, features: Tensor, state: StreamState) -> Tensor:
        """One frame (D,) to the last stage's logits (phases,), updating `state` in place."""
        frame = torch.tensor([state.frame], device=features.device)
        logits, updates = self.advance(features[None], frame, state.read())
        state.write(updates)
        return logits[0]

    def advance(
        self, features: Tensor, frame: Tensor, caches: list[Cache]
    ) -> tuple[Tensor, list[Cache]]:
        """The step as a pure function of what it reads. The step graph is exported from this."""
        clock = Clock.at(frame, self.settings)
        x = self._standardise(features)
        updates = []
        for stage, cache in zip(self.stages, caches, strict=True):
            assert isinstance(stage, Stage)
            logits, update = stage.step(x, clock, cache)
            updates.append(update)
            x = logits.softmax(-1)
        return logits, updates

    def _standardise(self, features: Tensor) -> Tensor:
        return (features - self.feature_mean) * self.feature_scale
