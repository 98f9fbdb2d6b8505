"""Comparing a back end with PyTorch's stored outputs. It needs no PyTorch."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from safetensors.numpy import load_file, save

from sprmamba_runtime._util.arrays import Floats, Pixels
from sprmamba_runtime._util.defaults import DEFAULT_CONTEXT
from sprmamba_runtime.backends.pipeline import Frames, Pipeline
from sprmamba_runtime.bundle import Bundle
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.video.capture import CapturedFrame, Layout
from sprmamba_runtime.video.recipe import Recipe

LARGEST_ERROR = 1e-4  # of FP32
LIVE_CONTEXT = 5  # of the stored live outputs
# Of FP16 and INT8: the mean cosine of features, and the share of equal phases.
LEAST_SIMILARITY = 0.99
# Where two phases are this close in probability, neither is the answer, and rounding may swap them.
NEAR_TIE = 0.05
FULL_SIZE = Layout("rgb", 1080, 1920)

_TILES = 37  # along each side of a drawn picture
_MOST = {"error": LARGEST_ERROR, "levels": 1, "share": 1e-3}  # by measure


@dataclass(frozen=True)
class Check:
    name: str
    frames: int
    measure: str  # one of _MOST, which must be small, or "cosine" or "agreement", which must not
    value: float

    @property
    def passed(self) -> bool:  # False for NaN
        if self.measure in _MOST:
            return self.value <= _MOST[self.measure]
        return self.value >= LEAST_SIMILARITY

    def __str__(self) -> str:
        if self.measure == "levels":
            found = f"levels {self.value:.0f} (at most {_MOST['levels']})"
        elif self.measure in _MOST:
            found = f"{self.measure} {self.value:.1e} (at most {_MOST[self.measure]:.0e})"
        else:
            found = f"{self.measure} {self.value:.5f} (at least {LEAST_SIMILARITY})"
        return f"{self.name}, {self.frames} frames: {found}"


def stepped(
    pipeline: Pipeline, features: Iterable[Floats], context: int = DEFAULT_CONTEXT
) -> Floats:
    """The probabilities of a new case, frame by frame."""
    step = pipeline.new_stream(context)
    return np.stack([step(vector) for vector in features])


def offline(pipeline: Pipeline, features: Floats) -> Floats:
    """What should equal PyTorch's whole-video pass."""
    return pipeline.sequence.run(features) if pipeline.sequence else stepped(pipeline, features)


def check_temporal(name: str, found: Floats, expected: Floats) -> Check:
    """The temporal model is FP32 at every precision. The error is absolute, in a probability."""
    return Check(name, len(found), "error", float(np.abs(found - expected).max()))


def check_features(name: str, bundle: Bundle, found: Floats, expected: Floats) -> Check:
    """The error is relative to each frame's largest feature."""
    if bundle.precision == "fp32":
        errors = np.abs(found - expected).max(1) / np.abs(expected).max(1).clip(1e-30)
        return Check(name, len(found), "error", float(errors.max()))
    return Check(name, len(found), "cosine", mean_cosine(found, expected))


def mean_cosine(found: Floats, expected: Floats) -> float:
    lengths = np.linalg.norm(found, axis=1) * np.linalg.norm(expected, axis=1)
    return float(((found * expected).sum(1) / lengths).mean())


def check_end_to_end(
    name: str, bundle: Bundle, found: Floats, expected: Floats, tie: float = 0
) -> list[Check]:
    """Below FP32, a phase agrees if it is within `tie` of PyTorch's most probable one."""
    if bundle.precision == "fp32":
        return [check_temporal(name, found, expected)]
    if bundle.card.training == "untrained":  # its phases flip on near ties
        return []
    return [Check(name, len(found), "agreement", agreement(found, expected, tie))]


def agreement(found: Floats, expected: Floats, tie: float = 0) -> float:
    """The share of the phases found that are within `tie` of the most probable one expected."""
    chosen = expected[np.arange(len(found)), found.argmax(1)]
    agrees = (chosen >= expected.max(1) - tie) & np.isfinite(found).all(1)
    return float(agrees.mean())


def check_pictures(found: Sequence[Pixels], expected: Sequence[Pixels]) -> list[Check]:
    """Of the recipe's graph against the host's recipe. They may round a half differently."""
    differences = np.abs(np.array(found, int) - expected)
    return [
        Check("recipe, largest difference", len(found), "levels", float(differences.max())),
        Check("recipe, values that differ", len(found), "share", float((differences > 0).mean())),
    ]


def bordered_frames(layout: Layout) -> list[CapturedFrame]:
    """Noisy tiles in a black border: a large picture and a small one, resized differently."""
    rng = np.random.default_rng(0)
    frames = []
    for margin in (0.033, 0.347):
        pixels = rng.integers(64, 128, layout.shape, np.uint8)
        tiles = rng.integers(0, 128, (_TILES, _TILES, *layout.shape[2:]), np.uint8)
        pixels += cv2.resize(tiles, layout.shape[1::-1], interpolation=cv2.INTER_NEAREST)
        rows = int(margin * layout.height)
        columns = int(margin * layout.width)
        planes = [(pixels[: layout.height], rows, 0)]
        if layout.pixel_format == "nv12":  # its chroma has half the rows, and is grey at 128
            planes.append((pixels[layout.height :], rows // 2, 128))
        for plane, top, black in planes:
            border = np.ones(plane.shape[:2], bool)
            border[top : len(plane) - top // 2, columns : layout.width - columns] = False
            plane[border] = black
        frames.append(CapturedFrame(pixels, layout.pixel_format))
    return frames


@dataclass(frozen=True)
class SelfTest:
    """Synthetic inputs, never a user's frames, with PyTorch's outputs."""

    features: Floats  # (T, D)
    probabilities: Floats
    frames: Pixels | None = None  # (N, size, size, 3), for a bundle with a backbone
    frame_features: Floats | None = None
    frame_probabilities: Floats | None = None
    live: Floats | None = None  # of the first features, for a model that looks at later frames
    # With INT8, PyTorch rounds as the graph does: synthetic frames lie outside the calibrated
    # ranges.
    int8_cpu_features: Floats | None = None
    int8_gpu_features: Floats | None = None

    @classmethod
    def load(cls, path: Path) -> "SelfTest":
        return cls(**load_file(path))

    def save(self, path: Path) -> None:
        path.write_bytes(save({name: a for name, a in vars(self).items() if a is not None}))

    def run(self, bundle: Bundle, pipeline: Pipeline, full_size: bool = True) -> list[Check]:
        try:
            found = offline(pipeline, self.features)
            checks = [check_temporal("temporal", found, self.probabilities)]
            if self.live is not None:
                found = stepped(pipeline, self.features[: len(self.live)], LIVE_CONTEXT)
                checks.append(check_temporal("live window", found, self.live))
            if pipeline.encoder:
                checks += self.check_frames(bundle, pipeline)
            if pipeline.encoder and pipeline.on_gpu and full_size:
                checks += _check_full_size(bundle, pipeline)
            return checks
        except SprmError as error:
            return [Check(f"stopped ({error})", 0, "error", np.nan)]

    def check_frames(self, bundle: Bundle, pipeline: Pipeline) -> list[Check]:
        if self.frames is None or self.frame_features is None or self.frame_probabilities is None:
            return []
        rounded = self.int8_gpu_features if pipeline.on_gpu else self.int8_cpu_features
        expected = rounded if bundle.precision == "int8" else self.frame_features
        assert expected is not None
        # Real frames say more about the phases than these can, and have judged such a graph.
        was_gated = bundle.precision == "int8" or (bundle.choices and bundle.precision != "fp32")
        paths = {"": _push(pipeline, self.frames, 1)}
        if pipeline.batch > 1:  # a batch takes another path, and other kernels
            paths[", in a batch"] = _push(pipeline, self.frames, len(self.frames))
        checks = []
        for path, (features, found) in paths.items():
            checks.append(check_features(f"backbone{path}", bundle, features, expected))
            name = f"end to end{path}"
            if not was_gated:
                checks += check_end_to_end(name, bundle, found, self.frame_probabilities, NEAR_TIE)
            if pipeline.on_gpu and bundle.precision != "fp32" and bundle.causal:
                # Whatever the backbone's rounding, the step must take exactly its features.
                checks.append(check_temporal(f"step{path}", found, stepped(pipeline, features)))
        return checks


def _push(pipeline: Pipeline, frames: Frames, at_once: int) -> tuple[Floats, Floats]:
    """The features and probabilities of a new case."""
    parts = [frames[start : start + at_once] for start in range(0, len(frames), at_once)]
    if pipeline.sequence:
        features = np.concatenate([pipeline.encode(part) for part in parts])
        return features, pipeline.sequence.run(features)
    stream = pipeline.new_stream()
    results = [pipeline.push([stream] * len(part), part) for part in parts]
    features, probabilities = map(np.concatenate, zip(*results, strict=True))
    return features, probabilities


def _check_full_size(bundle: Bundle, pipeline: Pipeline) -> list[Check]:
    """The recipe on the device, alone and as a part of a live frame."""
    recipe = bundle.card.recipe
    frames = bordered_frames(_holding(recipe, FULL_SIZE))
    prepared = [pipeline.prepare(frame) for frame in frames]
    pictures = [own.picture() for own in prepared if not isinstance(own, np.ndarray)]
    if not pictures:
        return []
    checks = check_pictures(pictures, [recipe.apply(frame.rgb()) for frame in frames])
    found, expected = (_push(pipeline, own, 1)[0] for own in (prepared, pictures))
    return [*checks, check_features("full-size pictures", bundle, found, expected)]


def _holding(recipe: Recipe, layout: Layout) -> Layout:
    """Enlarged, if the recipe's cut or fixed box needs that."""
    left, top, width, height = (0, 0, 1, 1) if isinstance(recipe.crop, str) else recipe.crop
    right = recipe.cut_left + left + width
    return layout._replace(height=max(layout.height, top + height), width=max(layout.width, right))
