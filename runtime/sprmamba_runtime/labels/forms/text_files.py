"""Label files that are lines of text."""

import math
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from sprmamba_runtime._util.text import read_lines, read_text
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.labels.forms.grids import read_grid, word_a_line, word_track
from sprmamba_runtime.labels.grid import MOST_COLUMNS, Row, find_grid
from sprmamba_runtime.labels.headings import PHASE_ROLES, read_heading
from sprmamba_runtime.labels.settings import LabelSettings
from sprmamba_runtime.labels.table import LabelTable, tracks_of
from sprmamba_runtime.labels.text import SAMPLE, SEPARATORS, count_headings, split_cells
from sprmamba_runtime.labels.track import SECONDS, Track
from sprmamba_runtime.results.provenance import read_note
from sprmamba_runtime.results.rows import NotResultsError, Samples, read_results

MS_TCN_MARK = "### Frame level recognition: ###"


def read_text_file(path: Path, options: LabelSettings) -> dict[str, Track]:
    top = read_text(path).split("\n", SAMPLE)[:SAMPLE]
    if path.suffix.lower() == ".jsonl" or not _has_other_phases(top, options):
        with suppress(NotResultsError):
            samples = read_results(path)
            note = read_note(path)
            track = result_track(path, samples, note.duration_s if note else None)
            return {"": replace(track, note=note)}
    numbers, lines = read_lines(path)
    marks = [number for number, line in enumerate(top, 1) if line.strip() == MS_TCN_MARK]
    if marks:
        return {"": _ms_tcn_results(path, marks[0], numbers, lines)}
    rows = split_cells(lines, path, options.named_columns().values())
    comments = [line for line in top if line.lstrip(' "').startswith("#")]
    commented = [row for line in comments for row in _commented_headers(line)]
    grid = find_grid(str(path), numbers, rows, options, commented)
    if grid is None:
        return {"": word_a_line(str(path), numbers, rows)}
    return read_grid(replace(grid, comments=comments), options)


def _commented_headers(line: str) -> list[Row]:
    """The headers that a comment may be, as NumPy and VIA write them, or with a column `#`."""
    line = line[:10_000]
    if "CSV_HEADER" in line:
        return [re.findall(r"\w+", line.partition("=")[2])]
    rows = [line.replace("#", "", 1).split()]
    rows += [
        [cell.strip(' "#') for cell in line.split(separator)]
        for separator in SEPARATORS
        if separator in line
    ]
    return [row for row in rows if count_headings(row) > 1 or (len(row) > 1 and not row[0])]


def _has_other_phases(top: list[str], options: LabelSettings) -> bool:
    """Whether someone has added a column to our results, which may be the one that is meant."""
    header = next((line for line in top if "time_s" in line.casefold()), "")
    cells = [cell.strip(' "') for cell in re.split("[\t;|,]", header)[:MOST_COLUMNS]]
    added = [cell for cell in cells if not re.match("(?i)p_|phase$", cell)]
    is_named = options.named_columns().get("phase") in added
    return is_named or any(read_heading(cell).role in PHASE_ROLES for cell in added)


def _ms_tcn_results(path: Path, mark: int, numbers: list[int], lines: list[str]) -> Track:
    rows = [(number, line) for number, line in zip(numbers, lines, strict=True) if number > mark]
    if len(rows) != 1:
        raise SprmError(f"{path} must have one line of phases after {MS_TCN_MARK!r}")
    number, line = rows[0]
    words = line.split()
    return word_track(str(path), "MS-TCN results", words, [number] * len(words))


def result_track(source: object, samples: Samples, duration_s: float | None) -> Track:
    """Our own results: a row for each second that had a picture."""
    table = LabelTable(
        str(source),
        "results of sprm-run",
        SECONDS,
        samples.phases,
        np.floor(np.array(samples.times_s) + 0.5),
        lines=samples.lines,
        confidence=np.array(samples.confidences),
        step=1,
    )
    track = tracks_of(table, LabelSettings())[""]
    end = max(track.extent, math.floor((duration_s or 0) + 0.5))
    return replace(track, stated_end=end, vocabulary=samples.labels)
