"""CVAT's XML: tags or shapes on frames ("for images"), and tracks ("for video")."""

import re
from dataclasses import replace
from xml.etree.ElementTree import Element

import numpy as np

from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.labels.forms.spans import Span, span_table
from sprmamba_runtime.labels.settings import LabelSettings
from sprmamba_runtime.labels.table import LabelTable, of_tier, tracks_of
from sprmamba_runtime.labels.track import FRAMES, Track

FILE_NAME = "annotations.xml"
_FORM = "CVAT export"
_LABELS = "label"  # the tier of the labels themselves; each attribute is another
_NUMBERED = re.compile(r"(\d+)(?:\.\w+)?$")


def read_export(root: Element, source: str, options: LabelSettings) -> dict[str, Track]:
    tasks = root.findall("meta//task") or root.findall("meta/job") or [Element("task")]
    if len(tasks) > 1 and root.find("track") is not None:
        raise SprmError(f"{source} has tracks of several tasks; export each task by itself")
    images: dict[str | None, list[Element]] = {}
    for image in root.iterfind("image"):
        images.setdefault(image.get("task_id") if len(tasks) > 1 else None, []).append(image)
    tracks: dict[str, Track] = {}
    for task in tasks:
        own = images.get(task.findtext("id") if len(tasks) > 1 else None, [])
        name = task.findtext("source") or task.findtext("name") or ""
        table = _of_images(own, source, options) if own else _of_tracks(root, task, source)
        if name in tracks:
            raise SprmError(f"{source} has two tasks for {name}; keep one")
        if any(table.words):  # else nobody has annotated this task
            (tracks[name],) = tracks_of(replace(table, cases=None), options).values()
    if not tracks:
        raise SprmError(f"{source} holds no label. For tags, export as `CVAT for images`")
    return tracks


def _spans(shape: Element, label: str, start: int, end: int) -> list[Span]:
    spans = [Span(start, end, label, _LABELS)]
    for attribute in shape.iterfind("attribute"):
        if attribute.text and attribute.text != "__undefined__":
            spans.append(Span(start, end, attribute.text, attribute.attrib["name"]))
    return spans


def _table(source: str, spans: list[Span]) -> LabelTable:
    """A label that never changes only carries its attributes."""
    labels = {span.word for span in spans if span.tier == _LABELS}
    attributes = [span for span in spans if span.tier != _LABELS]
    varies = len({(span.tier, span.word) for span in attributes}) > len(
        {s.tier for s in attributes}
    )
    if len(labels) == 1 and varies:
        spans = attributes
    elif not varies:
        spans = [span for span in spans if span.tier == _LABELS]
    return span_table(source, _FORM, FRAMES, spans)


def _frame_numbers(images: list[Element]) -> list[int]:
    """The names' numbers, since CVAT's own follow the order of the names as text."""
    found = [_NUMBERED.search(image.get("name", "")) for image in images]
    numbers = [int(number[1]) for number in found if number]
    if len(set(numbers)) < len(images):
        return [int(image.attrib["id"]) for image in images]
    from_one = min(numbers) == 1 and images[0].get("id") == "0"
    return [number - from_one for number in numbers]


def _of_images(images: list[Element], source: str, options: LabelSettings) -> LabelTable:
    frames = _frame_numbers(images)
    step = int(np.diff(sorted(frames)).min()) if len(frames) > 1 else 1
    kind = "tag" if any(image.find("tag") is not None for image in images) else "*"
    spans = [
        span
        for frame, image in zip(frames, images, strict=True)
        for shape in image.iterfind(kind)
        for span in _spans(shape, shape.attrib["label"], frame, frame + step)
    ]
    table = of_tier(_table(source, sorted(set(spans))), options)
    table = replace(table, ends=None, stated_end=max(frames) + step, usual_rates=(step,))
    doubled = np.flatnonzero(np.diff(table.starts) == 0)
    if len(doubled):
        both = " and ".join(map(repr, table.words[doubled[0] : doubled[0] + 2]))
        raise SprmError(f"{source}: frame {table.starts[doubled[0]]:g} has {both}; keep one")
    gaps = np.diff(table.starts)
    if len(gaps) and gaps.min() > step:  # tags are on every Nth frame, or mark the changes
        return replace(table, form=f"{_FORM}, each tag holding until the next")
    return replace(table, step=step)


def _of_tracks(root: Element, task: Element, source: str) -> LabelTable:
    last = task.findtext("stop_frame")
    stop = None if last is None else int(last) + 1
    spans = []
    for track in root.iterfind("track"):
        shapes = sorted(track, key=lambda shape: int(shape.attrib["frame"]))
        starts = [int(shape.attrib["frame"]) for shape in shapes]
        # A shape holds until the track's next one, and the last to the end of the task.
        ends = [*starts[1:], stop or max(starts, default=0) + 1]
        for shape, start, end in zip(shapes, starts, ends, strict=False):
            if shape.get("outside") != "1":
                spans += _spans(shape, track.attrib["label"], start, end)
    return replace(_table(source, spans), stated_end=stop, usual_rates=(1,))
