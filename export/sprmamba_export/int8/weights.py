"""Choosing each weight's integer so that the layer's output changes least.

A convolution's inputs are correlated, so the error of rounding one weight can be made up for by
those that are not rounded yet. This is the method of GPTQ (Frantar et al., arXiv 2210.17323).
"""

import copy
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from sprmamba_export.int8.network import Block, Layer, Values, output_of, run_block

# An x86 processor without VNNI adds two products in 16 bits, and 2 * 255 * 64 just fits.
LARGEST_WEIGHT = 64
_PATCHES = 8000  # from which a layer's correlations are estimated
_DAMPING = 0.02  # of the mean variance, since there may be fewer patches than weights
_GROUP = 128  # inputs whose corrections are passed on in one product


class RoundedWeights(NamedTuple):
    layers: Block
    steps: Values  # of each convolution's output channels, by its output


def round_weights(blocks: list[Block], x: Tensor) -> list[RoundedWeights]:
    rounded = []
    for block in blocks:
        exact = run_block(block, x)
        layers = [copy.copy(layer) for layer in block]
        convolutions = (layer for layer in layers if layer.kind == "Conv")
        steps = {conv.output: _round_layer(conv, exact[conv.inputs[0]]) for conv in convolutions}
        rounded.append(RoundedWeights(layers, steps))
        x = output_of(exact)
    return rounded


def _round_layer(conv: Layer, x: Tensor) -> Tensor:
    """Round in place, and return the step of each output channel. The bias takes the mean error."""
    # The floor keeps the bias within 32 bits, in a channel whose weights have all but vanished.
    finest_input_step = float(x.abs().max()) / 4096 + 1e-12
    floor = (conv.bias.abs() / finest_input_step / 2**30).clamp(min=1e-12)
    steps = torch.maximum(conv.weight.abs().amax((1, 2, 3)) / LARGEST_WEIGHT, floor)
    integers = _nearest_in_effect(conv.weight.flatten(1) / steps[:, None], _covariance(conv, x))
    rounded = (integers * steps[:, None]).reshape(conv.weight.shape)
    missed = F.conv2d(x.mean(0, keepdim=True), conv.weight - rounded, **conv.geometry)
    conv.weight = rounded
    conv.bias = conv.bias + missed.mean((0, 2, 3))
    return steps


def _covariance(conv: Layer, x: Tensor) -> Tensor:
    """Of the values under the kernel, (inputs, inputs)."""
    samples = []
    for number, picture in enumerate(x[:, None]):
        patches = F.unfold(picture, conv.weight.shape[2:], **conv.geometry)[0].T
        every = len(x) * len(patches) // _PATCHES | 1  # odd, so that the columns vary
        samples.append(patches[number % every :: every].clone())
    patches = torch.cat(samples)
    patches -= patches.mean(0)
    return patches.T @ patches


def _nearest_in_effect(weights: Tensor, covariance: Tensor) -> Tensor:
    """Integers for `weights` (outputs, inputs), chosen an input at a time from the loudest."""
    order = covariance.diag().argsort()  # the factor below comes out in the reverse order
    covariance = covariance[order][:, order]
    covariance.diagonal().add_(_DAMPING * covariance.diag().mean() + 1e-12)
    factor = torch.linalg.cholesky(covariance).flip(0, 1)
    carried = factor / factor.diag()  # [i, j]: the share of input i's error that input j takes
    order = order.flip(0)
    exact = weights[:, order].T.contiguous()
    integers = torch.empty_like(exact)
    errors = torch.empty_like(exact)
    for first in range(0, len(exact), _GROUP):
        group = slice(first, first + _GROUP)
        wanted = exact[group] + carried[:first, group].T @ errors[:first]
        for i, row in enumerate(wanted, first):
            corrected = row + carried[first:i, i] @ errors[first:i]
            integers[i] = corrected.round().clamp(-LARGEST_WEIGHT, LARGEST_WEIGHT)
            errors[i] = exact[i] - integers[i]
    return integers.T[:, order.argsort()]
