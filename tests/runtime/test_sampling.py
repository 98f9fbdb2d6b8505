"""Which frames are taken."""

import zlib
from fractions import Fraction
from itertools import accumulate, takewhile

import av
import numpy as np
import pytest

from sprmamba_runtime import DamagedVideoError, SprmError, TruncatedVideoError, sample_frames
from sprmamba_runtime.video.full import decode_all
from sprmamba_runtime.video.picture import PictureConverter
from sprmamba_runtime.video.reader import Video
from sprmamba_runtime.video.selective import SelectiveDecoder
from sprmamba_runtime.video.source import Source
from sprmamba_runtime.video.timeline import Timeline
from tests.clips import on_screen, read_number, sampled, steady, write_clip

NTSC = Fraction(30000, 1001)
OPEN_GROUPS = {"g": "17", "x264-params": "open-gop=1:b-adapt=0:bframes=3:scenecut=0"}


def assert_equals_a_full_decode(path):
    source = Source(path, None)
    converter = PictureConverter()
    full = [
        (k, zlib.crc32(converter.to_rgb(f))) for k, f in decode_all(source, Timeline(source, None))
    ]
    assert [(frame.time_s, zlib.crc32(frame.rgb)) for frame in sample_frames(path)] == full
    return len(full)


@pytest.mark.parametrize("rate", [25, NTSC, 50, 1, Fraction(1, 3)])
@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.mkv", "a.avi"])
def test_steady_rates(tmp_path, name, rate):
    times = steady(rate, 40 if rate in (NTSC, 1, Fraction(1, 3)) else 8)
    path = write_clip(tmp_path / name, times, options=OPEN_GROUPS, rate=rate)
    if name == "a.mkv":  # it keeps milliseconds
        times = [Fraction(round(time * 1000), 1000) for time in times]
    assert sampled(path) == on_screen(times)


@pytest.mark.parametrize("seed", range(8))
def test_variable_rates(tmp_path, seed):
    rng = np.random.default_rng(seed)
    steps = rng.choice([10, 20, 33, 40, 100, 250, 2500], 300, p=[0.2] * 4 + [0.1, 0.09, 0.01])
    times = [Fraction(ms, 1000) for ms in accumulate(steps.tolist(), initial=0)]
    options = {"g": str(rng.integers(1, 60)), "x264-params": f"open-gop={seed // 2 % 2}:b-adapt=0"}
    path = write_clip(
        tmp_path / f"a.{['mp4', 'mkv'][seed % 2]}", times, options=options, start=seed
    )
    assert sampled(path) == on_screen(times)
    assert_equals_a_full_decode(path)


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", {"g": "41", "x264-params": "open-gop=1:b-adapt=0:bframes=16:ref=16"}),
        ("a.mp4", "libx264", {"g": "17", "x264-params": "intra-refresh=1"}),
        ("a.ts", "libx264", {"g": "1"}),
        ("a.avi", "libx264", {"g": "12", "bf": "0"}),
        ("a.mp4", "libx265", {"g": "17"}),
        ("a.ts", "libx265", {"g": "17", "x265-params": "log-level=none:temporal-layers=3"}),
        ("a.mpg", "mpeg2video", {"g": "15", "bf": "2"}),
        ("a.avi", "mpeg4", {"g": "15", "bf": "2"}),
        ("a.webm", "libvpx-vp9", {"g": "20", "deadline": "realtime"}),
        ("a.avi", "mjpeg", {}),
    ],
)
def test_codecs_and_group_structures(tmp_path, name, codec, options):
    times = steady(25, 8)
    path = write_clip(tmp_path / name, times, codec, options)
    assert sampled(path) == on_screen(times)
    assert_equals_a_full_decode(path)


class CountingDecoder:
    def __init__(self, decoder):
        vars(self).update(decoder=decoder, frames=0)

    def decode(self, packet):
        frames = self.decoder.decode(packet)
        vars(self)["frames"] += len(frames)
        return frames

    def __getattr__(self, name):
        return getattr(self.decoder, name)

    def __setattr__(self, name, value):
        setattr(self.decoder, name, value)


def test_most_frames_are_never_decoded(tmp_path):
    options = {"g": "30", "x264-params": "b-adapt=0:scenecut=0"}
    source = Source(write_clip(tmp_path / "a.mp4", steady(50, 20), options=options, rate=50), None)
    source.decoder = CountingDecoder(source.decoder)
    assert len(list(SelectiveDecoder(source).samples())) == 20
    assert source.decoder.frames < 1000 / 5


def test_a_long_jump_is_reported_and_left_as_a_gap(tmp_path, caplog):
    times = [*steady(25, 2), *(61 + t for t in steady(25, 2)), *(200 + t for t in steady(25, 2))]
    found = sampled(write_clip(tmp_path / "a.mkv", times))
    assert found == [(k, n) for k, n in on_screen(times) if not 63 <= k < 200]
    assert caplog.text.count("no frames from") == 1
    assert "from 0:01:02 to 0:03:20" in caplog.text


def test_joined_recordings_carry_on_one_clock(tmp_path, caplog):
    part = write_clip(tmp_path / "part.ts", steady(25, 3)).read_bytes()
    (tmp_path / "a.ts").write_bytes(part * 2)
    assert sampled(tmp_path / "a.ts") == [(k, 25 * (k % 3)) for k in range(6)]
    assert "jumps back" in caplog.text


def test_a_bare_stream_uses_its_own_rate_and_says_so(tmp_path, caplog):
    path = write_clip(tmp_path / "a.h264", steady(10, 4), rate=10)
    assert sampled(path) == on_screen(steady(10, 4))
    assert "10 fps" in caplog.text
    assert sampled(path, input_fps=20) == on_screen(steady(20, 2))


def test_a_bare_stream_without_a_rate_needs_one(tmp_path):
    path = write_clip(tmp_path / "a.mjpeg", steady(10, 4), "mjpeg", rate=10)
    with pytest.raises(SprmError, match="--input-fps"):
        sampled(path)
    assert sampled(path, input_fps=10) == on_screen(steady(10, 4))


@pytest.mark.parametrize("kept", [0.35, 0.6, 0.9])
@pytest.mark.parametrize(
    ("name", "container"),
    [
        ("a.mp4", {"movflags": "faststart"}),
        ("a.mp4", {"movflags": "frag_keyframe+empty_moov"}),
        ("a.mkv", None),
        ("a.mkv", {"live": "1"}),
        ("a.ts", None),
        ("a.avi", None),
        ("a.asf", None),
        ("a.flv", None),
    ],
)
def test_a_truncated_file_yields_what_it_holds_then_says_where_it_ends(
    tmp_path, name, container, kept
):
    times = steady(25, 12)
    path = write_clip(tmp_path / name, times, options={"g": "20", "bf": "0"}, container=container)
    assert sampled(path) == on_screen(times)
    data = path.read_bytes()
    path.write_bytes(data[: int(len(data) * kept) | 1])
    with av.open(str(path)) as file:
        whole_packets = len(list(takewhile(lambda p: p.size and not p.is_corrupt, file.demux())))
    found = []
    with pytest.raises(TruncatedVideoError, match="last readable frame is at 0:00:") as raised:
        found.extend((frame.time_s, read_number(frame.rgb)) for frame in sample_frames(path))
    assert found in (on_screen(times[:whole_packets]), on_screen(times[: whole_packets - 1]))
    assert f"0:00:{len(found) - 1:02}" in str(raised.value)


def test_damage_in_the_middle_is_reported_and_passed(tmp_path):
    times = steady(25, 12)
    path = write_clip(
        tmp_path / "a.mp4", times, options={"g": "20", "bf": "0", "sc_threshold": "0"}
    )
    with av.open(str(path)) as file:
        lost = next(p for p in file.demux() if p.pts * p.time_base == 6)
    data = bytearray(path.read_bytes())
    data[lost.pos : lost.pos + lost.size] = b"\xff" * lost.size
    path.write_bytes(data)
    found = []
    with pytest.raises(DamagedVideoError, match="no results from 0:00:06 to 0:00:07") as raised:
        found.extend((frame.time_s, read_number(frame.rgb)) for frame in sample_frames(path))
    assert found == [(k, n) for k, n in on_screen(times) if k != 6]
    assert raised.value.lost_s == [(5.96, 6.4)]  # from the frame before it to the next keyframe


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.mp4", b"", "is empty"),
        ("a.mp4", b"not a video", "not a video"),
        ("a.txt", b"a phase\n" * 500, "no video"),
        ("a.mp4", b"\0\0\0\x10ftypisom\0\0\0\0\0\1\0\0mdat" + bytes(99), "cut short"),
    ],
)
def test_what_is_not_a_video_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SprmError, match=message):
        sample_frames(tmp_path / name)


def test_a_name_is_only_ever_a_file_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_clip(tmp_path / "concat:10:30 %d é.mp4", steady(25, 2))
    assert sampled("concat:10:30 %d é.mp4") == [(0, 0), (1, 25)]


def test_real_files(shared_data):
    rows = [
        row.split("\t") for row in (shared_data / "videos/SOURCES.tsv").read_text().splitlines()
    ]
    assert len(rows) > 19
    for name, *_, frames, first_s, last_s, _ in rows[1:]:
        path = shared_data / "videos" / name
        if name.startswith("audio"):
            with pytest.raises(SprmError, match="no video, only audio"):
                sample_frames(path)
            continue
        length_s = (int(frames) - 1) / 30 if first_s == "NA" else float(last_s) - float(first_s)
        assert assert_equals_a_full_decode(path) == int(length_s) + 1, name


@pytest.mark.parametrize("name", ["h264_1080i_avchd.mts", "h264_opengop_editlist_1fps.mp4"])
def test_field_pairs_and_open_groups_need_no_full_decode(shared_data, name):
    assert len(list(SelectiveDecoder(Source(shared_data / "videos" / name, None)).samples())) > 1


def test_a_title_that_is_not_utf_8(tmp_path):
    path = write_clip(tmp_path / "a.mkv", steady(25, 2))
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"L\xe4vf"))
    assert sampled(path) == [(0, 0), (1, 25)]


@pytest.mark.parametrize("name", ["a.mp4", "a.avi"])  # the second is decoded whole
@pytest.mark.parametrize(("interval", "tolerance_s"), [(15, 0.5), (40, 0.2), (250, 0.5)])
def test_keyframes_within_the_tolerance_are_taken_at_their_true_times(
    tmp_path, name, interval, tolerance_s
):
    times, options = steady(25, 12), {"g": str(interval), "sc_threshold": "0"}
    video = Video(write_clip(tmp_path / name, times, options=options), keyframes_s=tolerance_s)
    expected = []
    for second, shown in on_screen(times):
        key = min(reversed(range(0, len(times), interval)), key=lambda n: abs(times[n] - second))
        near = abs(times[key] - second) <= Fraction(str(tolerance_s))
        expected.append((float(times[key]), key) if near else (second, shown))
    assert [(frame.time_s, read_number(frame.rgb)) for frame in video.frames()] == expected


@pytest.mark.parametrize(("name", "codec"), [("a.avi", "mjpeg"), ("a.mp4", "libx264")])
def test_a_picture_past_the_limit_is_refused(tmp_path, name, codec):
    with av.open(str(tmp_path / name), "w") as file:
        stream = file.add_stream(codec, 25, {"preset": "ultrafast"} if codec == "libx264" else {})
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = 8208, 8208, "yuvj420p"
        planes = np.zeros((8208 * 3 // 2, 8208), np.uint8)
        file.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuvj420p")))
        file.mux(stream.encode())
    with pytest.raises(SprmError, match="exceed the limit"):
        sampled(tmp_path / name)
