"""ELAN's own files, and its exports as text."""

import re
from dataclasses import replace
from itertools import takewhile
from urllib.parse import unquote
from xml.etree.ElementTree import Element

import numpy as np

from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.labels.columns import Roles
from sprmamba_runtime.labels.forms.spans import Span, span_table
from sprmamba_runtime.labels.forms.tables import labelled_table
from sprmamba_runtime.labels.grid import Column, Grid
from sprmamba_runtime.labels.settings import LabelSettings
from sprmamba_runtime.labels.table import LabelTable
from sprmamba_runtime.labels.text import file_name
from sprmamba_runtime.labels.times import read_times
from sprmamba_runtime.labels.track import MILLISECONDS, Numbers

_TEXT_FORM = "ELAN text export"
_TIME_HEADING = re.compile(r"(begin time|end time|duration) - .*", re.IGNORECASE)


def from_eaf(root: Element, source: str) -> LabelTable:
    header = root.find("HEADER")
    if header is not None and header.get("TIME_UNITS", "milliseconds") != "milliseconds":
        raise SprmError(f"{source} does not count milliseconds; save it again with ELAN")
    media = [descriptor.attrib for descriptor in root.iter("MEDIA_DESCRIPTOR")]
    videos = [medium for medium in media if not medium.get("MIME_TYPE", "").startswith("audio")]
    video = videos[0] if videos else {}
    case = file_name(unquote(video.get("MEDIA_URL", "")))
    origin = int(video.get("TIME_ORIGIN", 0))  # where in the video ELAN's clock starts
    times = _times_by_id(root)
    spans = []
    untimed = set()
    for tier in root.iter("TIER"):
        name = tier.attrib["TIER_ID"]
        for annotation in tier.iterfind("ANNOTATION/*"):
            word = annotation.findtext("ANNOTATION_VALUE", "").strip()
            start, end = times.get(annotation.attrib["ANNOTATION_ID"], (0, 0))
            if word:
                spans.append(Span((origin + start) / 1000, (origin + end) / 1000, word, name, case))
            if word and not end:
                untimed.add(name)
    table = span_table(source, "ELAN file", MILLISECONDS, spans)
    return replace(table, untimed_tiers=frozenset(untimed))


def _times_by_id(root: Element) -> dict[str, tuple[int, int]]:
    """Of the annotations that have times of their own, or alone refer to one that has."""
    slots = {slot.get("TIME_SLOT_ID"): slot.get("TIME_VALUE") for slot in root.iter("TIME_SLOT")}
    children: dict[str, list[str]] = {}
    for tier in root.iter("TIER"):
        own: dict[str, list[str]] = {}
        for child in tier.iter("REF_ANNOTATION"):
            own.setdefault(child.attrib["ANNOTATION_REF"], []).append(child.attrib["ANNOTATION_ID"])
        for parent, ids in own.items():
            if len(ids) == 1:
                children.setdefault(parent, []).extend(ids)
    times = {}
    for annotation in root.iter("ALIGNABLE_ANNOTATION"):
        start = slots[annotation.get("TIME_SLOT_REF1")]
        end = slots[annotation.get("TIME_SLOT_REF2")]
        family = [annotation.attrib["ANNOTATION_ID"]]
        while family and start and end:
            member = family.pop()
            times[member] = (int(start), int(end))
            family += children.pop(member, [])
    return times


def from_grid(grid: Grid, options: LabelSettings) -> LabelTable | None:
    if not grid.has_header:
        return _row_per_annotation(grid, options)
    if grid.find("tier") or not any(_TIME_HEADING.fullmatch(c.title) for c in grid.columns):
        return None
    return _column_per_tier(grid, options)


def _column_per_tier(grid: Grid, options: LabelSettings) -> LabelTable:
    times = [column for column in grid.columns if _TIME_HEADING.fullmatch(column.title)]
    files = [c for c in grid.columns if c.title.casefold() in ("file", "file path")]
    tiers = [c for c in grid.columns if c.title and c not in times + files]
    filled = [(row, tier) for tier in tiers for row, cell in enumerate(tier.cells) if cell]
    long = replace(grid, columns=times + files[:1]).take([row for row, _ in filled])
    given = {
        "phase": Column(0, "value", [tier.cells[row] for row, tier in filled]),
        "tier": Column(0, "tier", [tier.title for _, tier in filled]),
    }
    table = labelled_table(long, options, given)
    return replace(table, form=_TEXT_FORM, ends_included=False)


def _row_per_annotation(grid: Grid, options: LabelSettings) -> LabelTable | None:
    """Tier, participant, begin, end, duration, value, file. Each time may come in several units."""
    columns = grid.columns
    while columns and not columns[-1].values:
        columns = columns[:-1]
    names = list(takewhile(lambda column: not column.is_numeric, columns))
    times = list(takewhile(lambda column: column.is_numeric, columns[len(names) : -1]))
    if len(names) > 2 or len(times) < 2 or (not names and len(times) == 2):
        return None
    value, *files = columns[len(names) + len(times) :]
    roles = _time_roles(grid, times)
    if roles is None or not all(re.search(r"\.eaf$", c.cells[0], re.IGNORECASE) for c in files):
        return None
    roles["phase"] = value
    if names:
        roles["tier"] = names[0]
    if files:
        roles["case"] = files[0]
    # Its seconds always have a decimal point. Without its empty cell, this may be any table.
    is_whole = all(cell.isdecimal() for cell in roles["start"].cells + roles["end"].cells)
    unit = "" if len(names) < 2 else "milliseconds" if is_whole else "seconds"
    table = labelled_table(grid, options, roles, unit, blanks=True)
    if len(names) < 2:
        return table
    scale = replace(table.scale, stated=table.scale.stated and not is_whole)
    return replace(table, form=_TEXT_FORM, scale=scale, ends_included=False)


def _time_roles(grid: Grid, columns: list[Column]) -> Roles | None:
    """The first columns of the begins and of the ends, if all the others agree with them."""
    values = [read_times(grid, column, LabelSettings()).values for column in columns]
    for units in (4, 3, 2, 1):
        groups = [values[first : first + units] for first in range(0, len(values), units)]
        if len(values) not in (2 * units, 3 * units):
            continue
        if not all(_agree(group[0], other) for group in groups for other in group):
            continue
        if len(groups) == 2 or _agree(groups[1][0] - groups[0][0], groups[2][0]):
            return {"start": columns[0], "end": columns[units]}
    return None


def _agree(seconds: Numbers, other: Numbers) -> bool:
    return any(np.allclose(seconds, other / scale, rtol=0, atol=1) for scale in (1, 1000))
