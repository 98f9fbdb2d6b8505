"""One picture a second from a connection, by the same rule as for files."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count

from av import VideoFrame

from sprmamba_runtime._util.arrays import Pixels
from sprmamba_runtime.live.input.connection import Connection, Decoded
from sprmamba_runtime.live.updates import RECORDING, Moment
from sprmamba_runtime.video.picture import PictureConverter
from sprmamba_runtime.video.recipe import Recipe
from sprmamba_runtime.video.timeline import SharpestTimeline, Timeline

stretches = count(1)


@dataclass(frozen=True, eq=False)
class Picture:
    rgb: Pixels
    moment: Moment
    due: float  # when it would have come, had the source kept to real time


def sample(
    connection: Connection, frames: Iterable[Decoded], recipe: Recipe, timeout_s: float
) -> Iterator[Picture]:
    """Unlike in a file, no frame stands in for the seconds of a pause."""
    converter = PictureConverter()

    def new_timeline() -> Timeline[VideoFrame]:
        if recipe.pick == "sharpest":
            return SharpestTimeline(connection, lambda f: recipe.sharpness(converter.to_rgb(f)))
        return Timeline(connection, None)

    def pictures(samples: list[tuple[int, VideoFrame]], latest: Decoded) -> Iterator[Picture]:
        for second, frame in samples:
            moment = Moment(latest.arrival.at, stretch, second)
            yield Picture(converter.to_rgb(frame), moment, latest.arrival.due)

    timeline, last = new_timeline(), None
    stretch = RECORDING if connection.recorded else next(stretches)
    for decoded in frames:
        at, is_early = decoded.arrival.at, decoded.arrival.at < decoded.arrival.due
        paused = last is not None and at - last.arrival.at > timeout_s and not is_early
        if paused and stretch != RECORDING:  # its timestamps may or may not show the pause
            timeline, stretch = new_timeline(), next(stretches)
        before_s, last = timeline.elapsed_s, decoded
        samples = timeline.add(decoded.stamp, decoded.frame)
        assert timeline.elapsed_s is not None
        if before_s is not None and timeline.elapsed_s - before_s > timeout_s:
            samples = [(second, frame) for second, frame in samples if second == before_s]
        yield from pictures(samples, decoded)
    if last is not None:
        yield from pictures(timeline.finish(), last)
