"""Comparing the written graphs with PyTorch, which also gives the test vectors."""

from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from sprmamba_export.frame_format import FrameFormat
from sprmamba_export.recipe_graph import recipe_graph
from sprmamba_export.reference import reference_live, reference_probabilities, temporal_model_of
from sprmamba_export.standalone.joining import Encoder
from sprmamba_runtime._util.arrays import Floats, Pixels
from sprmamba_runtime._util.cores import usable_cores
from sprmamba_runtime._util.progress import progress
from sprmamba_runtime.backends.cpu.session import OnnxEncoder, open_session
from sprmamba_runtime.backends.self_test import Check, SelfTest, check_features, check_temporal
from sprmamba_runtime.bundle import SELF_TEST, Bundle
from sprmamba_runtime.video.nv12 import nv12_to_rgb

_WINDOW_FRAMES = 40  # PyTorch makes a whole pass for each


def check_temporal_part(bundle: Bundle, folder: Path, context: int) -> list[Check]:
    test = SelfTest.load(bundle.folder / SELF_TEST)
    features = test.features
    expected = test.probabilities
    if not bundle.causal:
        features = features[:_WINDOW_FRAMES]
        expected = _reference(bundle, features, context)
    features.tofile(folder / "test/temporal_features.bin")
    expected.tofile(folder / "test/temporal_probabilities.bin")
    inputs = progress(features, len(features), "Checking", " frames")
    return [check_temporal("temporal", _stepped(folder / "parts/temporal.onnx", inputs), expected)]


def check_frames(bundle: Bundle, folder: Path, context: int, encoder: Encoder) -> list[Check]:
    """The bundle's own backbone graph, which `build` held to PyTorch, stands in for PyTorch's."""
    frames, rgbs = zip(*_test_frames(encoder.frames), strict=True)
    checks = []
    pictures = np.stack(frames)
    if not encoder.frames.prepared:
        # Judged apart from the features, since OpenCV's rounding depends on the processor.
        pictures = _pictures(encoder, frames)
        equal = pictures == np.stack([encoder.recipe.apply(rgb) for rgb in rgbs])
        checks.append(Check("recipe", len(frames), "agreement", float(equal.mean())))
    expected = OnnxEncoder(encoder.backbone).encode(pictures)
    session = open_session(folder / "parts/encoder.onnx", usable_cores())
    features = np.concatenate([session.run(None, {"frame": frame[None]})[0] for frame in frames])
    probabilities = _reference(bundle, features, context)
    np.stack(frames).tofile(folder / "test/frames.bin")
    features.tofile(folder / "test/features.bin")
    probabilities.tofile(folder / "test/probabilities.bin")
    return [
        *checks,
        check_features("encoder", bundle, features, expected),
        check_temporal("end to end", _stepped(folder / "model.onnx", frames), probabilities),
    ]


def _pictures(encoder: Encoder, frames: Iterable[Pixels]) -> Pixels:
    graph = recipe_graph(encoder.recipe, encoder.frames.pixel_format, encoder.frames.size)
    session = open_session(graph.SerializeToString(), usable_cores())
    colours = {"yuv_to_rgb": encoder.frames.yuv_to_rgb} if encoder.frames.matrix else {}
    return np.concatenate([session.run(None, {"frame": f[None], **colours})[0] for f in frames])


def _reference(bundle: Bundle, features: Floats, context: int) -> Floats:
    model = temporal_model_of(bundle)
    if bundle.causal:
        return reference_probabilities(model, features)
    return reference_live(model, features, context)


def _stepped(graph: Path, inputs: Iterable[Floats | Pixels]) -> Floats:
    session = open_session(graph, usable_cores())
    first_input, state_input = session.get_inputs()
    state = np.zeros(state_input.shape, np.float32)
    rows = []
    for one in inputs:
        probabilities, state = session.run(None, {first_input.name: one[None], "state": state})
        rows.append(probabilities)
    return np.concatenate(rows)


def _test_frames(frames: FrameFormat) -> list[tuple[Pixels, Pixels]]:
    """Coloured waves in black borders of several shapes: each in its pixel format, and as RGB."""
    rng = np.random.default_rng(0)
    y, x = np.ogrid[-1 : 1 : frames.height * 1j, -1 : 1 : frames.width * 1j]
    shapes = (
        x**2 / 0.6 + y**2 / 1.3 < 1,
        abs(x + 0.1) + 0 * y < 0.71,
        x**2 + y**2 < 0.3,
        x < y + 3,
    )
    pairs = []
    for lit in shapes:
        waves = [140 + 110 * np.sin(a * x + b * y * y) for a, b in rng.uniform(-30, 30, (3, 2))]
        rgb = (np.dstack(waves) * lit[..., None]).astype(np.uint8)
        if (yuv_to_rgb := frames.yuv_to_rgb) is None:
            opaque = cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA)
            frame = opaque[..., ["rgba".index(channel) for channel in frames.pixel_format]]
            pairs.append((frame, rgb))
        else:
            planar = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420)
            chroma = planar[frames.height :].reshape(2, -1).T.reshape(-1, frames.width)
            frame = np.concatenate([planar[: frames.height], chroma])
            pairs.append((frame, nv12_to_rgb(frame, yuv_to_rgb)))
    return pairs
