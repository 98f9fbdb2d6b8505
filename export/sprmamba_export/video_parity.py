"""Comparing back ends with PyTorch on a user's own video."""

import logging
from pathlib import Path

import numpy as np
from safetensors.torch import load_file

from sprmamba.checkpoint import Checkpoint, load_weights
from sprmamba.model import Settings, TemporalModel
from sprmamba_export.parity import Suite
from sprmamba_export.reference import TorchEncoder, reference_probabilities
from sprmamba_runtime.arrays import Floats
from sprmamba_runtime.backends.protocols import Encoder, Pipeline
from sprmamba_runtime.bundle import WEIGHTS, Bundle
from sprmamba_runtime.console import progress
from sprmamba_runtime.self_test import (
    Check,
    check_end_to_end,
    check_features,
    check_temporal,
    stepped,
)
from sprmamba_runtime.video import Video

_log = logging.getLogger(__name__)


def video_suite(bundle: Bundle, path: Path, checkpoint_path: Path | None) -> Suite:
    """The bundle holds the temporal model's PyTorch weights; the backbone's need the checkpoint."""
    bundle.require_backbone()
    model = TemporalModel(Settings(**bundle.settings)).eval()
    load_weights(model, load_file(bundle.folder / WEIGHTS), bundle.folder)

    def encode(encoder: Encoder, batch: int) -> Floats:
        batches = Video(path).batches(bundle.card.recipe, batch)
        return np.concatenate(
            [encoder.encode(f) for _, f in progress(batches, None, path.name, " batches")]
        )

    expected = None
    if checkpoint_path is None:
        _log.info("On the video, the backbone is compared with PyTorch only given --checkpoint.")
    else:
        expected = encode(TorchEncoder(Checkpoint.load(checkpoint_path).backbone_of(bundle)), 1)

    def suite(bundle: Bundle, pipeline: Pipeline) -> list[Check]:
        features = encode(pipeline, pipeline.batch)
        found = stepped(pipeline, features)
        checks = [
            check_temporal("video: temporal", found, reference_probabilities(model, features))
        ]
        if expected is not None:
            checks.append(check_features("video: backbone", bundle, features, expected))
            reference = reference_probabilities(model, expected)
            checks += check_end_to_end("video: end to end", bundle, found, reference)
        return checks

    return suite
