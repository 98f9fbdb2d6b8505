"""The processes that train together: one, or those that torchrun started."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn

from sprmamba_runtime.errors import SprmError

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class ProcessGroup:
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Only the leader prints, and writes the run's files."""
        return self.rank == 0

    def share(self, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Each process does part of the work, and all get every result, or the first error."""
        if self.size == 1:
            return [work(item) for item in items]
        own: list[R] | SprmError
        try:
            own = [work(item) for item in items[self.rank :: self.size]]
        except SprmError as error:
            own = error
        parts: list[Any] = [None] * self.size
        distributed.all_gather_object(parts, own)
        for part in parts:
            if isinstance(part, SprmError):
                raise part
        return [parts[i % self.size][i // self.size] for i in range(len(items))]

    def by_leader(self, work: Callable[[], R]) -> R:
        return self.share(lambda _: work(), [0])[0]

    def average_gradients(self, weights: Sequence[Tensor]) -> None:
        """Once a step, since each process may have made its own in another number of parts."""
        if self.size == 1:
            return
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        joined = torch.cat([gradient.flatten() for gradient in gradients]) / self.size
        distributed.all_reduce(joined)
        means = torch.split(joined, [gradient.numel() for gradient in gradients])
        for gradient, mean in zip(gradients, means, strict=True):
            gradient.copy_(mean.view(gradient.shape))

    def copy_leaders_buffers(self, module: nn.Module) -> None:
        if self.size > 1:
            for buffer in module.buffers():
                distributed.broadcast(buffer, 0)

    @property
    def has_bfloat16(self) -> bool:
        """Whether the device has instructions for it."""
        if self.device.type == "cuda":
            return bool(torch.cuda.is_bf16_supported(False))
        return bool(torch.cpu._is_avx512_bf16_supported())

    def mixed_precision(self) -> torch.autocast:
        """BF16 on a GPU that has it. It has FP32's range, so the loss needs no scaling."""
        gpu = self.device.type == "cuda" and self.has_bfloat16
        return torch.autocast(self.device.type, torch.bfloat16, enabled=gpu)


@contextmanager
def join_group(device: str) -> Iterator[ProcessGroup]:
    """`device` is auto, cpu or cuda."""
    if device == "cuda" and not torch.cuda.is_available():
        raise SprmError("PyTorch finds no CUDA GPU; check the driver, or pass --device cpu")
    own = torch.device("cpu")
    if device != "cpu" and torch.cuda.is_available():
        own = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(own)
        torch.backends.cudnn.deterministic = True
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield ProcessGroup(own)
        return
    # One process may decode videos for hours longer than another.
    backend = "gloo" if own.type == "cpu" else "nccl"
    distributed.init_process_group(backend, timeout=timedelta(days=1))
    try:
        yield ProcessGroup(own, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
