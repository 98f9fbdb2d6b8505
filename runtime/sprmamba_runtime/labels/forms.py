"""From each form of text table to tracks."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from sprmamba_runtime._util.text import read_lines
from sprmamba_runtime.errors import SprmError, fault
from sprmamba_runtime.labels.table import Table, find_table, role_of
from sprmamba_runtime.labels.text import split_cells
from sprmamba_runtime.labels.track import Numbers, Track, Unit, merged
from sprmamba_runtime.results.provenance import read_note
from sprmamba_runtime.results.rows import NotResultsError, Samples, read_results

_CHOLEC80_FPS = 25.0


def read_table(path: Path) -> dict[str, Track]:
    """By the name in the table's case column, or under "" if it has none."""
    with suppress(NotResultsError):
        return {"": replace(result_track(path, read_results(path)), note=read_note(path))}
    numbers, lines = read_lines(path)
    rows = split_cells(lines, path)
    table = find_table(path, numbers, rows)
    if table is None:
        return {"": _word_a_line(path, numbers, rows)}
    for role in {"word", "case"} & table.roles.keys():
        if "" in table.cells(role):
            cause = f"this row has no {'phase' if role == 'word' else role}"
            raise fault(path, table.lines[table.cells(role).index("")], cause)
    if "case" not in table.roles:
        return {"": _track(table)}
    own_rows: dict[str, list[int]] = {}
    for row, case in enumerate(table.cells("case")):
        own_rows.setdefault(case, []).append(row)
    return {
        case: _track(
            replace(
                table,
                lines=[table.lines[i] for i in own],
                columns=[[column[i] for i in own] for column in table.columns],
            )
        )
        for case, own in own_rows.items()
    }


def _word_a_line(path: Path, lines: list[int], rows: list[list[str]]) -> Track:
    words = [", ".join(filter(None, map(str.strip, row))) for row in rows]
    header = next((i for i, word in enumerate(words[:5]) if role_of(word) == "word"), None)
    if header is not None and words.count(words[header]) == 1:
        lines, words = lines[header + 1 :], words[header + 1 :]
    if not words or (len(rows[0]) > 1 and all(map(role_of, rows[0])) and len(rows) == 1):
        raise SprmError(f"{path} has a header and no rows")
    starts = np.arange(len(words), dtype=np.float64)
    return Track(str(path), *merged(starts, starts + 1, words, lines), "frames", (1,), bare=True)


def _track(table: Table) -> Track:
    if "end" in table.roles:
        return _spans(table)
    return _points(table)


def result_track(source: object, samples: Samples) -> Track:
    """Our own results: a row for each second that had a frame."""
    seconds = np.floor(np.array(samples.times_s) + 0.5)
    _check_rising(source, seconds, samples.lines)
    runs = merged(seconds, seconds + 1, samples.phases, samples.lines)
    confidence = (seconds, np.array(samples.confidences))
    return Track(str(source), *runs, vocabulary=samples.labels, confidence=confidence)


def _check_rising(path: object, times: Numbers, lines: list[int]) -> None:
    for row in np.flatnonzero(np.diff(times) <= 0)[:1] + 1:
        raise fault(path, lines[row], f"its time is not after that of line {lines[row - 1]}")


def _times(table: Table, role: str) -> tuple[Numbers, Unit | None]:
    """The column, and its unit if the header or the cells tell."""
    title, values = table.title(role), table.numbers(role)
    clocks = [":" in cell for cell in table.cells(role)]
    if any(clocks):
        for row in np.flatnonzero(~np.array(clocks) & (values > 0))[:1]:
            raise fault(table.path, table.lines[row], "write this time as h:mm:ss, like the others")
        return values, "seconds"
    if "frame" in title:
        for row in np.flatnonzero(values % 1)[:1]:
            raise fault(table.path, table.lines[row], f"{values[row]:g} is not a frame number")
        return values, "frames"
    if re.search("min(utes?)?$", title):
        return values * 60, "seconds"
    if title.endswith("ms"):
        return values / 1000, "seconds"
    return values, "seconds" if re.search("time|sec|s$", title) or (values % 1).any() else None


def _points(table: Table) -> Track:
    """A time and a word a row: one row for each sample, or for each change of phase."""
    path, lines, words = table.path, table.lines, table.cells("word")
    starts, stated = _times(table, "start")
    unit = stated or "frames"
    _check_rising(path, starts, lines)
    steps = np.diff(starts)
    step = float(np.median(steps)) if len(steps) else 1.0
    uneven = np.abs(steps - step) > (min(1, step / 2) if unit == "frames" else step / 4)
    only_changes = (step > 1 or len(words) == 1) and all(map(str.__ne__, words, words[1:]))
    if only_changes or (step > 1 and 2 * uneven.sum() >= len(steps)):
        # No length can confirm a rate here, so bare numbers are not taken for frames.
        return Track(str(path), starts, np.r_[starts[1:], np.inf], words, lines, stated or "ticks")
    for row in np.flatnonzero(uneven)[:1] + 1:
        raise fault(
            path,
            lines[row],
            f"it jumps from {starts[row - 1]:g} to {starts[row]:g}, where other rows are "
            f"{step:g} apart; add the missing rows, or use start and end columns",
        )
    from_one = unit == "frames" and starts[0] == 1
    starts = starts - from_one
    rates: tuple[float, ...] = (float(steps.mean()) if len(steps) else 1.0,)  # a row a second
    if step == 1 and not from_one and table.title("start") == "frame":
        rates = (_CHOLEC80_FPS, *rates)
    runs = merged(starts, np.r_[starts[1:], starts[-1] + step], words, lines)
    return Track(str(path), *runs, unit, rates, from_one=from_one)


def _spans(table: Table) -> Track:
    (starts, first), (ends, second) = _times(table, "start"), _times(table, "end")
    if first and second and first != second:
        raise SprmError(f"{table.path} has starts in {first} and ends in {second}; use one unit")
    track = span_track(str(table.path), starts, ends, table.cells("word"), table.lines)
    unit = first or second
    return replace(track, unit=unit) if unit else replace(track, unit="ticks", rates=(1,))


def span_track(
    source: str,
    starts: Numbers,
    ends: Numbers,
    words: list[str],
    lines: list[int],
    *,
    ends_are_after: bool = False,
) -> Track:
    """Rows in any order. Ends are included if rows go as 0-9, 10-19, and never as 0-10, 10-20."""
    order = np.lexsort((ends, starts)).tolist()
    starts, ends = starts[order], ends[order]
    words, lines = [words[i] for i in order], [lines[i] for i in order]
    for row in np.flatnonzero(ends < starts)[:1]:
        raise fault(source, lines[row], f"it ends at {ends[row]:g}, before it starts")
    between = starts[1:] - ends[:-1]
    for row in np.flatnonzero(between < 0)[:1] + 1:
        other = f" on line {lines[row - 1]}" if lines[row - 1] else ""
        raise fault(
            source,
            lines[row],
            f"{words[row]!r} starts at {starts[row]:g}, before {words[row - 1]!r}{other} ends "
            f"at {ends[row - 1]:g}; phases cannot overlap",
        )
    if not ends_are_after and not (ends % 1).any() and 1 in between and 0 not in between:
        ends = ends + 1
    return Track(source, starts, ends, words, lines, has_spans=True)
