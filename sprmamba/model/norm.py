"""Instance norm over time: of the whole video, or of the case so far."""

import torch
from torch import Tensor, nn


def instance_norm(x: Tensor, causal: bool, epsilon: float) -> Tensor:
    """Normalise each channel of x (batch, T, C).

    Causal statistics cover the frames up to this one and a pseudo-frame of mean 0, variance 1.
    """
    if not causal:
        variance, mean = torch.var_mean(x, 1, correction=0, keepdim=True)
        return (x - mean) * torch.rsqrt(variance + epsilon)
    wide = x.double()  # the difference of two long sums needs more than float32
    count = torch.arange(2, x.shape[1] + 2, dtype=wide.dtype, device=x.device)[:, None]
    mean = wide.cumsum(1) / count
    variance = (1 + wide.square().cumsum(1)) / count - mean.square()
    return ((wide - mean) * torch.rsqrt(variance + epsilon)).to(x.dtype)


class InstanceNorm(nn.Module):
    """`instance_norm` as a module, so that training can put a faster one in its place."""

    def __init__(self, causal: bool, epsilon: float) -> None:
        super().__init__()
        self.causal, self.epsilon = causal, epsilon

    def forward(self, x: Tensor) -> Tensor:
        return instance_norm(x, self.causal, self.epsilon)


def instance_norm_step(
    x: Tensor, moments: Tensor, count: Tensor, epsilon: float
) -> tuple[Tensor, Tensor]:
    """Normalise one frame x (1, C), the last of `count` with the pseudo-frame.

    moments (1, 4C) holds Welford's mean and sum of squares, each with the remainder that float32
    rounded away. Without the remainders the mean stops moving after about an hour.
    """
    mean, mean_rest, squares, squares_rest = moments.chunk(4, -1)
    delta = x - mean - mean_rest
    shift = delta / count
    centred = delta - shift
    mean, mean_rest = _accumulate(mean, mean_rest, shift)
    squares, squares_rest = _accumulate(squares, squares_rest, delta * centred)
    normed = centred / torch.sqrt((1 + squares) / count + epsilon)
    return normed, torch.cat([mean, mean_rest, squares, squares_rest], -1)


def _accumulate(total: Tensor, rest: Tensor, term: Tensor) -> tuple[Tensor, Tensor]:
    term = term + rest
    new_total = total + term
    return new_total, term - (new_total - total)
