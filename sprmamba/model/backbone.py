"""The frame encoder."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn


class Backbone(nn.Module):
    """A timm network without its classifier: uint8 RGB (N, size, size, 3) to features (N, D).

    With a `grid`, the network's own pooled features are followed by the mean of each of
    grid x grid cells of its last feature map, row by row.
    """

    mean: Tensor
    scale: Tensor

    def __init__(
        self,
        architecture: str,
        mean: Sequence[float],
        std: Sequence[float],
        size: int = 224,
        grid: int = 0,
    ) -> None:
        import timm  # it takes seconds, which a refusal or a model of features need not wait for

        super().__init__()
        if architecture not in timm.list_models():
            raise ValueError(f"timm {timm.__version__} has no architecture {architecture!r}")
        self.architecture = architecture
        self.grid = grid
        stated = timm.get_pretrained_cfg(architecture)
        sized: dict[str, Any] = {"img_size": size} if stated and stated.fixed_input_size else {}
        self.net: Any = timm.create_model(architecture, num_classes=0, **sized)
        self.set_normalisation(mean, std)

    def set_normalisation(self, mean: Sequence[float], std: Sequence[float]) -> None:
        """Of RGB values from 0 to 1."""
        for name, values in (
            ("mean", 255 * torch.tensor(mean)),
            ("scale", 1 / (255 * torch.tensor(std))),
        ):
            self.register_buffer(name, values[:, None, None], persistent=False)

    def channels_last_on(self, device: torch.device) -> "Backbone":
        """Move the weights, in the order that suits the convolutions."""
        self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return self

    @property
    def feature_size(self) -> int:
        return int(self.net.head_hidden_size + self.grid**2 * self.net.num_features)

    def pixels(self, frames: Tensor) -> Tensor:
        # The cast comes first: TensorRT cannot transpose uint8.
        pixels = (frames.float().permute(0, 3, 1, 2) - self.mean) * self.scale
        # Channels-last order is faster in PyTorch, but exports the pooling as a Gather.
        return pixels.contiguous() if torch.compiler.is_exporting() else pixels

    def forward(self, frames: Tensor) -> Tensor:
        pixels = self.pixels(frames).to(next(self.net.parameters()).dtype)
        if not self.grid:
            features: Tensor = self.net(pixels)
            return features.float()
        last = self.net.forward_features(pixels)
        pooled = self.net.forward_head(last, pre_logits=True)
        return torch.cat([pooled, *self._cell_means(self._as_map(last))], 1).float()

    def _as_map(self, last: Tensor) -> Tensor:
        """(N, C, H, W), from a transformer's tokens or a map in either order."""
        if last.ndim == 3:
            patches = last[:, getattr(self.net, "num_prefix_tokens", 0) :]
            side = math.isqrt(patches.shape[1])
            return torch.unflatten(patches.mT, 2, (side, side))
        if getattr(self.net, "output_fmt", None) == "NHWC":
            return last.permute(0, 3, 1, 2)
        return last

    def _cell_means(self, feature_map: Tensor) -> list[Tensor]:
        """The cells are those of adaptive pooling, which ONNX lacks."""
        side = feature_map.shape[2]
        spans = [
            slice(i * side // self.grid, math.ceil((i + 1) * side / self.grid))
            for i in range(self.grid)
        ]
        return [
            feature_map[:, :, rows, columns].mean((2, 3)) for rows in spans for columns in spans
        ]
