"""The Python API: a loaded model, and the streams that it makes."""

import logging
import os
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from sprmamba_runtime import backends
from sprmamba_runtime.arrays import Floats, Pixels
from sprmamba_runtime.backends.protocols import Pipeline
from sprmamba_runtime.bundle import Bundle
from sprmamba_runtime.device_frames import to_host
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.features import FeatureFile, checked

if TYPE_CHECKING:  # FFmpeg is loaded only for video files
    from sprmamba_runtime.video import Frame, Video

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

    def __init__(self, bundle: Bundle, backend: str, pipeline: Pipeline, backbone: bool) -> None:
        self.bundle, self.backend, self.pipeline = bundle, backend, pipeline
        self.labels, self._backbone = bundle.card.labels, backbone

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
        if backend != "auto":
            backends.check_available(backend)
        bundle = Bundle.open(folder)
        backbone = bundle.has_backbone and not features_only
        recognizer = cls(bundle, *backends.load(bundle, backend, backbone), backbone)
        if bundle.card.caveat:
            _log.warning(bundle.card.caveat)
        return recognizer

    def stream(self) -> "Stream":
        """Start a case."""
        return Stream(self)

    def frames(
        self, path: str | os.PathLike[str], input_fps: float | None = None
    ) -> Iterator["Frame"]:
        """The video's samples, as this model's recipe takes them."""
        return self._open_video(Path(path), input_fps).frames()

    def run(self, path: str | os.PathLike[str], input_fps: float | None = None) -> Run:
        """Take a video, or a .npy of features (D, T), through a new stream."""
        path = Path(path)
        if holds_features(path):
            file = FeatureFile(path, self.bundle.sizes.feature_size)
            return Run(file.length, self._run_features(path, file))
        self._require_backbone()
        video = self._open_video(path, input_fps)
        return Run(video.expected_samples, self._run_video(video))

    def _open_video(self, path: Path, input_fps: float | None) -> "Video":
        from sprmamba_runtime.video import Video

        return Video(path, input_fps, nvdec=self.pipeline.on_gpu)

    def _run_features(self, path: Path, file: FeatureFile) -> Iterator[tuple[float, Prediction]]:
        stream = self.stream()
        for second, vector in enumerate(file.vectors()):
            try:
                prediction = stream.push_features(vector)
            except SprmError as error:
                raise SprmError(f"{path}, second {second}: {error}") from error
            yield float(second), prediction

    def _run_video(self, video: "Video") -> Iterator[tuple[float, Prediction]]:
        case = self.pipeline.new_case()
        with closing(video.batches(self.bundle.card.recipe, self.pipeline.batch)) as batches:
            for times, frames in batches:
                yield from zip(times, map(self._prediction, case.step_frames(frames)), strict=True)

    def _prediction(self, probabilities: Floats) -> Prediction:
        best = int(probabilities.argmax())
        return Prediction(self.labels[best], float(probabilities[best]), probabilities)

    def _require_backbone(self) -> None:
        self.bundle.require_backbone()
        if not self._backbone:
            raise SprmError("this model was opened with features_only, so it takes no frames")


class Stream:
    """One case. Give it one frame per second, in order."""

    def __init__(self, recognizer: Recognizer) -> None:
        self._recognizer, self._case = recognizer, recognizer.pipeline.new_case()

    def push(self, rgb: Pixels | Any) -> Prediction:
        """A full-size, upright RGB picture, uint8 (H, W, 3): a NumPy array, or one on a GPU."""
        model = self._recognizer
        model._require_backbone()
        if interface := getattr(rgb, "__cuda_array_interface__", None):
            rgb = to_host(interface)
        frame = model.bundle.card.recipe.apply(rgb)
        return model._prediction(self._case.step_frames(frame[None])[0])

    def push_features(self, vector: ArrayLike) -> Prediction:
        """A frame's features (D,). A refused vector leaves the stream as it was."""
        model = self._recognizer
        return model._prediction(self._case.step(checked(vector, model.bundle.sizes.feature_size)))
