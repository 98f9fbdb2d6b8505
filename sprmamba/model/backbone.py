"""The frame encoder."""

from collections.abc import Sequence

import timm
import torch
from torch import Tensor, nn


class Backbone(nn.Module):
    """A timm network without its classifier: uint8 RGB (N, H, W, 3) to features (N, D)."""

    mean: Tensor
    scale: Tensor

    def __init__(self, architecture: str, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        if architecture not in timm.list_models():
            raise ValueError(f"timm {timm.__version__} has no architecture {architecture!r}")
        self.architecture = architecture
        self.net = timm.create_model(architecture, num_classes=0)
        self.set_normalisation(mean, std)

    def set_normalisation(self, mean: Sequence[float], std: Sequence[float]) -> None:
        """Of RGB values from 0 to 1."""
        for name, values in (
            ("mean", 255 * torch.tensor(mean)),
            ("scale", 1 / (255 * torch.tensor(std))),
        ):
            self.register_buffer(name, values[:, None, None], persistent=False)

    @property
    def feature_size(self) -> int:
        size = self.net.head_hidden_size
        assert isinstance(size, int)
        return size

    def pixels(self, frames: Tensor) -> Tensor:
        # The cast comes first: TensorRT cannot transpose uint8.
        pixels = (frames.float().permute(0, 3, 1, 2) - self.mean) * self.scale
        # Channels-last order is faster in PyTorch, but exports the pooling as a Gather.
        return pixels.contiguous() if torch.compiler.is_exporting() else pixels

    def forward(self, frames: Tensor) -> Tensor:
        features: Tensor = self.net(self.pixels(frames).to(next(self.net.parameters()).dtype))
        return features.float()
