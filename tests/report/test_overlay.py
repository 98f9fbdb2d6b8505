from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from sprmamba_runtime import SprmError
from sprmamba_runtime.report.banner import Banner, find_font
from sprmamba_runtime.report.colours import phase_colours
from sprmamba_runtime.results.provenance import Provenance
from sprmamba_runtime.results.rows import Samples
from sprmamba_runtime.results.segments import Segment, Summary
from tests.batch.recordings import clip
from tests.clips import draw, read_number

SUMMARY = Summary([Segment("a", 0, 2), Segment("b", 2, 3), Segment("a", 100, 101)], [0])
SAMPLES = Samples([0, 1, 2, 100], list("aaba"), [0.5] * 4)


def banner(caveat=None):
    return Banner(640, find_font("ab", None), SUMMARY, SAMPLES, Provenance("", ("a", "b"), caveat))


def test_every_frame_of_every_part_is_kept_at_its_time(run, tmp_path):
    clip(tmp_path / "1.mp4", 2)
    clip(tmp_path / "2.mkv", 3)
    assert run("1.mp4", "2.mkv", "--join", "-o", "a.csv", "--overlay").ok
    with av.open(tmp_path / "a.overlay.mp4") as file:
        frames = [(frame.time, frame.to_ndarray(format="rgb24")) for frame in file.decode(video=0)]
    assert [time_s for time_s, _ in frames] == pytest.approx([n / 5 for n in range(25)])
    height, width, _ = draw(0).shape
    top = round(640 * height / width)
    pictures = [cv2.resize(rgb[:top], (width, height)) for _, rgb in frames]
    assert list(map(read_number, pictures)) == [*range(10), *range(15)]
    assert np.abs(pictures[3].astype(int) - draw(3)).mean() < 4
    assert not np.array_equal(frames[0][1][top:], frames[-1][1][top:])


def test_the_banner_shows_the_latest_phase_and_the_notices():
    colours, plain = phase_colours("ab"), banner()
    swatches = ["#" + plain.at(time_s)[16, 16].tobytes().hex() for time_s in (1.99, 2, 3, 100)]
    assert swatches[:2] == [colours["a"], colours["b"]] and swatches[3] == colours["a"]
    assert swatches[2] not in colours.values()
    assert not np.array_equal(banner("Untrained.").at(0), banner("Offline.").at(0))


def test_a_label_that_cannot_be_drawn_is_refused():
    with pytest.raises(SprmError, match="--font"):
        find_font(["a\U00013000"], None)
    with pytest.raises(SprmError, match="not a font"):
        find_font(["a"], Path(__file__))
