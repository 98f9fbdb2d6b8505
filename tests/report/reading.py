"""Made-up cases, and reading a report as its user does."""

import io

import numpy as np
from PIL import Image

from sprmamba_runtime.report.pages import Attachments, case_page
from sprmamba_runtime.results.provenance import Provenance
from sprmamba_runtime.results.rows import Samples
from sprmamba_runtime.results.segments import SegmentTable, Summary
from tests.clips import BITS, CELL, read_number

LAPTOP = {"width": 1280, "height": 680}
PHONE = {"width": 375, "height": 700}
CHOLEC80 = (
    "Preparation",
    "CalotTriangleDissection",
    "ClippingCutting",
    "GallbladderDissection",
    "GallbladderPackaging",
    "CleaningCoagulation",
    "GallbladderRetraction",
)


def results_of(phases, times_s=None, confidences=None):
    times_s = times_s or list(map(float, range(len(phases))))
    confidences = confidences or [0.75] * len(phases)
    table = SegmentTable()
    for row in zip(times_s, phases, confidences, strict=True):
        table.add(*row)
    return Summary(table.segments, [0.0]), Samples(times_s, list(phases), confidences)


def write_report(path, summary, samples, labels, lead=10, **attached):
    html = case_page(
        "case", Provenance("0", labels), summary, samples, lead, Attachments(**attached)
    )
    path.parent.mkdir(exist_ok=True)
    path.write_text(html, encoding="utf-8")
    return path.as_uri()


def click_at(page, share, lane="#predicted"):
    page.locator(lane).scroll_into_view_if_needed()
    box = page.locator(lane).bounding_box()
    page.mouse.click(box["x"] + share * box["width"], box["y"] + 5)


def overflow(page):
    return page.evaluate("document.documentElement.scrollWidth - innerWidth")


def freeze_playback(page):
    """So that the frame which a click leads to stays on show."""
    page.locator("video").evaluate("video => { video.play = async () => {}; }")


def frame_on_show(page):
    """The number drawn in it. A page may not read a local video, so this takes a screenshot."""
    video = page.locator("video")
    video.evaluate(
        """video => new Promise((done, fail) => {
          video.controls = false;
          video.style.objectFit = "fill";
          const settled = () => !video.hidden && !video.seeking && video.readyState > 1;
          setInterval(() => settled() && setTimeout(done, 150), 20);
          setTimeout(() => fail(new Error(document.getElementById("no-video").textContent)), 20000);
        })"""
    )
    picture = Image.open(io.BytesIO(video.screenshot())).convert("RGB")
    return read_number(np.asarray(picture.resize((BITS * CELL, 4 * CELL))))
