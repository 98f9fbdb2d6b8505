"""Giving each case a name for its files that no other case has."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, count
from pathlib import Path, PurePosixPath

from sprmamba_runtime.batch.cases import Case
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.results.output import Output
from sprmamba_runtime.video.finding import case_name

INDEX = "index"
_LONGEST_BYTES = 220  # file systems allow 255, and the suffixes need some


def plain_names(cases: Sequence[Case], output: Output | None) -> dict[str, str]:
    """By key: the name that -o gives, or else the file's stem."""
    if output and output.file:
        if len(cases) > 1:
            raise SprmError(f"with several inputs -o names a folder, not a file like {output.file}")
        return {cases[0].key: output.file.stem}
    names = {case.key: case_name(Path(case.key)) for case in cases}
    first: dict[str, Case] = {}
    for case in cases:
        other = first.setdefault(names[case.key].casefold(), case)
        if output and other is not case:
            raise SprmError(
                f"{other.parts[0]} and {case.parts[0]} would both write "
                f"{output.folder / names[case.key]}{output.suffix}; run their folders instead"
            )
    return names


def archive_names(cases: Sequence[Case], earlier: Mapping[str, str]) -> dict[str, str]:
    """By key: the file's stem, or its whole name where that is shared. `earlier` ones stay.

    Names differ in more than letter case, since results get copied to Windows and macOS.
    """
    names = dict(earlier)
    taken = set(_claims([INDEX, *names.values()]))
    stems = Counter(case.stem.casefold() for case in cases)
    for case in cases:
        if case.key in names:
            continue
        whole = _shortened(case.key.rstrip("/"))
        short = [_shortened(case.stem)] if stems[case.stem.casefold()] == 1 else []
        candidates = chain(short, [whole], (f"{whole} ({n})" for n in count(2)))
        names[case.key] = next(name for name in candidates if taken.isdisjoint(_claims([name])))
        taken.update(_claims([names[case.key]]))
    return names


def _claims(names: Iterable[str]) -> list[str]:
    # The subtitles of a.chapters.mp4 would be the chapters of a.mp4.
    return [name.casefold() + ending for name in names for ending in ("", ".chapters")]


def _shortened(name: str) -> str:
    path = PurePosixPath(name)
    last = path.name
    while len(os.fsencode(last)) > _LONGEST_BYTES:
        last = last[:-1]
    return name if last == path.name else str(path.with_name(last))
