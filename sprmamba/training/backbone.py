"""The first stage: fine-tuning the backbone on single frames, and extracting its features."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sprmamba.model.backbone import Backbone
from sprmamba.training.cache import Frames
from sprmamba.training.examples import accuracy
from sprmamba.training.process_group import ProcessGroup
from sprmamba_runtime._util.arrays import Floats, Pixels
from sprmamba_runtime._util.prefetch import prefetch
from sprmamba_runtime.labels.clock import UNLABELLED, Indices
from sprmamba_runtime.video.recipe import Recipe

_CPU_PART = 16  # frames at a time; the paper's batch at once would take 14 GB


@torch.no_grad()
def encode(
    network: nn.Module, recipe: Recipe, squares: Pixels, group: ProcessGroup
) -> Iterator[Floats]:
    """The outputs for the frames that the runtime would make, a batch at a time."""
    size = 8 if group.device.type == "cpu" else 128
    batches = (
        np.stack([recipe.finish(square) for square in squares[start : start + size]])
        for start in range(0, len(squares), size)
    )
    for batch in prefetch(batches, depth=2):
        yield network(torch.from_numpy(batch).to(group.device)).float().cpu().numpy()


class BackboneTask:
    def __init__(
        self,
        backbone: Backbone,
        recipe: Recipe,
        phases: int,
        training: Sequence[tuple[Frames, Indices]],
        validation: Sequence[tuple[Frames, Indices]],
        group: ProcessGroup,
        batch: int,
        flip: bool,
    ) -> None:
        head = nn.Linear(backbone.feature_size, phases)
        for weight in head.parameters():  # so that no noise reaches the pretrained layers
            nn.init.zeros_(weight)
        self.model: nn.Module = nn.Sequential(backbone, head).to(group.device)
        self.fast: nn.Module = self.model
        self._recipe = recipe
        self._group = group
        self._training = training
        self._validation = validation
        self._flip = flip
        self._frames = [
            (case, row)
            for case, (_, labels) in enumerate(training)
            for row in np.flatnonzero(labels != UNLABELLED).tolist()
        ]
        self.items, self.batch = len(self._frames), batch

    def losses(self, items: list[int], rng: np.random.Generator) -> Iterator[Tensor]:
        device = self._group.device
        parts = np.array_split(
            items, max(1, len(items) // _CPU_PART) if device.type == "cpu" else 1
        )
        for part in parts:
            frames, labels = zip(*(self._varied(item, rng) for item in part), strict=True)
            with self._group.mixed_precision():
                logits = self.fast(torch.from_numpy(np.stack(frames)).to(device))
            targets = torch.tensor(labels, device=device)
            yield F.cross_entropy(logits.float(), targets, reduction="sum") / len(items)

    def _varied(self, item: int, rng: np.random.Generator) -> tuple[Pixels, int]:
        """A random crop, with `flip` flipped at random on each axis."""
        case, row = self._frames[item]
        (frames, labels), size = self._training[case], self._recipe.size
        top, left = rng.integers(self._recipe.resize - size + 1, size=2)
        down, across = rng.choice([1, -1], 2) if self._flip else (1, 1)
        crop = frames.pixels[row, top : top + size, left : left + size]
        return crop[::down, ::across].copy(), int(labels[row])

    def validate(self) -> float:
        def score(case: tuple[Frames, Indices]) -> float:
            with self._group.mixed_precision():
                logits = list(encode(self.model, self._recipe, case[0].pixels, self._group))
            return accuracy(np.concatenate(logits).argmax(1), case[1])

        return float(np.mean(self._group.share(score, self._validation)))
