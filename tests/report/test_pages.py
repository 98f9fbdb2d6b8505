import shutil
from pathlib import Path
from urllib.parse import quote

import pytest

from sprmamba_runtime.labels.cases import read_cases
from sprmamba_runtime.report import captions
from sprmamba_runtime.report.pages import case_page, index_page
from sprmamba_runtime.results.provenance import Provenance
from sprmamba_runtime.results.rows import Samples
from sprmamba_runtime.results.segments import Entry, SegmentTable, Summary
from sprmamba_runtime.video.source import stated_fps
from tests.batch.recordings import clip, rows
from tests.clips import BITS, CELL, steady, write_clip

HOSTILE = ("</script><img src=x onerror=alert(1)>", '"><b>&amp; --> x', "手术")
# The number in the bar code of a picture, or of the frame that a video shows.
READ_NUMBER = f"""picture => {{
  const canvas = new OffscreenCanvas({BITS * CELL}, {4 * CELL}).getContext("2d");
  canvas.drawImage(picture, 0, 0);
  const bit = (i) => canvas.getImageData({CELL} * (i + 0.5), {CELL // 2}, 1, 1).data[1] > 128;
  return [...Array({BITS}).keys()].reduce((sum, i) => sum + (bit(i) << i), 0);
}}"""


@pytest.fixture
def page(browser):
    """No script may fail, open a dialog or ask for anything but local files."""
    page, faults = browser.new_page(viewport={"width": 1200, "height": 800}), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
    local = ("file:", "data:", "blob:")
    page.on("request", lambda asked: asked.url.startswith(local) or faults.append(asked.url))
    yield page
    assert not faults


def summary_of(phases, times_s=None):
    table, times_s = SegmentTable(), times_s or list(map(float, range(len(phases))))
    for time_s, phase in zip(times_s, phases, strict=True):
        table.add(time_s, phase, 0.75)
    return Summary(table.segments, [0.0]), Samples(times_s, phases, [0.75] * len(times_s))


def click_at(page, share):
    box = page.locator("#predicted").bounding_box()
    page.mouse.click(box["x"] + share * box["width"], box["y"] + 5)


def wait_for_video(page, name, time_s):
    video = page.locator("video")
    ready = """(v, [name, time]) => new Promise((done) => {
      const shown = () => !v.seeking && v.readyState > 1 && v.src.includes(name);
      setInterval(() => shown() && Math.abs(v.currentTime - time) < 0.1 && done(), 20);
      setTimeout(() => done(`${v.src} at ${v.currentTime}`), 30000);
    })"""
    assert video.evaluate(ready, [name, time_s]) is None


def test_a_click_seeks_in_the_right_part_even_if_its_clock_starts_late(run, page, tmp_path):
    clip(first := tmp_path / "in/a #1?.mp4", 4)
    write_clip(tmp_path / "in/b.mp4", steady(5, 6), rate=5, start=2)
    assert run(first, "in/b.mp4", "--join", "-o", "out/case.csv", "--report").ok
    page.goto((tmp_path / "out/case.html").as_uri())
    assert "untrained" in page.locator(".notice").inner_text()
    assert page.locator("img").count() == 0
    click_at(page, 0.25)
    wait_for_video(page, quote(first.name), 2.5)
    click_at(page, 0.75)
    wait_for_video(page, "b.mp4", 2 + 3.5)
    page.locator("#segments tbody tr").first.click()
    wait_for_video(page, quote(first.name), 0)
    assert page.locator("tr.now").count() == 1

    shutil.move(tmp_path / "in", tmp_path / "elsewhere")
    page.reload()
    page.locator("#no-video").wait_for()
    click_at(page, 0.15)
    page.set_input_files("#no-video input", tmp_path / "elsewhere" / first.name)
    wait_for_video(page, "blob:", 1.5)


def test_the_index_leads_to_reports_with_thumbnails_and_truth(run, page, tmp_path, caplog):
    name = "<b> & 100% #1"
    clip(tmp_path / f"in/x/{name}.mp4", 9)
    clip(tmp_path / "in/long.mp4", 12)
    (tmp_path / "in/empty.mp4").touch()
    (tmp_path / "truth").mkdir()
    truth = ["start"] * 6 + ["end"] * 3
    (tmp_path / f"truth/{name}.txt").write_text("\n".join(truth))
    assert "2 done" in run("in", "-o", "out", "--thumbnails", "--truth", "truth").text
    assert "no labels for 2" in caplog.text
    page.goto((tmp_path / "out/index.html").as_uri())
    shown = page.locator("#cases tbody tr:visible td:first-child")
    assert shown.all_inner_texts() == ["empty.mp4", "long.mp4", f"x/{name}.mp4"]
    page.get_by_text("Length", exact=True).click()
    assert shown.all_inner_texts() == ["long.mp4", f"x/{name}.mp4", "empty.mp4"]
    page.check("#problems")
    assert shown.all_inner_texts() == ["empty.mp4"]
    page.uncheck("#problems")
    page.fill("#filter", "<B>")
    shown.locator("a").click()
    page.wait_for_url(lambda url: "/x/" in url)

    assert page.locator("h1").inner_text() == f"x/{name}.mp4"
    phases = [row["phase"] for row in rows(tmp_path / f"out/x/{name}.csv")]
    right = sum(phase == true for phase, true in zip(phases, truth, strict=True))
    assert f"{right / 9:.1%} of the labelled seconds agree" in page.locator("#facts").inner_text()
    assert page.locator("#truth title").all_text_contents() == [
        "start, 0:00:00 to 0:00:06",
        "end, 0:00:06 to 0:00:09",
    ]
    segments = page.locator("#segments tbody tr").all()
    assert segments
    for row in segments:
        start, end = (float(row.get_attribute(f"data-{edge}")) for edge in ("start", "end"))
        assert row.locator("img").evaluate(READ_NUMBER) == 5 * int((start + end) / 2)


def test_labels_stay_text_in_pages_subtitles_and_chapters(page, tmp_path):
    model = Provenance("0", HOSTILE, "<i>Mind.")
    summary, samples = summary_of([HOSTILE[0], *HOSTILE], [0, 0.5, 2.25, 3700.125])
    summary.warnings.append(HOSTILE[0])
    html = case_page(HOSTILE[0], model, summary, samples)
    (tmp_path / "case.html").write_text(html, encoding="utf-8")
    page.goto((tmp_path / "case.html").as_uri())
    assert page.title() == HOSTILE[0] and page.locator("img, b").count() == 0
    assert page.locator("#segments td:first-child").all_inner_texts() == list(HOSTILE)
    durations = page.locator("#durations td:last-child").all_inner_texts()
    assert durations == ["0:00:02", "0:00:01", "0:00:01"]

    page.goto("about:blank")
    page.set_content(index_page([Entry(HOSTILE[1], summary, HOSTILE[0], "a", HOSTILE[1])], model))
    assert page.locator("img, b").count() == 0 and page.locator("a").inner_text() == HOSTILE[1]

    page.goto("about:blank")
    parse = """text => new Promise((done, fail) => {
      const track = document.createElement("track");
      track.src = URL.createObjectURL(new Blob([text], {type: "text/vtt"}));
      track.onerror = fail;
      track.onload = () => done([...track.track.cues].map(
        (cue) => [cue.startTime, cue.endTime, cue.getCueAsHTML().textContent]));
      document.body.appendChild(document.createElement("video")).append(track);
      track.track.mode = "hidden";
    })"""
    spans = [[0, 2.25], [2.25, 3.25], [3700.125, 3701.125]]
    assert page.evaluate(parse, captions.subtitles(summary, model)) == [
        [*span, f"{label}\n<i>Mind."] for span, label in zip(spans, HOSTILE, strict=True)
    ]
    titles = [cue[2] for cue in page.evaluate(parse, captions.chapters(summary, model))]
    assert titles == [f"{HOSTILE[0]} (<i>Mind.)", *HOSTILE[1:]]


def test_a_flickering_case_takes_bounded_room_in_the_index():
    summary, _ = summary_of(["a", "b"] * 2500 + ["c"] * 5000)
    html = index_page([Entry("case", summary)], Provenance("0", ("a", "b", "c")))
    assert html.count("<rect") <= 100 and "c, 1:23:20 to 2:46:40" in html


def test_no_picture_and_no_folder_name_is_written_unasked(run, tmp_path):
    data = clip(tmp_path / "in/a.mkv", 12).read_bytes()
    (tmp_path / "in/a.mkv").write_bytes(data[: len(data) // 2])
    assert not run(tmp_path / "in", "-o", "out", "--report", "--subtitles", "--chapters").ok
    texts = [path.read_text("utf-8") for path in Path("out").rglob("*") if path.is_file()]
    assert not any("base64" in text or str(tmp_path) in text for text in texts)
    assert "a.mkv is cut short" in Path("out/a.html").read_text("utf-8")


def test_truth_that_does_not_fit_costs_only_the_report(run, tmp_path):
    clip(tmp_path / "in/1/a.mp4", 4)
    clip(tmp_path / "in/2/a.mp4", 4)
    (tmp_path / "a.txt").write_text("start\n" * 60)  # too long at the clip's own rate too
    done = run("in/1/a.mp4", "-o", "one/", "--truth", "a.txt")
    assert not done.ok and "lasts 60 s" in done.text
    assert {path.name for path in Path("one").iterdir()} == {"a.csv", "a.csv.json"}

    assert (
        "could be the truth of 1/a.mp4 or of 2/a.mp4" in run("in", "-o", "out", "--truth", ".").text
    )
    for folder, label in (("1", "start"), ("2", "end")):
        (tmp_path / "truth" / folder).mkdir(parents=True)
        (tmp_path / "truth" / folder / "a.txt").write_text(f"{label}\n" * 4)
    assert run("in", "-o", "out", "--truth", "truth").ok
    assert "end, 0:00:00 to 0:00:04" in Path("out/2/a.html").read_text("utf-8")
    Path("truth/2/a.txt").write_text("end\n" * 2 + "start\n" * 2)
    assert "1 to run" in run("in", "-o", "out", "--truth", "truth").text
    assert "end, 0:00:00 to 0:00:02" in Path("out/2/a.html").read_text("utf-8")


def test_a_side_file_never_replaces_an_input_or_a_users_file(run, tmp_path):
    clip(tmp_path / "a.mp4")
    clip(tmp_path / "a.overlay.mp4")
    (tmp_path / "a.vtt").write_text("mine")
    assert "a.vtt exists" in run("a.mp4", "-o", "a.csv", "--subtitles").text
    assert (
        "is an input" in run("a.mp4", "a.overlay.mp4", "-o", ".", "--overlay", "--overwrite").text
    )
    assert not (tmp_path / "a.csv").exists()


def test_truth_in_frames_is_read_at_the_videos_rate_and_an_archive_can_be_scored(run, tmp_path):
    clip(tmp_path / "in/1/a.mp4", 6)
    (tmp_path / "truth").mkdir()
    frame = round(3 * stated_fps(tmp_path / "in/1/a.mp4"))
    (tmp_path / "truth/a.csv").write_text(f"frame,phase\n0,start\n{frame},end\n")
    assert run("in", "-o", "out", "--truth", "truth").ok
    assert "end, 0:00:03 to 0:00:06" in Path("out/1/a.html").read_text("utf-8")
    assert list(read_cases(Path("out"))) == ["a"]
