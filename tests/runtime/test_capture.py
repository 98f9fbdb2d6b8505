"""Frames in each pixel format, on the host."""

from types import SimpleNamespace

import numpy as np
import pytest

from sprmamba_runtime import Recognizer, SprmError, Tracker
from sprmamba_runtime.video.capture import PIXEL_FORMATS, CapturedFrame
from tests.gpu.frames import in_format, padded

RGB = np.random.default_rng(0).integers(0, 256, (45, 60, 3), np.uint8).repeat(2, 0).repeat(2, 1)


@pytest.fixture(scope="module")
def recognizer(bundle):
    return Recognizer.open(bundle, "onnx")


@pytest.mark.parametrize("pixel_format", ["rgb", "bgr", "rgba", "bgra"])
def test_each_order_of_channels_gives_the_same_answer(recognizer, pixel_format):
    expected = recognizer.stream().push(RGB).probabilities
    frame = padded(in_format(RGB, pixel_format))
    exported = SimpleNamespace(__dlpack__=frame.__dlpack__, __dlpack_device__=lambda: (1, 0))
    for form in (frame, exported):
        assert np.array_equal(recognizer.stream().push(form, pixel_format).probabilities, expected)
    with Tracker(recognizer) as tracker:
        row = tracker.push(frame, pixel_format)[1]
    assert np.array_equal(row.prediction.probabilities, expected)


def test_nv12_is_read_by_its_matrix_and_range():
    frame = padded(in_format(RGB, "nv12"))

    def error(*description):
        return np.abs(CapturedFrame(frame, "nv12", *description).rgb().astype(int) - RGB).max()

    assert error() == error("bt601", "limited") <= 2
    assert error("bt709") > 15 and error("bt601", "full") > 15


@pytest.mark.parametrize("pixel_format", PIXEL_FORMATS)
def test_a_grid_holds_the_whole_pictures_pixels(pixel_format):
    frame = CapturedFrame(in_format(RGB, pixel_format), pixel_format)
    for grid in (np.s_[0:90:2, 0:120:2], np.s_[4:77:6, 10:119:4], np.s_[88:89:2, 118:120:2]):
        assert np.array_equal(frame.rgb_at(*grid), frame.rgb()[grid])
    odd = np.s_[3:90:5, 7:120:3]
    taken = np.s_[2:90:6, 6:120:4] if pixel_format == "nv12" else odd
    assert np.array_equal(frame.rgb_at(*odd), frame.rgb()[taken])


@pytest.mark.parametrize(
    ("shape", "description", "message"),
    [
        ((90, 120, 4), ["rgb"], r"uint8 RGB array \(H, W, 3\), not uint8 \(90, 120, 4\)"),
        ((90, 120, 3), ["bgra"], r"BGRA array \(H, W, 4\)"),
        ((90, 0, 3), ["bgr"], "BGR array"),
        ((90,), ["rgb"], "RGB array"),
        ((90, 120, 3), ["nv12"], "with even H and W"),
        ((91, 120), ["nv12"], "with even H and W"),
        ((90, 121), ["nv12"], "with even H and W"),
        ((90, 120), ["yuyv"], "one of rgb, bgr, rgba, bgra, nv12"),
        ((90, 120), ["nv12", "709"], "one of bt601, bt709"),
        ((90, 120), ["nv12", "bt709", "tv"], "limited or full"),
        ((90, 120, 3), ["rgb", "bt709"], "only for the pixel format nv12"),
    ],
)
def test_a_frame_that_is_not_as_described_is_refused(shape, description, message):
    with pytest.raises(SprmError, match=message):
        CapturedFrame(np.zeros(shape, np.uint8), *description)
