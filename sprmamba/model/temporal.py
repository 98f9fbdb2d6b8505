"""The temporal model: stages of LSTContext blocks."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from sprmamba.model.released import ReleasedMixer
from sprmamba.model.sampling import Sampling
from sprmamba.model.settings import Settings
from sprmamba.model.srtm import SRTM
from sprmamba.model.state import Cache, Clock, StreamState, split_cache

# Frames times channels times blocks: about 1.4 GB. Past it, training computes each block again
# for its gradient, in place of keeping what it computed.
_KEPT_ACTIVATIONS = 4_000_000


def _mixer(settings: Settings, width: int, strided: bool) -> SRTM | ReleasedMixer:
    sampling = Sampling(settings.stride if strided else settings.window, strided)
    if settings.architecture == "released":
        return ReleasedMixer(settings, width, sampling)
    return SRTM(settings, width, sampling, settings.span(strided))


class Block(nn.Module):
    """LSTContext: dilated convolution, then a mixer over windows and one over subsequences."""

    def __init__(self, settings: Settings, width: int, dilation: int) -> None:
        super().__init__()
        self.padding = (2 * dilation, 0) if settings.causal else (dilation, dilation)
        convolves = settings.convolution != "none"
        self.conv = nn.Conv1d(width, width, 3, dilation=dilation) if convolves else None
        self.window, self.long = (_mixer(settings, width, s) for s in settings.strided)
        self.out_proj = nn.Linear(width, width)
        self.dropout = settings.block_dropout

    def forward(self, x: Tensor, *guide: Tensor) -> Tensor:
        """x is (batch, T, C)."""
        u = F.gelu(self.conv(F.pad(x.mT, self.padding)).mT if self.conv else x)
        u = u + self.window(u, *guide)
        u = u + self.long(u, *guide)
        change: Tensor = self.out_proj(u)
        if self.training and self.dropout:
            change = F.dropout1d(change.mT, self.dropout).mT
        return x + change

    def step(self, x: Tensor, clock: Clock, cache: Cache) -> tuple[Tensor, Cache]:
        """x is (1, C). Nothing here depends on the dilation: the state supplies the taps."""
        assert isinstance(self.window, SRTM) and isinstance(self.long, SRTM)
        taps, window, long = split_cache(cache)
        inputs = torch.cat([taps, x[:, None]], 1).mT.flatten(1)
        u = F.gelu(
            F.linear(inputs, self.conv.weight.flatten(1), self.conv.bias) if self.conv else x
        )
        mixed, window = self.window.step(u, clock.count, clock.window, window)
        u = u + mixed
        mixed, long = self.long.step(u, clock.count, clock.long, long)
        return x + self.out_proj(u + mixed), [x, *window, *long]


class Stage(nn.Module):
    def __init__(self, settings: Settings, index: int) -> None:
        super().__init__()
        width = settings.widths[index]
        self.in_proj = nn.Linear(settings.phases if index else settings.feature_size, width)
        self.blocks = nn.ModuleList(Block(settings, width, d) for d in settings.dilations)
        self.head = nn.Linear(width, settings.phases)  # the paper's 1x1 convolution
        self._most_frames_kept = _KEPT_ACTIVATIONS // (sum(settings.widths) * settings.blocks)
        # In the released architecture, a later stage's attention asks with the stage before.
        self.guide_proj: nn.Module | None = None
        if settings.architecture == "released" and index:
            reduction = nn.Linear(settings.first_width // 2, width // 2)
            self.guide_proj = reduction if index == 1 else nn.Identity()

    def forward(self, x: Tensor, before: Tensor) -> tuple[Tensor, Tensor]:
        """The logits and the last block's output. `before` is that output of the stage before."""
        guide = [] if self.guide_proj is None else [self.guide_proj(before.chunk(2, -1)[1])]
        x = self.in_proj(x)
        for block in self.blocks:
            if self.training and len(x) * x.shape[1] > self._most_frames_kept:
                # The other kind keeps a graph, whose many small parts fragment the heap.
                x = checkpoint(block, x, *guide, use_reentrant=True)
            else:
                x = block(x, *guide)
        return self.head(x), x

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
        self.stages = nn.ModuleList(Stage(settings, i) for i in range(settings.stages))

    def forward(self, features: Tensor) -> Tensor:
        """Whole videos (batch, T, D) to the logits of every stage (stages, batch, T, phases)."""
        return torch.stack(self.stage_logits(features))

    def stage_logits(self, features: Tensor) -> list[Tensor]:
        x = hidden = self._standardise(features)
        outputs = []
        for stage in self.stages:
            logits, hidden = stage(x, hidden)
            outputs.append(logits)
            x = logits.softmax(-1)
        return outputs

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
