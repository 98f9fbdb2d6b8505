"""A case's true phases, on the clock of its results."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.labels.settings import LabelSettings
from sprmamba_runtime.labels.track import Track
from sprmamba_runtime.labels.truth import read_truth
from sprmamba_runtime.results.segments import Span
from sprmamba_runtime.results.summary import Samples, Summary


@dataclass(frozen=True)
class Truth:
    spans: list[Span]
    accuracy: float  # over the samples that have a label

    @classmethod
    def beside(
        cls,
        track: Track,
        summary: Summary,
        samples: Samples,
        labels: Sequence[str],
        options: LabelSettings,
        video_fps: float | None,
    ) -> "Truth":
        seconds = math.floor(samples.times_s[-1]) + 1
        truth, spans, start = read_truth(track, seconds, labels, options, video_fps), [], 0
        for phase, run in groupby(truth):
            end = start + sum(1 for _ in run)
            if phase is not None:
                spans.append((float(start), float(end), phase))
            start = end
        starts_s = [segment.start_s for segment in summary.segments]
        right = [
            summary.segments[bisect_right(starts_s, time_s + 1e-3) - 1].phase == true_phase
            for time_s in samples.times_s
            if (true_phase := truth[int(time_s)]) is not None
        ]
        if not right:
            raise SprmError(f"{track.source} has a label for none of the samples")
        return cls(spans, sum(right) / len(right))
