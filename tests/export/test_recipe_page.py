"""A port of "The exact steps" in docs/recipe.md, which uses no OpenCV and no code of ours."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from sprmamba_runtime import sample_frames
from sprmamba_runtime.video.recipe import Recipe

R = 250
S = 224


def port(rgb, cut_left):
    picture = halve(trim(rgb[:, cut_left:]).astype(np.int64))
    square = average(picture) if min(picture.shape[:2]) >= R else interpolate(picture)
    first = (R - S) // 2
    return square[first : first + S, first : first + S]


def trim(rgb):
    lit = (rgb > 20).any(2)
    s = max(1, min(lit.shape) // 96)
    on = sliding_window_view(np.pad(lit[::s, ::s], 3, "edge"), (7, 7)).sum((2, 3)) >= 25
    if on.any(1).mean() < 1 / 4 or on.any(0).mean() < 1 / 4:
        return rgb
    top, bottom = edges(lit, on, s)
    left, right = edges(lit.T, on.T, s)
    return rgb[top : bottom + 1, left : right + 1]


def edges(lit, on, s):
    def matches(y, i):
        return 0 <= y < len(lit) and lit[y, np.flatnonzero(on[i]) * s].mean() > 1 / 2

    a, b = np.flatnonzero(on.any(1))[[0, -1]]
    before = sum(matches(y, a) for y in range(a * s - s + 1, a * s))
    after = sum(matches(y, b) for y in range(b * s + 1, b * s + s))
    return a * s - before, b * s + after


def halve(picture):
    while min(picture.shape[:2]) >= 2 * R:
        rows, columns = (side // 2 for side in picture.shape[:2])
        blocks = picture[: 2 * rows, : 2 * columns].reshape(rows, 2, columns, 2, 3)
        picture = (blocks.sum((1, 3)) + 2) // 4
    return picture


def average(picture):
    def down(values):
        n = len(values)
        sums = np.zeros((R, *values.shape[1:]), np.float32)
        for k in range(R):
            for p in range(k * n // R, -(-(k + 1) * n // R)):
                overlap = min(p + 1, (k + 1) * n / R) - max(p, k * n / R)
                sums[k] += np.float32(overlap / (n / R)) * values[p]
        return sums

    return down(down(picture.astype(np.float32).swapaxes(0, 1)).swapaxes(0, 1)).round()


def interpolate(picture):
    def weighted_pair(values):
        n = len(values)
        c = ((np.arange(R) + 1 / 2) * n / R - 1 / 2).astype(np.float32)
        p = np.floor(c)
        f = (c - p)[:, None, None]
        return [
            np.round(2048 * weight).astype(int) * values[position.clip(0, n - 1).astype(int)]
            for position, weight in ((p, 1 - f), (p + 1, f))
        ]

    rows = (sum(weighted_pair(picture.swapaxes(0, 1))) // 16).swapaxes(0, 1)
    return (sum(value // 65536 for value in weighted_pair(rows)) + 2) // 4


def assert_same(rgb, cut_left=0):
    differences = np.abs(port(rgb, cut_left) - Recipe(cut_left=cut_left).apply(rgb))
    assert differences.max() <= 1
    assert (differences > 0).mean() < 0.001


@pytest.mark.parametrize(
    "clip", ["lap_chole_720p_circle_border.mp4", "endoscopy_540p_circle_overexposed.mp4"]
)
def test_real_frames(shared_data, clip):
    for frame in list(sample_frames(shared_data / "videos" / clip))[::4]:
        assert_same(frame.rgb)


@pytest.mark.parametrize("size", [(90, 131), (240, 700), (413, 377), (1201, 1303)])
@pytest.mark.parametrize("radius", [0.1, 0.9])
def test_noise_in_a_border(size, radius):
    y, x = np.ogrid[-1 : 1 : size[0] * 1j, -1 : 1 : size[1] * 1j]
    noise = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    assert_same(np.where((np.hypot(x, y) < radius)[..., None], noise, noise // 13), cut_left=3)
