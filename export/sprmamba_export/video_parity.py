"""Comparing back ends with PyTorch on a user's own video."""

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np
from safetensors.torch import load_file

from sprmamba.checkpoint import Checkpoint, load_weights
from sprmamba.model import Settings, TemporalModel
from sprmamba_export.reference import TorchEncoder, reference_probabilities
from sprmamba_runtime.arrays import Floats
from sprmamba_runtime.backends.protocols import Encoder
from sprmamba_runtime.bundle import WEIGHTS, Bundle
from sprmamba_runtime.console import progress
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.recognizer import Recognizer, encode_video
from sprmamba_runtime.self_test import Check, check_features, check_probabilities
from sprmamba_runtime.video import Video

_log = logging.getLogger(__name__)


def video_checks(
    bundle: Bundle, path: Path, checkpoint_path: Path | None
) -> Callable[[Recognizer], list[Check]]:
    """The bundle holds the temporal model's PyTorch weights; the backbone's need the checkpoint."""
    model = TemporalModel(Settings(**bundle.settings)).eval()
    load_weights(model, load_file(bundle.folder / WEIGHTS), bundle.folder)

    def encode(encoder: Encoder) -> Floats:
        video = Video(path)
        samples = encode_video(video, bundle.card.recipe, encoder)
        return np.stack(
            [f for _, f in progress(samples, video.expected_samples, path.name, " samples")]
        )

    expected = None
    if checkpoint_path is None:
        _log.info("On the video, the backbone is compared with PyTorch only given --checkpoint.")
    else:
        checkpoint = Checkpoint.load(checkpoint_path)
        if checkpoint.weights_sha256() != bundle.provenance["weights_sha256"]:
            raise SprmError(f"{bundle.folder} was not built from {checkpoint_path}")
        expected = encode(TorchEncoder(checkpoint.backbone)) if checkpoint.backbone else None

    def checks(recognizer: Recognizer) -> list[Check]:
        features = encode(recognizer.encoder)
        if expected is None:
            reference = reference_probabilities(model, features)
            return [check_probabilities("video: temporal", recognizer, features, reference)]
        reference = reference_probabilities(model, expected)
        return [
            check_features("video: backbone", features, expected),
            check_probabilities("video: end to end", recognizer, features, reference),
        ]

    return checks
