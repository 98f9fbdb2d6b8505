"""The user's frames: some to fit a lower precision to, and others to judge it on."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sprmamba.samples import Samples, find_recordings
from sprmamba_runtime._util.arrays import Pixels
from sprmamba_runtime._util.progress import progress
from sprmamba_runtime.bundle.card import ModelCard
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.labels.cases import case_key, label_key, read_cases
from sprmamba_runtime.labels.clock import UNLABELLED, Indices
from sprmamba_runtime.labels.reading import Reading, how_read
from sprmamba_runtime.labels.recording import Recording
from sprmamba_runtime.labels.settings import LabelSettings
from sprmamba_runtime.labels.truth import read_truth

_log = logging.getLogger(__name__)

MOST_RECORDINGS = 16
CALIBRATION_FRAMES = 48
MOST_FRAMES = 1000  # of each half
FEWEST_FRAMES = 4  # likewise
ENOUGH_FRAMES = 300  # a rate of 1% shows among so many 19 times in 20


class Truth:
    """Label files, which are matched with recordings by name."""

    def __init__(self, path: Path, options: LabelSettings, phases: Sequence[str]) -> None:
        self._path = path
        self._options = options
        self._phases = phases
        self._tracks = read_cases(path, options)
        self.readings: list[Reading] = []

    def of(self, path: Path, seconds: int) -> Indices:
        key = label_key(case_key(path.name), self._tracks)
        if key not in self._tracks:
            raise SprmError(f"{self._path} has no labels for {path}; they are matched by name")
        recording = Recording(str(path), seconds, () if path.is_dir() else (path,))
        reading = read_truth(self._tracks[key][1], recording, self._phases, self._options)
        self.readings.append(reading)
        return reading.indices


class Stretch(NamedTuple):
    """A recording from its start, with every `step`th sample kept."""

    frames: Pixels
    truth: Indices  # of each frame
    step: int
    first: int = 0  # earlier frames only set the scene


class Footage(NamedTuple):
    calibration: Pixels
    trial: list[Stretch]  # the recordings that those come from, which choose among graphs
    held_out: list[Stretch]  # these judge only the graph that was chosen


def count_frames(stretches: Sequence[Stretch]) -> int:
    return sum(len(stretch.frames) - stretch.first for stretch in stretches)


def read_footage(paths: Sequence[Path], card: ModelCard, truth: Truth | None = None) -> Footage:
    """Every second recording is held out; of a single one, its second half."""
    found = list({path.resolve(): path for p in paths for path in find_recordings(p)}.values())
    found = [found[i] for i in _spread(len(found), MOST_RECORDINGS)]
    most = 2 * MOST_FRAMES // len(found)
    recordings = progress(found, len(found), "Reading", " videos")
    stretches = [_read(path, card, most, truth) for path in recordings]
    if truth:
        _log.info("%s", how_read(truth.readings))
    trial = stretches[::2]
    held_out = stretches[1::2]
    if not held_out:
        (whole,) = stretches
        half = len(whole.frames) // 2
        trial = [Stretch(whole.frames[:half], whole.truth[:half], whole.step)]
        held_out = [whole._replace(first=half)]
    _check_enough(count_frames(trial), count_frames(held_out), card)
    frames = np.concatenate([stretch.frames for stretch in trial])
    return Footage(frames[_spread(len(frames), CALIBRATION_FRAMES)], trial, held_out)


def _check_enough(seen: int, unseen: int, card: ModelCard) -> None:
    needed = ENOUGH_FRAMES if card.training == "trained" else FEWEST_FRAMES
    if seen < FEWEST_FRAMES or unseen < needed:
        raise SprmError(
            f"--calibrate gives {seen} frames to calibrate on and {unseen} to check on, and they "
            f"must be at least {FEWEST_FRAMES} and {needed}. Give whole operations"
        )
    if unseen < ENOUGH_FRAMES:
        _log.warning("%d frames to check on are weak evidence; give more.", unseen)


def _spread(count: int, most: int) -> list[int]:
    return [i * count // min(count, most) for i in range(min(count, most))]


def _read(path: Path, card: ModelCard, most: int, truth: Truth | None) -> Stretch:
    samples = Samples(path, card.recipe)
    kept = []
    step = 1
    for number, (second, rgb) in enumerate(samples):
        if number % step == 0:
            kept.append((second, card.recipe.apply(rgb)))
        if len(kept) > most:
            kept = kept[::2]
            step *= 2
    seconds, frames = zip(*kept, strict=True)
    labels = truth.of(path, samples.length) if truth else np.full(samples.length, UNLABELLED)
    return Stretch(np.stack(frames), labels[list(seconds)], step)
