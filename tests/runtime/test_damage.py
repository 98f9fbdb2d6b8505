"""Damage is always reported, and never shifts time."""

import math
import os
from functools import cache

import av
import numpy as np
import pytest

from sprmamba_runtime.video import decoding
from tests.clips import on_screen, outcome, sampled, steady, write_clip

SEEDS = int(os.environ.get("SPRM_TEST_SEEDS", "6"))
RATE = 10
TIMES = steady(RATE, 16)
PLAIN = {"g": "12", "bf": "0", "sc_threshold": "0"}
CLOSED = {"g": "12", "x264-params": "b-adapt=0:scenecut=0"}
OPEN = {"g": "12", "x264-params": "open-gop=1:b-adapt=0:bframes=3:scenecut=0"}
B_FRAMES = {"g": "12", "bf": "2"}
FORMS = {  # the codec, its options and the container's
    "h264.mp4": ("libx264", CLOSED, {"movflags": "faststart"}),
    "h264-open.mp4": ("libx264", OPEN, None),
    "h264-fragments.mp4": ("libx264", CLOSED, {"movflags": "frag_keyframe+empty_moov"}),
    "hevc.mp4": ("libx265", {"g": "12"}, {"movflags": "faststart"}),
    "h264.mkv": ("libx264", CLOSED, None),
    "h264-live.mkv": ("libx264", PLAIN, {"live": "1"}),
    "vp9.webm": ("libvpx-vp9", {"g": "12", "deadline": "realtime"}, None),
    "h264.ts": ("libx264", CLOSED, None),
    "h264-open.m2ts": ("libx264", OPEN, None),
    "hevc.ts": ("libx265", {"g": "12"}, None),
    "mpeg2.ts": ("mpeg2video", B_FRAMES, None),
    "mpeg2.mpg": ("mpeg2video", B_FRAMES, None),
    "mjpeg.avi": ("mjpeg", {"huffman": "default"}, None),
    "mjpeg.mov": ("mjpeg", {"huffman": "default"}, {"movflags": "faststart"}),
    "mpeg4.avi": ("mpeg4", B_FRAMES, None),
    "h264.avi": ("libx264", OPEN, None),
    "h264.flv": ("libx264", CLOSED, None),
    "h264.asf": ("libx264", PLAIN, None),
    "h264.h264": ("libx264", CLOSED, None),
}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")

    @cache
    def made(name):
        """The file's bytes, and where its packets are."""
        codec, options, container = FORMS[name]
        path = write_clip(folder / name, TIMES, codec, options, rate=RATE, container=container)
        assert sampled(path) == on_screen(TIMES)
        with av.open(str(path)) as file:
            return path.read_bytes(), [packet.pos for packet in file.demux() if packet.pos]

    return made


def is_said_to_be_lost(second, error):
    return any(start <= second < (math.inf if end is None else end) for start, end in error.lost_s)


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("name", FORMS)
def test_a_run_gives_every_sample_or_says_which_it_lost(whole, tmp_path, monkeypatch, name, seed):
    data, places = whole(name)
    rng = np.random.default_rng([seed, *name.encode()])
    start = int(rng.integers(places[1], places[-1]))
    stop = min(start + int(rng.choice([512, 4096, 16384])), places[-1])
    kind = ["zeros", "noise", "cut", "zeroed tail", "zeros", "noise"][seed % 6]
    damaged = {
        "zeros": data[:start] + bytes(stop - start) + data[stop:],
        "noise": data[:start] + rng.bytes(stop - start) + data[stop:],
        "cut": data[: start | 1],
        "zeroed tail": data[:start].ljust(len(data), b"\0"),
    }
    path = tmp_path / name
    path.write_bytes(damaged[kind])

    found, error = outcome(path)
    assert set(found) <= set(on_screen(TIMES)), (kind, start, stop, error)
    missing = [second for second, _ in sorted(set(on_screen(TIMES)) - set(found))]
    if missing:
        assert error is not None, (kind, start, stop)
    if found and error:
        assert all(is_said_to_be_lost(second, error) for second in missing)
        assert not any(is_said_to_be_lost(second, error) for second, _ in found)
    monkeypatch.setattr(decoding, "usable_cores", lambda: [1, 5][seed % 2])
    again, same_error = outcome(path)
    assert (again, str(same_error)) == (found, str(error))
