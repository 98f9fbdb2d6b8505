import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from sprmamba.checkpoint import Checkpoint
from sprmamba.samples import Samples
from sprmamba.training.cache import Cache
from sprmamba.training.dataset import find_dataset
from sprmamba.training.options import DataOptions
from sprmamba.training.process_group import ProcessGroup
from sprmamba.training.survey import survey
from sprmamba_runtime import Recognizer, SprmError
from sprmamba_runtime.labels.settings import LabelSettings
from sprmamba_runtime.video.recipe import Recipe
from tests.blanks import blank, pictures, write_frames
from tests.clips import steady, write_clip

TINY = ["--stages", 2, "--blocks", 1, "--first-width", 16, "--width", 16, "--window", 8]
TINY += ["--stride", 4, "--learning-rate", 0.01]
BIN = Path(sys.executable).parent


def checked(data, **labels):
    options = LabelSettings(**labels)
    dataset = find_dataset(data, DataOptions(), options, 0)
    return survey(
        dataset, options, Recipe(), DataOptions(), Cache(data.parent / "cache"), ProcessGroup()
    )


def splits(data, **lists):
    (data / "splits").mkdir()
    for name, cases in lists.items():
        (data / f"splits/{name}.bundle").write_text("".join(f"v{i}.txt\r\n" for i in cases))


def test_a_killed_run_resumes_to_the_same_weights_and_beats_the_baseline(command, data, tmp_path):
    arguments = [data, "--epochs", 40, *TINY]
    whole = command("sprm-train", *arguments, "-o", "whole.safetensors")
    assert whole.returncode == 0, whole.stderr
    assert "per frame" in whole.stderr
    scores = json.loads((tmp_path / "whole.run/scores.json").read_text())["test"]
    assert (
        scores["per frame"]["accuracy"]["mean"] < 80 < scores["temporal model"]["accuracy"]["mean"]
    )

    arguments += ["-o", tmp_path / "killed.safetensors"]
    with subprocess.Popen([BIN / "sprm-train", *map(str, arguments)]) as process:
        while not (tmp_path / "killed.run/temporal.state").exists() and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    other = command("sprm-train", *arguments, "--seed", 1)
    assert other.returncode == 1
    assert "differs in seed" in other.stderr
    assert "Resuming" in command("sprm-train", *arguments).stderr
    for name in ("{}.safetensors", "{}.run/temporal.csv"):
        killed, unbroken = (tmp_path / name.format(run) for run in ("killed", "whole"))
        assert killed.read_bytes() == unbroken.read_bytes()
    assert "exists" in command("sprm-train", *arguments).stderr


def test_two_processes_train_as_one_with_a_batch_of_two(command, data, tmp_path):
    for case in range(10):  # of one length, so that a batch has no padding
        features = data / f"features/v{case}.npy"
        np.save(features, np.load(features)[:, :24])
        labels = data / f"groundTruth/v{case}.txt"
        labels.write_text(labels.read_text()[:47])
    arguments = [data, "--epochs", 2, *TINY, "--paper"]
    arguments += ["--dropout", 0, "--learning-rate", 1e-3]
    alone = command("sprm-train", *arguments, "--batch", 2, "-o", "one.safetensors")
    launch = ["--nproc-per-node", 2, "--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    launch += ["--local-addr", "127.0.0.1", "--no-python", BIN / "sprm-train"]
    together = command("torchrun", *launch, *arguments, GLOO_SOCKET_IFNAME="lo")
    assert (alone.returncode, together.returncode) == (0, 0), together.stderr
    assert together.stdout.count("Wrote") == 1
    x = torch.randn(1, 30, 6)
    one, two = (
        Checkpoint.load(tmp_path / f"{n}.safetensors").temporal(x) for n in ("one", "model")
    )
    torch.testing.assert_close(one, two, rtol=0, atol=1e-3)


def test_videos_are_sampled_as_the_runtime_does_and_fine_tuned(
    command, checkpoint, bundle, tmp_path
):
    checkpoint.save(tmp_path / "start.safetensors")
    for folder in ("videos", "phase_annotations"):
        (tmp_path / "data" / folder).mkdir(parents=True)
    for case in range(3):
        write_clip(tmp_path / f"data/videos/video0{case}.mp4", steady(25, 4 + case))
        rows = "".join(f"{i}\t{'AB'[i >= 50]}\n" for i in range(25 * (4 + case)))
        (tmp_path / f"data/phase_annotations/video0{case}-phase.txt").write_text(
            f"Frame\tPhase\n{rows}"
        )
    arguments = ["data", "--epochs", 2, "--no-freeze", "--backbone", "start.safetensors", *TINY]
    done = command("sprm-train", *arguments)
    assert done.returncode == 0, done.stderr
    assert "backbone epoch 2/2" in done.stderr
    assert "--from keeps its temporal model" in done.stderr
    tuned = Checkpoint.load(tmp_path / "model.safetensors")
    assert tuned.card.labels == ("A", "B")
    pairs = zip(tuned.backbone.parameters(), checkpoint.backbone.parameters(), strict=True)
    assert not all(torch.equal(*pair) for pair in pairs)

    cached = {path: path.stat().st_mtime_ns for path in (tmp_path / "sprm-cache").iterdir()}
    video, recipe = tmp_path / "data/videos/video01.mp4", checkpoint.card.recipe
    frames = Cache(tmp_path / "sprm-cache").frames(video, recipe, None)
    assert frames.path.stat().st_mtime_ns == cached[frames.path]
    seen = [recipe.apply(frame.rgb) for frame in Recognizer.open(bundle).frames(video)]
    assert np.array_equal([recipe.finish(square) for square in frames.pixels], seen)


def test_pictures_are_read_in_the_order_of_their_numbers(tmp_path):
    for number in range(1, 12):
        Image.new("L", (40, 30), 20 * number).save(tmp_path / f"f{number}.PNG")
    cache = Cache(tmp_path / "cache")
    assert cache.frames(tmp_path, Recipe(), 5, True).pixels[:, 0, 0, 0].tolist() == [20, 120, 220]
    (tmp_path / "f6.PNG").write_bytes(b"junk")
    with pytest.raises(SprmError, match=r"f6\.PNG is not a whole picture"):
        cache.frames(tmp_path, Recipe(), 5, True)


def test_a_folder_of_pictures_is_sampled_by_the_recipes_pick(tmp_path):
    noise = np.random.default_rng(0).integers(-1, 2, (40, 40, 1))
    for number, contrast in enumerate([5, 60, 10, 20, 90, 30, 5]):
        picture = np.broadcast_to(128 + contrast * noise, (40, 40, 3)).astype(np.uint8)
        Image.fromarray(picture).save(tmp_path / f"{number}.png")
    for pick, expected in (("on-screen", [5, 20, 5]), ("sharpest", [5, 60, 90])):
        samples = Samples(tmp_path, Recipe(pick=pick), fps=3, keep_blank=True)
        assert [rgb.max() - 128 for _, rgb in samples] == expected


def test_seeded_splits_are_by_case_and_repeat(data):
    drawn = [
        [c.split for c in find_dataset(data, DataOptions(), LabelSettings(), s).cases]
        for s in (0, 0, 1)
    ]
    assert drawn[0] == drawn[1] != drawn[2]
    assert sorted(drawn[0]) == ["test"] * 2 + ["train"] * 6 + ["val"] * 2


def test_every_fault_of_names_and_splits_is_listed_at_once(data):
    splits(data, train=[0, 1, 2, 3], val=[3, 4], test=[5])
    (data / "mapping.txt").write_text("0 a\n1 b\n2 c\n")
    (data / "groundTruth/v1.txt").write_text("a\nbb\nc\n")
    (data / "features/v5.npy").unlink()
    with pytest.raises(SprmError) as error:
        checked(data)
    for fault in ("line 2: 'bb' is not a phase", "v3 is in two splits", "v5 has no features"):
        assert fault in str(error.value)


def test_every_fault_of_lengths_and_features_is_listed_at_once(data):
    splits(data, train=[0, 1, 2, 3], val=[4, 5])
    labels = data / "groundTruth/v0.txt"
    labels.write_text("".join(f"{label}\n" * 25 for label in labels.read_text().split()))
    np.save(data / "features/v1.npy", np.load(data / "features/v1.npy").T)
    np.save(data / "features/v2.npy", np.load(data / "features/v2.npy") * np.nan)
    shutil.copy(data / "features/v3.npy", data / "features/v4.npy")
    shutil.copy(data / "groundTruth/v3.txt", data / "groundTruth/v4.txt")
    with pytest.raises(SprmError) as error:
        checked(data)
    for fault in ("--label-fps 25", "transpose it", "NaN", "copies of one case"):
        assert fault in str(error.value)


def test_cached_frames_are_private_in_an_open_folder_and_leave_out_blanks(tmp_path):
    black = [blank("black")]
    video = write_frames(tmp_path / "a.mp4", black * 2 + pictures(0, 3) + black * 7)
    (tmp_path / "cache").mkdir(0o777)
    frames = Cache(tmp_path / "cache").frames(video, Recipe(), None)
    assert frames.path.stat().st_mode & 0o777 == 0o600
    assert (frames.seconds.tolist(), frames.length) == (list(range(2, 10)), 12)
