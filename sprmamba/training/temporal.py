"""The second stage: the temporal model, on whole cases of features."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sprmamba.model import Settings, TemporalModel
from sprmamba.model.temporal import Block, Stage
from sprmamba.training.examples import Example, accuracy
from sprmamba.training.kernels import with_fast_kernels
from sprmamba.training.loss import disagreement, multi_stage_loss
from sprmamba.training.plan import Plan
from sprmamba.training.process_group import ProcessGroup
from sprmamba.training.replays import LONGEST_REPLAY, Replay, Replayer
from sprmamba_runtime._util.arrays import Floats
from sprmamba_runtime.labels.clock import UNLABELLED

_MOST_PADDED = 1.5  # frames with padding, for each real one
_EXAGGERATION = 3  # of the difference between two views
_FIRST_LAYER_WEIGHT = 10.0  # of its term for the views' agreement, against that of the answers


def standardisation(features: Tensor, floor: float) -> tuple[Tensor, Tensor]:
    """The mean and the scale of features (frames, D). `floor` is a share of the mean deviation."""
    deviation, mean = torch.std_mean(features, 0, correction=0)
    # A channel that hardly varied in training must not be blown up when it does vary later.
    return mean, 1 / deviation.clamp(min=floor * deviation.mean().clamp(min=1e-5))


@torch.no_grad()
def new_model(settings: Settings, features: Tensor, floor: float, seed: int) -> TemporalModel:
    """A model that starts as a linear one per frame, whose later stages pass their input on.

    From PyTorch's default weights, the first many epochs go to finding that.
    """
    torch.manual_seed(seed)
    model = TemporalModel(settings)
    model.feature_mean, model.feature_scale = standardisation(features, floor)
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


class TemporalTask:
    """`model` takes (batch, T, D) to (stages, batch, T, phases)."""

    def __init__(
        self,
        model: nn.Module,
        training: Sequence[Example],
        validation: Sequence[Example],
        plan: Plan,
        group: ProcessGroup,
    ) -> None:
        self.model = model.to(group.device)
        self.items = len(training)
        self.batch = plan.batch
        self.fast, self.scan = with_fast_kernels(model, group.device)
        self._training = training
        self._validation = validation
        self._plan = plan
        self._group = group
        self._replayer = Replayer(training, plan)
        self._views = 1 + len(training[0].varied)
        # Shorter cases are padded at the end, which only a causal model does not see.
        self._can_pad = not isinstance(model, TemporalModel) or model.settings.causal

    def losses(self, items: list[int], rng: np.random.Generator) -> Iterator[Tensor]:
        replays = [self._replayer.replay(self._training[item], rng) for item in items]
        for part in self._parts(replays):
            # By cases and not by frames, so that a slowed replay does not outweigh the others.
            yield self._loss(part, rng) * (len(part) / len(replays))

    def _parts(self, replays: list[Replay]) -> Iterator[list[Replay]]:
        """Those that go through the model at once: with little padding, and in bounded memory."""
        if self._fit_together(replays):
            yield replays
            return
        part: list[Replay] = []
        for replay in sorted(replays, key=len):
            if not self._fit_together([*part, replay]):
                yield part
                part = []
            part.append(replay)
        yield part

    def _fit_together(self, replays: list[Replay]) -> bool:
        lengths = [len(replay) for replay in replays]
        padded = len(lengths) * max(lengths)
        allowed = min(_MOST_PADDED * sum(lengths), LONGEST_REPLAY)
        return len(lengths) == 1 or (self._can_pad and padded <= allowed)

    def _loss(self, replays: list[Replay], rng: np.random.Generator) -> Tensor:
        labels = self._padded([replay.labels for replay in replays], UNLABELLED)
        views = [rng.integers(self._views, size=len(replay.pieces)) for replay in replays]
        x = self._read(replays, views)
        if self._views == 1 or not self._plan.agreement:
            return multi_stage_loss(self._run(self._disturbed(x)), labels, self._plan.smoothing)
        others = [(own + rng.integers(1, self._views, len(own))) % self._views for own in views]
        difference = self._read(replays, others).sub_(x)
        x = self._disturbed(x)
        logits = self._run(torch.cat([x, x.add(difference, alpha=_EXAGGERATION)]))
        # The first layer should not pass the difference on at all.
        weight = self.model.get_parameter("stages.0.in_proj.weight")
        passed_on = F.linear(difference, weight * self.model.get_buffer("feature_scale"))
        first, second = logits.chunk(2, 1)
        unsteadiness = _FIRST_LAYER_WEIGHT * passed_on.square().mean()
        unsteadiness += disagreement(first, second, labels)
        loss = multi_stage_loss(logits, labels.repeat(2, 1), self._plan.smoothing)
        return loss + self._plan.agreement * unsteadiness

    def _read(self, replays: list[Replay], views: list[np.ndarray]) -> Tensor:
        return self._padded([r.read(own) for r, own in zip(replays, views, strict=True)], 0)

    def _padded(self, arrays: list[np.ndarray], padding: int) -> Tensor:
        tensors = [torch.from_numpy(array) for array in arrays]
        return nn.utils.rnn.pad_sequence(tensors, True, padding).to(self._group.device)

    def _disturbed(self, x: Tensor) -> Tensor:
        """With noise on each frame, and an offset for the whole case, as another camera gives."""
        scale = self.model.get_buffer("feature_scale")
        if self._plan.noise:
            x += torch.randn_like(x).mul_(self._plan.noise).div_(scale)
        if self._plan.offset:
            x += self._plan.offset * torch.randn_like(x[:, :1]) / scale
        return x

    def _run(self, features: Tensor) -> Tensor:
        with self._group.mixed_precision():
            logits: Tensor = self.fast(features)
        return logits

    @torch.no_grad()
    def logits(self, example: Example) -> Tensor:
        """The last stage's (T, phases). In FP32, as the exported model runs."""
        features = torch.tensor(example.read(), device=self._group.device)
        logits: Tensor = self.fast(features[None])[-1, 0].cpu()
        return logits

    def probabilities(self, example: Example) -> Floats:
        return self.logits(example).softmax(-1).numpy()

    def validate(self) -> float:
        def score(example: Example) -> float:
            return accuracy(self.logits(example).argmax(-1).numpy(), example.labels)

        scores = self._group.share(score, self._validation)
        return float(np.mean(scores)) if scores else 0.0
