"""Checkpoints from the authors' code."""

import numpy as np
import pytest
import torch

from sprmamba.checkpoint import new_backbone
from sprmamba.importing import import_released, their_name
from sprmamba_export.reference import reference_probabilities
from sprmamba_runtime import Recognizer, SprmError
from sprmamba_runtime.bundle import Bundle
from sprmamba_runtime.video.recipe import PRESETS, Recipe
from tests.clips import steady, write_clip
from tests.models import RELEASED, random_model

RUN = "LAYERS_1_STAGES_3_WINDOWED_Mamba_W_5_LONG_TERM_Mamba_G_3_mamba_type_mamba2_x"
REFERENCES = {"default": ("model.pth", 64, 64), "small": ("7.pth", 16, 8)}


def as_released(model):
    return {their_name(name): parameter.data for name, parameter in model.named_parameters()}


def probabilities(logits):
    return torch.from_numpy(logits).softmax(0).T.numpy()


@pytest.mark.parametrize("name", REFERENCES)
def test_every_stage_matches_the_authors_logits(shared_data, name):
    folder, (file, window, stride) = shared_data / "released" / name, REFERENCES[name]
    model = import_released(folder / file, window=window, stride=stride).temporal
    with torch.no_grad():
        logits = model(torch.from_numpy(np.load(folder / "features.npy")).float().T[None])
    assert np.abs(logits[:, 0].mT.numpy() - np.load(folder / "logits.npy")).max() < 1e-4


@pytest.mark.parametrize("name", [pytest.param("default", marks=pytest.mark.slow), "small"])
def test_sprm_run_matches_the_authors_probabilities(command, shared_data, tmp_path, name):
    folder, (file, W, G) = shared_data / "released" / name, REFERENCES[name]
    assert (
        command("sprm-export", "build", folder / file, "--window", W, "--stride", G).returncode == 0
    )
    runs = [([], np.load(folder / "logits.npy")[-1])]
    if name == "small":
        runs.append((["--mode", "live", "--context", 40], np.load(folder / "sliding40_logits.npy")))
    for flags, logits in runs:
        command("sprm-run", folder / "features.npy", "-o", "a.csv", "--overwrite", *flags)
        found = np.loadtxt(tmp_path / "a.csv", delimiter=",", skiprows=1)[:, 3:]
        assert np.abs(found - probabilities(logits)).max() < 1e-4

    model = import_released(folder / file, window=W, stride=G).temporal
    sequence, features = (
        Recognizer.open(tmp_path / "sprm-model").pipeline.sequence,
        np.load(folder / "features.npy").T,
    )
    for length in (1, W - 1, W, W + 1):
        part = np.ascontiguousarray(features[:length], np.float32)
        assert np.abs(sequence.run(part) - reference_probabilities(model, part)).max() < 1e-4


def test_sizes_come_from_the_shapes_and_the_run_folder(tmp_path):
    model, path = random_model(RELEASED), tmp_path / RUN / "best" / "7.pth"
    path.parent.mkdir(parents=True)
    weights = {f"module.{name}": tensor for name, tensor in as_released(model).items()}
    torch.save({"model": weights, "optimizer": {"state": {}}, "epoch": 7}, path)
    imported = import_released(path)
    assert imported.card.labels == ("0", "1", "2", "3", "4")
    assert (imported.temporal.settings.window, imported.temporal.settings.stride) == (5, 3)
    for found, expected in zip(imported.temporal.parameters(), model.parameters(), strict=True):
        assert torch.equal(found, expected)
    assert import_released(path, window=9).temporal.settings.window == 9
    with pytest.raises(SprmError, match="--window W --stride G"):
        import_released(path.rename(tmp_path / "7.pth"), window=5)


@pytest.mark.parametrize(
    ("added", "removed", "message"),
    [
        (
            [],
            ["stages.1.stages.0.ltc_mamba.attn.W_K.weight"],
            r"lacks weights: stages\.1\.stages\.0\.ltc",
        ),
        ([], ["stage1.input_proj.weight"], r"lacks 'stage1\.input_proj\.weight'"),
        (
            ["stage1.extra"],
            ["dim_reduction.bias"],
            r"dim_reduction\.bias; and has unknown weights: stage1\.extra",
        ),
        (["stage1.stages.0.windowed_mamba.mamba.x_proj.weight"], [], "mamba_type mamba_v1"),
        (["a.mamba.x_proj.weight", "a.mamba.conv1d_b.weight"], [], "mamba_type mamba_v2"),
    ],
)
def test_wrong_keys_are_named(tmp_path, added, removed, message):
    weights = as_released(random_model(RELEASED)) | dict.fromkeys(added, torch.zeros(1))
    torch.save({k: t for k, t in weights.items() if k not in removed}, tmp_path / "a.pth")
    with pytest.raises(SprmError, match=message):
        import_released(tmp_path / "a.pth", window=5, stride=3)


def test_both_files_build_with_a_preset_that_is_never_guessed(command, tmp_path):
    torch.save(
        as_released(random_model(RELEASED, feature_size=2048, stages=1, blocks=1)),
        tmp_path / "a.pth",
    )
    resnet = {
        f"share.{k}": t for k, t in new_backbone("resnet50", Recipe()).net.state_dict().items()
    }
    torch.save({**resnet, "fc.0.weight": torch.zeros(512, 2048)}, tmp_path / "resnet.pth")
    (tmp_path / "mapping.txt").write_text("".join(f"{i} phase {i}\r\n" for i in range(5)))
    words = ["sprm-export", "build", "a.pth", "--backbone", "resnet.pth", "--labels", "mapping.txt"]
    words += ["--window", 5, "--stride", 3]
    assert "--preprocess released-esd or released-cholec80" in command(*words).stderr

    done = command(*words, "--preprocess", "released-esd", "--cut-left", 32, "--std", "0.2,0.3,0.4")
    assert done.returncode == 0 and "cut 32 pixels" in done.stdout and "later frames" in done.stdout
    card = Bundle.open(tmp_path / "sprm-model").card
    assert (card.recipe.mean, card.recipe.std) == (PRESETS["released-esd"].mean, (0.2, 0.3, 0.4))
    write_clip(tmp_path / "a.mp4", steady(25, 3))
    assert "  phase " in command("sprm-run", "a.mp4").stdout.splitlines()[-1]
