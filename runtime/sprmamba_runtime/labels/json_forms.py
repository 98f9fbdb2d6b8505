"""Labels in JSON: Label Studio's export."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from sprmamba_runtime._util.text import read_text
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.labels.forms import span_track
from sprmamba_runtime.labels.track import Track

_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)


def read_label_studio(path: Path) -> dict[str, Track]:
    """By the name of each task's video. Tasks that nobody has annotated are left out."""
    tracks: dict[str, Track] = {}
    try:
        tasks = json.loads(read_text(path))
        for task in tasks if isinstance(tasks, list) else [tasks]:
            if rows := _ranges(task, path):
                if (name := _video_name(task)) in tracks:
                    raise SprmError(f"{path} has two tasks for {name}; keep one")
                starts, ends, words = zip(*rows, strict=True)
                track = span_track(
                    f"{path} ({name})",
                    np.array(starts, float) - 1,  # from 1, and the end is included
                    np.array(ends, float),
                    list(words),
                    [0] * len(words),
                    ends_are_after=True,
                )
                tracks[name] = replace(track, unit="ticks")
    except _MALFORMED as error:
        raise SprmError(f"{path} is not a whole Label Studio JSON export ({error!r})") from error
    if not tracks:
        raise SprmError(f"{path} has no `timelinelabels` with `ranges`")
    return tracks


def _ranges(task: dict[str, Any], path: Path) -> list[tuple[int, int, str]]:
    if "annotations" in task:
        kept = [a["result"] for a in task["annotations"] if not a.get("was_cancelled")]
        if len(kept := [results for results in kept if results]) > 1:
            raise SprmError(f"{path} has {len(kept)} annotations of {_video_name(task)}; keep one")
        values = [result["value"] for results in kept for result in results]
    else:  # the short form, JSON-MIN
        values = [value for field in task.values() if isinstance(field, list) for value in field]
    return [
        (int(span["start"]), int(span["end"]), name.strip())
        for value in values
        for name in value.get("timelinelabels", ())
        for span in value["ranges"]
    ]


def _video_name(task: dict[str, Any]) -> str:
    data = task.get("data", task)
    address = data.get("video") or data.get("video_url") or next(iter(data.values()))
    name = unquote(re.sub(r"\?(?!d=).*", "", address)).rpartition("/")[2].removeprefix("?d=")
    return re.sub("^[0-9a-f]{8}-", "", name) if "/upload/" in address else name
