"""Laying a track on a case's clock: which phase is on screen at each second."""

import math

import numpy as np
from numpy.typing import NDArray

from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.labels.phases import Phases
from sprmamba_runtime.labels.settings import LabelSettings
from sprmamba_runtime.labels.track import Track

Indices = NDArray[np.int64]  # into Phases.names, a second each; UNLABELLED where there is none

UNLABELLED = -1
TOLERANCE_S = 2
LONGEST_S = 1_000_000
_USUAL_RATES = (1, 2, 5, 10, 12.5, 15, 20, 23.976, 24, 25, 29.97, 30, 50, 59.94, 60)
_SLACK = 1e-6  # of rounding in second * rate


def possible_rates(
    track: Track, given: float | None, video_fps: float | None = None, flag: str = "--label-fps"
) -> list[float]:
    """Units a second, the likeliest first. The case's length must then confirm one."""
    if track.unit == "seconds":
        return [1]
    if given:
        return [given]
    own = [video_fps] if video_fps and track.unit == "frames" else []
    if not own and not track.rates:
        raise SprmError(
            f"{track.source} does not say how many of its frames make a second; pass {flag} "
            "(1 if its numbers are seconds)"
        )
    return [*track.rates, *own]


def length_s(track: Track, rate: float) -> float:
    """The number of samples that it covers. Infinite if it gives only starts."""
    return float(np.ceil(track.ends[-1] / rate - _SLACK))


def fitting_rate(
    track: Track, seconds: int, options: LabelSettings, video_fps: float | None = None
) -> float | None:
    rates = possible_rates(track, options.label_fps, video_fps)
    if math.isinf(track.ends[-1]):
        return rates[0] if track.starts[-1] / rates[0] < seconds + TOLERANCE_S else None
    rate = min(rates, key=lambda rate: abs(length_s(track, rate) - seconds))
    excess = length_s(track, rate) - seconds
    may_stop = track.has_spans and options.gaps is not None
    return rate if excess <= TOLERANCE_S and (may_stop or excess >= -TOLERANCE_S) else None


def per_second(
    track: Track,
    phases: Phases,
    seconds: int,
    other: str,
    options: LabelSettings,
    video_fps: float | None = None,
) -> Indices:
    """The track of a case that `other` (for the message) shows to have `seconds` samples."""
    runs = phases.indices(track, options.first_id)
    rate = fitting_rate(track, seconds, options, video_fps)
    if rate is None:
        first = possible_rates(track, options.label_fps, video_fps)[0]
        raise mismatch(track, first, seconds, other)
    indices = sampled(track, runs, rate, seconds)
    if options.gap_phase:
        indices[indices == UNLABELLED] = phases.index(options.gap_phase)
    return indices


def sampled(track: Track, runs: list[int], rate: float, seconds: int) -> Indices:
    if seconds > LONGEST_S:
        raise SprmError(f"{track.source} lasts {seconds} s; the limit is {LONGEST_S}")
    moments = np.arange(seconds) * rate + _SLACK
    run = np.searchsorted(track.starts, moments, "right") - 1
    return np.where((run >= 0) & (moments < track.ends[run]), np.array(runs)[run], UNLABELLED)


def mismatch(
    track: Track, rate: float, seconds: int, other: str, flag: str = "--label-fps"
) -> SprmError:
    open_ended = math.isinf(track.ends[-1])
    extent = float(track.starts[-1] if open_ended else track.ends[-1])
    at = "" if track.unit == "seconds" else f" ({extent:.0f} frames at {rate:.5g} a second)"
    said = f"{track.source} lasts {math.ceil(extent / rate)} s{at}, but {other} lasts {seconds} s"
    likely = min(_USUAL_RATES, key=lambda rate: abs(extent / rate - seconds))
    if track.unit != "seconds" and abs(extent / likely - seconds) <= TOLERANCE_S + 1:
        return SprmError(f"{said}; the likely rate is {likely:.5g}: pass {flag} {likely:.5g}")
    if track.has_spans and extent / rate < seconds:
        return SprmError(f"{said}; if the rest has no label, pass --gaps skip or --gaps PHASE")
    if track.unit != "seconds":
        said += f"; they would agree at {extent / seconds:.4g} frames a second ({flag})"
    return SprmError(f"{said}. Are they the same case, and is each whole?")
