"""Reading predictions and truth, and matching their cases."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from sprmamba_runtime._util.folders import visible
from sprmamba_runtime.errors import SprmError, listed
from sprmamba_runtime.labels.cases import (
    Cases,
    by_case,
    check_applied,
    label_key,
    read_split,
    read_tracks,
)
from sprmamba_runtime.labels.clock import UNLABELLED
from sprmamba_runtime.labels.forms.text_files import result_track
from sprmamba_runtime.labels.mapping import mapping_beside, read_ids
from sprmamba_runtime.labels.phases import Phases
from sprmamba_runtime.labels.reading import Reading, how_read, lay
from sprmamba_runtime.labels.recording import Recording
from sprmamba_runtime.labels.settings import LabelSettings, PredictionSettings
from sprmamba_runtime.labels.track import Track
from sprmamba_runtime.labels.truth import read_truth
from sprmamba_runtime.results.rows import Samples
from sprmamba_runtime.scoring.aligning import Side, align, needs_a_rate
from sprmamba_runtime.scoring.summary import ScoredCase
from sprmamba_runtime.video.finding import case_name, is_video

_log = logging.getLogger(__name__)


class Pairs(NamedTuple):
    cases: list[ScoredCase]
    phases: Phases
    read_as: dict[str, str]  # a line for the predictions, and one for the truth


def read_pairs(
    predictions: Path,
    truth: Path,
    options: LabelSettings,
    prediction_options: PredictionSettings | None = None,
    split: Path | None = None,
    videos: Path | None = None,
) -> Pairs:
    own = prediction_options or PredictionSettings()
    said, true = _read_both(predictions, truth, options, own)
    truth_keys = _matched(said, true, predictions, truth, split)
    said_tracks = [said[key][1] for key in truth_keys]
    true_tracks = [true[key][1] for key in truth_keys.values()]
    mapping = options.labels or mapping_beside(truth)
    phases = Phases(read_ids(mapping) if mapping else None, said_tracks + true_tracks, options)
    if not mapping:
        _check_comparable(said_tracks, true_tracks, phases)
    files = _videos(videos, truth_keys) if videos else {}
    cases = []
    readings = []
    for key, said_track, true_track in zip(truth_keys, said_tracks, true_tracks, strict=True):
        both = align(Side(said_track, own), Side(true_track, options), phases, files.get(key))
        case = _scored(said[key][0], said_track, true_track, both.said, both.true)
        cases.append(case._replace(is_timed=both.is_timed))
        readings.append(both)
    if len({case.is_timed for case in cases}) > 1:
        untimed = listed([case.name for case in cases if not case.is_timed])
        raise needs_a_rate(f"scoring {untimed} along with cases in seconds")
    read_as = {
        "predictions": how_read([both.said for both in readings]),
        "truth": how_read([both.true for both in readings]),
    }
    return Pairs(cases, phases, read_as)


def _read_both(
    predictions: Path, truth: Path, options: LabelSettings, own: PredictionSettings
) -> tuple[Cases, Cases]:
    """--columns and --tier are the truth's, and serve any predictions that have them too."""
    true = read_tracks(truth, options)
    inherited = replace(own, tier=options.tier)
    if not own.columns:
        is_used = any("columns" in track.applied for _, track in true.values())
        inherited = replace(inherited, columns=options.columns, columns_are_the_truths=is_used)
    said = read_tracks(predictions, inherited, true)
    if len(said) == len(true) == 1 and predictions.is_file() and truth.is_file():
        said = dict(zip(true, said.values(), strict=True))
    elif any(label_key(key, true) not in true for key in said):
        true = read_tracks(truth, options, said)
    said_tracks = [track for _, track in said.values()]
    check_applied(own, said_tracks, predictions)
    check_applied(options, [track for _, track in true.values()] + said_tracks, truth)
    return said, true


def _matched(
    said: Cases, true: Cases, predictions: Path, truth: Path, split: Path | None
) -> dict[str, str]:
    """The key of the truth of each prediction that is to be scored."""
    keys = {key: label_key(key, true) for key in said}
    if split:
        order = {key: i for i, key in enumerate(read_split(split, true))}
        if missing := [true[key][0] for key in order if key not in keys.values()]:
            raise SprmError(f"{predictions} has no prediction for {listed(missing)}")
        listed_keys = sorted((k for k in keys if keys[k] in order), key=lambda k: order[keys[k]])
        return {key: keys[key] for key in listed_keys}
    if missing := [said[key][0] for key in keys if keys[key] not in true]:
        raise SprmError(
            f"{truth} has no truth for {listed(missing)}; cases are matched by name, and it has "
            f"{listed([name for name, _ in true.values()])}"
        )
    if (count := len(set(keys.values()))) < len(true):
        _log.info("Scoring %d of the %d cases in %s.", count, len(true), truth)
    return keys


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


def _videos(folder: Path, truth_keys: dict[str, str]) -> dict[str, Path]:
    files = [file for file in visible(folder) if file.is_file() and is_video(file)]
    found = {
        key: file for key, (_, file) in by_case(((case_name(f), f) for f in files), folder).items()
    }
    for key, file in list(found.items()):  # either camera has a trial's clock
        found.setdefault(label_key(key, ()), file)
    if missing := [key for key, own in truth_keys.items() if not {key, own} & found.keys()]:
        raise SprmError(f"{folder} has no video for {listed(missing)}")
    return {key: found.get(key) or found[own] for key, own in truth_keys.items()}


def pair_results(
    name: str, samples: Samples, true: Track, recording: Recording, options: LabelSettings
) -> tuple[ScoredCase, str]:
    """A case's results and its truth as indices into the model's labels, and how that was read."""
    said = result_track(name, samples, recording.seconds)
    phases = Phases(dict(enumerate(samples.labels)), [], LabelSettings())
    predicted = lay(said, phases, recording, PredictionSettings())
    truth = read_truth(true, recording, samples.labels, options)
    return _scored(name, said, true, predicted, truth), how_read([truth])


def _scored(name: str, said: Track, true: Track, predicted: Reading, truth: Reading) -> ScoredCase:
    if (truth.indices == UNLABELLED).all():
        raise SprmError(f"{true.source} labels no second of {said.source}")
    unknown = "No note says which model, mode or sampling." if said.vocabulary else None
    made_by = str(said.note) if said.note else unknown
    return ScoredCase(
        name, truth.indices, predicted.indices, made_by, said.note, predicted.confidence
    )
