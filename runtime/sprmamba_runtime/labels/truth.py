"""One case's truth in a model's labels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.labels.clock import UNLABELLED
from sprmamba_runtime.labels.mapping import read_ids
from sprmamba_runtime.labels.phases import Phases
from sprmamba_runtime.labels.reading import Reading, lay
from sprmamba_runtime.labels.recording import Recording
from sprmamba_runtime.labels.settings import LabelSettings
from sprmamba_runtime.labels.track import Track


def read_truth(
    track: Track, recording: Recording, labels: Sequence[str], options: LabelSettings
) -> Reading:
    """Its indices are into `labels`. Without a mapping file, ids count through them too."""
    ids = read_ids(options.labels) if options.labels else dict(enumerate(labels))
    phases = Phases(ids, [track], options)
    known = Phases(dict(enumerate(labels)), [], LabelSettings())
    for name in phases.names:
        if known.find(name) is None:
            raise SprmError(f"the model has no phase {name!r}; it has {', '.join(labels)}")
    own = np.array([*map(known.index, phases.names), UNLABELLED])
    reading = lay(track, phases, recording, options)
    return replace(reading, indices=own[reading.indices])
