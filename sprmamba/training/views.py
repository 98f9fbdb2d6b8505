"""Views: a frame as another recorder, or a backbone of lower precision, might have given it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from sprmamba_runtime._util.arrays import Pixels

_LARGEST_SHIFT = 0.03  # of the picture's side


def varied_picture(square: Pixels, rng: np.random.Generator) -> Pixels:
    """The picture at another size and, each half of the time, compressed, relit and shifted."""
    side = len(square)
    other = round(side * 2 ** rng.uniform(-0.3, 1.3))
    picture = cv2.resize(square, (other, other), interpolation=cv2.INTER_CUBIC)
    if rng.random() < 0.5:
        picture = cv2.convertScaleAbs(picture, alpha=rng.uniform(0.7, 1.2))
    if rng.random() < 0.5:
        picture = jpeg(np.asarray(picture, np.uint8), int(rng.integers(50, 95)))
    picture = cv2.resize(picture, (side, side), interpolation=cv2.INTER_AREA)
    if rng.random() < 0.5:
        shift = rng.uniform(-1, 1, (2, 1)) * _LARGEST_SHIFT * side
        motion = np.hstack([np.eye(2), shift])
        picture = cv2.warpAffine(picture, motion, (side, side), borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(picture, np.uint8)


def jpeg(rgb: Pixels, quality: int) -> Pixels:
    bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
    _, data = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return np.asarray(cv2.imdecode(data, cv2.IMREAD_COLOR_RGB), np.uint8)


@contextmanager
def rounding_like_int8(network: nn.Module) -> Iterator[None]:
    """Meanwhile, each convolution and linear layer rounds its input to eight bits."""
    with ExitStack() as hooks:
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                hooks.enter_context(layer.register_forward_pre_hook(_rounded))
        yield


def _rounded(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    x = inputs[0]
    step = torch.maximum(x.amax(), -x.amin()).clamp(min=1e-6) / 127
    return (x / step).round_().mul_(step)
