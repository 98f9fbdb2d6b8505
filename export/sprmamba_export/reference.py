"""PyTorch's answers, which every back end is compared with."""

import copy
from dataclasses import replace

import numpy as np
import torch
from safetensors.torch import load_file

from sprmamba.checkpoint import Checkpoint, load_weights
from sprmamba.model import Settings, TemporalModel
from sprmamba.model.backbone import Backbone
from sprmamba_runtime._util.arrays import Floats
from sprmamba_runtime.backends.pipeline import Frames
from sprmamba_runtime.backends.self_test import LIVE_CONTEXT, SelfTest
from sprmamba_runtime.bundle import WEIGHTS, Bundle
from sprmamba_runtime.bundle.features import probe_frames

_SELF_TEST_FRAMES = 600  # past the default model's windows and longest convolution ring


class TorchEncoder:
    def __init__(self, backbone: Backbone) -> None:
        self._backbone = backbone

    @torch.no_grad()
    def encode(self, frames: Frames) -> Floats:
        features: Floats = self._backbone(torch.from_numpy(np.asarray(frames))).numpy()
        return features


def temporal_model_of(bundle: Bundle) -> TemporalModel:
    model = TemporalModel(Settings(**bundle.settings)).eval()
    load_weights(model, load_file(bundle.folder / WEIGHTS), bundle.folder)
    return model


@torch.no_grad()
def reference_probabilities(model: TemporalModel, features: Floats) -> Floats:
    """The whole-video pass in float64, so that a difference is the back end's own error."""
    logits = copy.deepcopy(model).double()(torch.from_numpy(features).double()[None])
    probabilities: Floats = logits[-1, 0].softmax(-1).float().numpy()
    return probabilities


def reference_live(model: TemporalModel, features: Floats, context: int) -> Floats:
    """For each frame, the last output of a pass over the latest `context` frames."""
    windows = (features[max(0, t - context) : t] for t in range(1, len(features) + 1))
    return np.stack([reference_probabilities(model, window)[-1] for window in windows])


def synthetic_features(model: TemporalModel, frames: int, seed: int = 0) -> Floats:
    """Scenes of 15 noisy frames, with the mean and spread of the model's training features."""
    rng = np.random.default_rng(seed)
    scenes = rng.standard_normal((frames // 15 + 1, model.settings.feature_size), np.float32)
    standard = 0.9 * scenes.repeat(15, 0)[:frames]
    standard += 0.4 * rng.standard_normal(standard.shape, np.float32)
    features: Floats = model.feature_mean.numpy() + standard / model.feature_scale.numpy()
    return features


def make_self_test(checkpoint: Checkpoint) -> SelfTest:
    model = checkpoint.temporal
    features = synthetic_features(model, _SELF_TEST_FRAMES)
    test = SelfTest(features, reference_probabilities(model, features))
    if not model.settings.causal:
        test = replace(
            test, live=reference_live(model, features[: 2 * LIVE_CONTEXT + 1], LIVE_CONTEXT)
        )
    if checkpoint.backbone is None:
        return test
    frames = probe_frames(checkpoint.card.recipe.size)
    encoded = TorchEncoder(checkpoint.backbone).encode(frames)
    probabilities = reference_probabilities(model, encoded)
    return replace(test, frames=frames, frame_features=encoded, frame_probabilities=probabilities)
