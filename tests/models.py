"""Small models with random weights. Run as a module, it builds the test bundle in a folder."""

import sys
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch

from sprmamba.checkpoint import Checkpoint, new_backbone
from sprmamba.model import Settings, TemporalModel, randomise_weights, selective_scan
from sprmamba_export.step_graph import state_inputs
from sprmamba_plugins.layout import StepSizes, pack_weights
from sprmamba_plugins.state_moves import StateMoves
from sprmamba_runtime.bundle.card import ModelCard
from sprmamba_runtime.video.recipe import Recipe

# No size is a multiple of a vector, and every ring wraps several times within 200 frames.
SMALL = Settings(
    phases=5,
    feature_size=21,
    first_width=20,
    width=12,
    stages=3,
    blocks=3,
    window=5,
    stride=3,
    history=18,
    expand=2,
    mlp_ratio=3,
    state_size=5,
    conv_width=3,
    norm_epsilon=1e-3,
)
AS_WRITTEN = replace(SMALL, causal=False, stages=2, blocks=2)
RELEASED = replace(
    AS_WRITTEN, architecture="released", first_width=24, width=8, heads=2, stages=3, blocks=1
)
LABELS = ("start", "=1+1", 'a, "b"', "Präparation", "end")


def random_model(settings=SMALL, seed=0, **changes):
    model = randomise_weights(TemporalModel(replace(settings, **changes)), seed).eval()
    generator = torch.Generator().manual_seed(seed)
    model.feature_mean.normal_(0, 0.1, generator=generator)
    model.feature_scale.uniform_(0.5, 2, generator=generator)
    return model


def kernel_inputs(model, **changes):
    sizes = replace(StepSizes.of(asdict(model.settings)), **changes)
    weights = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    return sizes, pack_weights(sizes, weights, model.settings.norm_epsilon)


# batch, length, channels, states, heads, decays
SCAN_SHAPES = [
    (1, 1, 64, 16, 64, 16),
    (3, 50, 21, 5, 21, 5),
    (2, 9, 3, 64, 1, 64),
    (2, 40, 36, 64, 9, 1),
]


def scan_case(batch, length, channels, states, heads, decays, dtype=torch.float32):
    """The scan's seven inputs, and PyTorch's y and final state for them."""
    torch.manual_seed(0)
    x, dt = (
        torch.randn(batch, length, channels).to(dtype),
        torch.rand(batch, length, heads).to(dtype),
    )
    B, C = torch.randn(2, batch, length, states).to(dtype)
    A, D, h = (
        -3 * torch.rand(heads, decays),
        torch.randn(channels),
        torch.randn(batch, channels, states),
    )
    inputs = [x, dt, A, B, C, D, h]
    return inputs, *selective_scan(*(tensor.double() for tensor in inputs))


def state_moves(frame):
    """The small model's plan, with a random state at that frame and random tensors."""
    model, rng = random_model(), np.random.default_rng(frame)
    shapes = {name: part.shape for name, part in state_inputs(model.new_state().read()).items()}
    moves = StateMoves(kernel_inputs(model)[0], shapes)
    state, tensors = (rng.random(n, np.float32) for n in (moves.state_floats, moves.tensor_floats))
    state.view(np.int32)[0] = frame
    return moves, state, tensors


def small_checkpoint(settings=SMALL):
    return random_checkpoint("test_resnet", Recipe(resize=72, size=64), settings)


def random_checkpoint(architecture, recipe, settings):
    """It needs no download."""
    torch.manual_seed(0)
    backbone = new_backbone(architecture, recipe)
    for name, weight in backbone.net.named_parameters():  # timm starts with its branches off
        if "bn" in name and name.endswith("weight"):
            weight.data.uniform_(0.3, 0.6)
    for name, buffer in backbone.net.named_buffers():  # so that folding the norms matters
        if name.endswith("running_var"):
            buffer.uniform_(0.3, 1)
        elif name.endswith("running_mean"):
            buffer.normal_(0, 0.1)
    model = random_model(settings, feature_size=backbone.feature_size)
    labels = (*LABELS, *map(str, range(settings.phases)))[: settings.phases]
    return Checkpoint(ModelCard(labels, recipe, "untrained"), model, backbone)


if __name__ == "__main__":
    from sprmamba_export.build import build_bundle

    build_bundle(small_checkpoint(), Path(sys.argv[1]))
