"""The user's frames: some to calibrate on, and others to check the result on."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sprmamba.samples import Samples, find_recordings
from sprmamba_runtime._util.arrays import Pixels
from sprmamba_runtime._util.progress import progress
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.video.recipe import Recipe

MOST_RECORDINGS = 12
CALIBRATION_FRAMES = 48
CHECK_FRAMES = 800
FEWEST_FRAMES = 4  # of each kind


class Stretch(NamedTuple):
    """A recording from its start, with every `step`th sample kept."""

    frames: Pixels
    step: int
    first_unseen: int = 0  # earlier frames may have been calibrated on


class Footage(NamedTuple):
    calibration: Pixels
    checks: list[Stretch]

    @property
    def unseen(self) -> int:
        return sum(len(stretch.frames) - stretch.first_unseen for stretch in self.checks)


def read_footage(paths: Sequence[Path], recipe: Recipe) -> Footage:
    """Every second recording is held out; of a single one, its second half."""
    found = list({path.resolve(): path for p in paths for path in find_recordings(p)}.values())
    found = [found[i] for i in _spread(len(found), MOST_RECORDINGS)]
    most = CHECK_FRAMES // max(1, len(found) // 2)
    stretches = [_read(p, recipe, most) for p in progress(found, len(found), "Reading", " videos")]
    if len(stretches) == 1:
        half = len(stretches[0].frames) // 2
        seen, checks = [stretches[0].frames[:half]], [stretches[0]._replace(first_unseen=half)]
    else:
        seen, checks = [stretch.frames for stretch in stretches[::2]], stretches[1::2]
    frames = np.concatenate(seen)
    footage = Footage(frames[_spread(len(frames), CALIBRATION_FRAMES)], checks)
    if min(len(frames), footage.unseen) < FEWEST_FRAMES:
        raise SprmError(
            f"--calibrate gives {len(frames)} frames to calibrate on and {footage.unseen} to check "
            f"on; each needs {FEWEST_FRAMES} or more. Give whole operations"
        )
    return footage


def _spread(count: int, most: int) -> list[int]:
    return [i * count // min(count, most) for i in range(min(count, most))]


def _read(path: Path, recipe: Recipe, most: int) -> Stretch:
    frames, step = [], 1
    for number, (_, rgb) in enumerate(Samples(path, recipe)):
        if number % step == 0:
            frames.append(recipe.apply(rgb))
        if len(frames) > most:
            frames, step = frames[::2], 2 * step
    return Stretch(np.stack(frames), step)
