"""The loop of both training stages: AdamW, a warm-up and a cosine decay, keeping the best epoch."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from sprmamba.training.plan import Plan
from sprmamba.training.process_group import ProcessGroup
from sprmamba_runtime._util.progress import progress
from sprmamba_runtime.errors import SprmError

_AVERAGED_SHARE = 0.2  # the running mean of the weights spans about this much of the steps so far


class Task(Protocol):
    model: nn.Module  # it owns the weights
    fast: nn.Module  # the same function of the same weights, which is what runs
    items: int  # in an epoch
    batch: int  # items in a step, over all processes

    def losses(self, items: list[int], rng: np.random.Generator) -> Iterator[Tensor]:
        """Parts that add up to the mean loss of the items."""

    def validate(self) -> float:
        """The mean accuracy of the validation cases, in percent."""


@dataclass(frozen=True)
class Schedule:
    epochs: int = 200
    learning_rate: float = 5e-4
    weight_decay: float = 1e-5
    seed: int = 0
    average: bool = False  # whether what is validated and kept is a running mean of the weights

    @classmethod
    def of(cls, plan: Plan, seed: int) -> "Schedule":
        """The temporal model's."""
        return cls(plan.epochs, plan.learning_rate, plan.weight_decay, seed, plan.average)

    def rate(self, step: int, steps: int) -> float:
        warm_up = max(1, steps // 5)
        decay = (1 + math.cos(math.pi * max(0, step - warm_up) / max(1, steps - warm_up))) / 2
        return self.learning_rate * min(1, (step + 1) / warm_up) * decay


class Epoch(NamedTuple):
    number: int  # from 1
    loss: float
    accuracy: float
    learning_rate: float


@dataclass
class Trainer:
    """Each epoch draws its randomness from the seed alone, so `tensors` and `history` resume it."""

    task: Task
    schedule: Schedule
    group: ProcessGroup = field(default_factory=ProcessGroup)
    history: list[Epoch] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._weights = list(self.task.model.parameters())
        decay = self.schedule.weight_decay
        self._optimiser = torch.optim.AdamW(self._weights, weight_decay=decay, fused=True)
        self.best_weights: dict[str, Tensor] = {}
        self._means = [w.detach().clone() for w in self._weights] if self.schedule.average else []

    @property
    def best(self) -> Epoch:
        """Of equals, the latest.

        With averaging, the first half of the epochs does not count once it is over: its answers
        still flicker, which accuracy does not show.
        """
        settled = self.history[self.schedule.epochs // 2 :] if self.schedule.average else []
        return max(reversed(settled or self.history), key=lambda epoch: epoch.accuracy)

    def epochs(self) -> Iterator[Epoch]:
        """Train what is left. At the end, the model has the best epoch's weights."""
        torch.set_flush_denormal(True)  # fading gradients would slow the scan fivefold
        try:
            for done in range(len(self.history), self.schedule.epochs):
                loss, rate = self._train(done)
                self.group.copy_leaders_buffers(self.task.model)
                self.task.fast.eval()
                self._swap_with_means()
                with torch.no_grad():
                    self.history.append(Epoch(done + 1, loss, self.task.validate(), rate))
                if self.best.number == done + 1:
                    own = self.task.model.state_dict()
                    self.best_weights = {name: t.to("cpu", copy=True) for name, t in own.items()}
                self._swap_with_means()
                yield self.history[-1]
        finally:
            torch.set_flush_denormal(False)
        self.task.model.load_state_dict(self.best_weights)
        self.task.model.eval()
        self.task.fast.eval()

    @torch.no_grad()
    def _swap_with_means(self) -> None:
        for mean, weight in zip(self._means, self._weights, strict=False):
            held = weight.clone()
            weight.copy_(mean)
            mean.copy_(held)

    def _train(self, done: int) -> tuple[float, float]:
        task, group, seed = self.task, self.group, self.schedule.seed
        each = math.ceil(min(task.batch, task.items) / group.size)
        steps = math.ceil(task.items / (each * group.size))
        order = np.random.default_rng([seed, done]).permutation(task.items)
        batches = np.resize(order, (steps, group.size, each))[:, group.rank].tolist()
        rng = np.random.default_rng([seed, done, 1 + group.rank])
        torch.manual_seed(int(rng.integers(2**62)))
        task.fast.train()
        total, title = torch.zeros((), device=group.device), f"Epoch {done + 1}"
        shown = progress(batches, steps, title, " steps") if group.leads and steps > 2 else batches
        for step, items in enumerate(shown, done * steps):
            rate = self.schedule.rate(step, steps * self.schedule.epochs)
            self._optimiser.param_groups[0]["lr"] = rate
            self._optimiser.zero_grad()
            for loss in task.losses(items, rng):
                loss.backward()  # type: ignore[no-untyped-call]
                total += loss.detach()
            group.average_gradients(self._weights)
            nn.utils.clip_grad_norm_(self._weights, 1.0, foreach=True)
            self._optimiser.step()
            for mean, weight in zip(self._means, self._weights, strict=False):
                mean.lerp_(weight.detach(), min(1, 1 / (_AVERAGED_SHARE * (step + 1))))
        mean_loss = float(np.mean(group.share(lambda _: total.item() / steps, range(group.size))))
        if not math.isfinite(mean_loss):
            raise SprmError(
                f"the loss became {mean_loss} in epoch {done + 1}; lower the learning rate"
            )
        return mean_loss, rate

    def tensors(self) -> dict[str, Tensor]:
        parts = {"weights": self.task.model.state_dict(), "best": self.best_weights}
        parts["means"] = {str(i): mean for i, mean in enumerate(self._means)}
        parts |= {str(i): state for i, state in self._optimiser.state_dict()["state"].items()}
        return {f"{part}/{name}": t for part, own in parts.items() for name, t in own.items()}

    def resume(self, tensors: dict[str, Tensor], history: list[Epoch]) -> None:
        parts: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            part, _, name = key.partition("/")
            parts.setdefault(part, {})[name] = tensor
        self.task.model.load_state_dict(parts.pop("weights"))
        self.best_weights, self.history = parts.pop("best"), history
        for i, mean in parts.pop("means", {}).items():
            self._means[int(i)].copy_(mean)
        state = {
            # The fused optimiser needs its moments laid out in memory as their weights are.
            int(i): {
                name: torch.empty_like(self._weights[int(i)]).copy_(t) if t.ndim else t
                for name, t in own.items()
            }
            for i, own in parts.items()
        }
        self._optimiser.load_state_dict({**self._optimiser.state_dict(), "state": state})
