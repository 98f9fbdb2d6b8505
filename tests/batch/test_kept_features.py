import shutil
from dataclasses import replace

import numpy as np
import pytest

from sprmamba_runtime import Recognizer
from sprmamba_runtime.backends.self_test import SelfTest
from sprmamba_runtime.bundle import SELF_TEST, Bundle, write_manifest
from tests.batch.recordings import clip, contents, rows
from tests.clips import steady, write_clip


def test_features_give_the_videos_results_with_its_gaps_and_its_early_end(run, bundle, tmp_path):
    data = clip(tmp_path / "in/cut.mkv", 12).read_bytes()
    (tmp_path / "in/cut.mkv").write_bytes(data[: len(data) // 2])
    write_clip(tmp_path / "in/gap.mp4", steady(5, 3) + [100 + t for t in steady(5, 2)], rate=5)
    assert not run("in", "-o", "plain").ok
    assert not run("in", "-o", "out", "--keep-features").ok
    shutil.rmtree(tmp_path / "in")
    assert "made from a video that is cut short" in run("out/features", "-o", "again").text
    plain, kept, again = (contents(tmp_path / name) for name in ("plain", "out", "again"))
    assert all(plain[name] == kept[name] == again[name] for name in ("cut.csv", "gap.csv"))
    assert [float(row["time_s"]) for row in rows(tmp_path / "again/gap.csv")] == [0, 1, 2, 100, 101]
    assert "no frames from 0:00:02" in rows(tmp_path / "out/index.csv")[-1]["notes"]
    size = Bundle.open(bundle).sizes.feature_size
    assert np.load(tmp_path / "out/features/gap.npy").shape == (size, 5)


def test_a_model_that_looks_ahead_keeps_features_and_says_so(run, looking_ahead, tmp_path):
    _, model = looking_ahead
    video = clip(tmp_path / "in/a.mp4", 6)
    assert run("in", "-o", "out", "-m", model, "--keep-features", "--report", "--subtitles").ok
    for name in ("a.html", "a.vtt", "index.html", "index.csv"):
        assert "uses later frames" in (tmp_path / "out" / name).read_text(encoding="utf-8")
    recognizer = Recognizer.open(model)
    direct, kept = (
        [prediction.probabilities for _, prediction in recognizer.run(path)]
        for path in (video, tmp_path / "out/features/a.npy")
    )
    assert np.array_equal(direct, kept)
    assert "another --mode" in run("in", "-o", "out", "-m", model, "--mode", "live").text


@pytest.mark.parametrize("change", ["labels", "recipe", "backbone", "features"])
def test_features_suit_only_their_own_backbone(run, bundle, tmp_path, change):
    clip(tmp_path / "a.mp4")
    assert run("a.mp4", "-o", "a.csv", "--keep-features").ok
    model = Bundle.open(shutil.copytree(bundle, tmp_path / "model"))
    card = model.card
    if change == "labels":
        card = replace(card, labels=card.labels[::-1])
    elif change == "recipe":
        card = replace(card, recipe=replace(card.recipe, crop="none"))
    elif change == "backbone":
        test = SelfTest.load(model.folder / SELF_TEST)
        replace(test, frame_features=1.01 * test.frame_features).save(model.folder / SELF_TEST)
    else:
        np.save(tmp_path / "a.npy", np.load(tmp_path / "a.npy")[:, :2])
    write_manifest(model.folder, card, model.settings, model.precision, model.provenance)
    done = run("a.npy", "-m", model.folder)
    message = {"labels": "0:00:03", "features": "was altered"}.get(change, "another backbone")
    assert done.ok == (change == "labels") and message in done.text
