import pytest
import torch

from sprmamba.model import Settings, TemporalModel
from sprmamba.model.norm import instance_norm, instance_norm_step
from sprmamba.model.sampling import Sampling
from sprmamba_export.reference import synthetic_features
from tests.models import random_model


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def features(model, frames, seed=0):
    return torch.from_numpy(synthetic_features(model, frames, seed))


def probabilities(model, x):
    return model(x[None])[-1, 0].softmax(-1)


@pytest.mark.parametrize(("width", "papers"), [(32, 1.23e6), (64, 2.49e6)])
def test_size_is_the_papers(width, papers):
    count = sum(p.numel() for p in TemporalModel(Settings(width=width)).parameters())
    assert count == pytest.approx(papers, rel=0.05)


@pytest.mark.parametrize("cut", [1, 4, 5, 6, 61, 150])
def test_later_frames_change_no_earlier_output(cut):
    model = random_model()
    x = features(model, 200)
    changed = torch.cat([x[:cut], features(model, 200, seed=1)[cut:]])
    before, after = model(x[None]), model(changed[None])
    assert torch.equal(before[:, :, :cut], after[:, :, :cut])
    assert (before - after)[-1, 0, cut:].abs().max() > 1


def test_earlier_frames_change_later_outputs():
    model = random_model()
    x = features(model, 200)
    changed = torch.cat([features(model, 100, seed=1), x[100:]])
    assert (probabilities(model, x) - probabilities(model, changed))[150:].abs().max() > 1e-3


def test_the_model_as_written_looks_ahead_and_cannot_step():
    model = random_model(causal=False)
    x = features(model, 101)
    changed = torch.cat([x[:60], features(model, 41, seed=1)])
    assert (probabilities(model, x) - probabilities(model, changed))[:60].abs().max() > 1e-2
    assert probabilities(model, x[:1]).isfinite().all()
    with pytest.raises(ValueError, match="later frames"):
        model.new_state()


def test_interleaved_steps_equal_the_whole_video_pass():
    model = random_model()
    videos = torch.stack([features(model, 200, seed) for seed in (0, 1)])
    expected = model(videos)[-1].softmax(-1)
    states = [model.new_state(), model.new_state()]
    found = [[model.step(videos[i, t], states[i]) for i in (0, 1)] for t in range(200)]
    found = torch.stack([torch.stack(pair) for pair in found], 1).softmax(-1)
    assert expected.std(1).min() > 0.05
    assert (found - expected).abs().max() < 1e-4


def test_sampling_cuts_windows_and_subsequences():
    x = torch.arange(1.0, 8)[None, :, None]
    for strided, cut in (
        (False, [[1, 2, 3], [4, 5, 6], [7, 0, 0]]),
        (True, [[1, 4, 7], [2, 5, 0], [3, 6, 0]]),
    ):
        sampling = Sampling(3, strided)
        assert sampling.split(x)[..., 0].tolist() == cut
        assert torch.equal(sampling.join(sampling.split(x), 1, 7), x)


def test_the_causal_norm_starts_from_a_pseudo_frame():
    # With x = 2: mean (0 + 2) / 2 = 1, variance (1 + 4) / 2 - 1 = 1.5.
    assert instance_norm(torch.tensor([[[2.0]]]), True, 0.1).item() == pytest.approx(1.6**-0.5)


def test_the_running_norm_holds_for_a_day_in_float32():
    torch.manual_seed(0)
    day = 86_400
    x = torch.randn(day, 4) * torch.tensor([1, 0.01, 0, 5]) + torch.tensor([0, 30, 3, -100])
    moments, found = torch.zeros(1, 16), []
    for frame, count in zip(x[:, None], torch.arange(2.0, day + 2), strict=True):
        normed, moments = instance_norm_step(frame, moments, count, 1e-5)
        found.append(normed)
    assert (torch.cat(found) - instance_norm(x[None], True, 1e-5)[0]).abs().max() < 1e-5


@pytest.mark.parametrize("bad", [{"width": 30}, {"window": 1}, {"blocks": 40}, {"stages": 2.0}])
def test_impossible_settings_are_refused(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        Settings(**bad)
