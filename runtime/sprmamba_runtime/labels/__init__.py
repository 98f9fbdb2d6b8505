"""The one reader of label files, for training, scoring and reports.

`read_cases` gives each case's `Track`, a `Phases` turns its words into a model's labels, and
`per_second` lays it on the case's clock. `read_truth` does all three for one case.
"""

from collections.abc import Sequence

from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.label_options import LabelOptions
from sprmamba_runtime.labels.cases import by_case, case_key, read_cases, read_split
from sprmamba_runtime.labels.clock import per_second
from sprmamba_runtime.labels.mapping import read_ids, read_mapping
from sprmamba_runtime.labels.phases import Phases
from sprmamba_runtime.labels.track import Track

__all__ = [
    "LabelOptions",
    "Phases",
    "Track",
    "by_case",
    "case_key",
    "per_second",
    "read_cases",
    "read_ids",
    "read_mapping",
    "read_split",
    "read_truth",
]


def read_truth(
    track: Track,
    seconds: int,
    labels: Sequence[str],
    options: LabelOptions,
    video_fps: float | None = None,
) -> list[str | None]:
    """The label of each second, or None. Without a mapping file, ids count through `labels`."""
    ids = read_ids(options.labels) if options.labels else dict(enumerate(labels))
    phases = Phases(ids, [track], options)
    known = Phases(dict(enumerate(labels)), [], options)
    names = [known.find(name) for name in phases.names]
    if None in names:
        missing = phases.names[names.index(None)]
        raise SprmError(f"the model has no phase {missing!r}; it has {', '.join(labels)}")
    indices = per_second(track, phases, seconds, "the video", options, video_fps)
    return [None if i < 0 else names[i] for i in indices.tolist()]
