"""Reviewing a long case: steady and raw segments, disagreements, doubts and gaps."""

import io
from itertools import groupby

import numpy as np
import pytest
from PIL import Image

from sprmamba_runtime._util.times import clock
from sprmamba_runtime.report import captions
from sprmamba_runtime.report.pages import Attachments, case_page, index_page
from sprmamba_runtime.results.provenance import Provenance
from sprmamba_runtime.results.segments import Entry
from tests.report.reading import (
    CHOLEC80,
    LAPTOP,
    PHONE,
    click_at,
    overflow,
    results_of,
    write_report,
)

expect = pytest.importorskip("playwright.sync_api").expect

HOSTILE = ("</script><img src=x onerror=alert(1)>", '"><b>&amp; --> x', "手术")
TRUTH = [(1000 * i, 1000 * i + 1000 + 200 * (i == 6), label) for i, label in enumerate(CHOLEC80)]
BLIPS_S = range(125, 7200, 53)  # each is one wrong second
MISTAKE_S = range(4400, 4440)
DOUBTS_S = (10, 11, 12, 6001)


@pytest.fixture(scope="module")
def two_hours(tmp_path_factory):
    true = [min(second // 1000, 6) for second in range(7200)]
    said = [(phase + 3 * (second in BLIPS_S)) % 7 for second, phase in enumerate(true)]
    said[MISTAKE_S.start : MISTAKE_S.stop] = [0] * len(MISTAKE_S)
    confidences = [0.4 if second in DOUBTS_S else 0.9 for second in range(7200)]
    results = results_of([CHOLEC80[phase] for phase in said], confidences=confidences)
    url = write_report(tmp_path_factory.mktemp("long") / "a.html", *results, CHOLEC80, truth=TRUTH)
    return url, np.array(true), np.array(said)


def cells(page, selector):
    rows = page.locator(f"{selector} tbody tr")
    return rows.evaluate_all("rows => rows.map(row => [...row.cells].map(c => c.innerText.trim()))")


def test_steady_segments_come_first_and_the_raw_ones_are_a_click_away(page, two_hours):
    url, true, said = two_hours
    page.goto(url)
    expect(page.locator("#smoothing")).to_contain_text("Steady segments")
    rows = cells(page, "#segments")
    assert [row[1] for row in rows] == list(map(clock, sorted([*range(0, 7000, 1000), 4400, 4440])))
    assert rows[5] == ["Preparation", "1:13:20", "0:00:40", "0.90", "GallbladderPackaging"]
    assert cells(page, "#confusion")[4][1:] == ["40", "0", "0", "0", "960", "0", "0"]
    assert f"{np.mean(true == said):.1%} of the labelled" in page.locator("#facts").inner_text()

    page.get_by_role("button", name="Raw").click()
    expect(page.locator("#smoothing")).to_contain_text("Unsmoothed")
    assert page.locator("#segments tbody tr").count() == len(list(groupby(said)))
    counts = [[str(np.sum((true == t) & (said == s))) for s in range(7)] for t in range(7)]
    assert [row[1:] for row in cells(page, "#confusion")] == counts
    page.get_by_role("button", name="Steady").click()
    assert cells(page, "#segments") == rows


@pytest.mark.parametrize("screen", [LAPTOP, PHONE])
def test_any_wrong_second_has_a_pixel_and_is_three_clicks_away(page, two_hours, screen):
    url, true, said = two_hours
    page.set_viewport_size(screen)
    page.goto(url)
    assert overflow(page) <= 0
    page.get_by_role("button", name="Raw").click()
    lane = np.asarray(Image.open(io.BytesIO(page.locator("#wrong").screenshot())).convert("RGB"))
    is_marked = lane[len(lane) // 2, :, 1] < 160
    for second in np.flatnonzero(true != said):
        x = int(second / 7200 * len(is_marked))
        assert is_marked[max(0, x - 1) : x + 2].any()
    for second in (BLIPS_S[0], 4421, BLIPS_S[-1]):
        click_at(page, second / 7200)
        start_s = page.evaluate("closeUpStart")
        click_at(page, (second + 0.5 - start_s) / 120, "#close-up")
        now = f"{CHOLEC80[said[second]]} · {clock(second)} · truth: {CHOLEC80[true[second]]}"
        expect(page.locator("#now")).to_have_text(now)


def test_the_buttons_step_through_disagreements_and_doubts_and_the_list_follows(page, two_hours):
    page.goto(two_hours[0])
    now = page.locator("#now")
    page.get_by_label("Next disagreement").click()
    expect(now).to_contain_text("Preparation · 1:13:20")
    expect(page.get_by_label("Next disagreement")).to_be_disabled()
    page.get_by_role("button", name="Raw").click()
    for name, second in [
        ("Next disagreement", 4400),
        ("Next disagreement", 4471),
        ("Previous disagreement", 4400),
        ("Previous disagreement", 4365),
        ("Next doubtful stretch", 6001),
        ("Previous doubtful stretch", 10),
    ]:
        page.get_by_label(name).click()
        expect(now).to_contain_text(clock(second))
        row = page.locator("tr.now").bounding_box()
        scroller = page.locator("#list .scroller").bounding_box()
        assert 0 <= row["y"] - scroller["y"] <= scroller["height"] - row["height"]
    expect(page.locator("#doubtful-steps output")).to_have_text("1 of 2")
    width = page.locator("#frame").bounding_box()["width"]
    page.get_by_label("Zoom in").click()
    assert page.locator("#frame").bounding_box()["width"] == pytest.approx(width / 2, abs=1)


def test_labels_stay_text_in_pages_subtitles_and_chapters(page, tmp_path):
    model = Provenance("0", HOSTILE, "<i>Mind.")
    summary, samples = results_of([HOSTILE[0], *HOSTILE], [0, 1.25, 2.25, 3700.125])
    summary.warnings.append(HOSTILE[0])
    html = case_page(
        HOSTILE[0], model, summary, samples, 1, Attachments(truth=[(0, 9, HOSTILE[1])])
    )
    (tmp_path / "case.html").write_text(html, encoding="utf-8")
    page.goto((tmp_path / "case.html").as_uri())
    assert page.title() == HOSTILE[0] and page.locator("img, b").count() == 0
    expect(page.locator("#now strong")).to_have_text(HOSTILE[0])
    assert page.locator("#segments td:first-child .phase").all_inner_texts() == list(HOSTILE)
    assert [row[3] for row in cells(page, "#durations")] == ["0:00:02", "0:00:01", "0:00:01"]

    page.goto("about:blank")
    entry = Entry(HOSTILE[1], summary, HOSTILE[0], "a", HOSTILE[1])
    (tmp_path / "index.html").write_text(index_page([entry], model, 1), encoding="utf-8")
    page.goto((tmp_path / "index.html").as_uri())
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
    assert page.evaluate(parse, captions.subtitles(summary, model, 1)) == [
        [*span, f"{label}\n<i>Mind."] for span, label in zip(spans, HOSTILE, strict=True)
    ]
    titles = [cue[2] for cue in page.evaluate(parse, captions.chapters(summary, model, 1))]
    assert titles == [f"{HOSTILE[0]} (<i>Mind.)", *HOSTILE[1:]]


def test_no_phase_is_stretched_over_a_gap(page, tmp_path):
    summary, samples = results_of("aaabaaaa", [3.0, 4, 5, 6, 7, 10, 11, 12])
    summary.blanks = [(0, 3), (8, 10), (13, 20)]
    page.goto(write_report(tmp_path / "a.html", summary, samples, ("a", "b"), truth=[(0, 20, "a")]))
    assert [row[:3] for row in cells(page, "#segments")] == [
        ["No usable picture", "0:00:00", "0:00:03"],
        ["a", "0:00:03", "0:00:05"],
        ["No usable picture", "0:00:08", "0:00:02"],
        ["a", "0:00:10", "0:00:03"],
        ["No usable picture", "0:00:13", "0:00:07"],
    ]
    click_at(page, 0.9)
    expect(page.locator("#now strong")).to_have_text("No usable picture")
    model = Provenance("0", ("a", "b"))
    drawn = ["a, 0:00:03 to 0:00:08", "a, 0:00:10 to 0:00:13"]
    assert page.locator("#predicted title").all_text_contents() == drawn
    (tmp_path / "index.html").write_text(index_page([Entry("a", summary)], model, 10), "utf-8")
    page.goto((tmp_path / "index.html").as_uri())
    assert page.locator("svg title").all_text_contents() == drawn
    for write in (captions.subtitles, captions.chapters):
        cues = [line for line in write(summary, model, 10).splitlines() if "-->" in line]
        assert cues == ["00:00:03.000 --> 00:00:08.000", "00:00:10.000 --> 00:00:13.000"]
