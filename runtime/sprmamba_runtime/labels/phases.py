"""The list of phases, and which of them each word in a label file means."""

import difflib
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.labels.settings import LabelSettings
from sprmamba_runtime.labels.text import plain
from sprmamba_runtime.labels.track import Track

MOST_PHASES = 1024
_ID = re.compile(r"(\d{1,9})(?:\.0*)?")


def _as_id(word: str) -> int | None:
    return int(found[1]) if (found := _ID.fullmatch(word)) else None


class Phases:
    """Those of a mapping (`ids`), or without one those that the tracks use, in order of first use.

    Names match whatever their letter case, spaces and underscores.
    """

    def __init__(
        self, ids: dict[int, str] | None, tracks: Sequence[Track], options: LabelSettings
    ) -> None:
        self._ids = {number: i for i, number in enumerate(ids or {})}
        self.names = list(ids.values() if ids else _used(tracks))
        self._index = {_key(name): i for i, name in enumerate(self.names)}
        self._index |= {name: i for i, name in enumerate(self.names)}
        if (gap := options.gap_phase) and self.find(gap) is None:
            self._index[gap] = self._index[_key(gap)] = len(self.names)
            self.names.append(gap)
        if len(self.names) > MOST_PHASES:
            raise SprmError(f"there are {len(self.names)} phases; the limit is {MOST_PHASES}")
        if not ids:
            _check_titles(tracks)

    def find(self, name: str) -> str | None:
        index = self._index.get(name, self._index.get(_key(name)))
        return None if index is None else self.names[index]

    def index(self, name: str) -> int:
        if (found := self.find(name)) is None:
            raise SprmError(f"there is no phase {name!r}; the phases are {self._listed()}")
        return self._index[found]

    def indices(self, track: Track, first_id: int | None = None) -> list[int]:
        """Of each run of the track."""
        words = dict.fromkeys(track.words)
        numbers = {word: _as_id(word) for word in words}
        found = {word: self._index.get(self.find(word) or "") for word in words}
        if self._ids and None in found.values() and None not in numbers.values():
            shift = self._shift(track, first_id, {*numbers.values()})
            found = {w: self._ids.get((n or 0) + shift) for w, n in numbers.items()}
        indices = [found[word] for word in track.words]
        if None in indices:
            word = track.words[run := indices.index(None)]
            close = difflib.get_close_matches(word, self.names, 1)
            hint = f"did you mean {close[0]!r}?" if close else f"the phases are {self._listed()}"
            if None not in numbers.values():
                hint = f"the ids go from {min(self._ids)} to {max(self._ids)}; see --first-id"
            raise track.fault(run, f"{word[:60]!r} is not a phase; {hint}")
        return [i for i in indices if i is not None]

    def _shift(self, track: Track, first_id: int | None, used: set[int | None]) -> int:
        lowest = min(self._ids)
        if first_id is None and track.from_one and lowest == 0 and 0 not in used:
            raise SprmError(
                f"{track.source} counts frames from 1 and never uses the id 0, so its ids may "
                "start at 1 too; pass --first-id 1 or --first-id 0"
            )
        return 0 if first_id is None else lowest - first_id

    def _listed(self) -> str:
        return ", ".join(self.names[:20]) + ", ..." * (len(self.names) > 20)


def _key(word: str) -> str:
    return plain(word) if (number := _as_id(word)) is None else str(number)


def _used(tracks: Sequence[Track]) -> Iterator[str]:
    names: dict[str, str] = {}
    listed = [word for track in tracks for word in track.vocabulary]
    for word in dict.fromkeys(listed + [word for track in tracks for word in track.words]):
        names.setdefault(_key(word), word)
    numbered = all(key.isdecimal() for key in names)
    return iter(sorted(names, key=int) if numbered else names.values())


def _check_titles(tracks: Sequence[Track]) -> None:
    """With a word a line and no list of phases, a title or a footer would pass for a phase."""
    inside = Counter(_key(word) for track in tracks for word in track.vocabulary)
    suspects = []
    for track in tracks:
        single = (track.ends - track.starts == 1).tolist()
        edges = {0, len(single) - 1} if track.bare and len(single) > 1 else set()
        suspects += [(track, run) for run in edges if single[run]]
        runs = (run for run in range(len(single)) if not (run in edges and single[run]))
        inside.update(map(_key, {track.words[run] for run in runs}))
    for track, run in suspects:
        if not inside[_key(track.words[run])]:
            raise track.fault(
                run,
                f"{track.words[run][:60]!r} is nowhere else, so it may be a title; "
                "remove the line, or list the phases with --labels",
            )
