"""Capture devices, with FFmpeg's own V4L2 reader on a mock card."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.live.rig import wait_for

# Prints the first picture's top row, after the device has been closed under its frame.
FIRST_PICTURE = """
from collections import deque
from contextlib import closing
from sprmamba_runtime.live.input.address import parse_inputs
from sprmamba_runtime.live.input.connection import Connection
from sprmamba_runtime.live.settings import LiveSettings
from sprmamba_runtime.video.picture import PictureConverter

connection = Connection(*parse_inputs(["/dev/video99"], None), LiveSettings(), deque())
with closing(connection.frames(0)) as frames:
    frame = next(frames).frame
converter = PictureConverter(has_stacked_fields=connection.has_stacked_fields)
print(converter.to_rgb(frame)[:, 0].tolist())
"""


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    library = tmp_path_factory.mktemp("card") / "card.so"
    source = Path(__file__).with_name("capture_card.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)

    def card(height=720, field=1, space=0, encoding=0, quantization=0, frames=999, planes=0):
        settings = f"{height} {field} {space} {encoding} {quantization} {frames} {planes}"
        return {"LD_PRELOAD": str(library), "CARD": settings}

    return card


def colour(red_weight, blue_weight, is_full=False):
    """Of the card's top field: Y' = 100, Cb = 110 and Cr = 190."""
    luma = 100 if is_full else (100 - 16) * 255 / 219
    blue_difference, red_difference = np.array([-18, 62]) * (1 if is_full else 255 / 224)
    red = luma + 2 * (1 - red_weight) * red_difference
    blue = luma + 2 * (1 - blue_weight) * blue_difference
    green = (luma - red_weight * red - blue_weight * blue) / (1 - red_weight - blue_weight)
    return red, green, blue


BT601 = 0.299, 0.114
BT709 = 0.2126, 0.0722


@pytest.mark.parametrize(
    ("settings", "rows", "expected"),
    [
        ({"height": 1080, "field": 4, "space": 3}, 1080, colour(*BT709)),  # 1080i
        ({"height": 576, "field": 5}, 288, colour(*BT601)),  # one field below the other
        ({}, 720, colour(*BT709)),  # the driver says nothing, so the size decides
        ({"space": 8, "encoding": 1, "quantization": 1}, 720, colour(*BT601, is_full=True)),
        ({"space": 8, "encoding": 2, "quantization": 1, "planes": 1}, 720, colour(*BT709, True)),
    ],
)
def test_a_frame_has_the_drivers_colours_and_outlasts_the_device(card, settings, rows, expected):
    command = [sys.executable, "-c", FIRST_PICTURE]
    printed = subprocess.check_output(command, env=os.environ | card(**settings), timeout=60)
    column = np.array(json.loads(printed))
    assert len(column) == rows
    assert np.abs(column - expected).max() <= 2


def test_a_stalled_card_is_opened_again(card, start, tmp_path):
    options = ["-o", "rows.csv", "--timeout", "1.5", "--keep-blank"]
    run = start("/dev/video99", *options, **card(frames=10))
    rows = tmp_path / "rows.csv"
    wait_for(lambda: rows.exists() and len(rows.read_text().splitlines()) > 3)  # one each time
    assert run.finish() == 0
    assert "it timed out. It keeps trying to connect" in run.stderr
