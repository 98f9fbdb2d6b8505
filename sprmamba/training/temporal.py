"""The second stage: the temporal model, on whole cases of features."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sprmamba.model import Settings, TemporalModel
from sprmamba.model.temporal import Block, Stage
from sprmamba.training.kernels import with_fast_kernels
from sprmamba.training.loss import multi_stage_loss
from sprmamba.training.process_group import ProcessGroup
from sprmamba_runtime._util.arrays import Floats
from sprmamba_runtime.labels.clock import UNLABELLED, Indices
from sprmamba_runtime.scoring.metrics import Segments

_SAMPLE_FRAMES = 30_000  # enough for means, deviations and a linear model


class Example(NamedTuple):
    name: str
    features: Callable[[], np.ndarray]  # (T, D), opened when needed so that memory stays bounded
    labels: Indices

    def read(self, rows: slice | Indices = slice(None)) -> Floats:
        """Only these rows are converted, whatever type the file has."""
        return np.asarray(self.features()[rows], np.float32)


def accuracy(predicted: Indices, labels: Indices) -> float:
    return float(100 * (predicted == labels)[labels != UNLABELLED].mean())


def sample(examples: Sequence[Example]) -> tuple[Tensor, Tensor]:
    """Features and labels of frames spread evenly over the cases."""
    step = 1 + sum(len(example.labels) for example in examples) // _SAMPLE_FRAMES
    kept = [np.flatnonzero(example.labels != UNLABELLED)[::step] for example in examples]
    parts = [(e.read(rows), e.labels[rows]) for e, rows in zip(examples, kept, strict=True)]
    features, labels = (torch.from_numpy(np.concatenate(p)) for p in zip(*parts, strict=True))
    return features, labels


def standardisation(features: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the scale of features (frames, D)."""
    deviation, mean = torch.std_mean(features, 0, correction=0)
    # A channel that hardly varied in training must not be blown up when it does vary later.
    return mean, 1 / deviation.clamp(min=0.1 * deviation.mean().clamp(min=1e-5))


@torch.no_grad()
def new_model(settings: Settings, features: Tensor, seed: int) -> TemporalModel:
    """A model that starts as a linear one per frame, whose later stages pass their input on.

    From PyTorch's default weights, the first many epochs go to finding that.
    """
    torch.manual_seed(seed)
    model = TemporalModel(settings)
    model.feature_mean, model.feature_scale = standardisation(features)
    for block in model.modules():
        if isinstance(block, Block):
            block.out_proj.weight.zero_()
            block.out_proj.bias.zero_()
    for stage in model.stages[1:]:
        assert isinstance(stage, Stage)
        nn.init.orthogonal_(stage.in_proj.weight, 4)
        stage.in_proj.bias.zero_()
        stage.head.weight.copy_(stage.in_proj.weight.T * 6 / 16)
    return model


@dataclass(frozen=True)
class Augmentation:
    pace: float = 2.0  # each stretch is replayed up to this many times faster or slower
    splice: float = 0.0  # the share of phases that are swapped for the same phase of another case
    noise: float = 0.0  # added to the features, in deviations

    def replay(self, labels: Indices, rng: np.random.Generator) -> Indices:
        """The seconds to show, in order. Each phase is cut into stretches at paces of their own."""
        seconds = []
        for start, end, _ in zip(*Segments.of(labels), strict=True):
            length = max(1, round((end - start) * self.pace ** rng.uniform(-1, 1)))
            steps = (self.pace ** rng.uniform(-0.5, 0.5, 4))[np.arange(length) * 4 // length]
            reached = (steps.cumsum() - rng.uniform(0.01, 0.99) * steps) / steps.sum()
            seconds.append(start + (reached * (end - start)).astype(np.int64))
        return np.concatenate(seconds)


class TemporalTask:
    """`model` takes (batch, T, D) to (stages, batch, T, phases).

    In a batch, shorter cases are padded at the end, which only a causal model does not see.
    """

    def __init__(
        self,
        model: nn.Module,
        training: Sequence[Example],
        validation: Sequence[Example],
        augmentation: Augmentation,
        group: ProcessGroup,
        batch: int = 1,
    ) -> None:
        self.model, self.items, self.batch = model.to(group.device), len(training), batch
        self.fast, self.scan = with_fast_kernels(model, group.device)
        self._training, self._validation = training, validation
        self._augmentation, self._group = augmentation, group
        self._stretches: dict[int, list[tuple[Example, slice]]] = {}
        for example in training:
            for start, end, phase in zip(*Segments.of(example.labels), strict=True):
                self._stretches.setdefault(phase, []).append((example, slice(start, end)))

    def losses(
        self, run: nn.Module, items: list[int], rng: np.random.Generator
    ) -> Iterator[Tensor]:
        features, labels = zip(*(self._varied(self._training[i], rng) for i in items), strict=True)
        x = nn.utils.rnn.pad_sequence(list(features), True).to(self._group.device)
        y = nn.utils.rnn.pad_sequence(list(labels), True, UNLABELLED).to(self._group.device)
        if noise := self._augmentation.noise:
            x = x + noise * torch.randn_like(x) / self.model.get_buffer("feature_scale")
        with self._group.mixed_precision():
            logits = run(x)
        yield multi_stage_loss(logits, y)

    def _varied(self, example: Example, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        parts = []
        for start, end, phase in zip(*Segments.of(example.labels), strict=True):
            others = self._stretches[phase]
            swap = rng.random() < self._augmentation.splice
            source, rows = (
                others[rng.integers(len(others))] if swap else (example, slice(start, end))
            )
            parts.append((source.read(rows), source.labels[rows]))
        features, labels = map(np.concatenate, zip(*parts, strict=True))
        seconds = self._augmentation.replay(labels, rng)
        return torch.from_numpy(features[seconds]), torch.from_numpy(labels[seconds])

    @torch.no_grad()
    def predict(self, example: Example) -> Indices:
        """In FP32, as the exported model runs."""
        features = torch.tensor(example.read(), device=self._group.device)
        phases: Indices = self.fast(features[None])[-1, 0].argmax(-1).cpu().numpy()
        return phases

    def validate(self) -> float:
        scores = self._group.share(lambda e: accuracy(self.predict(e), e.labels), self._validation)
        return float(np.mean(scores)) if scores else 0.0
