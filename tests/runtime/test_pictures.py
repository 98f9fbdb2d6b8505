"""What a sampled frame looks like, and what the recipe makes of it."""

import av
import numpy as np
import pytest

from sprmamba_runtime import SprmError, sample_frames
from sprmamba_runtime.video.borders import find_picture
from sprmamba_runtime.video.picture import PictureConverter
from sprmamba_runtime.video.recipe import Recipe, parse_changes

MATRICES = {"bt601": (6, 0.299, 0.114), "bt709": (1, 0.2126, 0.0722), "bt2020": (9, 0.2627, 0.0593)}
COLOURS = np.array([[200, 40, 40], [30, 180, 60], [40, 60, 210], [235, 235, 235], [20, 20, 20]])


def write_frame(path, frame, options=None, prepare=lambda stream: None):
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", 25, {"qp": "1", **(options or {})})
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = frame.width, frame.height, frame.format.name
        prepare(stream)
        file.mux([*stream.encode(frame), *stream.encode()])
    return path


def grey_frame(luma):
    planes = np.concatenate([luma, np.full((len(luma) // 2, luma.shape[1]), 128)])
    return av.VideoFrame.from_ndarray(planes.astype(np.uint8), format="yuv420p")


@pytest.mark.parametrize("bits", [8, 10])
@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize("matrix", MATRICES)
def test_colours_follow_the_matrix_range_and_depth(tmp_path, matrix, full_range, bits):
    tag, kr, kb = MATRICES[matrix]
    r, g, b = COLOURS.T / 255
    y = kr * r + (1 - kr - kb) * g + kb * b
    chroma = [(b - y) / (2 - 2 * kb), (r - y) / (2 - 2 * kr)]
    levels = [y * 255 if full_range else 16 + y * 219]
    levels += [128 + c * (255 if full_range else 224) for c in chroma]
    frame = av.VideoFrame(160, 32, "yuv420p" if bits == 8 else "yuv420p10le")
    for plane, level in zip(frame.planes, levels, strict=True):
        pixels = np.frombuffer(plane, np.uint8 if bits == 8 else np.uint16).reshape(
            plane.height, -1
        )
        pixels[:, : plane.width] = np.repeat(np.round(level * 2 ** (bits - 8)), plane.width // 5)

    def tag_stream(stream):
        for target in (stream.codec_context, frame):
            target.colorspace, target.color_range = tag, 1 + full_range

    (sample,) = sample_frames(write_frame(tmp_path / "a.mkv", frame, prepare=tag_stream))
    assert np.abs(sample.rgb[16, 16::32] - COLOURS).max() <= 3


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", [0, 1, 2, 3])
def test_pictures_come_upright(tmp_path, turns, mirrored):
    if not hasattr(av.VideoStream, "set_display_rotation"):
        pytest.skip("this PyAV cannot write a display matrix")
    luma = np.full((32, 64), 16)
    luma[:8, :24] = 235

    def turn(stream):
        stream.set_display_rotation(90 * turns, hflip=mirrored)  # anticlockwise, then mirrored

    (sample,) = sample_frames(write_frame(tmp_path / "a.mp4", grey_frame(luma), prepare=turn))
    expected = np.rot90(luma > 128, turns)
    assert np.array_equal(sample.rgb[..., 0] > 128, expected[:, ::-1] if mirrored else expected)


@pytest.mark.parametrize("order", ["tff", "bff"])
def test_an_interlaced_frame_shows_one_field_alone(tmp_path, order):
    luma = np.full((64, 64), 16)
    luma[::2] = 235
    path = write_frame(tmp_path / "a.mkv", grey_frame(luma), {"x264-params": f"{order}=1"})
    (sample,) = sample_frames(path)
    assert sample.rgb.shape == (64, 64, 3) and sample.rgb.min() >= 249


def test_real_rotation_and_size_change(shared_data):
    def shapes(name):
        return [frame.rgb.shape[:2] for frame in sample_frames(shared_data / "videos" / name)]

    assert shapes("h264_rotate90.mov") == [(568, 320)]
    assert shapes("h264_resolution_change.h264") == [(464, 848)] * 2 + [(232, 424)] * 2
    assert shapes("vp9_odd_size.mp4") == [(241, 321)]


def picture(height, width):
    y, x = np.mgrid[:height, :width]
    return np.dstack([50 + 200 * x / width, 50 + 200 * y / height, 90 + 0 * x]).astype(np.uint8)


@pytest.mark.parametrize("shape", [(60, 80), (250, 250), (481, 853), (1080, 1920), (2160, 3840)])
def test_the_recipe_resizes_to_250_and_keeps_the_centre(shape):
    found = Recipe().apply(picture(*shape))
    assert np.abs(found.astype(int) - picture(250, 250)[13:237, 13:237]).max() <= 3


def test_fine_detail_is_averaged_not_aliased():
    stripes = np.full((1080, 1920, 3), 50, np.uint8)
    stripes[:, ::2] = 250
    assert np.abs(Recipe().apply(stripes).astype(int) - 150).max() <= 1


@pytest.mark.parametrize("box", [(0, 0, 1920, 1080), (243, 0, 1441, 1080), (701, 35, 1111, 997)])
def test_the_border_is_trimmed_to_the_pixel_despite_noise_and_text(box):
    left, top, width, height = box
    frame = np.random.default_rng(0).integers(0, 12, (1080, 1920, 3), np.uint8)
    frame[100:400:40, 20:200] = frame[100:124, 20:200:3] = 255
    frame[top : top + height, left : left + width] = picture(height, width)
    assert find_picture(frame) == box
    assert np.array_equal(Recipe().apply(frame), Recipe(box).apply(frame))


def test_a_dark_frame_is_not_zoomed_into():
    frame = np.zeros((720, 1280, 3), np.uint8)
    assert find_picture(frame) == (0, 0, 1280, 720)
    frame[300:380, 600:680] = 255
    assert find_picture(frame) == (0, 0, 1280, 720)


def test_a_crop_that_does_not_fit_is_refused():
    with pytest.raises(SprmError, match="does not fit a 854x480"):
        Recipe((640, 0, 1280, 1080)).apply(picture(480, 854))


@pytest.mark.parametrize("text", ["1,2,3", "0,0,0,9", "-1,0,9,9", "left"])
def test_a_senseless_crop_is_refused(text):
    with pytest.raises(SprmError, match="LEFT,TOP,WIDTH,HEIGHT"):
        parse_changes(crop=text)


@pytest.mark.parametrize(
    ("planar", "interleaved"), [("yuv420p", "nv12"), ("yuv420p10le", "p010le")]
)
def test_interleaved_chroma_gives_the_same_picture(planar, interleaved):
    noise = np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)
    frame = av.VideoFrame.from_ndarray(noise, format="rgb24").reformat(format=planar)
    found = PictureConverter().to_rgb(frame.reformat(format=interleaved))
    assert np.array_equal(found, PictureConverter().to_rgb(frame))
