"""Comparing a backbone of lower precision with FP32, on the user's frames."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sprmamba.checkpoint import Checkpoint
from sprmamba_export.footage import Stretch, count_frames
from sprmamba_export.reference import reference_probabilities
from sprmamba_runtime._util.arrays import Floats
from sprmamba_runtime._util.progress import progress
from sprmamba_runtime.backends.pipeline import Encoder
from sprmamba_runtime.backends.self_test import (
    LEAST_SIMILARITY,
    NEAR_TIE,
    Check,
    agreement,
    mean_cosine,
)
from sprmamba_runtime.labels.clock import UNLABELLED
from sprmamba_runtime.scoring.metrics import confusion, frame_scores

_GLANCE = 16  # frames on which a hopeless graph is recognised


@dataclass(frozen=True)
class Verdict:
    checks: list[Check]
    remarks: list[str]

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def lowest(self) -> float:
        return min(check.value for check in self.checks)

    def __str__(self) -> str:
        return "; ".join([*map(str, self.checks), *self.remarks])


class Gate:
    def __init__(
        self, checkpoint: Checkpoint, exact: Encoder, stretches: Sequence[Stretch]
    ) -> None:
        self._checkpoint = checkpoint
        self._stretches = stretches
        self._exact = self._encode(exact, "FP32")
        self._probabilities = self._probabilities_of(self._exact)

    def judge(self, encoder: Encoder, title: str) -> Verdict:
        stretch = self._stretches[0]
        exact = self._exact[0]
        rows = slice(stretch.first, None, 1 + len(exact) // _GLANCE)
        glance = mean_cosine(encoder.encode(stretch.frames[rows]), exact[rows])
        if not glance >= 2 * LEAST_SIMILARITY - 1:
            return Verdict([Check("features", len(exact[rows]), "cosine", glance)], [])
        features = self._encode(encoder, title)
        frames = count_frames(self._stretches)
        cosine = mean_cosine(self._counted(features), self._counted(self._exact))
        checks = [Check("features", frames, "cosine", cosine)]
        if self._checkpoint.card.training == "untrained":  # its phases flip on near ties
            return Verdict(checks, [])
        found = self._probabilities_of(features)
        checks.append(
            Check("phases", frames, "agreement", agreement(found, self._probabilities, NEAR_TIE))
        )
        remarks = [f"{agreement(found, self._probabilities):.5f} if near ties count as changes"]
        return Verdict(checks, remarks + self._accuracies(found))

    def _accuracies(self, found: Floats) -> list[str]:
        truth = np.concatenate([stretch.truth[stretch.first :] for stretch in self._stretches])
        labelled = truth != UNLABELLED
        if not labelled.any():
            return []

        def accuracy(probabilities: Floats) -> float:
            counts = confusion(truth[labelled], probabilities.argmax(1)[labelled], found.shape[1])
            return frame_scores(counts)["accuracy"]

        own = accuracy(found)
        exact = accuracy(self._probabilities)
        return [f"accuracy {own:.2f}% against FP32's {exact:.2f}%, on {labelled.sum()} frames"]

    def _encode(self, encoder: Encoder, title: str) -> list[Floats]:
        features = []
        for stretch in self._stretches:
            frames = progress(stretch.frames, None, title, " frames")
            features.append(np.concatenate([encoder.encode(frame[None]) for frame in frames]))
        return features

    def _probabilities_of(self, features: list[Floats]) -> Floats:
        """Each kept frame stays on screen until the next, so that the case keeps its length."""
        model = self._checkpoint.temporal
        parts = [
            reference_probabilities(model, part.repeat(stretch.step, 0))[:: stretch.step]
            for part, stretch in zip(features, self._stretches, strict=True)
        ]
        return self._counted(parts)

    def _counted(self, parts: list[Floats]) -> Floats:
        pairs = zip(parts, self._stretches, strict=True)
        return np.concatenate([part[stretch.first :] for part, stretch in pairs])
