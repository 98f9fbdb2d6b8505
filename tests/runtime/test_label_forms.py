"""Random timelines in every form, unit, separator and spelling: exact, or refused with a cause."""

import random

import pytest

from sprmamba_runtime import SprmError
from sprmamba_runtime.labels.cases import read_cases
from sprmamba_runtime.labels.recording import Recording
from sprmamba_runtime.labels.settings import LabelSettings
from sprmamba_runtime.labels.truth import read_truth
from tests.runtime.label_writers import NAMES, WITHOUT_GAPS, WRITERS, Timeline

ROUNDS = 15


def read_back(path, line, **options):
    settings = LabelSettings(**options)
    ((_, track),) = read_cases(path, settings).values()
    recording = Recording("the video", line.seconds, input_fps=line.fps)
    indices = read_truth(track, recording, NAMES, settings).indices
    return [NAMES[i] if i >= 0 else None for i in indices]


@pytest.mark.parametrize("write", WRITERS)
def test_a_timeline_reads_back_exactly_or_is_refused(tmp_path, write):
    is_table = write.__name__.startswith(("starts", "one"))
    for seed in range(ROUNDS * (8 if is_table else 1)):
        rng = random.Random(seed)
        line = Timeline.random(rng, gaps=write not in WITHOUT_GAPS)
        (folder := tmp_path / str(seed)).mkdir()
        written = write(rng, folder, line)
        expected = [line.at(second) for second in range(line.seconds)]
        for gaps in (None, "skip"):
            try:
                assert read_back(written.path, line, gaps=gaps) == expected, written.path
            except SprmError as error:
                assert not written.known, error
                assert written.path.name in str(error)
        if written.options:
            rate = {"label_fps": line.fps} if written.options.get("time_unit") == "frames" else {}
            assert read_back(written.path, line, **written.options, **rate) == expected, (
                written.path
            )
