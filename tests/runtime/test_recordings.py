"""Recordings as hospitals keep them: DICOM, stereo, several streams, a second picture."""

import tracemalloc
from fractions import Fraction
from itertools import accumulate

import av
import cv2
import numpy as np
import pytest
from pydicom import uid

from sprmamba_runtime import DamagedVideoError, SprmError, TruncatedVideoError, sample_frames
from sprmamba_runtime.video.finding import is_video
from sprmamba_runtime.video.frame_times import frame_rate
from sprmamba_runtime.video.reader import Video
from sprmamba_runtime.video.recipe import Recipe
from sprmamba_runtime.video.second_picture import SecondPictureWatch
from tests.clips import (
    draw,
    on_screen,
    outcome,
    read_number,
    sampled,
    steady,
    write_clip,
    write_streams,
)
from tests.dicom import wrap_jpegs, wrap_stream, write_dicom

TIMES = steady(10, 5)


@pytest.fixture(scope="module")
def jpegs(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("jpegs") / "a.avi", TIMES, "mjpeg", rate=10)


@pytest.mark.parametrize(
    ("name", "codec", "syntax", "fragment_bytes"),
    [
        ("a.mp4", "libx264", uid.MPEG4HP41, 1 << 30),
        ("a.mp4", "libx265", uid.HEVCMP51, 1000),
        ("a.ts", "libx264", uid.MPEG4HP422DF, 5000),
        ("a.mpg", "mpeg2video", uid.MPEG2MPHL, 1 << 30),
        ("a.m2v", "mpeg2video", uid.MPEG2MPML, 1 << 30),
        ("a.h264", "libx264", uid.MPEG4HP41, 1 << 30),
    ],
)
def test_dicom_gives_the_samples_of_the_stream_inside(
    tmp_path, caplog, name, codec, syntax, fragment_bytes
):
    clip = write_clip(tmp_path / name, TIMES, codec, {"g": "8"}, rate=10)
    path = wrap_stream(tmp_path / "1.2.3", clip, syntax, fragment_bytes, FrameTime=100)
    assert sampled(path) == on_screen(TIMES)
    assert is_video(path) and not caplog.text
    if name != "a.mp4":  # whose index is at its end
        path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
        found, error = outcome(path)
        assert isinstance(error, TruncatedVideoError) and found == on_screen(TIMES)[: len(found)]


@pytest.mark.parametrize(
    ("fragments", "tags", "rate"),
    [(1, {"FrameTime": 100}, 10), (3, {"FrameTime": "33.3333"}, 30), (1, {"CineRate": 20}, 20)],
)
def test_jpeg_frames_are_timed_by_their_tags(tmp_path, jpegs, fragments, tags, rate):
    path = wrap_jpegs(tmp_path / "a.dcm", jpegs, fragments, **tags)
    assert sampled(path) == on_screen([Fraction(n, rate) for n in range(len(TIMES))])
    assert frame_rate(path, None, None) == rate


@pytest.mark.filterwarnings("ignore:The value for the data element")
@pytest.mark.parametrize("spare", [0, 20_000])  # past 64 KB, the tag is stored as plain bytes
def test_jpeg_frames_may_each_have_their_own_time(tmp_path, jpegs, spare):
    steps_ms = [0, *np.random.default_rng(0).choice([40, 100, 700], len(TIMES) - 1).tolist()]
    path = wrap_jpegs(tmp_path / "a.dcm", jpegs, FrameTimeVector=steps_ms + [40] * spare)
    assert sampled(path) == on_screen([Fraction(ms, 1000) for ms in accumulate(steps_ms)])


def test_jpeg_frames_without_times_need_a_rate(tmp_path, jpegs):
    path = wrap_jpegs(tmp_path / "a.dcm", jpegs)
    with pytest.raises(SprmError, match="--input-fps"):
        sampled(path)
    assert sampled(path, input_fps=10) == on_screen(TIMES)


def test_a_lost_jpeg_frame_does_not_move_the_others(tmp_path, jpegs):
    path = wrap_jpegs(tmp_path / "a.dcm", jpegs, FrameTime=100)
    pieces = path.read_bytes().split(b"\xff\xd8")
    before = b"\xff\xd8".join(pieces[:21])
    path.write_bytes(before + bytes(202) + b"\xff\xd8".join(pieces[21:])[200:])
    found, error = outcome(path)
    assert found == [sample for sample in on_screen(TIMES) if sample != (2, 20)]
    assert isinstance(error, DamagedVideoError)


@pytest.mark.parametrize(
    ("tags", "in_a_folder", "message"),
    [
        ({}, False, "holds no video"),  # a still, or a DICOMDIR
        ({"NumberOfFrames": 9}, False, "holds no video"),  # a scan
        ({"NumberOfFrames": 9, "FrameTime": 40}, True, "stored as Explicit VR Little Endian"),
    ],
)
def test_other_dicom_files_are_refused(tmp_path, tags, in_a_folder, message):
    path = write_dicom(tmp_path / "a.dcm", uid.ExplicitVRLittleEndian, bytes(18), **tags)
    assert is_video(path) == in_a_folder
    with pytest.raises(SprmError, match=message):
        sample_frames(path)


def test_a_dicom_file_that_is_cut_anywhere_in_its_header_gets_a_message(tmp_path, jpegs):
    data = wrap_jpegs(tmp_path / "a.dcm", jpegs, FrameTime=100).read_bytes()
    for size in range(132, data.index(b"\xff\xd8") + 20, 7):
        (tmp_path / "b.dcm").write_bytes(data[:size])
        if size > data.index(b"Invented"):  # by then it has named its transfer syntax
            assert is_video(tmp_path / "b.dcm")
        with pytest.raises(SprmError, match=r"b\.dcm") as raised:
            sampled(tmp_path / "b.dcm")
        assert "Invented" not in str(raised.value)


def write_pictures(path, pictures, options=None, **metadata):
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", 1, options)
        stream.metadata.update(metadata)
        stream.codec_context.height, stream.codec_context.width, _ = pictures[0].shape
        for rgb in pictures:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, format="rgb24")))
        file.mux(stream.encode())
    return path


def by_line(left, right):
    return np.stack([left, right], 1).reshape(-1, *left.shape[1:])


@pytest.mark.parametrize(
    ("name", "pack", "tag"),
    [
        ("a.mkv", lambda left, right: np.hstack([left, right]), {"stereo_mode": "left_right"}),
        ("a.mkv", lambda left, right: np.hstack([right, left]), {"stereo_mode": "right_left"}),
        ("a.mkv", lambda left, right: np.vstack([right, left]), {"stereo_mode": "bottom_top"}),
        ("a.mkv", by_line, {"stereo_mode": "row_interleaved_lr"}),
        ("a.mp4", lambda *eyes: np.hstack(eyes), {"options": {"x264-params": "frame-packing=3"}}),
        ("a.ts", lambda *eyes: np.vstack(eyes), {"options": {"x264-params": "frame-packing=4"}}),
    ],
)
def test_stereo_gives_the_left_eye_and_says_so(tmp_path, caplog, name, pack, tag):
    path = write_pictures(tmp_path / name, [pack(draw(n), draw(n + 100)) for n in range(3)], **tag)
    frames = [(frame.rgb.shape, read_number(frame.rgb)) for frame in sample_frames(path)]
    assert frames == [(draw(0).shape, n) for n in range(3)]
    assert caplog.text.count("so the left eye is used") == 1


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4", "a.ts", "a.avi"])
def test_several_streams_are_refused_until_one_is_chosen(tmp_path, name):
    path = write_streams(tmp_path / name, [30, 30])
    with pytest.raises(
        SprmError, match=r"2 video streams: 0 \(h264, 192x64.* 1 \(.*--video-stream"
    ):
        sample_frames(path)
    assert sampled(path, video_stream=1) == [(k, 1000 + 10 * k) for k in range(3)]
    with pytest.raises(SprmError, match="no video stream 2"):
        sample_frames(path, video_stream=2)


def test_a_thumbnail_is_no_video_stream(tmp_path):
    assert sampled(write_streams(tmp_path / "a.mp4", [1, 20])) == [(0, 1000), (1, 1010)]


@pytest.mark.parametrize("seconds", [2, 8])
@pytest.mark.parametrize("numbers", [(256, 300), (256, 300, 256), (300, 256, 256)])
def test_joined_transport_streams_may_number_their_video_differently(tmp_path, numbers, seconds):
    times = steady(5, seconds)
    with (tmp_path / "a.ts").open("wb") as joined:
        for place, number in enumerate(numbers):
            start = 20 * place * (number == 300)  # each recorder has its own clock
            options = {"mpegts_start_pid": str(number)}
            part = write_clip(tmp_path / "part.ts", times, rate=5, container=options, start=start)
            joined.write(part.read_bytes())
    expected = [(k, 5 * (k % seconds)) for k in range(seconds * len(numbers))]
    assert sampled(tmp_path / "a.ts") == expected


def test_a_joined_recording_in_another_codec_is_not_lost_in_silence(tmp_path):
    first = write_clip(tmp_path / "1.ts", TIMES, rate=10)
    options = {"mpegts_start_pid": "300"}
    second = write_clip(tmp_path / "2.ts", TIMES, "mpeg2video", rate=10, container=options)
    (tmp_path / "a.ts").write_bytes(first.read_bytes() + second.read_bytes())
    found, error = outcome(tmp_path / "a.ts")
    assert found == on_screen(TIMES) and isinstance(error, TruncatedVideoError)


def test_a_second_picture_in_the_border_gets_a_warning(tmp_path):
    scope = cv2.circle(np.zeros((180, 320, 3), np.uint8), (120, 90), 85, (200, 90, 80), -1)
    inset = scope.copy()
    inset[10:60, 235:315] = 140
    path = write_pictures(tmp_path / "a.mp4", [inset] * 4)
    for recipe, count in ((Recipe(), 1), (Recipe(crop=(35, 5, 171, 171)), 0)):
        video = Video(path, recipe=recipe, keep_blank=True)
        list(video.frames())
        assert sum("second picture" in line for line in video.warnings) == count


def test_no_real_frame_is_taken_for_two_pictures(shared_data):
    remarks = []
    for path in sorted((shared_data / "videos").glob("*_circle_*")):
        watch = SecondPictureWatch(Recipe(), remarks.append)
        for frame in sample_frames(path):
            watch.look(frame.rgb)
    assert not remarks


def test_the_byte_that_pads_a_fragmented_mp4_in_dicom_is_no_damage(tmp_path):
    options = {"movflags": "frag_keyframe+empty_moov"}
    clip = write_clip(tmp_path / "a.mp4", TIMES, rate=10, container=options)
    if clip.stat().st_size % 2 == 0:
        clip.write_bytes(clip.read_bytes() + b"\0\0\0\x09free\0")
    assert sampled(wrap_stream(tmp_path / "a.dcm", clip)) == on_screen(TIMES)


def test_a_long_dicom_file_is_not_read_into_memory(tmp_path):
    clip = write_clip(tmp_path / "a.mp4", TIMES, rate=10, container={"movflags": "faststart"})
    size = 32 << 20
    clip.write_bytes(clip.read_bytes() + size.to_bytes(4, "big") + b"free".ljust(size - 4))
    path = wrap_stream(tmp_path / "a.dcm", clip)
    tracemalloc.start()
    try:
        assert sampled(path) == on_screen(TIMES)
        assert tracemalloc.get_traced_memory()[1] < size / 8
    finally:
        tracemalloc.stop()
