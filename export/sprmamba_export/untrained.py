"""A full-size model that has learned nothing, for sizing hardware."""

from pathlib import Path

from sprmamba.checkpoint import Checkpoint
from sprmamba.model import Settings, TemporalModel, randomise_weights
from sprmamba.pretrained import load_backbone
from sprmamba_runtime.bundle.card import ModelCard
from sprmamba_runtime.video.recipe import Recipe


def untrained_checkpoint(backbone_source: str | None, seed: int) -> Checkpoint:
    backbone, recipe = load_backbone(backbone_source) if backbone_source else (None, Recipe())
    settings = Settings(feature_size=backbone.feature_size) if backbone else Settings()
    # The labels carry the warning into every file that holds them.
    labels = tuple(f"untrained{i}" for i in range(settings.phases))
    card = ModelCard(labels, recipe, "untrained", backbone_source and Path(backbone_source).name)
    return Checkpoint(card, randomise_weights(TemporalModel(settings), seed), backbone)
