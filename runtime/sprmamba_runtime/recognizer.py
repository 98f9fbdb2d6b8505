"""The Python API: a loaded model, and the streams that it makes."""

import logging
import math
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from sprmamba_runtime import backends
from sprmamba_runtime._util.arrays import Floats
from sprmamba_runtime._util.defaults import DEFAULT_CONTEXT
from sprmamba_runtime.backends.pipeline import Frames, Pipeline, Prepared, SequenceModel, Step
from sprmamba_runtime.bundle import Bundle
from sprmamba_runtime.bundle.familiarity import UNFAMILIAR, WORRYING_SHARE
from sprmamba_runtime.bundle.features import FeatureFile, checked
from sprmamba_runtime.errors import SprmError, TruncatedVideoError
from sprmamba_runtime.video.capture import CapturedFrame

if TYPE_CHECKING:  # FFmpeg is loaded only for video files
    from sprmamba_runtime.video.reader import Frame

_log = logging.getLogger(__name__)

Mode = Literal["offline", "live"]
Progress = Callable[[int, int | None], object]  # samples read, and the number in the file's header
Keep = Callable[[float, Floats], object]  # a sample's time and features
Chunks = Generator[tuple[list[float], Any], None, None]  # times, with frames or with features
Predictions = Generator[tuple[float, "Prediction"], None, None]


@dataclass(frozen=True, eq=False)
class Prediction:
    phase: str  # the most probable label, unsmoothed
    confidence: float  # its probability
    probabilities: Floats  # in the order of Recognizer.labels; the caller's to keep
    # Whether the picture is like those of the training; None if the model cannot tell.
    familiar: bool | None = None

    @classmethod
    def of(cls, bundle: Bundle, features: Floats, probabilities: Floats) -> "Prediction":
        best = int(probabilities.argmax())
        familiar = bool(bundle.familiarity.familiar(features)) if bundle.familiarity else None
        return cls(bundle.card.labels[best], float(probabilities[best]), probabilities, familiar)


@dataclass(frozen=True, eq=False)
class Result:
    """What came of one frame. If its features are unusable, the stream was not advanced."""

    features: Floats
    probabilities: Floats  # NaN in that case


@dataclass(frozen=True)
class Run(Iterator[tuple[float, Prediction]]):
    """Each sample's time and prediction."""

    _results: Predictions
    starts_s: list[float]  # of the parts read so far, on the clock of the case
    lacks_timestamps: bool  # whether the times rest on a frame rate
    warnings: list[str]  # about the parts read so far
    blanks: list[tuple[float, float]]  # the start and end of each stretch left out so far
    video_stream: int | None = None  # the one that is read, if there are several

    def __next__(self) -> tuple[float, Prediction]:
        return next(self._results)

    def close(self) -> None:
        self._results.close()


def _counted(chunks: Chunks, expected: int | None, progress: Progress) -> Chunks:
    done = 0
    with closing(chunks):
        for times, values in chunks:
            done += len(times)
            progress(done, expected)
            yield times, values


def _warning_if_unfamiliar(results: Predictions, path: Path, warnings: list[str]) -> Predictions:
    samples = 0
    unfamiliar = 0
    with closing(results):
        for time_s, prediction in results:
            samples += 1
            unfamiliar += prediction.familiar is False
            yield time_s, prediction
    if unfamiliar > WORRYING_SHARE * samples:
        warnings.append(f"{path}: {unfamiliar / samples:.0%} of its samples are {UNFAMILIAR}.")
        _log.warning("%s", warnings[-1])


def holds_features(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


class Recognizer:
    """A loaded model. Threads may share it; each stream belongs to one thread at a time."""

    def __init__(self, backend: str, pipeline: Pipeline) -> None:
        self.backend = backend
        self.pipeline = pipeline
        self.bundle = pipeline.bundle
        self.labels = self.bundle.card.labels

    @classmethod
    def open(
        cls,
        folder: str | os.PathLike[str] | Bundle | None = None,
        backend: str = "auto",
        *,
        features_only: bool = False,
    ) -> "Recognizer":
        """Load the bundle in `folder`, else $SPRM_MODEL, else ./sprm-model.

        `features_only` leaves the backbone unloaded.
        """
        if backend != "auto":
            backends.check_available(backend)
        bundle = folder if isinstance(folder, Bundle) else Bundle.open(folder)
        backbone = bundle.has_backbone and not features_only
        recognizer = cls(*backends.load(bundle, backend, backbone))
        if bundle.card.caveat:
            _log.warning(bundle.card.caveat)
        return recognizer

    def stream(self, context: int = DEFAULT_CONTEXT) -> "Stream":
        """Start a case. A model that is not causal sees the latest `context` frames."""
        self.bundle.check_context(context)
        return Stream(self, self.pipeline.new_stream(context))

    def prepare(self, frame: CapturedFrame) -> Prepared:
        """The host's share of the preprocessing. Any thread may do it, ahead of `push`."""
        self.require_backbone()
        return self.pipeline.prepare(frame)

    def push(self, streams: Sequence["Stream"], frames: Frames) -> list[Result]:
        """Advance each stream by its prepared frame. Every picture takes this path.

        A stream that is named several times takes its frames in order.
        """
        self.require_backbone()
        features, probabilities = self.pipeline.push([stream.step for stream in streams], frames)
        return [Result(*pair) for pair in zip(features, probabilities, strict=True)]

    def prediction(self, result: Result) -> Prediction:
        """Raises if the frame gave none."""
        prediction = Prediction.of(self.bundle, result.features, result.probabilities)
        if math.isnan(prediction.confidence):
            checked(result.features, len(result.features))
            raise SprmError("the model computed NaN; check it with `sprm-export verify`")
        return prediction

    def frames(
        self,
        path: str | os.PathLike[str],
        input_fps: float | None = None,
        *,
        keep_blank: bool = False,
        video_stream: int | None = None,
    ) -> Iterator["Frame"]:
        """The video's samples, as this model's recipe takes them."""
        from sprmamba_runtime.video.reader import Video

        return Video(
            Path(path),
            input_fps,
            self.bundle.card.recipe,
            video_stream=video_stream,
            keep_blank=keep_blank,
        ).frames()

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
        keep_blank: bool = False,
        video_stream: int | None = None,
    ) -> Run:
        """Each second's time and prediction, for a video or a .npy of features (D, T).

        For a causal model the modes are the same. For another, "offline" is one pass over the whole
        file, in which each result depends on later frames, and "live" is `stream(context)`.
        `later_parts` are the videos in which the same case goes on. `keyframes_s` takes the nearest
        keyframe within so many seconds as each sample, at its true time. Samples without a picture
        are left out, unless `keep_blank` is set. `video_stream` chooses among several, from 0.
        """
        if mode not in ("offline", "live"):
            raise SprmError(f"the mode is {mode!r}; it must be offline or live")
        self.bundle.check_context(context)
        parts = [Path(part) for part in (path, *later_parts)]
        of_features = [part for part in parts if holds_features(part)]
        if of_features and len(parts) > 1:
            raise SprmError(f"{of_features[0]} holds features, and only videos can be joined")
        sequence = self.pipeline.sequence if mode == "offline" else None
        if of_features:
            file = FeatureFile(parts[0], self.bundle.sizes.feature_size)
            if sequence:
                self.bundle.check_length(file.length, parts[0])
            chunks: Chunks = (([time_s], [vector]) for time_s, vector in file.samples(self.bundle))
            chunks = _counted(chunks, file.length, progress)
        else:
            from sprmamba_runtime.video.reader import Video

            self.require_backbone()
            recipe = self.bundle.card.recipe
            video = Video(
                parts[0],
                input_fps,
                recipe,
                parts[1:],
                keyframes_s,
                video_stream=video_stream,
                keep_blank=keep_blank,
            )
            chunks = _counted(video.batches(self.pipeline.batch), video.expected_samples, progress)
        if sequence:
            results = self._in_one_pass(sequence, chunks, parts[0], keep_features)
        else:
            results = self._streamed(self.stream(context), chunks, parts[0], keep_features)
        warnings = [] if of_features else video.warnings
        results = _warning_if_unfamiliar(results, parts[0], warnings)
        if of_features:
            return Run(results, [0.0], False, warnings, [])
        chosen = video_stream if video.has_other_streams else None
        return Run(results, video.starts_s, video.lacks_timestamps, warnings, video.blanks, chosen)

    def require_backbone(self) -> None:
        self.bundle.require_backbone()
        if self.pipeline.encoder is None:
            raise SprmError("this model was opened with features_only, so it takes no frames")

    def _streamed(
        self, stream: "Stream", chunks: Chunks, path: Path, keep: Keep | None
    ) -> Predictions:
        for times, values in chunks:
            if holds_features(path):
                results = [Result(vector, stream.step(vector)) for vector in values]
            else:
                results = self.push([stream] * len(times), values)
            for time_s, result in zip(times, results, strict=True):
                prediction = self.prediction(result)
                if keep:
                    keep(time_s, result.features)
                yield time_s, prediction

    def _in_one_pass(
        self, model: SequenceModel, chunks: Chunks, path: Path, keep: Keep | None
    ) -> Predictions:
        all_times: list[float] = []
        features = []
        truncated = None
        try:
            for times, values in chunks:
                vectors = values if holds_features(path) else self.pipeline.encode(values)
                for time_s, vector in zip(times, vectors, strict=True):
                    all_times.append(time_s)
                    features.append(checked(vector, len(vector)))
                    if keep:
                        keep(time_s, vector)
                self.bundle.check_length(len(features), path)
        except TruncatedVideoError as error:
            truncated = error
        whole = np.stack(features)
        features.clear()
        for time_s, vector, probabilities in zip(all_times, whole, model.run(whole), strict=True):
            yield time_s, Prediction.of(self.bundle, vector, probabilities)
        if truncated:
            raise truncated


@dataclass(frozen=True, eq=False)
class Stream:
    """One case. Give it one frame per second, in order."""

    recognizer: Recognizer
    step: Step  # the back end's, which checks nothing

    def push(
        self,
        frame: Any,
        pixel_format: str = "rgb",
        *,
        matrix: str | None = None,
        color_range: str | None = None,
    ) -> Prediction:
        """A full-size, upright uint8 picture, on the host or on a GPU.

        The format is rgb, bgr, rgba, bgra or nv12. `matrix` and `color_range` describe the last.
        """
        prepared = self.recognizer.prepare(CapturedFrame(frame, pixel_format, matrix, color_range))
        (result,) = self.recognizer.push([self], [prepared])
        return self.recognizer.prediction(result)

    def push_features(self, vector: ArrayLike) -> Prediction:
        """A frame's features (D,). A refused vector leaves the stream as it was."""
        features = checked(vector, self.recognizer.bundle.sizes.feature_size)
        return self.recognizer.prediction(Result(features, self.step(features)))
