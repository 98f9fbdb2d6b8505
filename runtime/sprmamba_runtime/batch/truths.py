"""Pairing cases with their label files."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from sprmamba_runtime.batch.cases import Case
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.labels.cases import LABEL_SUFFIXES, case_key, read_cases
from sprmamba_runtime.labels.track import Track


def match_truth(path: Path, cases: Sequence[Case]) -> dict[str, Track]:
    """By the case's key. A folder of labels is flat, or has the same folders as the archive."""
    read: dict[Path, dict[str, tuple[str, Track]]] = {}

    def tracks(place: Path) -> dict[str, tuple[str, Track]]:
        if place not in read:
            has_labels = not place.is_dir() or any(
                file.suffix.lower() in LABEL_SUFFIXES for file in place.iterdir()
            )
            read[place] = read_cases(place) if has_labels else {}
        return read[place]

    if len(cases) == 1 and not path.is_dir() and len(tracks(path)) == 1:
        ((_, track),) = tracks(path).values()
        return {cases[0].key: track}
    wanted = {}
    for case in cases:
        stem = PurePosixPath(case.stem)
        mirror, key = path / stem.parent, case_key(stem.name)
        place = mirror if mirror.is_dir() else path
        if key in tracks(place):
            wanted[case.key] = place, key
    if not wanted:
        raise SprmError(f"{path} has labels for none of the cases; they are matched by name")
    (place, key), uses = Counter(wanted.values()).most_common(1)[0]
    if uses > 1:
        first, second, *_ = (case for case in wanted if wanted[case] == (place, key))
        raise SprmError(
            f"{tracks(place)[key][1].source} could be the truth of {first} or of {second}; "
            "put the labels in folders named like those of the videos"
        )
    return {case: tracks(place)[key][1] for case, (place, key) in wanted.items()}
