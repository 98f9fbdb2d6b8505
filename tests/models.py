"""Small models with spread weights. Run as a module, it builds the test bundle in a folder."""

import sys
from dataclasses import fields, replace
from pathlib import Path

import torch

from sprmamba.checkpoint import Checkpoint, new_backbone
from sprmamba.model import Settings, TemporalModel, spread_weights
from sprmamba_plugins.layout import StepSizes
from sprmamba_runtime.card import ModelCard
from sprmamba_runtime.recipe import Recipe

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
)
LABELS = ("start", "=1+1", 'a, "b"', "Präparation", "end")


def spread_model(settings=SMALL, seed=0, **changes):
    model = spread_weights(TemporalModel(replace(settings, **changes)), seed).eval()
    generator = torch.Generator().manual_seed(seed)
    model.feature_mean.normal_(0, 0.1, generator=generator)
    model.feature_scale.uniform_(0.5, 2, generator=generator)
    return model


def kernel_inputs(model):
    sizes = StepSizes(**{f.name: getattr(model.settings, f.name) for f in fields(StepSizes)})
    return sizes, {name: tensor.numpy() for name, tensor in model.state_dict().items()}


def small_checkpoint():
    torch.manual_seed(0)
    recipe = Recipe(resize=72, size=64)
    backbone = new_backbone("test_resnet", recipe)
    for name, buffer in backbone.net.named_buffers():  # so that folding the norms matters
        if name.endswith("running_var"):
            buffer.uniform_(0.3, 1)
        elif name.endswith("running_mean"):
            buffer.normal_(0, 0.1)
    model = spread_model(feature_size=backbone.feature_size)
    return Checkpoint(ModelCard(LABELS, recipe, "untrained"), model, backbone)


if __name__ == "__main__":
    from sprmamba_export.build import build_bundle

    build_bundle(small_checkpoint(), Path(sys.argv[1]))
