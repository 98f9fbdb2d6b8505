"""Damage is always reported, and never shifts time."""

import io
import math
import os
from bisect import bisect_right
from functools import cache
from itertools import pairwise
from operator import attrgetter

import av
import numpy as np
import pytest

from sprmamba_runtime import DamagedVideoError, SprmError, sample_frames
from sprmamba_runtime.video import decoding, reader
from sprmamba_runtime.video.frame_times import frame_times
from sprmamba_runtime.video.reader import Video
from sprmamba_runtime.video.recipe import Recipe
from tests.clips import on_screen, outcome, read_number, sampled, steady, write_clip

SEEDS = int(os.environ.get("SPRM_TEST_SEEDS", "6"))
RATE = 10
TIMES = steady(RATE, 16)
PLAIN = {"g": "12", "bf": "0", "sc_threshold": "0"}
CLOSED = {"g": "12", "x264-params": "b-adapt=0:scenecut=0"}
OPEN = {"g": "12", "x264-params": "open-gop=1:b-adapt=0:bframes=3:scenecut=0"}
B_FRAMES = {"g": "12", "bf": "2"}
HEVC = {"g": "12", "x265-params": "log-level=none:pools=none"}
FORMS = {  # the codec, its options and the container's
    "h264.mp4": ("libx264", CLOSED, {"movflags": "faststart"}),
    "h264-open.mp4": ("libx264", OPEN, None),
    "h264-fragments.mp4": ("libx264", CLOSED, {"movflags": "frag_keyframe+empty_moov"}),
    "hevc.mp4": ("libx265", HEVC, {"movflags": "faststart"}),
    "h264.mkv": ("libx264", CLOSED, None),
    "h264-live.mkv": ("libx264", PLAIN, {"live": "1"}),
    "vp9.webm": ("libvpx-vp9", {"g": "12", "deadline": "realtime"}, None),
    "h264.ts": ("libx264", CLOSED, None),
    "h264-open.m2ts": ("libx264", OPEN, None),
    "hevc.ts": ("libx265", HEVC, None),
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
        options = options | {"threads": "1"}  # so that the bytes are the same on every machine
        path = write_clip(folder / name, TIMES, codec, options, rate=RATE, container=container)
        assert sampled(path) == on_screen(TIMES)
        with av.open(str(path)) as file:
            return path.read_bytes(), [packet.pos for packet in file.demux() if packet.pos]

    return made


def zeroed(data, start, stop):
    return data[:start] + bytes(stop - start) + data[stop:]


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
    if kind == "noise":  # inside a frame it may be valid data, so it must reach the container's own
        stop = max(stop, places[bisect_right(places, start)] + 16)
        kind = "zeros" if name.endswith((".h264", ".mpg")) else kind
    damaged = {
        "zeros": zeroed(data, start, stop),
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


def samples_but(lost):
    return [(second, number) for second, number in on_screen(TIMES) if second not in lost]


@pytest.mark.parametrize(
    ("name", "lost"),
    [
        ("mjpeg.avi", [5, 6, 7]),
        ("h264.mp4", [5, 6, 7, 8]),  # the next keyframe is at 8.4 s
        ("h264.ts", [5, 6, 7, 8]),
        ("h264.h264", range(5, 16)),  # without timestamps, what follows has no time
    ],
)
def test_it_carries_on_at_the_next_keyframe(whole, tmp_path, name, lost):
    data, places = whole(name)
    (tmp_path / name).write_bytes(zeroed(data, places[48] + 20, places[75]))
    found, error = outcome(tmp_path / name)
    assert found == samples_but(lost)
    if 15 not in lost:
        assert isinstance(error, DamagedVideoError)
        assert f"no results from 0:00:05 to 0:00:0{lost[-1] + 1}" in str(error)


def test_an_avi_without_its_index_stops_at_a_hole(whole, tmp_path):
    data, places = whole("mjpeg.avi")
    (tmp_path / "a.avi").write_bytes(zeroed(data, places[48], places[75])[: places[-1]])
    found, error = outcome(tmp_path / "a.avi")
    assert found == on_screen(TIMES)[:5] and error.lost_s == [(4.7, None)]


@pytest.mark.parametrize("name", ["h264.mp4", "h264.mkv", "mjpeg.avi"])
def test_times_count_from_the_start_even_if_that_is_lost(whole, tmp_path, name):
    data, places = whole(name)
    (tmp_path / name).write_bytes(zeroed(data, places[0] - 8 * (name != "h264.mp4"), places[6]))
    found, error = outcome(tmp_path / name)
    assert found[-14:] == on_screen(TIMES)[2:] and isinstance(error, DamagedVideoError)


@pytest.mark.parametrize("after_keyframe", [0, 1])
def test_a_transport_stream_that_lost_a_packet_on_the_network(whole, tmp_path, after_keyframe):
    data, _ = whole("hevc.ts")
    with av.open(io.BytesIO(data)) as file:
        packets = list(file.demux())
    keyframe = [number for number, packet in enumerate(packets) if packet.is_keyframe][3]
    start = next(p.pos for p in packets[keyframe + after_keyframe :] if p.size > 400) + 188
    (tmp_path / "a.ts").write_bytes(data[:start] + data[start + 188 :])
    found, error = outcome(tmp_path / "a.ts")
    assert set(found) < set(on_screen(TIMES)) and isinstance(error, DamagedVideoError)


def test_a_packet_count_that_starts_again_is_no_damage(whole, tmp_path):
    data, places = whole("h264.ts")
    packets = np.frombuffer(data, np.uint8).reshape(-1, 188).copy()
    later = packets[places[48] // 188 :]  # from a keyframe on
    later[:, 3] = later[:, 3] & 0xF0 | (later[:, 3] + 5) & 0x0F
    (tmp_path / "a.ts").write_bytes(packets.tobytes())
    assert sampled(tmp_path / "a.ts") == on_screen(TIMES)


@pytest.mark.parametrize("cores", [1, 2, 4, 16])
@pytest.mark.parametrize("name", ["h264.ts", "h264-open.m2ts"])
def test_a_cut_inside_the_last_frame_is_seen_with_any_threads(
    whole, tmp_path, monkeypatch, name, cores
):
    data, places = whole(name)
    size = 192 if name.endswith("m2ts") else 188
    last = next(place for place, after in pairwise(places[70:]) if after - place > 4 * size)
    (tmp_path / name).write_bytes(data[: last - last % size + 2 * size])
    monkeypatch.setattr(decoding, "usable_cores", lambda: cores)
    for _ in range(3):
        assert "is cut short" in str(outcome(tmp_path / name)[1])


def test_damage_between_samples_is_only_a_warning(whole, tmp_path, caplog):
    data, places = whole("mjpeg.avi")
    (tmp_path / "a.avi").write_bytes(zeroed(data, places[44] + 700, places[45] - 50))
    assert sampled(tmp_path / "a.avi") == on_screen(TIMES)
    assert "damaged at 0:00:04, but no sample is lost" in caplog.text


@pytest.mark.parametrize("table", [b"ctts", b"stsz"])
def test_an_mp4_with_a_damaged_index_is_refused(whole, tmp_path, table):
    data, _ = whole("h264.mp4")
    start = data.index(table) + 100
    filling = bytes(64) if table == b"ctts" else b"\xff" * 64
    (tmp_path / "a.mp4").write_bytes(data[:start] + filling + data[start + 64 :])
    with pytest.raises(SprmError, match=r"a\.mp4"):
        sample_frames(tmp_path / "a.mp4")


def test_later_parts_keep_their_times_after_a_damaged_one(whole, tmp_path):
    data, places = whole("mjpeg.avi")
    parts = [tmp_path / "1.avi", tmp_path / "2.avi"]
    for part in parts:
        part.write_bytes(zeroed(data, places[48], places[75]))
    times_s = []
    with pytest.raises(
        DamagedVideoError, match=r"2\.avi is damaged.* 0:00:21 to 0:00:24"
    ) as raised:
        times_s.extend(frame.time_s for frame in Video(parts[0], later_parts=parts[1:]).frames())
    assert times_s == [second for second in range(32) if second % 16 not in (5, 6, 7)]
    assert len(raised.value.lost_s) == 2


@pytest.mark.parametrize(
    "options", [{"recipe": Recipe(pick="sharpest")}, {"keyframes_s": 0.5}], ids=str
)
def test_other_ways_of_picking_leave_the_same_gap(whole, tmp_path, options):
    data, places = whole("h264.mp4")
    (tmp_path / "a.mp4").write_bytes(zeroed(data, places[44], places[75]))
    found = []
    with pytest.raises(DamagedVideoError):
        found.extend(Video(tmp_path / "a.mp4", **options).frames())
    assert [round(frame.time_s) for frame in found] == [*range(5), *range(9, 16)]
    assert all(0 <= round(RATE * f.time_s) - read_number(f.rgb) <= RATE for f in found)


def test_open_groups_need_no_full_decode(tmp_path, monkeypatch):
    """A strict H.264 decoder takes the jump to one for damage."""
    path = write_clip(tmp_path / "a.mp4", steady(25, 8), options=OPEN | {"g": "17"})
    monkeypatch.delattr(reader, "decode_all")
    assert sampled(path) == on_screen(steady(25, 8))


def test_labels_number_the_frames_that_are_lost_too(whole, tmp_path):
    data, places = whole("mjpeg.avi")
    (tmp_path / "a.avi").write_bytes(zeroed(data, places[48], places[75]))
    assert frame_times([tmp_path / "a.avi"], None, None)[:-1] == pytest.approx(TIMES)


@pytest.mark.parametrize(("name", "header"), [("h264.ts", b"\x06"), ("hevc.ts", b"\x4e\x01")])
def test_a_recorders_faulty_remarks_are_no_damage(whole, tmp_path, name, header):
    remark = b"\0\0\1" + header + b"\x05\xf0shorter than it says\x80"
    with av.open(io.BytesIO(whole(name)[0])) as file, av.open(tmp_path / name, "w") as copy:
        stream = copy.add_stream_from_template(file.streams.video[0])
        for packet in filter(attrgetter("size"), file.demux()):
            start, code, picture = bytes(packet).rpartition(b"\0\0\1")
            remarked = decoding.with_data(packet, start + remark + code + picture)
            remarked.time_base = packet.time_base
            remarked.stream = stream
            copy.mux(remarked)
    assert sampled(tmp_path / name) == on_screen(TIMES)
