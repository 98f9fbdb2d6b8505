import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from sprmamba.model import Settings, temporal
from sprmamba.training.examples import Example
from sprmamba.training.familiarity import fit_familiarity
from sprmamba.training.finishing import fit_temperature, fold_temperature
from sprmamba.training.kernels import with_fast_kernels
from sprmamba.training.loop import Schedule, Trainer
from sprmamba.training.loss import multi_stage_loss
from sprmamba.training.plan import PAPER, Plan
from sprmamba.training.process_group import ProcessGroup
from sprmamba.training.replays import LONGEST_REPLAY, Replayer, paced
from sprmamba.training.temporal import TemporalTask, new_model, standardisation
from tests.models import AS_WRITTEN, SMALL, random_model


def test_loss_adds_cross_entropy_and_truncated_smoothing_over_stages():
    p = torch.tensor([[0.5, 0.5], [0.999, 0.001], [0.2, 0.8]])
    entropy = -(math.log(0.5) + math.log(0.999)) / 2
    smoothing = (math.log(0.999 / 0.5) ** 2 + 16) / 2  # the other change, 6.2, is cut to 4
    loss = multi_stage_loss(p.log().expand(3, 1, 3, 2), torch.tensor([[1, 0, -1]]))
    assert loss.item() == pytest.approx(3 * (entropy + 0.15 * smoothing))


def test_a_dead_feature_is_not_blown_up():
    mean, scale = standardisation(torch.tensor([[1.0, 0], [5, 0]]), 0.1)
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
    seconds = paced(labels, 3, rng)
    assert (np.diff(seconds) >= 0).all()
    assert len(seconds) != len(labels)
    assert set(labels[seconds]) == set(range(9))
    assert paced(labels, 1, rng).tolist() == list(range(len(labels)))


def test_training_learns_what_only_the_past_tells_and_keeps_the_best_epoch():
    bits = np.random.default_rng(0).integers(2, size=(24, 33))
    cases = [Example("", lambda b=b: b[1:, None].astype("f4"), b[:-1]) for b in bits]
    settings = Settings(2, 1, 16, 8, stages=2, blocks=1, window=4, stride=4)
    model = new_model(settings, torch.tensor([[0.0], [1]]), 0.1, 0)
    task = TemporalTask(model, cases[:16], cases[16:], replace(PAPER, batch=16), ProcessGroup())
    trainer = Trainer(task, Schedule(60, 2e-2))
    accuracies = [epoch.accuracy for epoch in trainer.epochs()]
    assert accuracies[0] < 70
    assert task.validate() == max(accuracies) > 95


def labelled_by_features(labels):
    return Example("", lambda: labels[:, None].astype("f4"), labels)


def test_replays_keep_features_with_their_labels_and_some_are_much_slower():
    rng = np.random.default_rng(0)
    cases = [labelled_by_features(np.arange(5).repeat(rng.integers(4, 9, 5))) for _ in range(4)]
    replayer = Replayer(cases, Plan())
    replays = [replayer.replay(cases[0], rng) for _ in range(200)]
    for replay in replays:
        assert np.array_equal(replay.read([0] * len(replay.pieces))[:, 0], replay.labels)
        assert np.unique(replay.labels).tolist() == list(range(5))
    lengths = [len(replay) for replay in replays]
    assert np.median(lengths) < 45 and max(lengths) > 450


def test_a_ten_hour_case_is_replayed_in_stretches_from_all_over_it():
    case = labelled_by_features(np.arange(10).repeat(3600))
    rng = np.random.default_rng(0)
    replays = [Replayer([case], PAPER).replay(case, rng) for _ in range(30)]
    assert {len(replay) for replay in replays} == {LONGEST_REPLAY}
    assert {int(label) for replay in replays for label in replay.labels[::900]} == set(range(10))


def test_computing_blocks_again_gives_the_same_gradients_and_keeps_far_less(monkeypatch):
    def run():
        model = random_model(block_dropout=0.3).train()
        fast, _ = with_fast_kernels(model, torch.device("cpu"))
        kept = []
        torch.manual_seed(0)
        with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t):
            logits = fast(torch.randn(1, 200, SMALL.feature_size))
        logits.square().mean().backward()
        return [weight.grad for weight in model.parameters()], sum(t.numel() for t in kept)

    expected, usual_size = run()
    monkeypatch.setattr(temporal, "_KEPT_ACTIVATIONS", 1000)
    found, size = run()
    torch.testing.assert_close(found, expected)
    assert size < usual_size / 20


def test_the_agreement_of_views_teaches_a_model_to_ignore_what_they_change():
    """Both channels tell the phase, but the second one differs from view to view."""
    rng = np.random.default_rng(0)
    labels = np.arange(2).repeat(20)
    plain = (labels[:, None] + rng.normal(0, 0.5, (40, 2))).astype("f4")
    varied = (plain + [0, 0.3] * rng.standard_normal((40, 2))).astype("f4")
    case = Example("", lambda: plain, labels, [lambda: varied])

    def change(agreement):
        plan = Plan(stages=1, blocks=1, epochs=30, learning_rate=0.05, slow=1, agreement=agreement)
        model = new_model(plan.settings(2, 2), torch.from_numpy(plain), 1, 0)
        task = TemporalTask(model, [case], [], plan, ProcessGroup())
        list(Trainer(task, Schedule.of(plan, 0)).epochs())
        other = case._replace(features=lambda: varied)
        return np.abs(task.probabilities(case) - task.probabilities(other)).mean()

    assert change(1) < change(0) / 3


def test_the_temperature_of_an_overconfident_model_is_found_and_folded_in():
    torch.manual_seed(0)
    honest = 2 * torch.randn(5000, 5)
    labels = torch.multinomial(honest.softmax(-1), 1)[:, 0]
    labels[::7] = -1
    assert fit_temperature(3 * honest, labels) == pytest.approx(3, rel=0.07)
    model = random_model()
    x = torch.randn(1, 30, SMALL.feature_size)
    before = model(x)
    fold_temperature(model, 3)
    torch.testing.assert_close(model(x), torch.cat([before[:-1], before[-1:] / 3]))


def test_the_summary_flags_other_scenes_and_holds_no_frame():
    rng = np.random.default_rng(0)
    scenery = rng.standard_normal((2, 6, 200))

    def frames(count, scene=0):
        mixed = (1 + rng.standard_normal((count, 6))) @ scenery[scene]
        return (mixed + 0.3 * rng.standard_normal((count, 200))).astype("f4")

    training = frames(400)
    summary = fit_familiarity(training, frames(200))
    assert summary.familiar(frames(500)).mean() > 0.95
    assert not summary.familiar(frames(500, scene=1)).any()
    assert summary.distance(training).min() > 0.02  # none lies in the span of what is stored
    assert fit_familiarity(training[:3].repeat(100, 0), training) is None
