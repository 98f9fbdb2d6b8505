"""Sampling a video file once a second."""

import math
import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
from av import VideoFrame

from sprmamba_runtime._util.arrays import Pixels
from sprmamba_runtime._util.prefetch import prefetch
from sprmamba_runtime.errors import SprmError, TruncatedVideoError
from sprmamba_runtime.video.blank import BlankFilter, Glance
from sprmamba_runtime.video.decoding import Care
from sprmamba_runtime.video.full import decode_all
from sprmamba_runtime.video.keyframes import NearestKeyframes
from sprmamba_runtime.video.losses import as_one
from sprmamba_runtime.video.parts import PartTimeline, Place, SharpestPartTimeline
from sprmamba_runtime.video.picture import PictureConverter
from sprmamba_runtime.video.recipe import Recipe
from sprmamba_runtime.video.second_picture import SecondPictureWatch
from sprmamba_runtime.video.selective import (
    FalseAlarmError,
    SelectiveDecoder,
    UnpredictableStreamError,
)
from sprmamba_runtime.video.source import Source
from sprmamba_runtime.video.timeline import Timeline

Sample = tuple[float, Pixels]


@dataclass(frozen=True, eq=False)
class Frame:
    time_s: float  # after the first decoded frame; whole seconds, unless keyframes are asked for
    rgb: Pixels  # (H, W, 3), upright, full size


def sample_frames(
    path: str | os.PathLike[str], input_fps: float | None = None, *, video_stream: int | None = None
) -> Iterator[Frame]:
    """The frame on screen at each whole second. `input_fps` times a stream without timestamps.

    `video_stream` chooses among several, from 0. Raises TruncatedVideoError after the last sample
    of a file that is cut short or damaged.
    """
    whole = Recipe(crop="none")
    return Video(Path(path), input_fps, whole, video_stream=video_stream, keep_blank=True).frames()


class Video:
    """An opened file, to be sampled once. `later_parts` carry on from its end, on its clock."""

    def __init__(
        self,
        path: Path,
        input_fps: float | None = None,
        recipe: Recipe | None = None,
        later_parts: Sequence[Path] = (),
        keyframes_s: float | None = None,
        warnings: list[str] | None = None,
        video_stream: int | None = None,
        keep_blank: bool = False,
    ) -> None:
        self.warnings = [] if warnings is None else warnings  # about the parts read so far
        self._recipe = recipe or Recipe()
        self._later_parts = later_parts
        self._keep_blank = keep_blank
        self._filter = BlankFilter(path, self._recipe, keep_blank)
        self.blanks = self._filter.blanks  # the stretches left out so far
        self._recipe.check_keyframes(keyframes_s)
        self._keyframes_s = keyframes_s
        self._open = partial(
            Source, input_fps=input_fps, video_stream=video_stream, warnings=self.warnings
        )
        self._again = partial(
            Video, path, input_fps, warnings=self.warnings, video_stream=video_stream
        )
        self._source = self._open(path)
        sources = [self._source]
        for part in later_parts:  # so that a bad one is refused before the work
            sources.append(self._open(part))
            sources[-1].close()
        durations_s = [source.stated_duration_s or 0 for source in sources]
        self.expected_samples = math.ceil(sum(durations_s)) if all(durations_s) else None
        self.lacks_timestamps = any(source.rests_on_rate for source in sources)
        self.has_other_streams = any(source.has_other_streams for source in sources)
        self.starts_s: list[float] = []  # of the parts read so far

    def frames(self) -> Generator[Frame, None, None]:
        """The full-size samples, decoded ahead on another thread."""
        return prefetch(self._frames(), depth=2)

    def batches(self, size: int) -> Generator[tuple[list[float], Pixels], None, None]:
        """The times and preprocessed frames of up to `size` samples, made ahead likewise."""

        def batches() -> Generator[tuple[list[float], Pixels], None, None]:
            times = []
            frames = []
            truncated = None
            try:
                for frame in self._frames():
                    times.append(frame.time_s)
                    frames.append(self._recipe.apply(frame.rgb))
                    if len(frames) == size:
                        yield times, np.stack(frames)
                        times = []
                        frames = []
            except TruncatedVideoError as error:
                truncated = error
            if frames:
                yield times, np.stack(frames)
            if truncated:
                raise truncated

        return prefetch(batches(), depth=max(2, 8 // size))

    def _frames(self) -> Generator[Frame, None, None]:
        try:
            with closing(self._samples()) as samples:
                for time_s, rgb in self._filter.pictures(self._past_a_fade_in(samples)):
                    yield Frame(time_s, rgb)
        except TruncatedVideoError:
            self._report_blanks()
            raise
        self._report_blanks()

    def _report_blanks(self) -> None:
        if self.blanks:
            self._source.report(str(self._filter))

    def _past_a_fade_in(self, samples: Iterator[Sample]) -> Iterator[Sample]:
        """Many recordings start on a flat frame. The one at half a second stands in for it."""
        for time_s, rgb in islice(samples, 1):
            may_replace = self._source.can_reopen and not self._keep_blank
            if may_replace and Glance.at(rgb, self._recipe).problem():
                later = self._again()._samples(Fraction(1, 2))
                with suppress(SprmError), closing(later):
                    _, rgb = next(later, (time_s, rgb))
            yield time_s, rgb
        yield from samples

    def _samples(self, start_s: Fraction = Fraction(0)) -> Generator[Sample, None, None]:
        last_second = -1
        errors = []
        for number, path in enumerate([None, *self._later_parts]):
            if path is not None:
                self._source = self._open(path)
            self._converter = PictureConverter(self._source.report)
            watch = SecondPictureWatch(self._recipe, self._source.report)
            self.starts_s.append(float(start_s))
            with closing(self._source):
                for second, frame in self._decode(Place(start_s, number == len(self._later_parts))):
                    moved = isinstance(self._timeline, NearestKeyframes) and self._timeline.times_s
                    time_s = moved.pop(second, second) if moved else second
                    if second > last_second:
                        last_second = self._source.losses.sampled_to = second
                        rgb = self._converter.to_rgb(frame)
                        watch.look(rgb)
                        yield float(time_s), rgb
            error = self._source.damage()
            if last_second < 0 or self._timeline.elapsed_s is None:
                cause = ": it is cut short or damaged" if error else ""
                raise SprmError(f"no frame of {self._source.path} can be decoded{cause}")
            if error:
                errors.append(error)
                if error.lost_s[-1][1] is None:  # so the next part's start is unknown
                    break
            start_s = self._timeline.elapsed_s
        if errors:
            raise as_one(errors)

    def _decode(self, place: Place) -> Iterator[tuple[int, VideoFrame]]:
        """One part's samples. Where a full decode takes over, it repeats some."""
        source = self._source
        self._timeline: Timeline[Any]
        if self._recipe.pick == "sharpest":  # every frame has to be looked at
            self._timeline = SharpestPartTimeline[VideoFrame](
                source, lambda frame: self._recipe.sharpness(self._converter.to_rgb(frame))
            ).placed(place)
            yield from decode_all(source, self._timeline)
            return
        selective = SelectiveDecoder(source)
        while source.can_reopen:
            selective.timeline = self._timeline = self._new_timeline(place, None, "is_entry")
            try:
                yield from selective.samples()
            except FalseAlarmError:
                source.reopen(Care.LENIENT)
                selective = SelectiveDecoder(source)
            except UnpredictableStreamError:
                source.reopen(source.care)
                break
            else:
                return
        # The selective decoder yields only what it has confirmed, so this carries on from there.
        self._timeline = self._new_timeline(place, selective.origin, "key_frame")
        yield from decode_all(source, self._timeline, selective.restart_packet)

    def _new_timeline(self, place: Place, origin: int | None, key_flag: str) -> Timeline[Any]:
        plain = PartTimeline[Any](self._source, origin).placed(place)
        if not self._keyframes_s:
            return plain
        return NearestKeyframes(plain, self._keyframes_s, attrgetter(key_flag))
