import pytest

from benchmarks.debounce import count_segments, measure, read_cases
from sprmamba_runtime import Debouncer, PhaseChange
from sprmamba_runtime.results.debounce import DEFAULT_LEAD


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
    assert found["true_segments_shown"] == sum(count_segments(truth) for _, truth in cases) == 275
