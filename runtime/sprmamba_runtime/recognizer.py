"""The Python API: a loaded model, and the streams that it makes."""

import logging
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from numpy.typing import ArrayLike

from sprmamba_runtime.arrays import Floats, Pixels
from sprmamba_runtime.backends import load_temporal
from sprmamba_runtime.backends.onnx_encoder import OnnxEncoder
from sprmamba_runtime.backends.protocols import Encoder
from sprmamba_runtime.bundle import BACKBONE_GRAPH, Bundle
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.features import FeatureFile, checked
from sprmamba_runtime.recipe import Recipe
from sprmamba_runtime.video import Frame, Video, sample_frames

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Prediction:
    phase: str  # the most probable label, unsmoothed
    confidence: float  # its probability
    probabilities: Floats  # in the order of Recognizer.labels; the caller's to keep


@dataclass(frozen=True)
class Run:
    """One pass over a file. Iterating gives (time_s, prediction) as they are computed."""

    expected_samples: int | None  # from the file's header, so only good for a progress bar
    _results: Iterator[tuple[float, Prediction]]

    def __iter__(self) -> Iterator[tuple[float, Prediction]]:
        return self._results


def holds_features(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


class Recognizer:
    """A loaded model. Threads may share it; each stream belongs to one thread at a time."""

    def __init__(self, bundle: Bundle, backend: str, features_only: bool = False) -> None:
        self.bundle, self.labels = bundle, bundle.card.labels
        self.backend, self._temporal = load_temporal(bundle, backend)
        with_backbone = bundle.has_backbone and not features_only
        self._encoder = OnnxEncoder(bundle.folder / BACKBONE_GRAPH) if with_backbone else None

    @classmethod
    def open(
        cls,
        folder: str | os.PathLike[str] | None = None,
        backend: str = "auto",
        *,
        features_only: bool = False,
    ) -> "Recognizer":
        """Load the bundle in `folder`, else $SPRM_MODEL, else ./sprm-model.

        `features_only` leaves the backbone unloaded.
        """
        recognizer = cls(Bundle.open(folder), backend, features_only)
        if caveat := recognizer.bundle.card.caveat:
            _log.warning(caveat)
        return recognizer

    def stream(self) -> "Stream":
        """Start a case."""
        return Stream(self, self._temporal.new_stream())

    def frames(
        self, path: str | os.PathLike[str], input_fps: float | None = None
    ) -> Iterator[Frame]:
        """The video's samples, as this model's recipe takes them."""
        return sample_frames(path, input_fps)

    def run(self, path: str | os.PathLike[str], input_fps: float | None = None) -> Run:
        """Take a video, or a .npy of features (D, T), through a new stream."""
        path = Path(path)
        if holds_features(path):
            file = FeatureFile(path, self.bundle.sizes.feature_size)
            return Run(file.length, self._predict(path, file.samples()))
        encoder, video = self.encoder, Video(path, input_fps)
        features = encode_video(video, self.bundle.card.recipe, encoder)
        return Run(video.expected_samples, self._predict(path, features))

    def _predict(
        self, path: Path, features: Generator[tuple[float, Floats], None, None]
    ) -> Iterator[tuple[float, Prediction]]:
        stream = self.stream()
        with closing(features):
            for time_s, vector in features:
                try:
                    prediction = stream.push_features(vector)
                except SprmError as error:
                    raise SprmError(f"{path}, second {time_s:.0f}: {error}") from error
                yield time_s, prediction

    @property
    def encoder(self) -> Encoder:
        """The backbone. Raises SprmError where there is none."""
        if self._encoder is None:
            cause = "was opened without its" if self.bundle.has_backbone else "was built without a"
            raise SprmError(
                f"{self.bundle.folder} {cause} backbone, so it takes features (.npy), not video"
            )
        return self._encoder


class Stream:
    """One case. Give it one frame per second, in order."""

    def __init__(self, recognizer: Recognizer, step: Callable[[Floats], Floats]) -> None:
        self._recognizer, self._step = recognizer, step

    def push(self, rgb: Pixels) -> Prediction:
        """A full-size, upright RGB picture, uint8 (H, W, 3)."""
        frame = self._recognizer.bundle.card.recipe.apply(rgb)
        return self.push_features(self._recognizer.encoder.encode(frame[None])[0])

    def push_features(self, vector: ArrayLike) -> Prediction:
        """A frame's features (D,). A refused vector leaves the stream as it was."""
        probabilities = self._step(checked(vector, self._recognizer.bundle.sizes.feature_size))
        best = int(probabilities.argmax())
        return Prediction(self._recognizer.labels[best], float(probabilities[best]), probabilities)


def encode_video(
    video: Video, recipe: Recipe, encoder: Encoder
) -> Generator[tuple[float, Floats], None, None]:
    """Each sample's time and features. Decoding and preprocessing overlap with the backbone."""
    with closing(video.samples(recipe.apply, ahead=8)) as samples:
        for time_s, frame in samples:
            yield time_s, encoder.encode(frame[None])[0]
