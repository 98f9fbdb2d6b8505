"""One picture a second from a connection, by the same rule as for files."""

from collections.abc import Iterable, Iterator
from itertools import count

from av import VideoFrame

from sprmamba_runtime.live.input.connection import Connection, Decoded
from sprmamba_runtime.live.updates import RECORDING, Moment, Picture
from sprmamba_runtime.video.picture import PictureConverter
from sprmamba_runtime.video.recipe import Recipe
from sprmamba_runtime.video.second_picture import SecondPictureWatch
from sprmamba_runtime.video.timeline import SharpestTimeline, Timeline

stretches = count(1)


def sample(
    connection: Connection, frames: Iterable[Decoded], recipe: Recipe, timeout_s: float
) -> Iterator[Picture]:
    """Unlike in a file, no frame stands in for the seconds of a pause."""
    converter = PictureConverter(connection.report, connection.has_stacked_fields)
    watch = SecondPictureWatch(recipe, connection.report)

    def new_timeline() -> Timeline[VideoFrame]:
        if recipe.pick == "sharpest":
            return SharpestTimeline(connection, lambda f: recipe.sharpness(converter.to_rgb(f)))
        return Timeline(connection, None)

    def pictures(samples: list[tuple[int, VideoFrame]], latest: Decoded) -> Iterator[Picture]:
        for second, frame in samples:
            moment = Moment(latest.arrival.at, stretch, second)
            rgb = converter.to_rgb(frame)
            watch.look(rgb)
            yield Picture(rgb, moment, latest.arrival.due)

    timeline = new_timeline()
    last = None
    stretch = RECORDING if connection.recorded else next(stretches)
    for decoded in frames:
        at = decoded.arrival.at
        paused = last is not None and at - last.arrival.at > timeout_s and at >= decoded.arrival.due
        if paused and stretch != RECORDING:  # its timestamps may or may not show the pause
            timeline = new_timeline()
            stretch = next(stretches)
        before_s = timeline.elapsed_s
        last = decoded
        samples = timeline.add(decoded.stamp, decoded.frame)
        assert timeline.elapsed_s is not None
        if before_s is not None and timeline.elapsed_s - before_s > timeout_s:
            samples = [(second, frame) for second, frame in samples if second == before_s]
        yield from pictures(samples, decoded)
    if last is not None:
        yield from pictures(timeline.finish(), last)
