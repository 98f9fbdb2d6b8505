"""Giving each column its role. What may be times or phases is never left unexplained."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from sprmamba_runtime.errors import SprmError, listed
from sprmamba_runtime.labels.grid import Column, Grid
from sprmamba_runtime.labels.headings import PHASE_ROLES, TIME_ROLES
from sprmamba_runtime.labels.settings import LabelSettings, PredictionSettings, TimeUnit
from sprmamba_runtime.labels.table import named_tiers
from sprmamba_runtime.labels.text import plain, spread
from sprmamba_runtime.labels.times import is_picture, read_times
from sprmamba_runtime.labels.track import Numbers

Roles = dict[str, Column]  # by the roles of --columns, and "edge", "fps" and "confidence"
EDGES = {"start": 1, "begin": 1, "onset": 1, "stop": -1, "end": -1, "offset": -1, "point": 0}


def named_roles(grid: Grid, options: LabelSettings) -> Roles:
    """Those of --columns, if the table has them all."""
    roles = {}
    for role, name in options.named_columns().items():
        column = grid.find(name)
        if column is None and name.isdecimal() and 0 < int(name) <= len(grid.columns):
            column = grid.columns[int(name) - 1]
        if column is None:
            return {}
        roles[role] = column
    if isinstance(options, PredictionSettings) and options.columns_are_the_truths:
        if any(name.isdecimal() for name in options.named_columns().values()):
            return {}
        if any(column.heading.role == "prediction" for column in grid.columns):
            roles.pop("phase", None)
    return roles


def assign(grid: Grid, options: LabelSettings, given: Roles) -> Roles:
    """The roles that --columns or the form has `given`, and those that the headings give."""
    chooser = _Chooser(grid, options, dict(given))
    if grid.has_header:
        chooser.by_heading()
    else:
        chooser.by_position()
    return chooser.roles


@dataclass
class _Chooser:
    grid: Grid
    options: LabelSettings
    roles: Roles

    def free(self, *roles: str) -> list[Column]:
        """The columns that hold something and have no role yet; with `roles`, so headed."""
        taken = list(self.roles.values())
        columns = [column for column in self.grid.columns if column not in taken and column.values]
        return [column for column in columns if not roles or column.heading.role in roles]

    def unclear(self, cause: str, example: str) -> SprmError:
        columns = [column for column in self.grid.columns if column.values]
        names = ", ".join(column.title[:40] or str(column.number) for column in columns[:20])
        return SprmError(
            f"{self.grid.source}: {cause}. Its columns are {names}; say which is which, as in "
            f"{self.options.columns_flag} {example}"
        )

    def has(self, *roles: str) -> bool:
        return any(role in self.roles for role in roles)

    def by_position(self) -> None:
        """Without a header: one or two columns of times, and the phase."""
        if self.has("phase") and self.has("start", "frame", "end", "duration"):
            return
        columns = self.free()
        texts = [column for column in columns if not column.is_numeric]
        if self.roles or len(columns) not in (2, 3) or len(texts) > 1:
            cause = "no header says which column is which; add a header such as `start,end,phase`"
            raise self.unclear(cause, "start=1,end=2,phase=3")
        self.roles["phase"] = texts[0] if texts else columns[-1]
        self.roles |= dict(zip(("start", "end"), self.free(), strict=False))

    def by_heading(self) -> None:
        times_are_given = self.has("start", "frame", "end", "duration")
        starts_are_given = self.has("start", "frame")
        ends_are_given = self.has("end", "duration")
        phase_is_given = self.has("phase")
        self._choose_times(ends_are_given)
        self._choose_others()
        if not phase_is_given:
            self._choose_phase()
        if not times_are_given and self.has("end", "duration") and not self.has("start"):
            role = "end" if self.has("end") else "duration"
            raise self.unclear(
                "no column gives the starts",
                f"start=NAME; or, if each phase starts as the last one ends and the first at 0, "
                f"{self.options.columns_flag} {role}={self.roles[role].name!r}",
            )
        if not ends_are_given and not (starts_are_given and phase_is_given):
            self._check_no_times_are_left()
        if not phase_is_given:
            self._check_no_cell_strays()

    def _choose_times(self, ends_are_given: bool) -> None:
        def numeric(role: str) -> list[Column]:
            return [column for column in self.free(role) if column.is_numeric]

        pictures = [column for column in self.free() if is_picture(column.cells[0])]
        starts = [self.roles[role] for role in ("start", "frame") if role in self.roles]
        starts = starts or numeric("start") or numeric("time") or pictures or self.free("start")
        starts = starts or [c for c in self.free("time") if not c.heading.unknown]
        end_role = "end"
        ends: list[Column] = []
        if not ends_are_given:  # under a plain heading, cells that are no times are an error
            timed = [column for column in self.free("end", "duration") if _is_timed(column)]
            if all(column.heading.role == "duration" for column in timed):
                end_role = "duration"
            ends = [column for column in timed if column.heading.role == end_role]
        if not self.has("start", "frame") and starts:
            self.roles["start"] = self._one_of(starts, ends)
        if ends:
            start = [self.roles[role] for role in ("start", "frame") if role in self.roles]
            self.roles[end_role] = self._one_of(ends, start)

    def _one_of(self, columns: list[Column], partners: list[Column]) -> Column:
        """Of columns that give the same moments in several units, one that needs no rate."""
        if len(columns) == 1:
            return columns[0]
        kinds = {_counts_frames(column) for column in partners}
        columns = [column for column in columns if _counts_frames(column) in kinds] or columns
        frames = [column for column in columns if _counts_frames(column)]
        times = [column for column in columns if column not in frames]
        if frames and not partners and len(frames[0].values) > max(_sizes(times), default=0):
            times = []  # they are too coarse to tell the rows apart
        wants_frames = self.options.time_unit == TimeUnit.frames
        columns = frames if frames and (wants_frames or not times) else times
        if len(columns) == 1:
            return columns[0]
        with suppress(SprmError):
            read = [read_times(self.grid, column, LabelSettings()) for column in columns]
            allowed = 1 if read[0].scale.is_time else 0
            if all(np.abs(other.values - read[0].values).max() <= allowed for other in read):
                return min(read, key=lambda t: (t.scale.unit == "timecode", t.scale.tick)).column
        names = listed([repr(column.name) for column in columns])
        raise self.unclear(f"{names} give different times", "start=NAME,end=NAME")

    def _choose_others(self) -> None:
        for column in self.free():
            role = column.heading.role
            if column.heading.unknown:
                role = None
            leaves_a_phase = self.has("phase") or len(self.free()) > 1
            if leaves_a_phase and _holds_edges(column):
                self.roles.setdefault("edge", column)
            elif role in ("case", "tier", "fps", "confidence") and not is_picture(column.cells[0]):
                self.roles.setdefault(role, column)

    def _choose_phase(self) -> None:
        titles = {column.title: column for column in self.free()}
        if tiers := named_tiers(list(titles), self.options):
            self.roles["phase"] = titles[tiers[0]]
            return
        candidates = _distinct(self._phase_candidates())
        if not candidates:
            raise self.unclear("there is no column for the phase", "phase=NAME")
        if len(candidates) == 1:
            self.roles["phase"] = candidates[0]
            others = [c for c in self.free() if c.heading.role not in (*PHASE_ROLES, *TIME_ROLES)]
            candidates += [column for column in others if _rivals(column, candidates[0])]
        if len(candidates) > 1:
            names = listed([repr(column.name) for column in candidates])
            raise self.unclear(f"each of {names} may hold the phases", "phase=NAME or --tier NAME")

    def _phase_candidates(self) -> list[Column]:
        """The columns under the most telling kind of heading that the table has."""
        headed = [column for column in self.free(*PHASE_ROLES) if not _holds_scores(column)]
        own_side = "prediction" if isinstance(self.options, PredictionSettings) else "truth"
        is_plain = any(c.heading.role == own_side and not c.heading.unknown for c in headed)
        first = [own_side] if is_plain else [own_side, "phase", "label"]
        for roles in (first, ["finer"], ["truth", "prediction"]):
            if found := [column for column in headed if column.heading.role in roles]:
                names = [c for c in self.free("name") if _says_the_same(found[0], c)]
                return found + names
        others = [c for c in self.free() if c.heading.role != "case" and not _is_timed(c)]
        texts = [column for column in others if not column.is_numeric]
        unexplained = [column for column in texts if column.heading.role != "comment"]
        varied = [column for column in unexplained if len(column.values) > 1]
        varied = varied or [column for column in texts if len(column.values) > 1]
        return varied or unexplained or texts or others

    def _check_no_times_are_left(self) -> None:
        words = self.roles["phase"].cells
        # Where rows are changes of phase, any number may be an end or a duration.
        changes = sum(map(str.__ne__, words, words[1:]))
        says_start = self.has("start") and self.roles["start"].heading.role == "start"
        are_changes = says_start or 2 * changes >= len(words) - 1
        lacks_ends = are_changes and not self.has("end", "duration", "edge")
        for column in self.free():
            heading = column.heading
            is_known = heading.role is not None and not heading.unknown
            is_explained = is_known and not (lacks_ends and heading.role in TIME_ROLES)
            has_digits = len(column.values) > 1 and all(v[0].isdigit() for v in column.values)
            is_suspect = (column.is_numeric or has_digits) and not is_explained
            if is_suspect and self._may_be_times(column, lacks_ends):
                cause = f"the column {column.name!r} may hold times, and its role is not clear"
                raise self.unclear(cause, "start=NAME,end=NAME,phase=NAME")

    def _may_be_times(self, column: Column, lacks_ends: bool) -> bool:
        values = self._values(column)
        steps = np.diff(values)
        if _numbers_the_rows(column):
            return False
        start = self.roles.get("start") or self.roles.get("frame")
        starts = self._values(start) if start else np.zeros(0)
        if _are_the_same_moments(values, starts):
            return False
        if lacks_ends or (":" in column.cells[-1] and len(column.values) > 1):
            return True
        rises = len(steps) > 0 and bool((steps > 0).all())
        if rises and self.has("end", "duration"):
            return bool(2 * values[-1] >= starts.max(initial=0))
        return rises

    def _values(self, column: Column) -> Numbers:
        """None at all, unless every cell is a number or a time."""
        try:
            return read_times(self.grid, column, LabelSettings(time_unit=TimeUnit.s)).values
        except SprmError:
            return np.zeros(0)

    def _check_no_cell_strays(self) -> None:
        last = max(column.number for column in self.grid.columns if column.title)
        for column in self.free():
            if column.number > last:
                row = next(row for row, cell in enumerate(column.cells) if cell)
                cause = f"{column.cells[row][:40]!r} is under no heading; quote a name with a comma"
                raise self.grid.fault(row, cause)


def _holds_edges(column: Column) -> bool:
    """Whether it says of each row that a phase starts or stops there."""
    signs = {EDGES.get(value.casefold()) for value in column.values}
    return column.heading.role != "phase" and {1, -1} <= signs and None not in signs


def _are_the_same_moments(one: Numbers, other: Numbers) -> bool:
    """In any two units, each rounded."""
    if len(one) != len(other) or len(one) < 2 or not one.any() or not other.any():
        return False
    coarse, fine = sorted((one, other), key=np.max)
    return bool(np.abs(coarse - fine * coarse.max() / fine.max()).max() < 1)


def _numbers_the_rows(column: Column) -> bool:
    cells = column.cells
    counts = (map(str, range(first, first + len(cells))) for first in (0, 1))
    return len(cells) > 1 and any(all(map(str.__eq__, cells, count)) for count in counts)


def _is_timed(column: Column) -> bool:
    return column.heading.role in TIME_ROLES and (column.is_numeric or not column.heading.unknown)


def _sizes(columns: Iterable[Column]) -> list[int]:
    return [len(column.values) for column in columns]


def _counts_frames(column: Column) -> bool:
    return column.heading.units == ("frames",) and ":" not in column.cells[-1]


def _holds_scores(column: Column) -> bool:
    """Such as the probability of a phase, under its name."""
    sample = column.cells[spread(len(column.cells))]
    has_fractions = any(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*(e-?\d+)?", cell) for cell in sample)
    return column.is_numeric and has_fractions and bool(column.heading.unknown)


def _distinct(columns: list[Column]) -> list[Column]:
    """Without copies, and without the ids or row numbers beside a column of names."""
    if not all(column.is_numeric for column in columns):
        columns = [column for column in columns if not _numbers_the_rows(column)]
    kept: list[Column] = []
    for column in sorted(columns, key=lambda column: column.is_numeric):
        if not any(_says_the_same(column, other) for other in kept[:5]):
            kept.append(column)
    return kept


def _says_the_same(column: Column, other: Column) -> bool:
    if column.is_numeric == other.is_numeric:
        return column.cells == other.cells
    pairs = set(zip(column.cells, other.cells, strict=True))
    return len(pairs) == len(column.values) == len(other.values)


def _rivals(column: Column, phases: Column) -> bool:
    """Whether it is another opinion on the phases, such as a second rater's."""
    if column.cells == phases.cells or column.is_numeric != phases.is_numeric:
        return False
    if column.is_numeric:  # any flag or count shares some values with ids
        agreed = sum(map(str.__eq__, column.cells, phases.cells))
        return len(column.values) > 2 and 2 * agreed > len(column.cells)
    shared = set(map(plain, column.values)) & set(map(plain, phases.values))
    return 2 * len(shared) > len(column.values)
