"""Pairing cases with their label files."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from sprmamba_runtime._util.files import printable
from sprmamba_runtime.batch.cases import Case
from sprmamba_runtime.errors import SprmError, listed
from sprmamba_runtime.labels.cases import case_key, label_files, label_key, read_cases
from sprmamba_runtime.labels.settings import LabelSettings
from sprmamba_runtime.labels.track import Track

_log = logging.getLogger(__name__)


def match_truth(
    path: Path | None, cases: Sequence[Case], options: LabelSettings
) -> list[Track | None]:
    """Each case's. A folder of labels is flat, or has the same folders as the videos."""
    if path is None:
        return [None] * len(cases)
    keys = {case_key(PurePosixPath(case.stem).name) for case in cases}
    read: dict[Path, dict[str, tuple[str, Track]]] = {}

    def tracks(place: Path) -> dict[str, tuple[str, Track]]:
        if place not in read:
            has_labels = not place.is_dir() or label_files(place)
            read[place] = read_cases(place, options, keys) if has_labels else {}
        return read[place]

    def track_of(place: Path, key: str) -> Track:
        return tracks(place)[label_key(key, tracks(place))][1]

    if len(cases) == 1 and not path.is_dir() and len(tracks(path)) == 1:
        ((_, track),) = tracks(path).values()
        return [track]
    wanted = {}
    for case in cases:
        stem = PurePosixPath(case.stem)
        mirror = path / stem.parent
        key = case_key(stem.name)
        place = mirror if mirror.is_dir() else path
        if label_key(key, tracks(place)) in tracks(place):
            wanted[case.key] = place, key
    if not wanted:
        raise SprmError(f"{path} has labels for none of the cases; they are matched by name")
    (place, key), uses = Counter(wanted.values()).most_common(1)[0]
    if uses > 1:
        first, second, *_ = (case for case in wanted if wanted[case] == (place, key))
        raise SprmError(
            f"{track_of(place, key).source} could be the truth of {first} or of {second}; "
            "put the labels in folders named like those of the videos"
        )
    if without := [printable(case.stem) for case in cases if case.key not in wanted]:
        _log.warning("%s has no labels for %d case(s): %s", path, len(without), listed(without))
    found = {case: track_of(place, key) for case, (place, key) in wanted.items()}
    return [found.get(case.key) for case in cases]
