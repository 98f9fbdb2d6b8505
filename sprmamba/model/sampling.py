"""The paper's two ways to cut a video into short sequences."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F


@dataclass(frozen=True)
class Sampling:
    """Windows of `period` frames or, if `strided`, the `period` subsequences of that stride."""

    period: int
    strided: bool

    def split(self, x: Tensor) -> Tensor:
        """(batch, T, C) to (sequences, length, C), with zeros after the end."""
        padded = F.pad(x, (0, 0, 0, -x.shape[1] % self.period))
        grid = torch.unflatten(padded, 1, (-1, self.period))
        return (grid.transpose(1, 2) if self.strided else grid).flatten(0, 1)

    def join(self, sequences: Tensor, batch: int, frames: int) -> Tensor:
        """Undo `split`."""
        grid = torch.unflatten(sequences, 0, (batch, -1))
        return (grid.transpose(1, 2) if self.strided else grid).flatten(1, 2)[:, :frames]
