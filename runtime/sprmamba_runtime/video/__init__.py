"""Sampling a video file once a second."""

import math
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from av import VideoFrame

from sprmamba_runtime.arrays import Pixels
from sprmamba_runtime.prefetch import prefetch
from sprmamba_runtime.video.full import decode_all
from sprmamba_runtime.video.picture import PictureConverter
from sprmamba_runtime.video.selective import SelectiveDecoder, UnpredictableStreamError
from sprmamba_runtime.video.source import Source
from sprmamba_runtime.video.timeline import Timeline


@dataclass(frozen=True, eq=False)
class Frame:
    time_s: float  # whole seconds after the first decoded frame
    rgb: Pixels  # (H, W, 3), upright, full size


def sample_frames(path: str | os.PathLike[str], input_fps: float | None = None) -> Iterator[Frame]:
    """The frame on screen at each whole second. `input_fps` times a stream without timestamps.

    Raises TruncatedVideoError after the last sample of a file that was cut short.
    """
    samples = Video(Path(path), input_fps).samples(lambda rgb: rgb, ahead=2)
    return (Frame(time_s, rgb) for time_s, rgb in samples)


class Video:
    """An opened file, to be sampled once."""

    def __init__(self, path: Path, input_fps: float | None = None) -> None:
        self._source = Source(path, input_fps)
        duration_s = self._source.stated_duration_s
        self.expected_samples = math.ceil(duration_s) if duration_s else None

    def samples(
        self, prepare: Callable[[Pixels], Pixels], ahead: int
    ) -> Generator[tuple[float, Pixels], None, None]:
        """Each sample's time and prepared picture, made on another thread."""

        def prepared() -> Generator[tuple[float, Pixels], None, None]:
            with closing(self._source):
                converter = PictureConverter(self._source.bottom_field_first)
                for second, frame in self._decode():
                    yield float(second), prepare(converter.to_rgb(frame))

        return prefetch(prepared(), ahead)

    def _decode(self) -> Iterator[tuple[int, VideoFrame]]:
        source = self._source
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
