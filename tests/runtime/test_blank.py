"""No picture, no phase."""

import json

import cv2
import numpy as np
import pytest
from PIL import Image

from sprmamba_runtime import LiveSettings, Recognizer, Row, SprmError, Tracker, sample_frames
from sprmamba_runtime.video.blank import Glance
from sprmamba_runtime.video.recipe import Recipe
from tests.blanks import KINDS, blank, pictures, through_a_cable, write_frames


def problem(rgb, **recipe):
    return Glance.at(rgb, Recipe(**recipe)).problem()


@pytest.fixture(scope="module")
def recognizer(bundle):
    return Recognizer.open(bundle)


@pytest.mark.parametrize("kind", [*KINDS, "gray", "green", "white", "black with text"])
def test_blank_pictures_are_known_at_any_size_and_through_noise(kind):
    rng = np.random.default_rng(0)
    for size in [(160, 90), (720, 576), (1280, 720)]:
        clean = blank(kind, size)
        pillarboxed = np.pad(clean, [(0, 0), (size[0] // 6, size[0] // 6), (0, 0)])
        for rgb in (clean, pillarboxed, through_a_cable(clean, rng)):
            assert problem(rgb) == (
                "the picture is a test pattern" if "bars" in kind else "the picture is blank"
            )


def test_only_the_part_that_the_model_sees_counts():
    beside_a_panel = np.hstack([pictures(0, 1)[0], blank("blue with text")])
    assert not problem(beside_a_panel)
    assert problem(beside_a_panel, cut_left=320)
    assert problem(beside_a_panel, crop=(330, 0, 300, 180))
    assert not problem(beside_a_panel, crop=(0, 0, 300, 180))


@pytest.mark.parametrize("radius", [50, 80, 200])
def test_the_light_at_the_end_of_a_trocar_is_a_picture(radius):
    dark = np.full((720, 1280, 3), 6, np.uint8)
    assert not problem(cv2.circle(dark, (600, 380), radius, (150, 70, 60), -1))


def test_no_real_frame_is_blank(shared_data):
    for path in shared_data.rglob("*.[jp][pn]g"):
        assert not problem(np.asarray(Image.open(path).convert("RGB"))), path
    for name in ("lap_chole_720p_circle_border", "endoscopy_540p_circle_overexposed"):
        for frame in sample_frames(shared_data / "videos" / f"{name}.mp4"):
            assert not problem(frame.rgb)
            assert not problem(frame.rgb // 4)


def results(recognizer, path, **options):
    return {time_s: found.probabilities for time_s, found in recognizer.run(path, **options)}


def test_a_case_after_bars_gets_the_same_answers_as_alone(recognizer, tmp_path):
    case = pictures(0, 6)
    alone = results(recognizer, write_frames(tmp_path / "alone.mp4", case))
    late = write_frames(tmp_path / "late.mp4", [blank("smptebars")] * 20 + case)
    found = results(recognizer, late)
    assert list(found) == [20, 21, 22, 23, 24, 25]
    assert np.array_equal(list(found.values()), list(alone.values()))
    assert list(results(recognizer, late, keep_blank=True)) == list(range(26))


@pytest.mark.parametrize(("seconds", "left_out"), [(5, []), (6, [8]), (9, [8, 9, 10, 11])])
def test_a_blank_is_left_out_once_it_has_lasted_five_seconds(
    recognizer, tmp_path, seconds, left_out
):
    frames = pictures(0, 3) + [blank("darkred")] * seconds + pictures(3, 2)
    found = results(recognizer, write_frames(tmp_path / "a.mp4", frames))
    assert sorted(set(range(len(frames))) - set(found)) == left_out


@pytest.mark.parametrize(("flat_frames", "first_s"), [(1, 0), (10, 1), (25, 3)])
def test_a_flat_first_frame_gets_no_phase_and_costs_no_row(
    recognizer, tmp_path, flat_frames, first_s
):
    frames = [blank("black")] * flat_frames + pictures(0, 20)
    first = next(recognizer.frames(write_frames(tmp_path / "a.mp4", frames, rate=10)))
    assert first.time_s == first_s and not problem(first.rgb)


def test_a_file_shows_its_gaps_and_one_without_a_picture_is_refused(command, bundle, tmp_path):
    black = [blank("black")]
    write_frames(
        tmp_path / "a.mp4", black * 2 + pictures(0, 3) + black * 6 + pictures(3, 1) + black * 9
    )
    done = command("sprm-run", "a.mp4", "-m", bundle, "-o", "a.csv")
    gaps = [line.split()[:2] for line in done.stdout.splitlines() if "(no picture)" in line]
    assert gaps == [["0:00:00", "0:00:02"], ["0:00:10", "0:00:11"], ["0:00:17", "0:00:21"]]
    assert done.returncode == 0 and "no picture from 0:00:00 to 0:00:02" in done.stderr
    assert json.loads((tmp_path / "a.csv.json").read_text())["duration_s"] == 21

    write_frames(tmp_path / "b.mp4", black * 4)
    done = command("sprm-run", "b.mp4", "-m", bundle, "-o", "b.csv")
    assert done.returncode == 1 and "b.mp4 has no picture" in done.stderr
    assert not (tmp_path / "b.csv").exists()
    assert command("sprm-run", "b.mp4", "-m", bundle, "-o", "b.csv", "--keep-blank").returncode == 0
    assert len((tmp_path / "b.csv").read_text().splitlines()) == 5


def test_a_blank_file_that_is_cut_short_has_no_results(recognizer, tmp_path):
    rng = np.random.default_rng(0)
    path = write_frames(tmp_path / "a.mkv", [through_a_cable(blank("gray"), rng) for _ in range(8)])
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(SprmError, match="has no picture"):
        results(recognizer, path)


def track(recognizer, frames, **settings):
    """The seconds that got a row, by case, and the other events with their seconds."""
    second = 0
    rows = {}
    events = []
    with Tracker(recognizer, LiveSettings(**settings), clock=lambda: float(second)) as tracker:
        for second, frame in enumerate(frames):
            for update in tracker.push(frame) + tracker.idle():
                if isinstance(update, Row):
                    rows.setdefault(update.case, {})[second] = update.prediction.probabilities
                elif update.kind != "phase":
                    events.append((second, update.kind, update.reason))
    return list(rows.values()), events


@pytest.mark.parametrize(("seconds", "cases"), [(119, 1), (121, 2), (130, 2)])
def test_two_patients_with_black_between_them_get_two_cases(recognizer, seconds, cases):
    patient = pictures(0, 3)
    found, events = track(recognizer, patient + [blank("black")] * seconds + patient)
    assert len(found) == cases and sum(map(len, found)) == 3 + 5 + 3
    assert events[1] == (8, "no_signal", "the picture is blank")
    assert [kind for _, kind, _ in events].count("no_signal") == 1
    if cases == 2:
        assert np.array_equal(list(found[1].values()), list(found[0].values())[:3])


def test_a_frozen_feed_ends_its_case_and_starts_none_until_it_moves(recognizer):
    rng = np.random.default_rng(0)
    frozen = [through_a_cable(pictures(9, 1)[0], rng, sigma=3) for _ in range(30)]
    frames = pictures(0, 2) + frozen + pictures(2, 2)
    (first, second), events = track(recognizer, frames, case_gap_s=10)
    assert (list(first), list(second)) == (list(range(13)), [32, 33])
    assert events[1:3] == [(13, "no_signal", "the picture is frozen"), (13, "case_ended", "gap")]
    (kept,), _ = track(recognizer, [blank("black"), *frames], case_gap_s=10, keep_blank=True)
    assert len(kept) == 35
