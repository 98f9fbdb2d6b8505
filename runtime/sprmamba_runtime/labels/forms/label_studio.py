"""Label Studio's JSON exports, full and short, of `timelinelabels`."""

import re
from typing import Any
from urllib.parse import unquote

from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.labels.forms.spans import Span, span_table
from sprmamba_runtime.labels.table import LabelTable
from sprmamba_runtime.labels.track import Scale

# It counts frames at the rate in the project's settings, whatever the video's is.
_SCALE = Scale("ticks", "frames", of_video=False)


def from_export(content: Any, source: str) -> LabelTable | None:
    """Tasks that nobody has annotated are left out."""
    spans: list[Span] = []
    seen = set()
    for task in content if isinstance(content, list) else [content]:
        timelines = _timelines(task, source) if isinstance(task, dict) else []
        if not timelines:
            continue
        case = _video_name(task)
        if case in seen:
            raise SprmError(f"{source} has two tasks for {case}; keep one")
        seen.add(case)
        spans += [
            Span(int(frames["start"]) - 1, int(frames["end"]), word, tier, case)  # both from 1
            for tier, value in timelines
            for word in value["timelinelabels"]
            for frames in value["ranges"]
        ]
    return span_table(source, "Label Studio export", _SCALE, spans) if spans else None


def _timelines(task: dict[str, Any], source: str) -> list[tuple[str, dict[str, Any]]]:
    """Each labelled range, with the name of the control that made it."""
    if "annotations" in task and "data" in task:
        kept = [a["result"] for a in task["annotations"] if not a.get("was_cancelled")]
        kept = [results for results in kept if results]
        if len(kept) > 1:
            raise SprmError(
                f"{source} has {len(kept)} annotations of {_video_name(task)}; keep one"
            )
        values = [(r.get("from_name", ""), r.get("value")) for results in kept for r in results]
    else:
        lists = {name: field for name, field in task.items() if isinstance(field, list)}
        values = [(name, value) for name, field in lists.items() for value in field]
    return [(name, v) for name, v in values if isinstance(v, dict) and "timelinelabels" in v]


def _video_name(task: dict[str, Any]) -> str:
    data = task.get("data", task)
    address = data.get("video") or data.get("video_url") or next(iter(data.values()))
    name = unquote(re.sub(r"\?(?!d=).*", "", address)).rpartition("/")[2].removeprefix("?d=")
    return re.sub("^[0-9a-f]{8}-", "", name) if "/upload/" in address else name
