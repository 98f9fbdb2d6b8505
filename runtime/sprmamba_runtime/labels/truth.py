"""One case's truth in a model's labels."""

from collections.abc import Sequence

from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.labels.clock import per_second
from sprmamba_runtime.labels.mapping import read_ids
from sprmamba_runtime.labels.phases import Phases
from sprmamba_runtime.labels.settings import LabelSettings
from sprmamba_runtime.labels.track import Track


def read_truth(
    track: Track,
    seconds: int,
    labels: Sequence[str],
    options: LabelSettings,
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
