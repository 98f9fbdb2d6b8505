"""Choosing a track's clock. A rate is stated, or the video's; lengths only confirm or refute."""

import math

from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.labels.clock import Clock
from sprmamba_runtime.labels.recording import Recording
from sprmamba_runtime.labels.settings import LabelSettings, PredictionSettings
from sprmamba_runtime.labels.track import Track

TOLERANCE_S = 2
# Labels that reach less of their case than this may be at another rate, or in another unit.
_LEAST_REACH = 0.6  # just over the half that a doubled rate gives
_LEAST_LAST_START = 1 / 4
_LEAST_IF_STATED = 1 / 8
_COMMON_RATES = (1, 2, 5, 10, 12.5, 15, 20, 23.976, 24, 25, 29.97, 30, 50, 59.94, 60)


def stated_clock(track: Track, options: LabelSettings) -> Clock | None:
    """The clock that needs no video and no length."""
    if track.scale.is_time:
        return Clock(1, "unit")
    if options.label_fps:
        return Clock(options.label_fps, "option")
    return Clock(track.scale.fps, "file") if track.scale.fps else None


def find_clock(track: Track, recording: Recording, options: LabelSettings) -> Clock:
    """Raises unless the track, on that clock, fits the recording."""
    clocks = _possible_clocks(track, recording, options)
    if not clocks:
        raise unknown_rate(track, options)
    fitting = [clock for clock in clocks if _fits(track, clock, recording, options)]

    def distance(clock: Clock) -> float:
        return abs(math.log((clock.length_s(track) + 1) / (recording.seconds + 1)))

    # Rates that are possible differ many times over, so only a clip of seconds can fit two.
    if fitting:
        clock = min(fitting, key=distance)
        _check_roles(track, clock, recording, options)
        return clock
    raise _mismatch(track, clocks, min(clocks, key=distance), recording, options)


def unknown_rate(track: Track, options: LabelSettings) -> SprmError:
    other = f", or {options.unit_flag} if its numbers are times" if track.unit == "ticks" else ""
    return SprmError(
        f"{track.source} does not say how many of its {_counted(track)} make a second; pass that "
        f"rate with {options.fps_flag}{other if track.scale.of_video else ''}"
    )


def _counted(track: Track) -> str:
    return "rows" if track.scale.name == "rows" else "frames"


def _possible_clocks(track: Track, recording: Recording, options: LabelSettings) -> list[Clock]:
    if clock := stated_clock(track, options):
        if _is_the_videos(track, clock, recording):
            return [Clock(clock.rate, clock.origin, recording.frame_times)]
        return [clock]
    usual = [Clock(rate, "length") for rate in track.usual_rates]
    if not track.scale.of_video or not recording.fps:
        return usual
    in_seconds = [clock for clock in usual if clock.rate == 1]
    is_far_too_short = track.extent / recording.fps < recording.seconds * _LEAST_IF_STATED
    if is_far_too_short and any(_fits(track, clock, recording, options) for clock in in_seconds):
        return in_seconds  # without reading through the video
    video = Clock(recording.fps, "video", recording.frame_times)
    # Only labels of more frames than the video has cannot be the video's own that stop early.
    is_too_long = video.length_s(track) > recording.seconds + TOLERANCE_S
    confirmed = [clock for clock in usual if _fits(track, clock, recording, options)]
    return [*(confirmed if is_too_long and confirmed else in_seconds), video]


def _is_the_videos(track: Track, clock: Clock, recording: Recording) -> bool:
    if clock.origin == "unit" or not track.scale.of_video or not recording.fps:
        return False
    # Files round 29.97 to 30. An option is taken at its word.
    return math.isclose(clock.rate, recording.fps, rel_tol=2e-3 if clock.origin == "file" else 2e-4)


def _is_stated(track: Track, clock: Clock, options: LabelSettings) -> bool:
    if clock.origin == "video":
        return options.time_unit is not None
    return track.scale.stated if clock.origin == "unit" else clock.origin != "length"


def _fits(track: Track, clock: Clock, recording: Recording, options: LabelSettings) -> bool:
    excess = clock.length_s(track) - recording.seconds
    tolerance = TOLERANCE_S
    if clock.origin == "length" and clock.rate > 1:  # it must tell 24 from 25
        tolerance = min(TOLERANCE_S, recording.seconds // 50)
    if excess > tolerance:
        return False
    if not track.open_ended:
        if excess >= -tolerance:
            return True
        if options.gaps is None or not _may_stop_early(track, clock, options):
            return False
    return not _is_doubtful(track, clock, recording, options)


def _may_stop_early(track: Track, clock: Clock, options: LabelSettings) -> bool:
    """A row for each sample that stops early looks just like one at another rate."""
    return track.step is None or _is_stated(track, clock, options)


def _is_doubtful(track: Track, clock: Clock, recording: Recording, options: LabelSettings) -> bool:
    """Whether labels that stop early, or give only starts, hint at a wrong rate or unit."""
    reach = clock.time_s(track, track.extent) / max(recording.seconds, 1)
    if recording.is_assumed:
        return reach < _LEAST_REACH
    is_vouched_for = options.time_unit is not None and clock.origin in ("unit", "option", "file")
    if is_vouched_for or (clock.origin != "video" and _is_the_videos(track, clock, recording)):
        return False
    if track.open_ended and not reach:  # one phase from the start
        return False
    if not _is_stated(track, clock, options):
        return reach < (_LEAST_LAST_START if track.open_ended else _LEAST_REACH)
    if track.open_ended:
        return reach < _LEAST_IF_STATED
    if clock.origin == "unit" or reach >= _LEAST_REACH:
        return False
    return reach < _LEAST_IF_STATED or _common_rate(track, recording) is not None


def _common_rate(track: Track, recording: Recording) -> float | None:
    """One at which the track would end with its case."""
    rate = min(_COMMON_RATES, key=lambda rate: abs(track.extent / rate - recording.seconds))
    allowed = max(TOLERANCE_S + 1, recording.seconds / 50)
    return rate if abs(track.extent / rate - recording.seconds) <= allowed else None


def _check_roles(track: Track, clock: Clock, recording: Recording, options: LabelSettings) -> None:
    """Times that no heading explains must not fit the case better in another role."""
    if not track.unsure_roles or len(track.starts) < 2:
        return
    if track.open_ended:
        rivals = {"ends": track.extent, "durations": float(track.starts.sum())}
    elif clock.length_s(track) < recording.seconds - TOLERANCE_S:
        rivals = {"starts and durations": float(track.starts[-1] + track.ends[-1])}
    else:
        return
    for roles, extent in rivals.items():
        if abs(clock.time_s(track, extent) - recording.seconds) <= 1:
            raise SprmError(
                f"{track.source} fits the case's length if its times are {roles}, and no heading "
                f"says otherwise; give each column's role with {options.columns_flag}, as "
                "start=COLUMN, end=COLUMN or duration=COLUMN"
            )


def describe(track: Track, clock: Clock, recording: Recording) -> str:
    """The unit and the rate."""
    if clock.origin == "unit":
        return track.scale.name + ("" if track.scale.stated else ", which is assumed")
    if track.unit == "ticks" and clock.origin == "length" and clock.rate == 1:
        return "bare numbers taken for seconds"
    if clock.frame_times is not None:
        return f"{_counted(track)} at the video's own times ({clock.rate:.5g} a second)"
    origins = {
        "option": "as given",
        "file": "as the file states",
        "video": "as the pictures have",
        "length": "as is usual for the form",
    }
    text = f"{_counted(track)} at {clock.rate:.5g} a second, {origins[clock.origin]}"
    if clock.rate > 1 and recording.videos and recording.fps and track.scale.of_video:
        text += f" (the video has {recording.fps:.5g})"
    return text


def _mismatch(
    track: Track, clocks: list[Clock], nearest: Clock, recording: Recording, options: LabelSettings
) -> SprmError:
    verb = "has its last start at" if track.open_ended else "lasts"
    lengths = [f"{c.length_s(track)} s (in {describe(track, c, recording)})" for c in clocks]
    remedies = [_other_rate(track, nearest, recording, options)]
    if nearest.length_s(track) < recording.seconds and not isinstance(options, PredictionSettings):
        remedies.insert(0, _stops_early(track, nearest, recording, options))
    return SprmError(
        f"{track.source} {verb} {' or '.join(lengths)}, but {recording.name} lasts "
        f"{recording.seconds} s. {' '.join(remedies)} Otherwise check that they are the same "
        "case, and that each is whole."
    )


def _stops_early(track: Track, clock: Clock, recording: Recording, options: LabelSettings) -> str:
    flags = [] if track.open_ended or options.gaps else ["--gaps skip (or --gaps PHASE)"]
    can_stop = track.open_ended or _may_stop_early(track, clock, options)
    if not can_stop or _is_doubtful(track, clock, recording, options):
        if clock.origin == "unit" or (track.unit == "ticks" and clock.rate == 1):
            flags.append("--time-unit s")
        elif clock.origin == "video":
            flags.append(f"--label-fps {clock.rate:.5g}")
        else:
            flags.append(f"--time-unit frames --label-fps {clock.rate:.5g}")
    if track.open_ended:
        return f"If the last phase does last to the end, confirm it with {' '.join(flags)}."
    return f"If the rest has no label, pass {' and '.join(flags)}."


def _other_rate(track: Track, clock: Clock, recording: Recording, options: LabelSettings) -> str:
    if track.scale.name == "m:ss":
        return f"If its times are h:mm, pass {options.unit_flag} min."
    if ":" in track.scale.name:
        return "Its times must count from the start of the video."
    unit = f"If its numbers are in another unit, pass {options.unit_flag} s, ms, min or frames."
    if clock.origin == "unit":
        return unit
    if recording.fps and track.scale.of_video:  # a known rate is never argued against
        rate = (
            f"The video has {recording.fps:.5g} frames a second; if the labels were made on "
            f"another copy, pass that copy's rate with {options.fps_flag}."
        )
    elif track.step and clock.origin == "length" and (common := _common_rate(track, recording)):
        rate = f"If it covers the whole case, pass {options.fps_flag} {common:g}."
    else:
        rate = f"If it counts frames at another rate, pass that with {options.fps_flag}."
    return f"{rate} {unit}" if track.unit == "ticks" and track.scale.of_video else rate
