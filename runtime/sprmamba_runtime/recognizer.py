"""The Python API: a loaded model, and the streams that it makes."""

import logging
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from sprmamba_runtime import backends
from sprmamba_runtime._util.arrays import Floats, Pixels
from sprmamba_runtime._util.defaults import DEFAULT_CONTEXT
from sprmamba_runtime.backends.cuda.device_frames import to_host
from sprmamba_runtime.backends.protocols import Case, Pipeline, Sequence
from sprmamba_runtime.bundle import Bundle
from sprmamba_runtime.bundle.features import FeatureFile, checked
from sprmamba_runtime.errors import SprmError, TruncatedVideoError

if TYPE_CHECKING:  # FFmpeg is loaded only for video files
    from sprmamba_runtime.video.reader import Frame, Video

_log = logging.getLogger(__name__)

Mode = Literal["offline", "live"]
Progress = Callable[[int, int | None], object]  # samples read, and the number in the file's header
Keep = Callable[[float, Floats], object]  # a sample's time and features
Chunks = Generator[tuple[list[float], Floats], None, None]
Rows = Iterator[tuple[float, Floats]]


@dataclass(frozen=True, eq=False)
class Prediction:
    phase: str  # the most probable label, unsmoothed
    confidence: float  # its probability
    probabilities: Floats  # in the order of Recognizer.labels; the caller's to keep

    @classmethod
    def of(cls, labels: tuple[str, ...], probabilities: Floats) -> "Prediction":
        best = int(probabilities.argmax())
        return cls(labels[best], float(probabilities[best]), probabilities)


@dataclass(frozen=True)
class Run(Iterator[tuple[float, Prediction]]):
    """Each sample's time and prediction."""

    _results: Generator[tuple[float, Prediction], None, None]
    starts_s: list[float]  # of the parts read so far, on the clock of the case
    lacks_timestamps: bool  # whether the times rest on a frame rate
    warnings: list[str]  # about the parts read so far

    def __next__(self) -> tuple[float, Prediction]:
        return next(self._results)

    def close(self) -> None:
        self._results.close()


def _rows(expected: int | None, chunks: Chunks, progress: Progress) -> Rows:
    done = 0
    with closing(chunks):
        for times, values in chunks:
            progress(done := done + len(times), expected)
            yield from zip(times, values, strict=True)


def _kept(rows: Rows, keep: Keep | None) -> Rows:
    for time_s, vector in rows:
        if keep:
            keep(time_s, vector)
        yield time_s, vector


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

    def stream(self, context: int = DEFAULT_CONTEXT) -> "Stream":
        """Start a case. A model that is not causal sees the latest `context` frames."""
        self.bundle.check_context(context)
        return Stream(self, self.pipeline.new_case(context))

    def frames(
        self, path: str | os.PathLike[str], input_fps: float | None = None
    ) -> Iterator["Frame"]:
        """The video's samples, as this model's recipe takes them."""
        return self._open_video(Path(path), input_fps).frames()

    def run(
        self,
        path: str | os.PathLike[str],
        input_fps: float | None = None,
        *,
        mode: Mode = "offline",
        context: int = DEFAULT_CONTEXT,
        progress: Progress = lambda done, expected: None,
        later_parts: Iterable[str | os.PathLike[str]] = (),
        keep_features: Keep | None = None,
        keyframes_s: float | None = None,
    ) -> Run:
        """Each second's time and prediction, for a video or a .npy of features (D, T).

        For a causal model the modes are the same. For another, "offline" is one pass over the whole
        file, in which each result depends on later frames, and "live" is `stream(context)`.
        `later_parts` are the videos in which the same case goes on. `keyframes_s` takes the nearest
        keyframe within so many seconds as each sample, at its true time.
        """
        if mode not in ("offline", "live"):
            raise SprmError(f"the mode is {mode!r}; it must be offline or live")
        self.bundle.check_context(context)
        path, later = Path(path), [Path(part) for part in later_parts]
        if later and (features := next(filter(holds_features, [path, *later]), None)):
            raise SprmError(f"{features} holds features, and only videos can be joined")
        sequence = self.pipeline.sequence if mode == "offline" else None
        case = None if sequence else self.pipeline.new_case(context)
        # Frames go straight to probabilities where that is all, so features stay on a GPU.
        direct = None if keep_features or holds_features(path) else case
        if holds_features(path):
            file = FeatureFile(path, self.bundle.sizes.feature_size)
            if sequence:
                self.bundle.check_length(file.length, path)
            chunks = (([time_s], vector[None]) for time_s, vector in file.samples(self.bundle))
            rows, starts_s, lacks_timestamps = _rows(file.length, chunks, progress), [0.0], False
            warnings = []
        else:
            self._require_backbone()
            video = self._open_video(path, input_fps, later, keyframes_s)
            take = direct.step_frames if direct else self.pipeline.encode
            chunks = ((times, take(frames)) for times, frames in video.batches(self.pipeline.batch))
            rows = _rows(video.expected_samples, chunks, progress)
            if not direct:
                rows = ((time_s, checked(vector, len(vector))) for time_s, vector in rows)
            starts_s, lacks_timestamps = video.starts_s, video.lacks_timestamps
            warnings = video.warnings
        if sequence:
            rows = self._in_one_pass(sequence, _kept(rows, keep_features), path)
        elif case and not direct:
            rows = ((time_s, case.step(vector)) for time_s, vector in _kept(rows, keep_features))
        results = ((time_s, self._prediction(probabilities)) for time_s, probabilities in rows)
        return Run(results, starts_s, lacks_timestamps, warnings)

    def _open_video(
        self,
        path: Path,
        input_fps: float | None,
        later_parts: Iterable[Path] = (),
        keyframes_s: float | None = None,
    ) -> "Video":
        from sprmamba_runtime.video.reader import Video

        recipe, nvdec = self.bundle.card.recipe, self.pipeline.on_gpu
        return Video(path, input_fps, recipe, nvdec, list(later_parts), keyframes_s)

    def _in_one_pass(self, sequence: Sequence, rows: Rows, path: Path) -> Rows:
        times, features, truncated = [], [], None
        try:
            for time_s, vector in rows:
                times.append(time_s)
                features.append(vector)
                self.bundle.check_length(len(times), path)
        except TruncatedVideoError as error:
            truncated = error
        whole, features = np.stack(features), []
        yield from zip(times, sequence.run(whole), strict=True)
        if truncated:
            raise truncated

    def _prediction(self, probabilities: Floats) -> Prediction:
        return Prediction.of(self.labels, probabilities)

    def _require_backbone(self) -> None:
        self.bundle.require_backbone()
        if not self._backbone:
            raise SprmError("this model was opened with features_only, so it takes no frames")


class Stream:
    """One case. Give it one frame per second, in order."""

    def __init__(self, recognizer: Recognizer, case: Case) -> None:
        self._recognizer, self._case = recognizer, case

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
