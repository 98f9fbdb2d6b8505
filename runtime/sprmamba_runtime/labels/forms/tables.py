"""Any table whose columns have roles."""

from dataclasses import replace

import numpy as np

from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.labels.columns import EDGES, Roles, assign
from sprmamba_runtime.labels.grid import Column, Grid
from sprmamba_runtime.labels.settings import LabelSettings
from sprmamba_runtime.labels.table import LabelTable, named_tiers
from sprmamba_runtime.labels.times import Times, read_times
from sprmamba_runtime.labels.track import ROWS, Numbers, Scale

_TIME_ROLES = ("frame", "start", "end", "duration")
_CHOLEC80_FPS = 25.0


def labelled_table(
    grid: Grid, options: LabelSettings, given: Roles, unit: str = "", blanks: bool = False
) -> LabelTable:
    """A form may know some roles and the unit, and with `blanks` allow rows without a phase."""
    roles = assign(grid, options, given)
    for role in ("case",) if blanks else ("phase", "case"):
        if role in roles and "" in roles[role].cells:
            raise grid.fault(roles[role].cells.index(""), f"this row has no {role}")
    times = {
        role: read_times(grid, roles[role], options, "frames" if role == "frame" else unit)
        for role in _TIME_ROLES
        if role in roles
    }
    cases = roles["case"].cells if "case" in roles else None
    starts, ends, scale = _starts_and_ends(grid, times, cases, options)
    first = roles.get("start")
    shown = ", ".join(roles[role].name for role in (*_TIME_ROLES, "phase") if role in roles)
    by_tier = named_tiers([roles["phase"].title], options)
    table = LabelTable(
        grid.source,
        f"table ({shown})",
        replace(scale, fps=scale.fps or stated_fps(roles.get("fps"))),
        roles["phase"].cells,
        starts,
        ends,
        grid.lines,
        cases,
        tiers=roles["tier"].cells if "tier" in roles else None,
        confidence=_confidence(roles.get("confidence")) if ends is None else None,
        ends_included=None if "end" in times and len(times) > 1 else False,
        first_frame=None if times else 0,
        usual_rates=(_CHOLEC80_FPS,) if _is_cholec80s(first, ends) else (),
        says_start=first is None or first.heading.role == "start" or first is given.get("start"),
        applied=frozenset({"tier"} if by_tier else ()),
    )
    return _paired(table, roles["edge"].cells) if "edge" in roles and ends is None else table


def _is_cholec80s(start: Column | None, ends: Numbers | None) -> bool:
    return start is not None and ends is None and start.title.casefold() == "frame"


def _starts_and_ends(
    grid: Grid, times: dict[str, Times], cases: list[str] | None, options: LabelSettings
) -> tuple[Numbers, Numbers | None, Scale]:
    if not times:  # the rows are the samples
        return _running_total(np.ones(len(grid.lines)), cases) - 1, None, ROWS
    scale = _shared_scale(grid, times, options)
    if scale.unit == "timecode" and "duration" in times:
        raise SprmError(f"{grid.source} has durations as timecodes; give the ends, or seconds")
    values = {}
    for role, own in times.items():
        has_unit = own.is_clock or own.scale.stated
        values[role] = np.round(own.values * (1 if has_unit else scale.tick / own.scale.tick), 6)
    starts = values.get("start", values.get("frame"))
    ends = values.get("end")
    if starts is None:  # each phase starts as the one before it ends
        ends = _running_total(values["duration"], cases) if ends is None else ends
        cases = cases or [""] * len(ends)
        follows = np.array([False, *map(str.__eq__, cases, cases[1:])])
        starts = np.where(follows, np.roll(ends, 1), 0)
    elif "duration" in values:
        ends = np.round(starts + values["duration"], 6)
    return starts, ends, scale


def _running_total(values: Numbers, cases: list[str] | None) -> Numbers:
    """Within each case."""
    if cases is None:
        return np.cumsum(values).round(6)
    totals: dict[str, float] = {}
    running = []
    for case, value in zip(cases, values.tolist(), strict=True):
        totals[case] = totals.get(case, 0) + value
        running.append(totals[case])
    return np.array(running, np.float64).round(6)


def _shared_scale(grid: Grid, times: dict[str, Times], options: LabelSettings) -> Scale:
    """A column of bare numbers has the unit of its partner, if that is written alike."""
    first, *others = times.values()
    if not others:
        return first.scale
    (second,) = others
    known, other = (second, first) if _sureness(second) > _sureness(first) else (first, second)
    only_zero = not other.values.any()
    is_bare = not other.scale.stated and not other.is_clock
    is_alike = known.scale.unit == other.scale.unit
    if known.is_clock and other.is_clock:
        is_alike &= known.scale.tick == other.scale.tick
    elif is_bare:
        is_alike = not known.is_clock and (known.scale.is_time or not (other.values % 1).any())
    if not is_alike and not only_zero:
        raise SprmError(
            f"{grid.source} has {first.column.name!r} in {first.scale.name} and "
            f"{second.column.name!r} in {second.scale.name}; give both one unit, in their "
            f"headings or with {options.unit_flag}"
        )
    if other.scale.stated and not only_zero:
        return min(known.scale, other.scale, key=lambda scale: scale.tick)
    return known.scale


def _sureness(times: Times) -> tuple[bool, bool, bool]:
    return times.is_clock, times.scale.stated, times.scale.is_time


def stated_fps(column: Column | None) -> float | None:
    """If all the rows give the same."""
    if column is None or len(column.values) != 1:
        return None
    try:
        fps = float(min(column.values).replace(",", "."))
    except ValueError:
        return None
    return fps if 0 < fps < 1e4 else None


def _confidence(column: Column | None) -> Numbers | None:
    if column is None:
        return None
    try:
        values = np.array([cell.replace(",", ".") for cell in column.cells], np.float64)
    except ValueError:
        return None
    return values if ((values >= 0) & (values <= 1)).all() else None


def _paired(table: LabelTable, edges: list[str]) -> LabelTable:
    """From a row for each start and each stop to spans. Events without a length are left out."""
    begun: dict[tuple[str, ...], int] = {}
    ends = {}
    for row, edge in enumerate(edges):
        key = tuple(names[row] for names in (table.cases, table.tiers, table.words) if names)
        sign = EDGES.get(edge.casefold())
        if sign == 1 and key not in begun:
            begun[key] = row
        elif sign == -1 and key in begun:
            ends[begun.pop(key)] = table.starts[row]
        elif sign != 0:
            raise table.fault(row, f"the starts and stops of {table.words[row]!r} do not pair up")
    if begun:
        row = min(begun.values())
        raise table.fault(row, f"{table.words[row]!r} starts and never stops")
    paired = table.take(list(ends))
    return replace(paired, ends=np.array(list(ends.values())), confidence=None, usual_rates=())
