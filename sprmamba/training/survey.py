"""The check before training: each case's samples are read, and its labels laid on them."""

import hashlib
import logging
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sprmamba.training.cache import Cache, Frames
from sprmamba.training.dataset import SPLITS, Dataset, LabelledCase, refuse
from sprmamba.training.process_group import ProcessGroup
from sprmamba_runtime._util.progress import progress_bar
from sprmamba_runtime._util.tables import table
from sprmamba_runtime._util.times import clock
from sprmamba_runtime.bundle.features import FeatureFile
from sprmamba_runtime.errors import SprmError, listed
from sprmamba_runtime.labels.clock import UNLABELLED, Indices
from sprmamba_runtime.labels.reading import Reading, Recording, how_read, lay
from sprmamba_runtime.labels.settings import LabelSettings
from sprmamba_runtime.video.recipe import Recipe
from sprmamba_runtime.video.source import stated_fps

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Surveyed:
    case: LabelledCase
    labels: Indices  # of each sample
    frames: Frames | None  # None for ready features
    video_fps: float | None
    reading: Reading
    content: str  # the same for two copies of a case


def read_features(path: Path) -> np.ndarray:
    """(T, D), mapped in the file's own type."""
    return np.asarray(np.load(path, mmap_mode="r").T)


def feature_size(dataset: Dataset) -> int:
    """The first axis that most files have. FeatureFile explains those that differ."""
    shapes = []
    for case in dataset.cases:
        try:
            shapes.append(np.lib.format.open_memmap(case.path, mode="r").shape)
        except (OSError, ValueError):
            continue
    counts = [Counter(shape[axis] for shape in shapes if len(shape) == 2) for axis in (0, 1)]
    return (counts[0] + counts[1]).most_common(1)[0][0] if counts[0] else 1


def survey(
    dataset: Dataset,
    options: LabelSettings,
    recipe: Recipe,
    input_fps: float | None,
    cache: Cache,
    group: ProcessGroup,
    keep_blank: bool,
) -> list[Surveyed]:
    size = feature_size(dataset) if dataset.kind == "features" else 0

    def read(case: LabelledCase) -> Surveyed:
        frames, fps = None, input_fps
        if dataset.kind == "features":
            seconds = np.arange(sum(1 for _ in FeatureFile(case.path, size).vectors()))
            samples: np.ndarray = np.asarray(read_features(case.path), np.float32)
        else:
            frames = cache.frames(case.path, recipe, input_fps, keep_blank)
            seconds, samples = frames.seconds, frames.pixels
            fps = fps or (stated_fps(case.path) if dataset.kind == "videos" else None)
        videos = (case.path,) if dataset.kind == "videos" else ()
        length = frames.length if frames else int(seconds[-1]) + 1
        recording = Recording(str(case.path), length, videos, input_fps)
        reading = lay(case.track, dataset.phases, recording, options)
        labels = reading.indices
        if (labels[seconds] == UNLABELLED).all():
            raise SprmError(f"{case.track.source} labels no second of {case.path}")
        content = hashlib.sha256(samples[:: 1 + len(samples) // 64].tobytes()).hexdigest()
        return Surveyed(case, labels[seconds], frames, fps, reading, content)

    def attempt(number: int) -> Surveyed | str:
        bar(number, len(dataset.cases))
        try:
            return read(dataset.cases[number])
        except SprmError as error:
            return str(error)

    with progress_bar("Reading", " cases") as bar:
        results = group.share(attempt, range(len(dataset.cases)))
    cases = [result for result in results if isinstance(result, Surveyed)]
    problems = [result for result in results if isinstance(result, str)]
    first: dict[str, LabelledCase] = {}
    for own in cases:
        if (twin := first.setdefault(own.content, own.case)).split != own.case.split:
            problems.append(
                f"{twin.name} ({twin.split}) and {own.case.name} ({own.case.split}) are copies of "
                "one case, in two splits"
            )
    refuse(problems)
    return cases


def describe(cases: list[Surveyed], dataset: Dataset) -> str:
    """The tables of cases and of phases."""
    rows = [
        (
            own.case.name,
            own.case.split,
            clock(len(own.labels)),
            own.video_fps and f"{own.video_fps:.5g}",
            own.reading.rate and f"{own.reading.rate:.5g}",
            int((own.labels == UNLABELLED).sum()),
        )
        for own in sorted(cases, key=lambda own: SPLITS.index(own.case.split))
    ]
    heading = ("case", "split", "length", "video fps", "label fps", "unlabelled s")
    names, counts = dataset.phases.names, {}
    for split in SPLITS:
        if labels := [own.labels + 1 for own in cases if own.case.split == split]:
            counts[split] = np.bincount(np.concatenate(labels), minlength=len(names) + 1)[1:]
    if unseen := [name for name, count in zip(names, counts["train"], strict=True) if not count]:
        _log.warning("No training case has %s, so the model cannot learn it.", listed(unseen))
    seconds = zip(names, *counts.values(), strict=True)
    how = f"Labels: {how_read([own.reading for own in cases])}"
    return "\n\n".join([how, table([heading, *rows]), table([("seconds of", *counts), *seconds])])
