import math
from itertools import repeat

import pytest
import torch

from sprmamba.model import Settings, TemporalModel
from sprmamba.training import fit_standardisation, multi_stage_loss, train_temporal


def test_loss_adds_cross_entropy_and_truncated_smoothing_over_stages():
    p = torch.tensor([[0.5, 0.5], [0.999, 0.001]])
    entropy = -(math.log(0.5) + math.log(0.999)) / 2
    smoothing = (math.log(0.999 / 0.5) ** 2 + 16) / 2  # the other change, 6.2, is cut to 4
    loss = multi_stage_loss(p.log().expand(3, 1, 2, 2), torch.tensor([[1, 0]]))
    assert loss.item() == pytest.approx(3 * (entropy + 0.15 * smoothing))


def test_a_dead_feature_is_not_blown_up():
    model = TemporalModel(Settings(feature_size=2, stages=1, blocks=1))
    fit_standardisation(model, torch.tensor([[1.0, 0], [3, 0], [5, 0]]))
    assert model.feature_mean.tolist() == [3, 0]
    assert model.feature_scale.tolist() == pytest.approx([0.5, 10])


def test_training_learns_what_only_the_past_tells():
    torch.manual_seed(0)
    bits = torch.randint(2, (24, 33))
    x, y = bits[:, 1:, None].float(), bits[:, :-1]  # the label is the frame before
    model = TemporalModel(Settings(2, 1, 16, 8, stages=2, blocks=1, window=4, stride=4))
    losses = list(train_temporal(model, repeat((x[:16], y[:16])), 80, learning_rate=1e-2))
    assert len(losses) == 80
    assert (model(x[16:])[-1].argmax(-1) == y[16:])[:, 1:].float().mean() > 0.95
