"""Sampling a video file once a second."""

import math
import os
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from av import VideoFrame

from sprmamba_runtime.arrays import Pixels
from sprmamba_runtime.errors import TruncatedVideoError
from sprmamba_runtime.prefetch import prefetch
from sprmamba_runtime.recipe import Recipe
from sprmamba_runtime.video.full import decode_all
from sprmamba_runtime.video.picture import PictureConverter
from sprmamba_runtime.video.selective import SelectiveDecoder, UnpredictableStreamError
from sprmamba_runtime.video.source import Source
from sprmamba_runtime.video.timeline import SharpestTimeline, Timeline


@dataclass(frozen=True, eq=False)
class Frame:
    time_s: float  # whole seconds after the first decoded frame
    rgb: Pixels  # (H, W, 3), upright, full size


def sample_frames(path: str | os.PathLike[str], input_fps: float | None = None) -> Iterator[Frame]:
    """The frame on screen at each whole second. `input_fps` times a stream without timestamps.

    Raises TruncatedVideoError after the last sample of a file that was cut short.
    """
    return Video(Path(path), input_fps).frames()


class Video:
    """An opened file, to be sampled once."""

    def __init__(
        self,
        path: Path,
        input_fps: float | None = None,
        recipe: Recipe | None = None,
        nvdec: bool = False,
    ) -> None:
        self._recipe, self._converter = recipe or Recipe(), PictureConverter()
        self._source = Source(path, input_fps, nvdec)
        duration_s = self._source.stated_duration_s
        self.expected_samples = math.ceil(duration_s) if duration_s else None

    def frames(self) -> Iterator[Frame]:
        """The full-size samples, decoded ahead on another thread."""
        return prefetch(self._frames(), depth=2)

    def batches(self, size: int) -> Generator[tuple[list[float], Pixels], None, None]:
        """The times and preprocessed frames of up to `size` samples, made ahead likewise."""

        def batches() -> Generator[tuple[list[float], Pixels], None, None]:
            times, frames, truncated = [], [], None
            try:
                for frame in self._frames():
                    times.append(frame.time_s)
                    frames.append(self._recipe.apply(frame.rgb))
                    if len(frames) == size:
                        yield times, np.stack(frames)
                        times, frames = [], []
            except TruncatedVideoError as error:
                truncated = error
            if frames:
                yield times, np.stack(frames)
            if truncated:
                raise truncated

        return prefetch(batches(), depth=max(2, 8 // size))

    def _frames(self) -> Generator[Frame, None, None]:
        with closing(self._source):
            for second, frame in self._decode():
                yield Frame(float(second), self._converter.to_rgb(frame))

    def _decode(self) -> Iterator[tuple[int, VideoFrame]]:
        source = self._source
        if self._recipe.pick == "sharpest":  # every frame has to be looked at
            sharpest = SharpestTimeline[VideoFrame](
                source, lambda frame: self._recipe.sharpness(self._converter.to_rgb(frame))
            )
            yield from decode_all(source, sharpest)
            source.check_whole(sharpest.elapsed_s)
            return
        selective = SelectiveDecoder(source)
        if source.can_reopen:
            try:
                yield from selective.samples()
            except UnpredictableStreamError:
                source.reopen()
            else:
                source.check_whole(selective.timeline.elapsed_s)
                return
        # The selective decoder yields only what it has confirmed, so this carries on from there.
        timeline: Timeline[VideoFrame] = Timeline(source, selective.origin)
        for second, frame in decode_all(source, timeline, selective.restart_packet):
            if second > selective.last_second:
                yield second, frame
        source.check_whole(timeline.elapsed_s)
