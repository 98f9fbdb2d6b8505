"""A track laid on its case's clock, and the line that says how."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sprmamba_runtime._util.files import printable
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.labels.clock import UNLABELLED, Indices, in_seconds, sampled
from sprmamba_runtime.labels.phases import Phases
from sprmamba_runtime.labels.rates import describe, find_clock
from sprmamba_runtime.labels.recording import Recording
from sprmamba_runtime.labels.settings import LabelSettings
from sprmamba_runtime.labels.track import Numbers, Track

__all__ = ["Reading", "Recording", "how_read", "lay"]

LONGEST_S = 1_000_000


@dataclass(frozen=True, eq=False)
class Reading:
    indices: Indices
    rate: float | None  # frames a second, if the labels count frames
    how: str  # the form, the unit and the rate
    labelled: int  # the samples that the file labels, before --gaps fills the others
    confidence: Numbers | None = None  # NaN where there is no label


def lay(track: Track, phases: Phases, recording: Recording, options: LabelSettings) -> Reading:
    """The phase that is on screen at each second."""
    if recording.seconds > LONGEST_S:
        raise SprmError(f"{recording.name} lasts {recording.seconds} s; the limit is {LONGEST_S}")
    track = without_timecode(track, recording, options)
    clock = find_clock(track, recording, options)
    positions = clock.positions(track, recording.seconds)
    rate = None if clock.origin == "unit" else clock.rate
    return read_at(track, phases, positions, options, describe(track, clock, recording), rate)


def without_timecode(track: Track, recording: Recording, options: LabelSettings) -> Track:
    if track.unit != "timecode":
        return track
    return in_seconds(track, options.label_fps or track.scale.fps or recording.fps)


def read_at(
    track: Track,
    phases: Phases,
    positions: Numbers,
    options: LabelSettings,
    how: str,
    rate: float | None = None,
) -> Reading:
    indices = sampled(track, phases.indices(track, options.first_id), positions)
    labelled = indices != UNLABELLED
    confidence = None
    if track.confidence:
        starts, values = track.confidence
        rows = np.searchsorted(starts, positions, "right") - 1
        confidence = np.where(labelled, values[rows], np.nan)
    if options.gap_phase:
        indices[~labelled] = phases.index(options.gap_phase)
    return Reading(indices, rate, f"{track.form}, in {how}", int(labelled.sum()), confidence)


def how_read(readings: Sequence[Reading]) -> str:
    """One line for all the cases."""
    ways = list(dict.fromkeys(reading.how for reading in readings))
    if len(ways) > 3:
        ways[3:] = [f"{len(ways) - 3} more ways"]
    labelled = sum(reading.labelled for reading in readings)
    samples = sum(len(reading.indices) for reading in readings)
    return printable(f"{'; '.join(ways)}; {100 * labelled / samples:.1f}% of the time covered.")
