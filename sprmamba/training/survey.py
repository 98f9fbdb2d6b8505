"""The check before training: each case's samples are read, and its labels laid on them."""

import hashlib
import logging
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sprmamba.training.cache import Cache, Frames
from sprmamba.training.dataset import Dataset, LabelledCase, refuse
from sprmamba.training.options import DataOptions
from sprmamba.training.process_group import ProcessGroup
from sprmamba.training.splits import SPLITS
from sprmamba_runtime._util.progress import progress_bar
from sprmamba_runtime._util.tables import table
from sprmamba_runtime._util.times import clock
from sprmamba_runtime.bundle.features import FeatureFile, read_note
from sprmamba_runtime.errors import SprmError, listed
from sprmamba_runtime.labels.clock import UNLABELLED, Indices
from sprmamba_runtime.labels.reading import Reading, Recording, how_read, lay
from sprmamba_runtime.labels.settings import LabelSettings
from sprmamba_runtime.video.recipe import Recipe
from sprmamba_runtime.video.source import Source
from sprmamba_runtime.video.streams import StreamChoiceError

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
    data: DataOptions,
    cache: Cache,
    group: ProcessGroup,
) -> list[Surveyed]:
    size = feature_size(dataset) if dataset.kind == "features" else 0

    def read(case: LabelledCase) -> Surveyed:
        frames = None
        fps = data.input_fps
        input_fps = data.input_fps
        stream = None
        if dataset.kind == "videos":
            with closing(_open_video(case.path, data)) as source:
                stream = data.video_stream if source.has_other_streams else None
                input_fps = input_fps if source.rests_on_rate else None  # else it has warned
                fps = input_fps or source.stated_fps
        if dataset.kind == "features":
            seconds = _seconds_of_features(case.path, size)
            samples: np.ndarray = read_features(case.path)
        else:
            frames = cache.frames(case.path, recipe, input_fps, data.keep_blank, stream)
            seconds = frames.seconds
            samples = frames.pixels
        videos = (case.path,) if dataset.kind == "videos" else ()
        length = frames.length if frames else int(seconds[-1]) + 1
        recording = Recording(str(case.path), length, videos, input_fps, video_stream=stream)
        reading = lay(case.track, dataset.phases, recording, options)
        labels = reading.indices
        if (labels[seconds] == UNLABELLED).all():
            raise SprmError(f"{case.track.source} labels no second of {case.path}")
        some = samples[:: 1 + len(samples) // 64]
        content = hashlib.sha256(
            (some if frames else some.astype(np.float32)).tobytes()
        ).hexdigest()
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
    refuse(problems + copies_in_two_splits(cases))
    return cases


def _open_video(path: Path, data: DataOptions) -> Source:
    """A data set may mix videos of one stream with videos of several."""
    try:
        return Source(path, data.input_fps)
    except StreamChoiceError:
        return Source(path, data.input_fps, data.video_stream)


def _seconds_of_features(path: Path, size: int) -> Indices:
    """Those that `sprm-run` kept have none for a second without a picture."""
    count = sum(1 for _ in FeatureFile(path, size).vectors())
    note = read_note(path)
    if note and note.cut_short:
        raise SprmError(f"{path} was made from a video that is cut short or damaged")
    return np.rint(note.times_s).astype(np.int64) if note else np.arange(count)


def copies_in_two_splits(cases: list[Surveyed]) -> list[str]:
    problems = []
    first: dict[str, LabelledCase] = {}
    for own in cases:
        if (twin := first.setdefault(own.content, own.case)).split != own.case.split:
            problems.append(
                f"{twin.name} ({twin.split}) and {own.case.name} ({own.case.split}) are copies of "
                "one case, in two splits"
            )
    return problems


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
