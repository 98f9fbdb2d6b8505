"""The VGG Image Annotator's two CSV exports, and its project file."""

import json
import re
from typing import Any

from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.labels.forms.spans import Span, span_table
from sprmamba_runtime.labels.grid import Grid
from sprmamba_runtime.labels.settings import LabelSettings
from sprmamba_runtime.labels.table import LabelTable
from sprmamba_runtime.labels.text import file_name
from sprmamba_runtime.labels.times import read_times
from sprmamba_runtime.labels.track import SECONDS

_FORM = "VIA export"


def from_project(content: Any, source: str) -> LabelTable | None:
    if not isinstance(content, dict) or not {"attribute", "metadata", "view"} <= content.keys():
        return None
    spans = []
    for entry in content["metadata"].values():
        file = content["file"][str(content["view"][str(entry["vid"])]["fid_list"][0])]
        spans += _spans(entry["z"], entry["av"], content["attribute"], file["fname"])
    return span_table(source, _FORM, SECONDS, spans)


def from_grid(grid: Grid, options: LabelSettings) -> LabelTable | None:
    files = grid.find("file_list")
    metadata = grid.find("metadata")
    if not files or not metadata:
        return None
    coordinates = grid.find("temporal_coordinates")
    edges = [grid.find(f"temporal_segment_{edge}") for edge in ("start", "end")]
    if not coordinates and edges[1]:  # a mark on one frame has no end
        grid = grid.take([row for row, end in enumerate(edges[1].cells) if end != "undefined"])
    spans = []
    try:
        attributes = _attributes(grid) if coordinates else {}
        moments = _moments(grid)
        rows = zip(moments, _decoded(grid, "metadata"), _decoded(grid, "file_list"), strict=True)
        for line, (times, values, names) in zip(grid.lines, rows, strict=True):
            spans += _spans(times, values, attributes, names[0], line)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise SprmError(f"{grid.source} is not a whole export of VIA; export it again") from error
    return span_table(grid.source, _FORM, SECONDS, spans)


def _decoded(grid: Grid, heading: str) -> list[Any]:
    column = grid.find(heading)
    return [json.loads(cell) for cell in column.cells] if column else []


def _moments(grid: Grid) -> list[Any]:
    columns = filter(None, [grid.find(f"temporal_segment_{edge}") for edge in ("start", "end")])
    times = [read_times(grid, column, LabelSettings(), "seconds").values for column in columns]
    return _decoded(grid, "temporal_coordinates") or list(zip(*times, strict=True))


def _attributes(grid: Grid) -> Any:
    """The full export gives ids, which a comment explains."""
    for line in grid.comments:
        if found := re.search(r"ATTRIBUTE = (\{.*\})", line):
            return json.loads(found[1])
    raise SprmError(f"{grid.source} has lost VIA's line `# ATTRIBUTE = ...`; export it again")


def _spans(times: Any, values: Any, attributes: Any, file: str, line: int = 0) -> list[Span]:
    if len(times) != 2:  # a mark on one frame, or on the whole video
        return []
    spans = []
    for key, value in values.items():
        attribute = attributes.get(key, {})
        word = (attribute.get("options") or {}).get(str(value), str(value))
        tier = attribute.get("aname", key)
        spans.append(Span(float(times[0]), float(times[1]), word, tier, file_name(file), line))
    return spans
