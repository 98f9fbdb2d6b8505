"""The recipe's graph against the recipe itself."""

from dataclasses import replace
from functools import cache

import av
import cv2
import numpy as np
import onnx
import pytest
import torch

from sprmamba_export.frame_format import fits_a_graph
from sprmamba_export.recipe_graph import recipe_graph, torch_recipe
from sprmamba_runtime import SprmError, sample_frames
from sprmamba_runtime.backends.cpu.session import open_session
from sprmamba_runtime.bundle import RECIPE_GRAPHS
from sprmamba_runtime.video import nv12
from sprmamba_runtime.video.borders import find_picture
from sprmamba_runtime.video.recipe import PRESETS, Recipe
from tests.export.tensorrt_rtx_build import built_outputs

DEFAULT = Recipe()
TINY = Recipe(resize=37, size=32)


@cache
def session(recipe, pixel_format):
    return open_session(recipe_graph(recipe, pixel_format).SerializeToString(), threads=1)


def assert_follows(recipe, rgb, picture, box):
    rest = rgb[:, recipe.cut_left :]
    boxes = {"auto": find_picture(rest), "none": (0, 0, rest.shape[1], len(rest))}
    left, *others = boxes.get(recipe.crop, recipe.crop)
    assert box.tolist() == [left + recipe.cut_left, *others], rgb.shape
    differences = np.abs(picture[0].astype(int) - recipe.apply(rgb))
    assert differences.max() <= 1, rgb.shape
    assert (differences > 0).mean() < 0.001, rgb.shape


def check(rgb, recipe=DEFAULT):
    assert_follows(recipe, rgb, *session(recipe, "rgb").run(None, {"frame": rgb[None]}))


def scene(rng, height, width):
    """A noisy ellipse that may run off the frame, in a border with specks."""
    rgb = rng.integers(0, 22, (height, width, 3), np.uint8)
    centre = rng.uniform(0.3, 0.7, 2) * (width, height)
    axes = rng.uniform(0.2, 1.3, 2) * (width, height)
    lit = cv2.ellipse(np.zeros((height, width), np.uint8), (centre, axes, 0), 1, -1) > 0
    rgb[lit] = rng.integers(0, 256, (lit.sum(), 3), np.uint8)
    return rgb


def test_real_frames_at_their_own_size_1080p_and_4k(shared_data):
    """benchmarks/standalone.py does the same for every real frame."""
    clips = ("lap_chole_720p_circle_border.mp4", "endoscopy_540p_circle_overexposed.mp4")
    frames = [frame.rgb for name in clips for frame in sample_frames(shared_data / "videos" / name)]
    stills = sorted((shared_data / "cholect50/frames").glob("*/*"))
    frames += [cv2.imread(str(path), cv2.IMREAD_COLOR_RGB) for path in stills[::60]]
    for rgb in frames:
        check(rgb)
    for rgb in frames[::8]:
        check(cv2.resize(rgb, (1920, 1080)))
    check(cv2.resize(frames[0], (3840, 2160)))


@pytest.mark.parametrize("size", [(1, 1), (2, 900), (249, 333), (501, 499), (1013, 577)])
@pytest.mark.parametrize("brightest", [0, 21, 27, 255])
def test_black_dark_and_odd_sized_frames(size, brightest):
    check(np.random.default_rng(0).integers(0, brightest + 1, (*size, 3), np.uint8))


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"cut_left": 13},
        {"crop": "none", "cut_left": 5},
        {"crop": (3, 7, 81, 22), "cut_left": 2},
    ],
    ids=str,
)
def test_random_scenes_of_any_shape(changes):
    rng = np.random.default_rng(1)
    for _ in range(40):
        check(scene(rng, *rng.integers((29, 86), 640)), replace(TINY, **changes))


@pytest.mark.parametrize("turn", [0, 1])
def test_the_thinnest_crop_of_the_longest_frame(turn):
    rgb = np.zeros((300, 4096, 3), np.uint8)
    rgb[100:175] = np.random.default_rng(0).integers(30, 256, (75, 4096, 3))
    assert find_picture(rgb) == (0, 100, 4096, 75)
    check(np.rot90(rgb, turn).copy(), TINY)


@pytest.mark.parametrize("pixel_format", RECIPE_GRAPHS)
def test_each_pixel_format_on_onnx_runtime_and_in_pytorch(pixel_format):
    recipe = replace(TINY, cut_left=3)
    rgb = scene(np.random.default_rng(2), 202, 346)
    if pixel_format == "nv12":
        frame = av.VideoFrame.from_ndarray(rgb).to_ndarray(format="nv12")
        inputs = {"frame": frame[None], "yuv_to_rgb": nv12.coefficients("bt709", False)}
        rgb = nv12.nv12_to_rgb(frame, inputs["yuv_to_rgb"])
    else:
        opaque = cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA)
        inputs = {"frame": opaque[None, ..., ["rgba".index(c) for c in pixel_format]]}
    assert find_picture(rgb)[2] < 340
    assert_follows(recipe, rgb, *session(recipe, pixel_format).run(None, inputs))
    module = torch_recipe(recipe, pixel_format, 202, 346)
    tensors = [torch.from_numpy(array) for array in inputs.values()]
    assert_follows(recipe, rgb, *(output.numpy() for output in module(*tensors)))
    # A tensor with no data cannot be read back or mixed with the host's, as in a CUDA graph.
    picture, _ = module.to("meta")(*(tensor.to("meta") for tensor in tensors))
    assert picture.is_meta


@pytest.mark.parametrize("matrix", nv12.MATRICES)
@pytest.mark.parametrize("full_range", [False, True])
def test_nv12_is_exact_and_agrees_with_ffmpeg(matrix, full_range):
    frame = np.random.default_rng(0).integers(0, 256, (96, 128), np.uint8)
    gains = nv12.coefficients(matrix, full_range)
    found = nv12.nv12_to_rgb(frame, gains)
    chroma = frame[64:].reshape(32, 64, 2).repeat(2, 0).repeat(2, 1)
    yuv = np.dstack([frame[:64], chroma, np.ones((64, 128))])
    assert np.array_equal(found, np.floor(yuv @ gains.T.astype(float)).clip(0, 255))

    source = av.VideoFrame.from_ndarray(frame, format="nv12").reformat(format="yuv420p")
    source.colorspace = {"bt601": 6, "bt709": 1, "bt2020": 9}[matrix]
    source.color_range = 2 if full_range else 1
    assert np.abs(found.astype(int) - source.to_ndarray(format="rgb24")).max() <= 3


def test_an_unknown_matrix_is_refused():
    with pytest.raises(SprmError, match="one of bt601, bt709, bt2020"):
        nv12.coefficients("srgb", True)


def test_released_recipes_stay_on_the_host():
    assert fits_a_graph(DEFAULT)
    others = [*PRESETS.values(), Recipe(crop="released"), Recipe(resample="released")]
    assert not any(map(fits_a_graph, others))


@pytest.mark.parametrize("pixel_format", RECIPE_GRAPHS)
def test_the_graph_is_valid_and_only_casts_its_frame(pixel_format):
    model = recipe_graph(DEFAULT, pixel_format)
    onnx.checker.check_model(model, full_check=True)
    assert [node.op_type for node in model.graph.node if "frame" in node.input] == ["Cast"]


def test_tensorrt_rtx_builds_it_for_4k(tmp_path):
    onnx.save(recipe_graph(DEFAULT, "bgra"), tmp_path / "recipe.onnx")
    outputs = built_outputs(tmp_path / "recipe.onnx", (1, 2160, 3840, 4))
    assert outputs == {"picture": [1, 224, 224, 3], "box": [4]}
