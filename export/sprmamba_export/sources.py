"""From `sprm-export build`'s arguments to a checkpoint: one of ours, or a released one."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from sprmamba.checkpoint import Checkpoint
from sprmamba.checkpoint_file import is_safetensors
from sprmamba.importing import import_released
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.labels.mapping import read_mapping
from sprmamba_runtime.video.recipe import PRESETS


def load_checkpoint(
    path: Path,
    backbone: Path | None,
    preset: str | None,
    labels: Path | None,
    window: int | None,
    stride: int | None,
    recipe_changes: dict[str, Any],
) -> Checkpoint:
    names = tuple(read_mapping(labels)) if labels else None
    if is_safetensors(path):
        if (backbone, preset, window, stride) != (None,) * 4:
            raise SprmError(
                f"{path} carries its own backbone, recipe and settings; --backbone, --preprocess, "
                "--window and --stride are for released checkpoints"
            )
        checkpoint = Checkpoint.load(path)
    else:
        if preset and not backbone:
            raise SprmError("--preprocess needs --backbone, the ResNet-50 that made the features")
        recipe = PRESETS[preset] if preset else None
        checkpoint = import_released(
            path, backbone_path=backbone, recipe=recipe, window=window, stride=stride
        )
    card = checkpoint.card
    card = replace(card, labels=names or card.labels, recipe=replace(card.recipe, **recipe_changes))
    if checkpoint.backbone:
        checkpoint.backbone.set_normalisation(card.recipe.mean, card.recipe.std)
    return replace(checkpoint, card=card)
