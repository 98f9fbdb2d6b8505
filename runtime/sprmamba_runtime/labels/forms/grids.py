"""From rows of cells, of a text file or a sheet, to the form that they are in."""

from dataclasses import replace

import numpy as np

from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.labels.columns import named_roles
from sprmamba_runtime.labels.forms import boris, data_sets, elan, via
from sprmamba_runtime.labels.forms.tables import labelled_table
from sprmamba_runtime.labels.grid import Grid, Row
from sprmamba_runtime.labels.headings import PHASE_ROLES, read_heading
from sprmamba_runtime.labels.settings import LabelSettings, PredictionSettings
from sprmamba_runtime.labels.table import LabelTable, tracks_of
from sprmamba_runtime.labels.track import ROWS, Track

_ADAPTERS = (
    boris.from_grid,
    via.from_grid,
    data_sets.from_pitvis,
    data_sets.from_cataract_1k,
    data_sets.from_jigsaws,
    elan.from_grid,
)


def read_grid(grid: Grid, options: LabelSettings) -> dict[str, Track]:
    if roles := named_roles(grid, options):
        table = labelled_table(grid, options, roles)
        return tracks_of(replace(table, applied=table.applied | {"columns"}), options)
    try:
        known = (adapter(grid, options) for adapter in _ADAPTERS)
        table = next(filter(None, known), None) or labelled_table(grid, options, {})
    except SprmError as error:
        if options.columns is None or isinstance(options, PredictionSettings):
            raise
        raise SprmError(f"{error} (it lacks a column of --columns {options.columns})") from error
    return tracks_of(table, options)


def word_a_line(source: str, lines: list[int], rows: list[Row]) -> Track:
    words = [", ".join(filter(None, map(str.strip, row))) for row in rows]
    for at, word in enumerate(words[:5]):
        heading = read_heading(word)
        is_heading = heading.role in (*PHASE_ROLES, "name", "comment") or word.casefold() == "id"
        if is_heading and not heading.unknown and words.count(word) == 1:
            lines = lines[at + 1 :]
            words = words[at + 1 :]
            break
    if not words:
        raise SprmError(f"{source} has a header and no rows")
    return replace(word_track(source, "a phase a line", words, lines), bare=True)


def word_track(source: str, form: str, words: list[str], lines: list[int]) -> Track:
    starts = np.arange(len(words), dtype=np.float64)
    table = LabelTable(source, form, ROWS, words, starts, None, lines, step=1, usual_rates=(1,))
    return tracks_of(table, LabelSettings())[""]
