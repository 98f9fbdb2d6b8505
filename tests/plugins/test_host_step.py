import numpy as np
import pytest

from sprmamba.model import Settings
from sprmamba_export.reference import reference_probabilities, synthetic_features
from sprmamba_plugins.host import HostStep, usable_instruction_sets
from sprmamba_plugins.host_build import KernelUnavailableError, build_library
from tests.models import SMALL, kernel_inputs, random_model


def largest_error(model, features, instruction_set=None):
    step = HostStep(*kernel_inputs(model), instruction_set).new_stream()
    expected = reference_probabilities(model, features)
    return np.abs(np.stack([step(vector) for vector in features]) - expected).max(), expected


@pytest.mark.parametrize("instruction_set", usable_instruction_sets())
@pytest.mark.parametrize(("settings", "frames"), [(SMALL, 200), (Settings(), 600)])
def test_each_instruction_set_matches_pytorch(instruction_set, settings, frames):
    model = random_model(settings)
    error, expected = largest_error(model, synthetic_features(model, frames), instruction_set)
    assert expected.std(0).min() > 0.05
    assert error < 1e-4


@pytest.mark.parametrize("seed", range(12))
def test_any_sizes_match_pytorch(seed):
    rng = np.random.default_rng(seed)
    ranges = {"phases": (2, 20), "feature_size": (1, 70), "stages": (1, 4), "blocks": (1, 5)}
    ranges |= {"window": (2, 35), "stride": (1, 6), "history": (2, 35), "expand": (1, 4)}
    ranges |= {"mlp_ratio": (1, 4), "state_size": (1, 20), "conv_width": (2, 6)}
    sizes = {name: int(rng.integers(*bounds)) for name, bounds in ranges.items()}
    first_width, width = (4 * rng.integers(1, 14, 2)).tolist()
    model = random_model(Settings(first_width=first_width, width=width, **sizes), seed)
    error, expected = largest_error(model, synthetic_features(model, 250, seed))
    assert expected.std(0).max() > 0.01
    assert error < 1e-4


def test_a_day_of_frames_with_a_long_still_stretch_matches_pytorch():
    model = random_model(stages=2, blocks=1, window=16, stride=64, norm_epsilon=1e-5)
    features = synthetic_features(model, 86_400)
    features[20_000:80_000] = features[20_000]
    assert largest_error(model, features)[0] < 1e-4


@pytest.mark.parametrize("scale", [0, 1e6])
def test_extreme_features_give_probabilities(scale):
    model = random_model()
    step = HostStep(*kernel_inputs(model)).new_stream()
    found = np.stack([step(scale * np.sign(vector)) for vector in synthetic_features(model, 100)])
    np.testing.assert_allclose(found.sum(1), 1, atol=1e-5)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_features_that_are_not_finite_leave_the_state_as_it_was(value):
    model = random_model()
    clean, spoiled = (HostStep(*kernel_inputs(model)).new_stream() for _ in range(2))
    for i, vector in enumerate(synthetic_features(model, 21)):
        assert np.isnan(spoiled(np.where(np.arange(21) == i, value, vector))).all()
        assert np.array_equal(spoiled(vector), clean(vector))


def test_weights_that_do_not_fit_the_sizes_never_reach_the_kernel():
    with pytest.raises(ValueError, match="of shape"):
        kernel_inputs(random_model(), state_size=6)


def test_a_missing_compiler_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(KernelUnavailableError, match="no-such-compiler"):
        build_library(tmp_path)
