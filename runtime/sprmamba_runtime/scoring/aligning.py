"""Putting a case's predictions and truth on one clock, or else side by side."""

import math
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from sprmamba_runtime._util.times import is_damage
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.labels.clock import Clock
from sprmamba_runtime.labels.phases import Phases
from sprmamba_runtime.labels.rates import TOLERANCE_S, find_clock, stated_clock, unknown_rate
from sprmamba_runtime.labels.reading import Reading, lay, read_at, without_timecode
from sprmamba_runtime.labels.recording import Recording
from sprmamba_runtime.labels.settings import LabelSettings
from sprmamba_runtime.labels.track import Track

MOST_ROWS = 20_000_000


class Side(NamedTuple):
    track: Track
    options: LabelSettings

    @property
    def clock(self) -> Clock | None:
        return stated_clock(self.track, self.options)

    def length_s(self, recording: Recording) -> int | None:
        """If the side says so by itself."""
        if self.clock is None or self.track.open_ended:
            return None
        return self.clock.length_s(without_timecode(self.track, recording, self.options))


class Aligned(NamedTuple):
    said: Reading
    true: Reading
    is_timed: bool = True


def needs_a_rate(what: str) -> SprmError:
    return SprmError(
        f"{what} needs seconds, and neither the predictions nor the truth states a rate; pass "
        "--label-fps (1 for a row a second), or --videos"
    )


def align(said: Side, true: Side, phases: Phases, video: Path | None) -> Aligned:
    if not (video or said.clock or true.clock):
        return _row_by_row(said, true, phases)
    said = _with_rate_of(said, true)
    true = _with_rate_of(true, said)
    recording = _recording(said, true, video)
    predicted = lay(said.track, phases, recording, said.options)
    try:
        return Aligned(predicted, lay(true.track, phases, recording, true.options))
    except SprmError as error:
        if not recording.is_assumed:
            raise
        rate = f"{said.options.fps_flag} states the rate of {said.track.source}"
        raise SprmError(f"{error} ({rate}, which was taken for a row a second.)") from error


def _with_rate_of(side: Side, other: Side) -> Side:
    """Frames that end with the other side's are the same frames."""
    track = side.track
    if side.clock or not other.clock or other.track.scale.is_time or track.open_ended:
        return side
    if abs(track.extent - other.track.extent) > TOLERANCE_S * other.clock.rate:
        return side
    return Side(replace(track, usual_rates=(other.clock.rate,)), side.options)


def _recording(said: Side, true: Side, video: Path | None) -> Recording:
    """The case is as long as its predictions."""
    track = said.track
    recording = Recording(track.source, 0, (video,) if video else ())
    if track.note:
        recording.video_stream = track.note.video_stream
    if track.note and track.note.cut_short and not is_damage(track.note.lost_s[-1:]):
        recording.name += ", whose video was cut short,"
    if (length_s := said.length_s(recording)) is not None:
        recording.seconds = length_s
        return recording
    # They have no length of their own, so the video or the truth must confirm their rate.
    if recording.frame_times is not None:
        recording.name = str(video)
        recording.seconds = math.floor(recording.frame_times[-2] + 1e-6) + 1
    elif (length_s := true.length_s(recording)) is not None:
        recording.name = true.track.source
        recording.seconds = length_s
    elif track.open_ended:
        raise SprmError(f"{track.source} gives only starts, so the case's length is unknown")
    if track.open_ended:
        return recording
    # A truth that may stop early confirms less: only a row a second, which nothing else is near.
    is_loose = not video and (true.track.open_ended or true.options.gaps is not None)
    if is_loose and 1 in track.usual_rates and not _ends_with(track, recording):
        return Recording(track.source, Clock(1, "length").length_s(track), is_assumed=True)
    if not recording.seconds:
        raise unknown_rate(track, said.options)
    recording.seconds = find_clock(track, recording, said.options).length_s(track)
    return recording


def _ends_with(track: Track, recording: Recording) -> bool:
    lengths = [Clock(rate, "length").length_s(track) for rate in track.usual_rates]
    return recording.seconds > 0 and min(abs(n - recording.seconds) for n in lengths) <= TOLERANCE_S


def _row_by_row(said: Side, true: Side, phases: Phases) -> Aligned:
    """Both number frames, so their lengths can show that they belong together, but no rate."""
    if said.track.open_ended or true.track.open_ended:
        raise needs_a_rate("a table of starts")
    said_step, true_step = _steps(said.track, true.track)
    rows = math.ceil(said.track.extent / said_step)
    if rows > MOST_ROWS:
        raise needs_a_rate(f"a case of over {MOST_ROWS} rows")
    readings = []
    for side, step in ((said, said_step), (true, true_step)):
        positions = Clock(step, "length").positions(side.track, rows)
        how = f"{side.track.scale.name} at no known rate"
        readings.append(read_at(side.track, phases, positions, side.options, how))
    return Aligned(readings[0], readings[1], is_timed=False)


def _steps(said: Track, true: Track) -> tuple[float, float]:
    """How far each side's numbers go from one row of the comparison to the next."""
    coarser = max(said.step or 1, true.step or 1)
    choices = [(coarser, coarser)]  # they number the same frames
    if said.step and true.step:
        choices += [(own, other) for own in said.usual_rates for other in true.usual_rates]

    def difference(steps: tuple[float, float]) -> int:
        return abs(math.ceil(said.extent / steps[0]) - math.ceil(true.extent / steps[1]))

    for steps in choices:
        if difference(steps) <= 2:
            return steps
    raise SprmError(
        f"{said.source} goes up to {said.extent:.0f} ({said.scale.name}) and {true.source} up to "
        f"{true.extent:.0f} ({true.scale.name}), and neither states a rate. Pass the rates with "
        "--prediction-fps and --label-fps (1 for a row a second), or check that they are the same "
        "case, and that each is whole"
    )
