"""The authors' preprocessing, the preview, and phase names."""

from dataclasses import replace
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from sprmamba_runtime import Recognizer, SprmError
from sprmamba_runtime.labels.mapping import read_mapping
from sprmamba_runtime.video.borders import find_picture_as_released
from sprmamba_runtime.video.picture import PictureConverter
from sprmamba_runtime.video.reader import Video
from sprmamba_runtime.video.recipe import PRESETS, Recipe
from tests.clips import read_number, steady, write_clip

ESD = PRESETS["released-esd"]


def test_released_esd_gives_the_authors_frames_and_pictures(shared_data):
    path = shared_data / "videos/lap_chole_720p_circle_border.mp4"
    chosen = [0, 5, 37, 71, 83, 107, 143, 171, 175, 215, 244]
    with av.open(str(path)) as file:
        pictures = [PictureConverter().to_rgb(frame) for frame in file.decode(video=0)]
    samples = [frame.rgb for frame in Video(path, recipe=ESD).frames()]
    assert len(samples) == 10  # the last frame is at 9.96 s, so their tenth picture is no sample
    samples.append(max(pictures[225:], key=ESD.sharpness))
    for k, (sample, number) in enumerate(zip(samples, chosen, strict=True)):
        assert np.array_equal(sample, pictures[number])
        if k:
            theirs = np.asarray(Image.open(shared_data / f"released/frames/{k}.jpg"))
            assert np.abs(ESD.square(sample).astype(int) - theirs).mean() < 1.5


@pytest.mark.parametrize(
    "times", [steady(25, 5), [Fraction(t, 10) for t in (0, 3, 9, 10, 42, 44, 50)]]
)
def test_the_sharpest_frame_comes_from_the_second_before(tmp_path, monkeypatch, times):
    def score(number):
        return number * 37 % 101

    monkeypatch.setattr(Recipe, "sharpness", lambda self, rgb: score(read_number(rgb)))
    expected = []
    for k in range(int(times[-1]) + 1):
        before = [n for n, t in enumerate(times) if k - 1 <= t < k]
        expected.append(max(before, key=score) if before else sum(t <= k for t in times) - 1)
    video = Video(write_clip(tmp_path / "a.mkv", times), recipe=Recipe(pick="sharpest"))
    assert [read_number(frame.rgb) for frame in video.frames()] == expected


@pytest.mark.parametrize("seed", range(5))
def test_counting_finds_the_border_that_the_median_does(seed):
    rng = np.random.default_rng(seed)
    grey = cv2.GaussianBlur(rng.integers(0, 28, (120, 200), np.uint8), (3, 3), 0)
    cv2.circle(grey, rng.integers(20, 120, 2).tolist(), 45, 90, -1)
    rows, columns = np.nonzero(cv2.medianBlur(grey, 19)[:, 10:-10] > 15)
    box = columns.min() + 10, rows.min(), np.ptp(columns), np.ptp(rows)
    assert find_picture_as_released(np.dstack([grey] * 3)) == box


def test_the_released_recipe_copes_with_black_frames_and_refuses_narrow_ones():
    assert ESD.apply(np.zeros((480, 650, 3), np.uint8)).shape == (224, 224, 3)
    assert replace(ESD, cut_left=0).apply(np.zeros((9, 9, 3), np.uint8)).shape == (224, 224, 3)
    with pytest.raises(SprmError, match="--cut-left"):
        ESD.apply(np.zeros((480, 640, 3), np.uint8))


def test_the_preview_shows_what_the_backbone_gets(command, bundle, tmp_path):
    path, recognizer = write_clip(tmp_path / "a.mp4", steady(25, 6)), Recognizer.open(bundle)
    assert command("sprm-run", path, "-m", bundle, "--preview", "a.png").returncode == 0
    sheet, samples = np.asarray(Image.open(tmp_path / "a.png")), list(recognizer.frames(path))
    assert np.array_equal(sheet[64:, 64:128], recognizer.bundle.card.recipe.apply(samples[5].rgb))
    assert "--overwrite" in command("sprm-run", path, "-m", bundle, "--preview", "a.png").stderr


@pytest.mark.parametrize(
    "text",
    [
        "0 first cut\n1 Ende",
        "\ufeffPhases\r\n\r\nid\tname\r\n1\tEnde \r\n0\tfirst cut\r\n\r\n",
        '"id";"name"\n"0";"first cut"\n1; Ende;\n;\n',
    ],
)
def test_mappings_as_people_save_them(tmp_path, text):
    (tmp_path / "m.txt").write_bytes(text.encode())
    assert read_mapping(tmp_path / "m.txt") == ["first cut", "Ende"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"1 a\n2 b", "ids from 0"),
        (b"a\nb", "id name"),
        (b"0,a,seen\n1,b,seen", "two columns"),
        (b"0 a\n0 b", "line 2: the id 0 is there twice"),
        (b"0 a\nb\n1 c", "line 2"),
        ("0 a".encode("utf-16"), "UTF-8"),
    ],
)
def test_an_unclear_mapping_is_refused(tmp_path, content, message):
    (tmp_path / "m.txt").write_bytes(content)
    with pytest.raises(SprmError, match=message):
        read_mapping(tmp_path / "m.txt")
