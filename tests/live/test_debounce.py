import random
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.debounce import count_segments, measure, read_cases
from sprmamba_runtime import Debouncer, LiveSettings, PhaseChange, Recognizer, SprmError, Tracker
from sprmamba_runtime.live.updates import Moment
from sprmamba_runtime.recognizer import Result
from sprmamba_runtime.results.debounce import DEFAULT_LEAD, choose_debounce, steady_segments
from sprmamba_runtime.results.segments import SegmentTable


def changes(phases, lead=3):
    debouncer = Debouncer(lead)
    found = [debouncer.add(second, phase, 0.5) for second, phase in enumerate(phases)]
    return [(c.phase, c.start_s, c.delay_s) for c in found if c]


@pytest.mark.parametrize(
    ("phases", "expected"),
    [
        ("aabbaaabaabba", [("a", 0, 0)]),
        ("aabbbaaacccbbb", [("a", 0, 0), ("b", 2, 2), ("a", 5, 2), ("c", 8, 2), ("b", 11, 2)]),
        ("abbabb", [("a", 0, 0), ("b", 1, 4)]),
        ("abcbcbc", [("a", 0, 0), ("b", 1, 4)]),  # no phase lasts, but "a" is clearly over
    ],
)
def test_a_phase_needs_a_lead(phases, expected):
    assert changes(phases) == expected


def test_confidence_is_the_mean_and_a_gap_leaves_no_stale_phase():
    debouncer = Debouncer(2)
    debouncer.add(0, "a", 0.9)
    assert debouncer.add(1, "b", 0.5) is None
    assert debouncer.add(2, "b", 1.0) == PhaseChange("b", "a", 0.75, 1, 1)
    assert debouncer.add(9, "b", 0.6, after_gap=True) == PhaseChange("b", None, 0.6, 1, 0)
    assert debouncer.add(30, "c", 0.6, after_gap=True) == PhaseChange("c", None, 0.6, 30, 0)


def test_the_default_removes_most_switches_and_no_true_phase(shared_data):
    cases = list(read_cases(shared_data / "cholec80"))
    found = measure(cases, DEFAULT_LEAD)
    assert found["switches_removed_percent"] > 70
    assert found["true_segments_shown"] == sum(count_segments(truth) for truth, _ in cases) == 275
    assert choose_debounce(cases) == DEFAULT_LEAD


@pytest.mark.parametrize(
    ("lengths", "expected"),
    [
        ([9, 9, 15, 9, 14, 6, 6, 10, 14, 9, 16], 1),  # any delay is a large share of such phases
        ([250] * 4, 3),
        ([3000, 4, 3000], 3),  # a longer lead would hide the short phase
    ],
)
def test_the_chosen_lead_fits_the_lengths_of_the_phases(lengths, expected):
    truth = [phase for phase, length in enumerate(lengths) for _ in range(length)]
    assert choose_debounce([(truth, truth)]) == expected
    assert choose_debounce([([-1] * 900 + truth, [0] * 900 + truth)]) == expected


def test_no_lead_is_chosen_without_labels():
    with pytest.raises(SprmError, match="needs a case with labels"):
        choose_debounce([([-1, -1], [0, 1])])


@pytest.mark.parametrize("lead", [1, 2, 3, 10])
def test_steady_segments_start_where_the_live_events_say_that_each_phase_began(lead):
    generator = random.Random(lead)
    phases = [
        phase for _ in range(300) for phase in generator.choice("abc") * generator.randint(1, 15)
    ]
    table = SegmentTable()
    for second, phase in enumerate(phases):
        table.add(second, phase, 0.5)
    debouncer = Debouncer(lead)
    live = filter(None, (debouncer.add(second, phase, 0.5) for second, phase in enumerate(phases)))
    steady = steady_segments(table.segments, lead)
    assert [(s.start_s, s.phase) for s in steady] == [(c.start_s, c.phase) for c in live]
    assert [s.end_s for s in steady] == [*(s.start_s for s in steady[1:]), len(phases)]


@pytest.mark.parametrize(("own", "given", "lead"), [(None, None, 10), (2, None, 2), (2, 5, 5)])
def test_a_live_feed_uses_the_models_debounce_unless_told(bundle, own, given, lead):
    recognizer = Recognizer.open(bundle)
    card = replace(recognizer.bundle.card, debounce=own)
    recognizer.bundle = replace(recognizer.bundle, card=card)
    tracker = Tracker(recognizer, LiveSettings(debounce=given), clock=lambda: 0.0)
    features = np.ones(recognizer.bundle.sizes.feature_size, np.float32)
    updates = []
    for second in range(12):
        probabilities = np.eye(len(card.labels), dtype=np.float32)[min(second, 1)]
        result = Result(features=features, probabilities=probabilities)
        updates += tracker.add(result, Moment(second, 0, second))
    changes = [update.change for update in updates if getattr(update, "change", None)]
    assert [change.delay_s for change in changes] == [0, lead - 1]
