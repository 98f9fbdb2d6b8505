import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from sprmamba.model import Settings
from sprmamba.training.kernels import with_fast_kernels
from sprmamba.training.loop import Schedule, Trainer
from sprmamba.training.loss import multi_stage_loss
from sprmamba.training.process_group import ProcessGroup
from sprmamba.training.temporal import (
    Augmentation,
    Example,
    TemporalTask,
    new_model,
    standardisation,
)
from tests.models import AS_WRITTEN, SMALL, random_model


def test_loss_adds_cross_entropy_and_truncated_smoothing_over_stages():
    p = torch.tensor([[0.5, 0.5], [0.999, 0.001], [0.2, 0.8]])
    entropy = -(math.log(0.5) + math.log(0.999)) / 2
    smoothing = (math.log(0.999 / 0.5) ** 2 + 16) / 2  # the other change, 6.2, is cut to 4
    loss = multi_stage_loss(p.log().expand(3, 1, 3, 2), torch.tensor([[1, 0, -1]]))
    assert loss.item() == pytest.approx(3 * (entropy + 0.15 * smoothing))


def test_a_dead_feature_is_not_blown_up():
    mean, scale = standardisation(torch.tensor([[1.0, 0], [5, 0]]))
    assert mean.tolist() == [3, 0]
    assert scale.tolist() == pytest.approx([0.5, 10])


def test_the_rate_warms_up_over_a_fifth_and_then_follows_a_cosine():
    rates = [Schedule().rate(step, 200) for step in (19, 39, 120, 199)]
    assert rates == pytest.approx([2.5e-4, 5e-4, 2.5e-4, 0], abs=1e-7)


@pytest.mark.parametrize(
    "settings", [SMALL, AS_WRITTEN, replace(SMALL, width=16, first_width=32, state_size=16)]
)
def test_the_fast_kernels_give_pytorchs_outputs_and_gradients(settings):
    model = random_model(settings)
    fast, name = with_fast_kernels(model, torch.device("cpu"))
    assert name == "our compiled scan"
    torch.manual_seed(0)
    x, y = torch.randn(2, 77, settings.feature_size), torch.randint(5, (2, 77))
    torch.testing.assert_close(fast(x), model(x), rtol=0, atol=1e-4)
    found, expected = (
        torch.autograd.grad(multi_stage_loss(run(x), y), list(model.parameters()))
        for run in (fast, model)
    )
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours - theirs).abs().max() <= 1e-3 * theirs.abs().max() + 1e-6


@pytest.mark.parametrize("seed", range(5))
def test_a_replay_keeps_every_phase_and_their_order(seed):
    rng = np.random.default_rng(seed)
    labels = np.arange(9).repeat(rng.integers(1, 40, 9))
    seconds = Augmentation(pace=3).replay(labels, rng)
    assert (np.diff(seconds) >= 0).all()
    assert len(seconds) != len(labels)
    assert set(labels[seconds]) == set(range(9))
    assert Augmentation(pace=1).replay(labels, rng).tolist() == list(range(len(labels)))


def test_training_learns_what_only_the_past_tells_and_keeps_the_best_epoch():
    bits = np.random.default_rng(0).integers(2, size=(24, 33))
    cases = [Example("", lambda b=b: b[1:, None].astype("f4"), b[:-1]) for b in bits]
    settings = Settings(2, 1, 16, 8, stages=2, blocks=1, window=4, stride=4)
    model = new_model(settings, torch.tensor([[0.0], [1]]), 0)
    task = TemporalTask(model, cases[:16], cases[16:], Augmentation(pace=1), ProcessGroup(), 16)
    trainer = Trainer(task, Schedule(60, 2e-2))
    accuracies = [epoch.accuracy for epoch in trainer.epochs()]
    assert accuracies[0] < 70
    assert task.validate() == max(accuracies) > 95
