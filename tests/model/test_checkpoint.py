import json
import pickle
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from sprmamba.checkpoint import Checkpoint, new_backbone
from sprmamba.pretrained import load_backbone
from sprmamba_runtime import SprmError
from sprmamba_runtime.video.recipe import Recipe
from tests.models import random_model


@pytest.fixture
def saved(checkpoint, tmp_path):
    checkpoint.save(tmp_path / "a.safetensors")
    return tmp_path / "a.safetensors"


def test_a_checkpoint_comes_back_whole(checkpoint, tmp_path):
    card = replace(checkpoint.card, recipe=replace(checkpoint.card.recipe, crop=(1, 2, 30, 40)))
    replace(checkpoint, card=card).save(tmp_path / "a")
    loaded = Checkpoint.load(tmp_path / "a")
    assert (loaded.card, loaded.temporal.settings) == (card, checkpoint.temporal.settings)
    frames = torch.randint(256, (9, 64, 64, 3), dtype=torch.uint8)
    found, expected = (c.temporal(c.backbone(frames)[None]) for c in (loaded, checkpoint))
    assert torch.equal(found, expected)


def test_saving_replaces_nothing_unasked(checkpoint, saved):
    saved.write_text("mine")
    with pytest.raises(SprmError, match="--overwrite"):
        checkpoint.save(saved)
    assert saved.read_text() == "mine"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:-100], "not a whole safetensors"),
        (lambda data: b"", "not a whole safetensors"),
        (lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], "damaged or was altered"),
        (lambda data: data.replace(b"start", b"stork"), "damaged or was altered"),
    ],
)
def test_a_damaged_checkpoint_is_refused(saved, spoil, message):
    saved.write_bytes(spoil(saved.read_bytes()))
    with pytest.raises(SprmError, match=message):
        Checkpoint.load(saved)


def test_a_newer_or_foreign_checkpoint_is_refused(saved, tmp_path):
    with safe_open(saved, "pt") as file:
        record = {**json.loads(file.metadata()["sprmamba"]), "format_version": 99}
    save_file(load_file(saved), tmp_path / "newer", {"sprmamba": json.dumps(record)})
    save_file(load_file(saved), tmp_path / "foreign")
    with pytest.raises(SprmError, match=r"version 99.*upgrade"):
        Checkpoint.load(tmp_path / "newer")
    with pytest.raises(SprmError, match="not a SPRMamba model"):
        Checkpoint.load(tmp_path / "foreign")


def test_weights_with_nan_are_refused(checkpoint, tmp_path):
    model = random_model()
    model.feature_mean[0] = torch.nan
    Checkpoint(checkpoint.card, model).save(tmp_path / "a")
    with pytest.raises(SprmError, match=r"NaN.*feature_mean"):
        Checkpoint.load(tmp_path / "a")


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("load", [Checkpoint.load, lambda path: load_backbone(str(path))])
def test_pickled_code_is_not_run(load, tmp_path):
    (tmp_path / "a.pth").write_bytes(pickle.dumps(Trap(tmp_path / "ran"), protocol=2))
    with pytest.raises(SprmError):
        load(tmp_path / "a.pth")
    assert not (tmp_path / "ran").exists()


def test_a_backbone_loads_from_a_file_and_names_what_it_lacks(tmp_path):
    weights = new_backbone("resnet50", Recipe()).net.state_dict()
    torch.save({**weights, "fc.weight": torch.zeros(7, 2048)}, tmp_path / "a.pth")
    backbone, _ = load_backbone(str(tmp_path / "a.pth"))
    assert torch.equal(backbone.net.conv1.weight, weights.pop("conv1.weight"))
    save_file(weights, tmp_path / "b.safetensors")
    with pytest.raises(SprmError, match=r"lacks weights: conv1\.weight"):
        load_backbone(str(tmp_path / "b.safetensors"))
