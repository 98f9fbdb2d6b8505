"""A track laid on its case's clock, and the line that says how."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sprmamba_runtime.labels.clock import UNLABELLED, Indices, fitting_rate, per_second
from sprmamba_runtime.labels.phases import Phases
from sprmamba_runtime.labels.settings import LabelSettings
from sprmamba_runtime.labels.track import Track


@dataclass(frozen=True)
class Recording:
    """What is known of a case, apart from its labels."""

    name: str  # for messages
    seconds: int
    videos: tuple[Path, ...] = ()  # its parts
    input_fps: float | None = None  # of pictures, or of a video without timestamps


@dataclass(frozen=True)
class Reading:
    indices: Indices
    rate: float | None  # frames a second, if the labels count frames


def lay(track: Track, phases: Phases, recording: Recording, options: LabelSettings) -> Reading:
    from sprmamba_runtime.video.source import stated_fps

    fps = recording.input_fps or (stated_fps(recording.videos[0]) if recording.videos else None)
    indices = per_second(track, phases, recording.seconds, recording.name, options, fps)
    rate = fitting_rate(track, recording.seconds, options, fps)
    return Reading(indices, None if track.unit == "seconds" else rate)


def how_read(readings: Sequence[Reading]) -> str:
    labelled = sum(int((reading.indices != UNLABELLED).sum()) for reading in readings)
    seconds = sum(len(reading.indices) for reading in readings)
    return f"{100 * labelled / seconds:.1f}% of the time covered."
