"""Comparing back ends with PyTorch, and live with offline, on a user's own video."""

import logging
from pathlib import Path

import numpy as np

from sprmamba.checkpoint import Checkpoint
from sprmamba_export.reference import TorchEncoder, reference_probabilities, temporal_model_of
from sprmamba_runtime._util.arrays import Floats
from sprmamba_runtime._util.progress import progress
from sprmamba_runtime.backends.pipeline import Encoder, Pipeline
from sprmamba_runtime.backends.self_test import (
    Check,
    check_end_to_end,
    check_features,
    check_temporal,
    offline,
    stepped,
)
from sprmamba_runtime.bundle import Bundle
from sprmamba_runtime.video.reader import Video

_log = logging.getLogger(__name__)


class VideoSuite:
    """The bundle holds the temporal model's PyTorch weights; the backbone's need the checkpoint."""

    def __init__(
        self, bundle: Bundle, path: Path, checkpoint_path: Path | None, context: int
    ) -> None:
        bundle.require_backbone()
        bundle.check_context(context)
        self._path = path
        self._recipe = bundle.card.recipe
        self._context = context
        self._model = temporal_model_of(bundle)
        self._expected = None
        if checkpoint_path is None:
            _log.info(
                "On the video, the backbone is compared with PyTorch only given --checkpoint."
            )
        else:
            backbone = Checkpoint.load(checkpoint_path).backbone_of(bundle)
            self._expected = self._encode(TorchEncoder(backbone), 1)
        # Measured once, on the first and so the fastest back end.
        self.live_agreement = ""
        if bundle.causal:
            self.live_agreement = "This model is causal: live and offline are the same."

    def __call__(self, bundle: Bundle, pipeline: Pipeline) -> list[Check]:
        features = self._encode(pipeline, pipeline.batch)
        bundle.check_length(len(features), self._path)
        found = offline(pipeline, features)
        checks = [
            check_temporal("video: temporal", found, reference_probabilities(self._model, features))
        ]
        if self._expected is not None:
            checks.append(check_features("video: backbone", bundle, features, self._expected))
            reference = reference_probabilities(self._model, self._expected)
            checks += check_end_to_end("video: end to end", bundle, found, reference)
        if not self.live_agreement:
            live = stepped(
                pipeline, progress(features, len(features), "Live", " samples"), self._context
            )
            self.live_agreement = (
                f"Live, with a context of {self._context}, gives the same phase as offline in "
                f"{np.mean(live.argmax(1) == found.argmax(1)):.1%} of {len(found)} seconds."
            )
        return checks

    def _encode(self, encoder: Encoder, batch: int) -> Floats:
        batches = progress(
            Video(self._path, None, self._recipe).batches(batch), None, self._path.name, " batches"
        )
        return np.concatenate([encoder.encode(frames) for _, frames in batches])
