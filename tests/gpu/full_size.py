"""The full-size model with random weights, so that nothing is downloaded."""

import os
from functools import cache
from pathlib import Path

from sprmamba.model import Settings
from sprmamba_export.build import build_bundle
from sprmamba_runtime.video.recipe import Recipe
from tests.models import random_checkpoint


@cache
def full_checkpoint():
    return random_checkpoint("resnet50", Recipe(), Settings())


def full_bundle(precision, scratch):
    """The steps of `.ci/gpu` share it, in $SPRM_GPU_BUNDLES."""
    folder = Path(os.environ.get("SPRM_GPU_BUNDLES", scratch), f"model_{precision}")
    if not folder.exists():
        build_bundle(full_checkpoint(), folder, precision=precision, backend="onnx")
    return folder
