"""Groups, folds, starting from a model, kept features and backbones, through the command."""

import json
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from sprmamba.checkpoint import Checkpoint
from sprmamba.training import run_folder
from sprmamba.training.cli import app
from sprmamba_export.build import build_bundle
from sprmamba_runtime import Recognizer, SprmError
from sprmamba_runtime.bundle import Bundle
from sprmamba_runtime.bundle.features import FeatureWriter
from tests.clips import steady, write_clip, write_streams
from tests.dicom import wrap_stream
from tests.rtx import engine_size

TINY = ["--stages", 2, "--blocks", 1, "--first-width", 8, "--width", 8, "--slow", 1]


@pytest.fixture
def train(tmp_path, monkeypatch, capsys):
    """In this process, to spare loading PyTorch each time. It returns what was printed."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        app(list(map(str, arguments)), standalone_mode=False)
        return capsys.readouterr().out

    return call


def listed(path):
    return {line.removeprefix("./") for line in path.read_text().split()[1:]}


def scores(folder):
    return json.loads((folder / "scores.json").read_text())


@pytest.fixture
def by_surgeon(data):
    """Five surgeons, a to e, with two cases each."""
    for path in [*data.glob("features/*"), *data.glob("groundTruth/*")]:
        path.rename(path.with_stem(f"{path.stem}_{'abcde'[int(path.stem[1]) % 5]}"))
    return data


def test_a_group_stays_in_one_split(train, by_surgeon, tmp_path):
    printed = train(by_surgeon, *TINY, "--epochs", 1, "--group", "_(.)")
    splits = [listed(tmp_path / f"model.run/{name}.csv") for name in ("train", "val", "test")]
    assert [len({name[-1] for name in split}) for split in splits] == [3, 1, 1]
    assert "--group keeps" not in printed
    assert "--group keeps" in train(by_surgeon, *TINY, "--epochs", 1, "--overwrite")


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("_(.", "not a regular expression"),
        ("_([a-d])", "finds nothing in the name v4_e"),
        ("_(.)", "the group a has cases in train and val"),
    ],
)
def test_a_pattern_that_does_not_fit_the_cases_is_refused(train, by_surgeon, pattern, message):
    (by_surgeon / "splits").mkdir()
    (by_surgeon / "splits/train.txt").write_text("v0_a\nv1_b\nv4_e\n")
    (by_surgeon / "splits/val.txt").write_text("v5_a\n")
    with pytest.raises(SprmError, match=message):
        train(by_surgeon, "--check", "--group", pattern)


def test_folds_test_each_group_once_and_resume(train, by_surgeon, tmp_path, monkeypatch):
    arguments = [by_surgeon, *TINY, "--epochs", 2, "--group", "_(.)", "--folds", 3]
    assert "folds, temporal model" in train(*arguments)
    tested = [listed(tmp_path / f"model.run/fold{n}/test.csv") for n in (1, 2, 3)]
    assert sorted(len({name[-1] for name in own}) for own in tested) == [1, 2, 2]
    assert sorted(map(len, tested)) == [2, 4, 4]
    pooled = scores(tmp_path / "model.run")["folds"]["temporal model"]
    assert set(pooled["videos"]) == set().union(*tested)
    assert not list(tmp_path.glob("**/*.state"))

    save = run_folder.RunFolder.save

    def save_and_stop(folder, *rest):
        save(folder, *rest)
        if folder.path.name == "fold2":
            raise SprmError("stopped")

    with monkeypatch.context() as patch, pytest.raises(SprmError, match="stopped"):
        patch.setattr(run_folder.RunFolder, "save", save_and_stop)
        train(*arguments, "-o", "again.safetensors")
    with pytest.raises(SprmError, match="differs in folds"):
        train(*arguments, "-o", "again.safetensors", "--folds", 4)
    train(*arguments, "-o", "again.safetensors")
    assert scores(tmp_path / "again.run") == scores(tmp_path / "model.run")
    with pytest.raises(SprmError, match="needs 6 cases or groups, not 5"):
        train(*arguments, "--check", "--folds", 6)


def test_from_keeps_what_a_model_knows_of_phases_in_another_order(train, data, tmp_path):
    train(data, *TINY, "--epochs", 3, "--no-calibrate")
    first = Checkpoint.load(tmp_path / "model.safetensors")
    assert first.card.debounce >= 1
    still = [data, "--from", "model.safetensors", "--epochs", 1, "--learning-rate", 0]
    (data / "mapping.txt").write_text("0 c\n1 a\n2 b\n")
    train(*still, "--no-calibrate", "-o", "same.safetensors")
    x = torch.randn(1, 30, 6)
    same = Checkpoint.load(tmp_path / "same.safetensors")
    torch.testing.assert_close(same.temporal(x), first.temporal(x)[..., [2, 0, 1]])

    (data / "mapping.txt").write_text("0 new\n1 a\n2 b\n3 c\n")
    train(*still, "-o", "more.safetensors")
    more = Checkpoint.load(tmp_path / "more.safetensors")
    torch.testing.assert_close(more.temporal(x)[0, ..., 1:], first.temporal(x)[0])
    with pytest.raises(SprmError, match="whose blocks is 1"):
        train(*still, "--check", "--blocks", 2)
    with pytest.raises(SprmError, match="is an input"):
        train(*still, "--overwrite")


def keep_features(folder, bundle, case, seconds):
    """As `sprm-run` does. The labels name the first half of each case `a`."""
    for name in ("features", "labels"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    path = folder / f"features/v{case}.npy"
    rng = np.random.default_rng(case)
    with path.open("wb") as file:
        writer = FeatureWriter(file, bundle)
        for second in seconds:
            writer.add(second, rng.random(bundle.sizes.feature_size, np.float32))
        path.with_suffix(".npy.json").write_text(writer.finish(False))
    (folder / f"labels/v{case}.txt").write_text("a\n" * 5 + "b\n" * 5)


def test_kept_features_bring_their_recipe_and_their_times(train, bundle, checkpoint, tmp_path):
    made = Bundle.open(bundle)
    recipe = replace(made.card.recipe, crop=(1, 2, 30, 40), pick="sharpest")
    cropping = replace(made, card=replace(made.card, recipe=recipe))
    for case in range(3):
        keep_features(tmp_path / "data", cropping, case, [0, 1, 7, 8, 9])
    checkpoint.save(tmp_path / "start.safetensors")
    for backbone in ([], ["--backbone", "start.safetensors"]):
        train("data", *TINY, "--epochs", 1, "--overwrite", *backbone)
        assert Checkpoint.load(tmp_path / "model.safetensors").card.recipe == recipe
    guess = scores(tmp_path / "model.run")["val"]["commonest phase"]
    assert guess["accuracy"]["mean"] == 60  # three of the five seconds are `b`

    with pytest.raises(SprmError, match="contradict the recipe that made"):
        train("data", "--check", "--crop", "none")
    other = Checkpoint.load(tmp_path / "start.safetensors")
    other.backbone.net.bn1.bias.data += 1
    other.save(tmp_path / "other.safetensors")
    with pytest.raises(SprmError, match="did not make these features"):
        train("data", "--check", "--backbone", "other.safetensors")
    keep_features(tmp_path / "data", made, 1, range(10))
    (tmp_path / "data/features/v2.npy.json").unlink()
    with pytest.raises(SprmError, match=r"(?s)v1 was made by another.*v2 lacks the note"):
        train("data", "--check")


@pytest.fixture
def videos(tmp_path):
    for folder in ("videos", "labels"):
        (tmp_path / "data" / folder).mkdir(parents=True)
    for case in range(3):
        write_clip(tmp_path / f"data/videos/v{case}.mp4", steady(5, 4 + case), rate=5)
        (tmp_path / f"data/labels/v{case}.txt").write_text("a\n" * 2 + "b\n" * (2 + case))
    return tmp_path / "data"


def test_an_ignored_input_rate_is_not_printed_as_the_videos(train, videos, checkpoint, tmp_path):
    checkpoint.save(tmp_path / "start.safetensors")
    printed = train(videos, "--check", "--backbone", "start.safetensors", "--input-fps", 77)
    rows = [line.split() for line in printed.splitlines() if line.startswith("v0")]
    assert [row[3] for row in rows] == ["5"]


def test_videos_may_be_dicom_or_have_several_streams(train, videos, checkpoint, tmp_path):
    checkpoint.save(tmp_path / "start.safetensors")
    check = [videos, "--check", "--backbone", "start.safetensors"]
    wrap_stream(videos / "videos/v1", (videos / "videos/v1.mp4").rename(tmp_path / "v1.mp4"))
    write_streams(videos / "videos/v2.mp4", [20, 60])
    with pytest.raises(SprmError, match=r"v2\.mp4 has 2 video streams"):
        train(*check)
    rows = [line.split() for line in train(*check, "--video-stream", 1).splitlines()]
    lengths = {row[0]: row[2] for row in rows if row and row[0] in ("v0", "v1", "v2")}
    assert lengths == {"v0": "0:00:04", "v1": "0:00:05", "v2": "0:00:06"}


@pytest.mark.parametrize("architecture", ["test_vit", "test_convnext"])
def test_other_backbones_go_from_training_to_tensorrt(train, videos, tmp_path, architecture):
    torch.manual_seed(0)
    save_file(timm.create_model(architecture).state_dict(), tmp_path / "weights.safetensors")
    backbone = ["--backbone", "weights.safetensors", "--architecture", architecture]
    train(videos, *TINY, "--stages", 1, "--epochs", 1, *backbone, "--size", 64, "--grid", 2)
    trained = Checkpoint.load(tmp_path / "model.safetensors")
    assert trained.backbone.feature_size == 5 * 64
    assert not (tmp_path / "model.run/backbone.csv").exists()  # frozen, on a CPU
    build_bundle(trained, tmp_path / "half", precision="fp16", backend="cpu")
    assert len(list(Recognizer.open(tmp_path / "half", "cpu").run(videos / "videos/v0.mp4"))) == 4
    assert engine_size(tmp_path / "half", "backbone") > 10_000
