"""An archive's index, and what reruns do to its reports."""

import re
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from sprmamba_runtime.bundle import Bundle, write_manifest
from sprmamba_runtime.labels.cases import read_cases
from sprmamba_runtime.report.pages import index_page
from sprmamba_runtime.report.rereading import EarlierReport
from sprmamba_runtime.results.provenance import Provenance
from sprmamba_runtime.results.segments import Entry
from sprmamba_runtime.video.frame_times import frame_rate
from tests.batch.recordings import clip, rows
from tests.clips import BITS, CELL
from tests.report.reading import CHOLEC80, LAPTOP, PHONE, click_at, overflow, results_of

# The number in the bar code of a picture, or of the frame that a video shows.
READ_NUMBER = f"""picture => {{
  const canvas = new OffscreenCanvas({BITS * CELL}, {4 * CELL}).getContext("2d");
  canvas.drawImage(picture, 0, 0);
  const bit = (i) => canvas.getImageData({CELL} * (i + 0.5), {CELL // 2}, 1, 1).data[1] > 128;
  return [...Array({BITS}).keys()].reduce((sum, i) => sum + (bit(i) << i), 0);
}}"""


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
    length = page.get_by_role("columnheader", name="Length")
    length.click()
    assert shown.all_inner_texts() == ["long.mp4", f"x/{name}.mp4", "empty.mp4"]
    assert length.get_attribute("aria-sort") == "descending"
    length.click()
    assert shown.all_inner_texts() == [f"x/{name}.mp4", "long.mp4", "empty.mp4"]
    page.check("#problems")
    assert shown.all_inner_texts() == ["empty.mp4"]
    page.uncheck("#problems")
    page.fill("#filter", "<B>")
    agreement = page.locator("#cases tbody tr:visible td").nth(3).inner_text()
    shown.locator("a").click()
    page.wait_for_url(lambda url: "/x/" in url)

    assert page.locator("h1").inner_text() == f"x/{name}.mp4"
    phases = [row["phase"] for row in rows(tmp_path / f"out/x/{name}.csv")]
    right = sum(phase == true for phase, true in zip(phases, truth, strict=True))
    assert f"{right / 9:.1%} of the labelled seconds agree" in page.locator("#facts").inner_text()
    assert agreement == f"{right / 9:.1%}"
    assert page.locator("#truth title").all_text_contents() == [
        "start, 0:00:00 to 0:00:06",
        "end, 0:00:06 to 0:00:09",
    ]
    assert page.locator("#segments img").count() == page.locator("#segments tbody tr").count()
    page.get_by_role("button", name="Raw").click()
    segments = page.locator("#segments tbody tr").all()
    assert segments
    for row in segments:
        start, end = (float(row.get_attribute(f"data-{edge}")) for edge in ("start", "end"))
        assert row.locator("img").evaluate(READ_NUMBER) == 5 * int((start + end) / 2)

    page.get_by_role("link", name="All cases").click()
    page.wait_for_url((tmp_path / "out/index.html").as_uri())


def test_back_restores_the_filter_and_the_order(page, tmp_path):
    lengths = {"hip 1": 3, "knee": 4, "hip 2": 5}
    entries = [Entry(name, results_of("a" * n)[0], report="b.html") for name, n in lengths.items()]
    (tmp_path / "a.html").write_text(index_page(entries, Provenance("0", ("a",)), 1), "utf-8")
    (tmp_path / "b.html").write_text("<title>A report</title>")
    page.goto((tmp_path / "a.html").as_uri())
    page.fill("#filter", "hip")
    page.get_by_role("button", name="Length").click()
    if page.context.browser.browser_type.name == "chromium":  # Playwright loses Firefox on Back
        page.get_by_role("link", name="hip 1").click()
        page.wait_for_url("**/b.html")
        page.go_back()
    else:
        page.reload()
    assert page.input_value("#filter") == "hip"
    assert page.locator("a:visible").all_inner_texts() == ["hip 2", "hip 1"]
    assert page.locator("[aria-sort=descending]").inner_text() == "Length"


def test_seven_phases_fit_a_laptop_a_phone_and_paper_and_a_warning_is_a_problem(page, tmp_path):
    summary, _ = results_of([label for label in CHOLEC80 for _ in range(100)])
    damaged, _ = results_of(CHOLEC80)
    damaged.warnings.append("b.mp4: it is damaged at 0:00:03.")
    name = "2026/theatre 2/cholecystectomy_20260104_081502_full_recording.mp4"
    entries = [Entry(name, summary, agreement=87.5), Entry("b.mp4", damaged)]
    (tmp_path / "a.html").write_text(index_page(entries, Provenance("0", CHOLEC80), 10), "utf-8")
    page.goto((tmp_path / "a.html").as_uri())
    page.check("#problems")
    assert page.locator("tbody tr:visible td:first-child").all_inner_texts() == ["b.mp4"]
    assert "with a problem: 1" in page.locator("#facts").inner_text()
    page.uncheck("#problems")
    for screen in (LAPTOP, {"width": 1024, "height": 700}, PHONE):
        page.set_viewport_size(screen)
        assert overflow(page) <= 0
    if page.context.browser.browser_type.name == "chromium":
        page.set_viewport_size({"width": 700, "height": 1000})  # A4 upright, less its margins
        page.emulate_media(media="print")
        fits = overflow(page) <= 0 and page.locator("th:visible").count() == 4 + 7
        page.emulate_media(media="screen")
        assert fits


def test_a_flickering_case_takes_bounded_room_in_the_index_and_keeps_its_gaps():
    times_s = [float(second) for second in range(10_003) if second not in (7010, 7011, 7012)]
    summary, _ = results_of(["a", "b"] * 2500 + ["c"] * 5000, times_s)
    html = index_page([Entry("case", summary)], Provenance("0", ("a", "b", "c")), 1)
    assert html.count("<rect") <= 101
    assert re.findall("c, (.*?)<", html) == ["1:23:21 to 1:56:50", "1:56:53 to 2:46:43"]


def test_a_rerun_keeps_truth_and_thumbnails_and_never_a_false_agreement(run, tmp_path, monkeypatch):
    clip(tmp_path / "in/a.mp4", 4)
    (tmp_path / "truth").mkdir()
    (tmp_path / "truth/a.txt").write_text("start\nstart\nend\nend\n")
    truth = ["--truth", tmp_path / "truth"]
    report = Path("out/a.html")
    assert run("in", "-o", "out", "--thumbnails", *truth).ok
    first = EarlierReport(report)
    assert first.thumbnails and first.truth == [(0, 2, "start"), (2, 4, "end")]
    monkeypatch.setattr("sprmamba_runtime.video.reader.Video._frames", None)  # nothing is decoded

    done = run("in", "-o", "out", "--report")
    assert "0 to run" in done.text and "1 report(s) keep the thumbnails" in done.text
    shutil.move("in", "moved")
    assert "1 to run" in run("moved", "-o", "out", "--report", "--debounce", 2).text
    again = EarlierReport(report)
    assert (again.truth, again.thumbnails) == (first.truth, first.thumbnails)
    assert "leads by 2 s" in report.read_text("utf-8")
    assert "Agreement" in Path("out/index.html").read_text("utf-8")

    (tmp_path / "truth/a.txt").write_text("start\n" * 60)
    for _ in range(2):
        assert not run("moved", "-o", "out", *truth).ok
        assert EarlierReport(report).thumbnails == first.thumbnails
        for text in (report.read_text("utf-8"), Path("out/index.html").read_text("utf-8")):
            assert "a.txt lasts 60 s" in text and str(tmp_path) not in text
            assert "agree with" not in text and ">Agreement<" not in text

    assert run("moved", "-o", "out", "--report", "--overwrite").ok
    assert "base64" not in report.read_text("utf-8")


def test_subtitles_are_steady_by_the_models_debounce_and_the_tables_are_not(run, bundle, tmp_path):
    model = Bundle.open(shutil.copytree(bundle, tmp_path / "model"))
    card = replace(model.card, debounce=30)
    write_manifest(model.folder, card, model.settings, model.precision, model.provenance)
    (tmp_path / "in").mkdir()
    features = np.random.default_rng(0).normal(0, 9, (model.sizes.feature_size, 25))
    np.save(tmp_path / "in/a.npy", features.astype(np.float32))
    command = ["in", "-m", "model", "-o", "out", "--subtitles", "--chapters", "--report"]
    assert run(*command).ok
    raw = len(rows(tmp_path / "out/index.csv"))
    assert raw > 1
    for name in ("a.vtt", "a.chapters.vtt", "a.html", "index.html"):
        assert "leads by 30 s" in Path("out", name).read_text("utf-8")
    assert Path("out/a.vtt").read_text("utf-8").count("-->") == 1
    assert run(*command, "--debounce", 1).ok
    assert Path("out/a.vtt").read_text("utf-8").count("-->") == raw
    assert "never smoothed" in run("in", "-o", "out", "--debounce", 3).text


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
    frame = round(3 * frame_rate(tmp_path / "in/1/a.mp4", None, None))
    (tmp_path / "truth/a.csv").write_text(f"frame,phase\n0,start\n{frame},end\n")
    assert run("in", "-o", "out", "--truth", "truth").ok
    assert "end, 0:00:03 to 0:00:06" in Path("out/1/a.html").read_text("utf-8")
    assert list(read_cases(Path("out"))) == ["a"]


def test_a_released_archive_resumes_with_its_pages_as_they_are(run, tmp_path):
    stored = Path(__file__).parents[1] / "stored"
    shutil.copytree(stored / "v1_reports", tmp_path, dirs_exist_ok=True)
    done = run("in", "-o", "out", "-m", stored / "v1_frames", "--subtitles", "--report")
    assert done.ok and "0 to run" in done.text
    assert Path("out/a.html").read_bytes() == (stored / "v1_reports/out/a.html").read_bytes()


@pytest.mark.parametrize(
    "options", [["--report", "--debounce", "3"], ["--thumbnails", "--truth", "truth"]]
)
def test_a_released_archive_gets_new_pages_with_no_video_decoded(
    run, tmp_path, monkeypatch, options
):
    stored = Path(__file__).parents[1] / "stored"
    shutil.copytree(stored / "v1_reports", tmp_path, dirs_exist_ok=True)
    old = EarlierReport(Path("out/a.html"))
    assert old.thumbnails and old.truth == [(0, 3, "start"), (3, 4, "=1+1")]
    monkeypatch.setattr("sprmamba_runtime.video.reader.Video._frames", None)
    command = ["in", "-o", "out", "-m", stored / "v1_frames", "--subtitles", *options]
    assert run(*command).ok
    new = EarlierReport(Path("out/a.html"))
    assert new.truth == old.truth and new.thumbnails.items() >= old.thumbnails.items()
    assert "Confusion matrix" in Path("out/a.html").read_text("utf-8")
    assert Path("out/a.csv").read_bytes() == (stored / "v1_reports/out/a.csv").read_bytes()
    assert "0 to run" in run(*command).text


def test_an_unfamiliar_picture_is_marked_and_is_never_a_thumbnail(run, page, tmp_path, monkeypatch):
    flags = iter([True, True, False, False, False, False, False, False, False])
    judge = SimpleNamespace(familiar=lambda features: next(flags))
    monkeypatch.setattr(Bundle, "familiarity", judge)
    clip(tmp_path / "a.mp4", 9)
    assert run("a.mp4", "-o", "out/", "--thumbnails", "--debounce", 1).ok
    page.goto((tmp_path / "out/a.html").as_uri())
    shown = {picture.evaluate(READ_NUMBER) for picture in page.locator("img").all()}
    assert shown and shown <= {0, 5}
    assert "0:00:07 of unfamiliar pictures" in page.locator("#facts").inner_text()
    click_at(page, 0.3, "#unfamiliar")
    assert "unfamiliar picture" in page.locator("#now").inner_text()
