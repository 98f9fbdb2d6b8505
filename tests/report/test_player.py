"""The player shows the right moment of the right video, or says why not."""

import shutil
from fractions import Fraction

import av
import numpy as np
import pytest

from sprmamba_runtime.report.playback import describe_part
from tests.batch.recordings import clip
from tests.clips import draw, steady, write_clip
from tests.dicom import wrap_stream
from tests.report.reading import (
    PHONE,
    click_at,
    frame_on_show,
    freeze_playback,
    results_of,
    write_report,
)

expect = pytest.importorskip("playwright.sync_api").expect


def clip_with_sound(path, picture_s, sound_s, codec="libx264", seconds=10):
    """25 frames a second. The picture and the sound start at those times."""
    with av.open(str(path), "w") as file:
        quiet = {"x265-params": "log-level=none"} if codec == "libx265" else {}
        video = file.add_stream(codec, 25, quiet)
        video.codec_context.height, video.codec_context.width, _ = draw(0).shape
        audio = file.add_stream("aac", 48000, layout="mono")
        silence = np.zeros((1, 48000 * (picture_s + seconds - sound_s)), np.float32)
        sound = av.AudioFrame.from_ndarray(silence, "flt", "mono")
        sound.sample_rate = 48000
        sound.pts = 48000 * sound_s
        sound.time_base = Fraction(1, 48000)
        file.mux([*audio.encode(sound), *audio.encode()])
        for number in range(25 * seconds):
            frame = av.VideoFrame.from_ndarray(draw(number), format="rgb24")
            frame.pts = 25 * picture_s + number
            frame.time_base = Fraction(1, 25)
            file.mux(video.encode(frame))
        file.mux(video.encode())
    return path


def report_of(video, seconds=10):
    parts = [describe_part(video, f"./{video.name}", 0)]
    results = results_of("a" * seconds)
    return write_report(video.with_suffix(".html"), *results, ("a",), parts=parts)


def test_a_joined_case_plays_across_its_parts_at_one_speed_and_from_its_overlay(
    run, page, tmp_path
):
    clip(first := tmp_path / "in/a #1?.mp4", 4)
    write_clip(tmp_path / "in/b.mp4", steady(5, 6), rate=5, start=2)
    assert run(first, "in/b.mp4", "--join", "-o", "out/case.csv", "--report", "--overlay").ok
    overlay = shutil.move(tmp_path / "out/case.overlay.mp4", tmp_path / "case.overlay.mp4")
    page.goto((tmp_path / "out/case.html").as_uri())
    assert "untrained" in page.locator(".notice").first.inner_text()
    video = page.locator("video")
    expect(page.locator("#now")).to_contain_text("part 1 of 2: a #1?.mp4")
    assert frame_on_show(page) == 0
    video.evaluate("video => { video.playbackRate = 2; }")
    click_at(page, 0.35)
    expect(page.locator("#now")).to_contain_text("part 2 of 2")  # it has played on
    expect(page.locator("#playing")).to_have_text("Showing b.mp4.")
    expect(video).to_have_js_property("playbackRate", 2)

    page.reload()
    freeze_playback(page)
    click_at(page, 0.75)
    assert frame_on_show(page) == 17
    expect(page.locator("#now")).to_contain_text("part 2 of 2: b.mp4")
    click_at(page, 0.25)
    assert frame_on_show(page) == 12

    shutil.move(tmp_path / "in", tmp_path / "elsewhere")
    page.reload()
    freeze_playback(page)
    expect(page.locator("#no-video")).to_contain_text("a #1?.mp4 is neither where it was")
    page.set_input_files("#files input", overlay)
    expect(page.locator("#playing")).to_have_text("Showing case.overlay.mp4.")
    for is_beside in (False, True):
        if is_beside:
            shutil.move(overlay, tmp_path / "out")
            page.reload()
            freeze_playback(page)
        click_at(page, 0.75)
        expect(page.locator("#playing")).to_have_text("Showing case.overlay.mp4.")
        frame_on_show(page)
        assert video.evaluate("video => video.currentTime") == pytest.approx(7.5, abs=0.05)


@pytest.mark.parametrize(
    ("name", "picture_s", "sound_s"), [("a.mp4", 2, 0), ("a.mp4", 3, 1), ("a.mkv", 3, 1)]
)
def test_a_seek_counts_from_the_first_picture(page, tmp_path, name, picture_s, sound_s):
    page.goto(report_of(clip_with_sound(tmp_path / name, picture_s, sound_s)))
    freeze_playback(page)
    click_at(page, 0.45)
    if page.context.browser.browser_type.name != "firefox":
        assert frame_on_show(page) in (111, 112, 113)
    elif name.endswith(".mp4"):
        expect(page.locator("#no-video")).to_contain_text("whose sound starts before its picture")
    else:  # it starts Matroska's clock a few frames off
        assert frame_on_show(page) / 25 == pytest.approx(4.5, abs=0.2)


def test_only_the_cases_own_video_is_played(run, page, tmp_path):
    own = clip(tmp_path / "in/a.mp4", 4)
    (tmp_path / "other").mkdir()
    alike = write_clip(tmp_path / "other/a.mp4", steady(10, 4), rate=10)
    assert run("in", "-o", "out", "--report").ok
    (tmp_path / "sent/copy").mkdir(parents=True)
    report = shutil.copy(tmp_path / "out/a.html", tmp_path / "sent/copy/a.html")
    clip(tmp_path / "sent/copy/a.mp4", 6)
    page.goto(report.as_uri())
    expect(page.locator("#no-video")).to_contain_text("not this case's video")
    for _ in range(2):
        page.set_input_files("#files input", alike)
        expect(page.locator("#refusal")).to_contain_text("not the video of these results")
        page.set_input_files("#files input", shutil.copy(own, tmp_path / "renamed.mp4"))
        expect(page.locator("#refusal")).to_be_empty()
        expect(page.locator("video")).to_be_visible()
        expect(page.locator("#open")).to_be_visible()

    shutil.copy(own, tmp_path / "sent/copy")
    page.reload()
    freeze_playback(page)
    click_at(page, 0.625)
    assert frame_on_show(page) == 12


def test_a_format_that_cannot_be_played_is_named(page, tmp_path):
    page.goto(report_of(write_clip(tmp_path / "a.avi", steady(5, 10), "mpeg4", rate=5)))
    expect(page.locator("#no-video")).to_contain_text(
        "cannot play a.avi, which is MPEG-4 part 2 in AVI"
    )
    page.goto(report_of(wrap_stream(tmp_path / "c.dcm", clip(tmp_path / "c.mp4", 10))))
    expect(page.locator("#no-video")).to_contain_text("cannot play c.dcm, which is a DICOM file")
    page.goto(report_of(clip_with_sound(tmp_path / "b.mp4", 0, 0, "libx265", 1), 1))
    if page.evaluate("MediaSource.isTypeSupported('video/mp4; codecs=hvc1.1.6.L120.90')"):
        assert frame_on_show(page) == 0
    else:
        expect(page.locator("#no-video")).to_contain_text("b.mp4, which is HEVC in MP4")
        expect(page.locator("#no-video")).to_contain_text("--overlay")
        expect(page.locator("video")).to_be_hidden()


def test_a_moment_that_the_browser_cannot_reach_comes_from_the_overlay(page, tmp_path):
    late = write_clip(tmp_path / "a.mp4", steady(5, 10), rate=5, start=5)
    attached = {"parts": [describe_part(late, "./a.mp4", 0)], "overlay_name": "a.overlay.mp4"}
    url = write_report(tmp_path / "a.html", *results_of("a" * 10), ("a",), **attached)
    if page.context.browser.browser_type.name == "chromium":
        page.goto(url)
        click_at(page, 0.85)
        expect(page.locator("#no-video")).to_contain_text("cannot reach 0:00:08 in a.mp4")
    clip(tmp_path / "a.overlay.mp4", 10)
    page.goto(url)
    freeze_playback(page)
    assert frame_on_show(page) == 0
    click_at(page, 0.85)
    assert frame_on_show(page) == 42


def test_the_player_comes_back_after_a_decode_error(page, tmp_path):
    page.goto(report_of(clip(tmp_path / "a.mp4", 10)))
    freeze_playback(page)
    assert frame_on_show(page) == 0
    page.locator("video").dispatch_event("error")
    expect(page.locator("#no-video")).to_contain_text("cannot decode a.mp4 at 0:00:00")
    click_at(page, 0.85)
    assert frame_on_show(page) == 42


def test_on_a_narrow_screen_the_video_is_in_sight_after_a_click(page, tmp_path):
    parts = [describe_part(clip(tmp_path / "a.mp4", 30), "./a.mp4", 0)]
    page.set_viewport_size(PHONE)
    page.goto(write_report(tmp_path / "a.html", *results_of("ab" * 15), ("a", "b"), 1, parts=parts))
    page.locator("#segments tbody tr").nth(25).click()
    expect(page.locator("video")).to_have_js_property("paused", False)
    box = page.locator("video").bounding_box()
    assert 0 <= box["y"] <= PHONE["height"] - box["height"]
