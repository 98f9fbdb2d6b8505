"""The one model of a label table, which every form is read into, and its tracks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sprmamba_runtime.errors import SprmError, fault, listed
from sprmamba_runtime.labels.headings import read_heading
from sprmamba_runtime.labels.settings import LabelSettings, PredictionSettings
from sprmamba_runtime.labels.text import plain
from sprmamba_runtime.labels.track import TICKS, Numbers, Scale, Track

TIER_JOIN = " / "  # between the parts of a tier's name; --tier may give just one of them
_BY_ROW = ("words", "starts", "ends", "lines", "cases", "tiers", "confidence")
_Rows = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class LabelTable:
    """Columns by role, with a value for each row, and what the form says about them."""

    source: str
    form: str
    scale: Scale
    words: Sequence[str]  # an empty one marks time without a label
    starts: Numbers
    ends: Numbers | None = None  # without them, a row is a sample or a change of phase
    lines: Sequence[int] | None = None
    cases: Sequence[str] | None = None
    tiers: Sequence[str] | None = None
    confidence: Numbers | None = None
    ends_included: bool | None = None  # None leaves it to the rows to show
    first_frame: int | None = None  # likewise
    stated_end: float | None = None
    step: float | None = None  # between rows, where samples may be missing
    usual_rates: tuple[float, ...] = ()
    says_start: bool = True  # whether the form or a heading says that the times are starts
    tiers_may_join: bool = False  # they are groups of phases, unless they overlap
    untimed_tiers: frozenset[str] = frozenset()  # some of whose rows have no times
    applied: frozenset[str] = frozenset()

    def take(self, rows: Sequence[int] | _Rows) -> "LabelTable":
        taken: dict[str, Any] = {}
        for name in _BY_ROW:
            column = getattr(self, name)
            if isinstance(column, np.ndarray):
                taken[name] = column[rows]
            elif column is not None:
                taken[name] = [column[row] for row in rows]
        return replace(self, **taken)

    def line(self, row: int) -> int:
        return self.lines[row] if self.lines else 0

    def fault(self, row: int, cause: str) -> SprmError:
        return fault(self.source, self.line(row), cause)


def tracks_of(table: LabelTable, options: LabelSettings) -> dict[str, Track]:
    """By the name of each case, or under "" if the table names none."""
    if not any(table.words):
        raise SprmError(f"{table.source} holds no label")
    by_case = {"": table} if table.cases is None else _grouped(table, table.cases)
    tracks = {}
    for case, own in by_case.items():
        if len(by_case) > 1:
            own = replace(own, source=f"{own.source} ({case})")
        own = of_tier(own, options)
        if any(own.words):
            tracks[case] = _points(own) if own.ends is None else _spans(own)
    return tracks


def _grouped(table: LabelTable, names: Sequence[str]) -> dict[str, LabelTable]:
    rows: dict[str, list[int]] = {}
    for row, name in enumerate(names):
        rows.setdefault(name, []).append(row)
    if len(rows) == 1:
        return dict.fromkeys(rows, table)
    return {name: table.take(own) for name, own in rows.items()}


def of_tier(table: LabelTable, options: LabelSettings) -> LabelTable:
    """The rows of the tier that --tier names, or else of the one that holds the phases."""
    if table.tiers is None or not any(table.tiers):
        return table
    names = list(dict.fromkeys(table.tiers))
    chosen = named_tiers(names, options)
    if chosen:
        table = replace(table, applied=table.applied | {"tier"})
    elif options.tier and not isinstance(options, PredictionSettings):
        raise SprmError(f"{table.source} has no tier {options.tier!r}; it has {listed(names, 20)}")
    else:
        chosen = names if len(names) == 1 else phase_tiers(names)
    if not chosen and table.tiers_may_join:
        return table
    if not chosen:
        raise SprmError(f"{table.source} has the tiers {listed(names, 20)}; choose one with --tier")
    if table.untimed_tiers.intersection(chosen):
        raise SprmError(f"{table.source}: not all of the tier {listed(chosen)} has times")
    if len(chosen) == len(names):
        return replace(table, tiers=None)
    rows = [row for row, tier in enumerate(table.tiers or ()) if tier in chosen]
    return replace(table.take(rows), tiers=None, form=f"{table.form}, tier {listed(chosen)}")


def named_tiers(names: Sequence[str], options: LabelSettings) -> list[str]:
    """Those that --tier means."""
    if not options.tier:
        return []
    if options.tier in names:
        return [options.tier]
    wanted = plain(options.tier)
    return [name for name in names if wanted in map(plain, [name, *name.split(TIER_JOIN)])]


def phase_tiers(names: Sequence[str]) -> list[str]:
    """The tier that is named for phases, if there is just one."""
    found = [name for name in names if read_heading(name).role == "phase"]
    return found if len(found) == 1 else []


def _track(table: LabelTable, ends: Numbers, join: bool = False) -> Track:
    """Rows without a label are left out. With `join`, neighbours of one phase become one run."""
    words = np.array(table.words, object)
    first = last = np.arange(len(words))
    if join:
        changes = (words[1:] != words[:-1]) | (table.starts[1:] != ends[:-1])
        first = np.flatnonzero(np.r_[True, changes])
        last = np.r_[first[1:], len(words)] - 1
    labelled = words[first] != ""
    first = first[labelled]
    stated_end = table.stated_end
    if stated_end is None and not words[-1] and np.isfinite(ends[-1]):
        stated_end = float(ends[-1])
    first_frame = table.first_frame
    if first_frame is None:
        first_frame = int(not table.scale.is_time and table.starts[0] == 1)
    return Track(
        table.source,
        table.form,
        table.starts[first],
        ends[last[labelled]],
        words[first].tolist(),
        [table.line(row) for row in first.tolist()],
        table.scale,
        usual_rates=table.usual_rates or ((1,) if table.scale == TICKS else ()),
        stated_end=stated_end,
        first_frame=first_frame,
        confidence=None if table.confidence is None else (table.starts, table.confidence),
        applied=table.applied,
    )


def _points(table: LabelTable) -> Track:
    """A time a row: there is a row for each sample, or for each change of phase."""
    starts = table.starts
    steps = np.diff(starts)
    if (steps <= 0).any():
        row = int(np.argmax(steps <= 0)) + 1
        raise table.fault(
            row,
            f"its time is not after that of line {table.line(row - 1)}; put the rows in order, "
            "or if they are of several cases, name that column with --columns case=NAME",
        )
    if table.step:
        return replace(_track(table, starts + table.step, join=True), step=table.step)
    step = float(np.median(steps)) if len(steps) else 1.0
    only_changes = all(map(str.__ne__, table.words, table.words[1:]))
    if table.scale.is_time and step < 1 and steps.max() <= 1 and not only_changes:
        return _samples(table, step)  # a row a frame, at a rate that may vary
    allowed = step / 4 if table.scale.is_time else min(1, step / 2)
    uneven = np.abs(steps - step) > allowed
    mostly_uneven = 2 * uneven.sum() >= len(steps)
    are_changes = (only_changes or mostly_uneven) if step > 1 else (only_changes and uneven.any())
    if are_changes or not len(steps) or table.stated_end:
        track = _track(table, np.r_[starts[1:], table.stated_end or np.inf])
        return replace(track, unsure_roles=not table.says_start and starts[0] > track.first_frame)
    if uneven.any():
        row = int(np.argmax(uneven)) + 1
        raise table.fault(
            row,
            f"it jumps from {starts[row - 1]:g} to {starts[row]:g}, where other rows are "
            f"{step:g} apart; add the missing rows, or use start and end columns",
        )
    return _samples(table, step)


def _samples(table: LabelTable, step: float) -> Track:
    from_one = False
    if not table.scale.is_time:
        from_one = table.first_frame != 0 and table.starts[0] == 1
        a_row_a_second = float(np.diff(table.starts).mean())
        rates = [a_row_a_second, *([] if from_one or step > 1 else table.usual_rates)]
        if not table.scale.stated:
            rates.append(1)
        table = replace(
            table,
            scale=replace(table.scale, unit="frames", name="frames")
            if table.scale == TICKS
            else table.scale,
            starts=table.starts - from_one,
            first_frame=0,
            usual_rates=tuple(dict.fromkeys(rates)),
        )
    ends = np.r_[table.starts[1:], table.starts[-1] + step]
    return replace(_track(table, ends, join=True), step=step, from_one=bool(from_one))


def _spans(table: LabelTable) -> Track:
    """Rows in any order."""
    assert table.ends is not None
    order = np.lexsort((table.ends, table.starts))
    ends = table.ends[order]
    table = table.take(order)
    starts = table.starts
    if (ends < starts).any():
        row = int(np.argmax(ends < starts))
        raise table.fault(
            row,
            f"it ends at {ends[row]:g}, before it starts; if that is a duration, say so with "
            "--columns",
        )
    _check_overlaps(table, ends)
    ends = np.maximum.accumulate(ends)  # which joins rows of one phase that overlap
    if _ends_are_included(table, ends):
        ends = np.round(ends + table.scale.tick, 6)
    track = _track(table, np.minimum(ends, np.r_[starts[1:], np.inf]))
    return replace(track, unsure_roles=not table.says_start)


def _ends_are_included(table: LabelTable, ends: Numbers) -> bool:
    """They are if rows go as 0-9, 10-19, and never as 0-10, 10-20."""
    if table.ends_included is not None:
        return table.ends_included
    ticks = np.round(ends / table.scale.tick, 6)
    between = np.round(table.starts[1:] / table.scale.tick, 6) - ticks[:-1]
    return not (ticks % 1).any() and 1 in between and 0 not in between


def _check_overlaps(table: LabelTable, ends: Numbers) -> None:
    """Two phases may share only a moment between two samples, as rounding leaves."""
    reached = np.maximum.accumulate(ends)
    reached_by = np.maximum.accumulate(np.where(ends == reached, np.arange(len(ends)), 0))
    for row in (np.flatnonzero(table.starts[1:] < reached[:-1]) + 1).tolist():
        other = int(reached_by[row - 1])
        start = table.starts[row]
        is_slight = table.scale.is_time and ends[other] <= min(np.ceil(start), ends[row])
        if is_slight or table.words[row] == table.words[other]:
            continue
        where = f" on line {table.line(other)}" if table.line(other) else ""
        tiers = list(dict.fromkeys(table.tiers or ()))
        remedy = f", so choose one of {listed(tiers)} with --tier" if len(tiers) > 1 else ""
        raise table.fault(
            row,
            f"{table.words[row]!r} starts at {start:g}, before {table.words[other]!r}{where} ends "
            f"at {ends[other]:g}; phases cannot overlap{remedy}",
        )
