"""Reading predictions and truth, and putting each case's on one clock."""

import logging
import math
from pathlib import Path

import numpy as np

from sprmamba_runtime._util.files import has_video_suffix
from sprmamba_runtime._util.folders import visible
from sprmamba_runtime.errors import SprmError, listed
from sprmamba_runtime.labels.cases import by_case, read_cases, read_split
from sprmamba_runtime.labels.clock import (
    UNLABELLED,
    Indices,
    fitting_rate,
    length_s,
    mismatch,
    per_second,
    possible_rates,
    sampled,
)
from sprmamba_runtime.labels.forms import result_track
from sprmamba_runtime.labels.mapping import mapping_beside, read_ids
from sprmamba_runtime.labels.phases import Phases
from sprmamba_runtime.labels.settings import LabelSettings
from sprmamba_runtime.labels.track import Track
from sprmamba_runtime.labels.truth import read_truth
from sprmamba_runtime.results.rows import Samples
from sprmamba_runtime.scoring.summary import ScoredCase

_log = logging.getLogger(__name__)


def read_pairs(
    predictions: Path,
    truth: Path,
    options: LabelSettings,
    prediction_fps: float | None = None,
    split: Path | None = None,
    videos: Path | None = None,
) -> tuple[list[ScoredCase], Phases]:
    said, true = read_cases(predictions), read_cases(truth)
    if len(said) == len(true) == 1 and predictions.is_file() and truth.is_file():
        said = dict(zip(true, said.values(), strict=True))
    keys = read_split(split, true) if split else list(said)
    if missing := [true[key][0] for key in keys if key not in said]:
        raise SprmError(f"{predictions} has no prediction for {listed(missing)}")
    if missing := [said[key][0] for key in keys if key not in true]:
        raise SprmError(f"{truth} has no truth for {listed(missing)}; cases are matched by name")
    if len(keys) < len(true) and not split:
        _log.info("Scoring %d of the %d cases in %s.", len(keys), len(true), truth)
    mapping = options.labels or mapping_beside(truth)
    tracks = [side[key][1] for side in (said, true) for key in keys]
    phases = Phases(read_ids(mapping) if mapping else None, tracks, options)
    if not mapping:
        _check_comparable(tracks[: len(keys)], tracks[len(keys) :], phases)
    rates = _video_rates(videos, keys) if videos else {}
    cases = [
        _pair(*said[key], true[key][1], phases, options, prediction_fps, rates.get(key))
        for key in keys
    ]
    return cases, phases


def _check_comparable(said: list[Track], true: list[Track], phases: Phases) -> None:
    ours, theirs = (
        {phases.index(word) for track in side for word in {*track.words, *track.vocabulary}}
        for side in (said, true)
    )
    named = [listed([phases.names[i] for i in sorted(side)]) for side in (ours, theirs)]
    if not ours & theirs:
        raise SprmError(
            f"the predictions ({named[0]}) and the truth ({named[1]}) have no phase in common; "
            "if one holds ids, list the phases with --labels"
        )
    if all(track.vocabulary for track in said) and theirs - ours:
        unknown = listed([phases.names[i] for i in sorted(theirs - ours)])
        raise SprmError(
            f"the truth has phases that the model has not: {unknown}; "
            "correct their names, or list all the phases with --labels"
        )
    if any(t.from_one for t in true) != any(t.from_one for t in said) and "0" in phases.names:
        raise SprmError("one side may count ids from 1; pass --labels and --first-id")


def _video_rates(folder: Path, keys: list[str]) -> dict[str, float | None]:
    from sprmamba_runtime.video.source import stated_fps

    files = [file for file in visible(folder) if has_video_suffix(file)]
    found = by_case(((file.stem, file) for file in files), folder)
    if missing := [key for key in keys if key not in found]:
        raise SprmError(f"{folder} has no video for {listed(missing)}")
    return {key: stated_fps(found[key][1]) for key in keys}


def _pair(
    name: str,
    said: Track,
    true: Track,
    phases: Phases,
    options: LabelSettings,
    prediction_fps: float | None,
    video_fps: float | None,
) -> ScoredCase:
    if math.isinf(said.ends[-1]):
        raise SprmError(f"{said.source} gives only starts, so the case's length is unknown")
    rates = possible_rates(said, prediction_fps, video_fps, "--prediction-fps")
    fitting = [r for r in rates if fitting_rate(true, int(length_s(said, r)), options, video_fps)]
    rate = (fitting or rates)[0]
    seconds = int(length_s(said, rate))
    true_s = length_s(true, possible_rates(true, options.label_fps, video_fps)[0])
    if not fitting and said.unit != "seconds" and 1.5 * true_s < seconds:
        raise mismatch(said, rate, int(true_s), true.source, "--prediction-fps")
    is_cut = said.note and said.note.cut_short
    other = f"{said.source}, whose video was cut short," if is_cut else said.source
    truth = per_second(true, phases, seconds, other, options, video_fps)
    return _scored(name, said, true, truth, sampled(said, phases.indices(said), rate, seconds))


def pair_results(
    name: str, samples: Samples, true: Track, options: LabelSettings, video_fps: float | None
) -> ScoredCase:
    """A case's results and its truth, both as indices into the model's labels."""
    said = result_track(name, samples)
    seconds = int(length_s(said, 1))
    index = {label: i for i, label in enumerate(samples.labels)}
    labels = read_truth(true, seconds, samples.labels, options, video_fps)
    truth = np.array([UNLABELLED if label is None else index[label] for label in labels])
    runs = Phases(dict(enumerate(samples.labels)), [], LabelSettings()).indices(said)
    return _scored(name, said, true, truth, sampled(said, runs, 1, seconds))


def _scored(name: str, said: Track, true: Track, truth: Indices, predicted: Indices) -> ScoredCase:
    if (truth == UNLABELLED).all():
        raise SprmError(f"{true.source} labels no second of {said.source}")
    unknown = "No note says which model, mode or sampling." if said.vocabulary else None
    made_by = str(said.note) if said.note else unknown
    confidence = None
    if said.confidence:
        starts, values = said.confidence
        rows = np.searchsorted(starts, np.arange(len(truth)), "right") - 1
        confidence = np.where(predicted == UNLABELLED, np.nan, values[rows])
    return ScoredCase(name, truth, predicted, made_by, said.note, confidence)
