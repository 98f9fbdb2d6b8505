from dataclasses import replace

import numpy as np
import pytest
import torch

from sprmamba.checkpoint import Checkpoint
from sprmamba_export.build import build_bundle
from sprmamba_export.reference import reference_probabilities, synthetic_features
from sprmamba_plugins.host import HostStep
from sprmamba_runtime.bundle.card import ModelCard
from sprmamba_runtime.video.recipe import Recipe
from tests.models import LABELS, SMALL, kernel_inputs, random_model

ABLATIONS = [
    {"branches": "attention"},
    {"branches": "mamba"},
    {"sampling": "window"},
    {"sampling": "long"},
    {"sampling": "long", "stride": 1},
    {"convolution": "plain"},
    {"convolution": "none"},
]


@pytest.mark.parametrize("changes", ABLATIONS, ids=str)
def test_each_ablation_steps_as_it_runs_whole(changes):
    model = random_model(**changes)
    features = synthetic_features(model, 150)
    expected = reference_probabilities(model, features)
    assert np.abs(expected - reference_probabilities(random_model(), features)).max() > 0.01
    state, fused = model.new_state(), HostStep(*kernel_inputs(model)).new_stream()
    stepped = [model.step(torch.from_numpy(x), state).softmax(-1).numpy() for x in features]
    assert np.abs(stepped - expected).max() < 1e-4
    assert np.abs([fused(x) for x in features] - expected).max() < 1e-4


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize(
    "changes",
    [
        {"branches": "attention", "sampling": "window", "convolution": "plain"},
        {"branches": "mamba", "sampling": "long", "stride": 1, "convolution": "none"},
    ],
    ids=str,
)
def test_ablations_export_and_pass_on_every_back_end(tmp_path, changes, causal):
    model = random_model(replace(SMALL, stages=1, blocks=2, causal=causal), **changes)
    checkpoint = Checkpoint(ModelCard(LABELS, Recipe(), "untrained"), model)
    assert {"cpu", "onnx"} <= set(build_bundle(checkpoint, tmp_path / "model"))
