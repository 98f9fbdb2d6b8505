import argparse
import collections
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

from sprmamba.weight_files import read_state_dict
from sprmamba_runtime import SprmError

WEIGHTS = {"first.weight": torch.arange(4.0), "last.bias": torch.ones(2)}
OTHERS = {name: tensor + 1 for name, tensor in WEIGHTS.items()}


class AttributeDict(dict):
    pass


class Options:
    built = 0

    def __reduce__(self):
        return Options, (), {"rate": 1}

    def __setstate__(self, state):
        Options.built += 1


def under(prefix, weights=WEIGHTS):
    return {prefix + name: tensor for name, tensor in weights.items()}


def read(tmp_path, stored, landmark=None, **saving):
    torch.save(stored, tmp_path / "a.pth", **saving)
    found = read_state_dict(tmp_path / "a.pth", landmark)
    return {name: tensor.tolist() for name, tensor in found.items()}


EXPECTED = {name: tensor.tolist() for name, tensor in WEIGHTS.items()}
EXTRAS = {"args": argparse.Namespace(lr=0.1), "best": np.float64(0.9), "counts": np.eye(2)}


@pytest.mark.parametrize("landmark", [None, "first.weight"])
@pytest.mark.parametrize(
    "stored",
    [
        {"model_state_dict": WEIGHTS, "optimizer_state_dict": {"state": OTHERS}, "epoch": 3},
        {"net": under("module."), "loss": torch.tensor(0.5), **EXTRAS},
        {"model": WEIGHTS, "model_ema": OTHERS, "state_dict": WEIGHTS},
        {"best": {"weights": under("module._orig_mod.")}},
        {"generator": WEIGHTS, "out": Path("runs"), "options": Options()},
        {
            "state_dict": {**under("model._orig_mod."), "criterion.weight": torch.ones(7)},
            "hyper_parameters": AttributeDict(rate=np.float32(1), sizes=[1, 2]),
            "history": collections.defaultdict(list, loss=[1.0]),
        },
    ],
)
def test_weights_are_found_as_training_scripts_save_them(tmp_path, stored, landmark):
    assert read(tmp_path, stored, landmark) == EXPECTED
    assert Options.built == 0


def test_extras_in_the_format_of_old_pytorch(tmp_path):
    stored = {"state_dict": WEIGHTS, **EXTRAS}
    assert read(tmp_path, stored, _use_new_zipfile_serialization=False) == EXPECTED


def test_a_landmark_finds_the_network_under_any_attribute(tmp_path):
    stored = {"state_dict": {**under("temporal."), "cnn.conv.weight": torch.ones(1)}}
    assert read(tmp_path, stored, "first.weight") == EXPECTED


class Command:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return subprocess.call, (["touch", str(self.path)],)


def test_a_call_beside_the_weights_is_refused_and_not_run(tmp_path):
    with pytest.raises(SprmError, match="pickled code"):
        read(tmp_path, {"model": WEIGHTS, "extra": Command(tmp_path / "ran")})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        ({"best": WEIGHTS, "last": OTHERS}, "several sets of weights .best, last"),
        ({**under("a."), **under("b.", OTHERS)}, "several networks"),
        (torch.nn.Linear(2, 2), "holds no state dict"),
    ],
)
def test_no_network_is_guessed(tmp_path, stored, message):
    with pytest.raises(SprmError, match=message):
        read(tmp_path, stored, "first.weight")
