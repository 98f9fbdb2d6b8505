"""Finding a data set's cases, labels and splits, and checking that they fit together."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path

from sprmamba.training.options import DataOptions
from sprmamba.training.splits import SPLITS, divided_groups, draw_splits, group_of
from sprmamba_runtime._util.folders import visible
from sprmamba_runtime.errors import SprmError, listed
from sprmamba_runtime.labels.cases import by_case, one_camera, read_cases, read_split
from sprmamba_runtime.labels.mapping import mapping_beside, read_ids
from sprmamba_runtime.labels.phases import Phases
from sprmamba_runtime.labels.settings import LabelSettings
from sprmamba_runtime.labels.track import Track
from sprmamba_runtime.video.finding import case_name, is_video

_log = logging.getLogger(__name__)

_TRUTH = "groundtruth|labels|annotations|phase_annotations|transcriptions"


@dataclass(frozen=True)
class LabelledCase:
    name: str
    path: Path  # a video, a folder of pictures or a .npy file
    track: Track
    split: str
    group: str  # its surgeon or patient, or else its name


@dataclass(frozen=True)
class Dataset:
    kind: str  # videos, frames or features
    cases: list[LabelledCase]
    phases: Phases
    seeded: bool  # whether the seed chose any split


def refuse(problems: list[str]) -> None:
    if problems:
        lines = problems[:20] + [f"and {len(problems) - 20} more"] * (len(problems) > 20)
        raise SprmError("\n  ".join(["the data set has problems:", *lines]))


def find_dataset(folder: Path, options: DataOptions, labels: LabelSettings, seed: int) -> Dataset:
    if not folder.is_dir():
        raise SprmError(f"there is no data set folder at {folder}")
    kind, inputs = _inputs(folder, options.use.value if options.use else None)
    truth = options.truth or _truth(folder)
    tracks = read_cases(truth, labels, inputs)
    inputs = one_camera(inputs, tracks)
    mapping = labels.labels or mapping_beside(truth) or mapping_beside(folder)
    ids = read_ids(mapping) if mapping else None
    phases = Phases(ids, [track for _, track in tracks.values()], labels)
    splits = _listed_splits(options.splits or folder / "splits", options, {*tracks, *inputs})
    problems, where = [], dict[str, str]()
    for split, keys in (splits or {"train": sorted({*tracks, *inputs})}).items():
        for key in keys:
            name = (inputs.get(key) or tracks[key])[0]
            if key in where:
                problems.append(f"{name} is in two splits, {where[key]} and {split}")
            elif key not in inputs or key not in tracks:
                problems.append(f"{name} has no {'labels' if key in inputs else kind}")
            else:
                try:
                    phases.indices(tracks[key][1], labels.first_id)
                except SprmError as error:
                    problems.append(str(error))
            where[key] = split
    refuse(problems)
    if unused := [name for key, (name, _) in inputs.items() if key not in where]:
        _log.warning("In no split, so not used: %s.", listed(unused))
    groups = {key: group_of(inputs[key][0], options.group) for key in sorted(where)}
    refuse(divided_groups((groups[key], split) for key, split in where.items()))
    if seeded := "val" not in splits:
        free = {key: group for key, group in groups.items() if where[key] == "train"}
        where |= draw_splits(free, not (splits or options.folds), seed)
    cases = [LabelledCase(*inputs[key], tracks[key][1], where[key], groups[key]) for key in groups]
    return Dataset(kind, cases, phases, seeded)


def _inputs(folder: Path, wanted: str | None) -> tuple[str, dict[str, tuple[str, Path]]]:
    inside = {path.name.casefold(): visible(path) for path in visible(folder) if path.is_dir()}
    videos = inside.get("videos") or inside.get("video") or visible(folder)
    found = {
        "videos": [(case_name(p), p) for p in videos if is_video(p)],
        "frames": [(p.name, p) for p in inside.get("frames", []) if p.is_dir()],
        "features": [(p.stem, p) for p in inside.get("features", []) if p.suffix.lower() == ".npy"],
    }
    kinds = [kind for kind, cases in found.items() if cases and wanted in (None, kind)]
    if not kinds:
        raise SprmError(
            f"{folder} has no {wanted or 'cases'}: expected videos/CASE.mp4, frames/CASE/*.jpg "
            "or features/CASE.npy"
        )
    if len(kinds) > 1:
        raise SprmError(f"{folder} has {' and '.join(kinds)}; choose with --use")
    return kinds[0], by_case(found[kinds[0]], folder)


def _truth(folder: Path) -> Path:
    found = [path for path in visible(folder) if re.fullmatch(_TRUTH, path.stem.casefold())]
    if len(found) != 1:
        seen = listed([path.name for path in found]) or f"none of {_TRUTH.replace('|', ', ')}"
        raise SprmError(f"which are the labels in {folder}? It has {seen}; name them with --truth")
    return found[0]


def _listed_splits(folder: Path, options: DataOptions, known: set[str]) -> dict[str, list[str]]:
    if not (folder.exists() or options.splits or options.fold is not None):
        return {}
    files = [path for path in visible(folder) if path.is_file()]
    if options.fold is not None:
        files = [path for path in files if re.search(rf"\D0*{options.fold}$", path.stem)]
    splits = {}
    for split in SPLITS:
        own = [path for path in files if re.search(f"(?<![a-z]){split}", path.stem.casefold())]
        if len(own) > 1:
            raise SprmError(f"{folder} has {listed([p.name for p in own])}; choose with --fold")
        if own:
            splits[split] = read_split(own[0], known)
    if "train" not in splits:
        raise SprmError(f"{folder} has no list of training cases, such as train.csv")
    return splits
