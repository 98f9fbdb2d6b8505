"""Turning a phase per second into phase changes, and choosing how long a change is held back."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean

from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.results.segments import Segment

DEFAULT_LEAD = 10  # for a model that stores none; chosen by benchmarks/debounce.py
LONGEST_LEAD = 3600
LEADS = (1, 2, 3, 5, 10, 15, 20, 30, 60)  # from which a model's own is chosen
_ALLOWED_LOSS = 0.01  # of the seconds, and of the true segments

# A case's true and predicted phases, as an index for each second. Negative means no truth.
LabelledCase = tuple[Sequence[int], Sequence[int]]


@dataclass(frozen=True)
class PhaseChange:
    phase: str
    previous: str | None  # None at the start, and after a loss of signal
    confidence: float  # the mean over the samples that spoke for it
    start_s: float  # when the phase began
    delay_s: float  # how long debouncing held this back


@dataclass
class _Rival:
    start_s: float
    lead: int = 0
    votes: int = 0
    confidence_sum: float = 0


class Debouncer:
    """A phase takes over once it has won `lead` more samples than the current one.

    Unlike a demand for samples in a row, this leaves a phase even while two others alternate.
    It assumes no order of phases.
    """

    def __init__(self, lead: int = DEFAULT_LEAD) -> None:
        if lead < 1:
            raise SprmError(f"the debounce is {lead}; it must be 1 or more samples")
        self._lead = lead
        self._rivals: dict[str, _Rival] = {}
        self.phase: str | None = None
        self.start_s = 0.0

    def add(
        self, time_s: float, phase: str, confidence: float, *, after_gap: bool = False
    ) -> PhaseChange | None:
        """The first sample, and the first `after_gap`, name the phase at once."""
        if self.phase is None or after_gap:
            start_s = self.start_s if phase == self.phase else time_s
            return self._adopt(PhaseChange(phase, None, confidence, start_s, 0.0))
        if phase == self.phase:
            for other in self._rivals.values():
                other.lead -= 1
            self._rivals = {name: other for name, other in self._rivals.items() if other.lead}
            return None
        rival = self._rivals.setdefault(phase, _Rival(time_s))
        rival.lead += 1
        rival.votes += 1
        rival.confidence_sum += confidence
        if rival.lead < self._lead:
            return None
        mean = rival.confidence_sum / rival.votes
        return self._adopt(
            PhaseChange(phase, self.phase, mean, rival.start_s, time_s - rival.start_s)
        )

    def _adopt(self, change: PhaseChange) -> PhaseChange:
        self.phase = change.phase
        self.start_s = change.start_s
        self._rivals = {}
        return change


def lead_to_use(given: int | None, models_own: int | None) -> int:
    return (models_own or DEFAULT_LEAD) if given is None else given


def unbroken_runs(segments: Iterable[Segment]) -> Iterator[list[Segment]]:
    """The segments between one gap and the next."""
    run: list[Segment] = []
    for segment in segments:
        if run and segment.start_s > run[-1].end_s:
            yield run
            run = []
        run.append(segment)
    if run:
        yield run


def steady_segments(raw: Iterable[Segment], lead: int) -> list[Segment]:
    """The debounced phases, each from the moment when it began. None crosses a gap.

    A segment's samples and confidence count only the samples that named its phase.
    """
    steady: list[Segment] = []
    for run in unbroken_runs(raw):
        debouncer = Debouncer(lead)
        new_phases = {}  # by their start, which is always that of a raw segment
        for segment in run:
            for _ in range(min(segment.samples, lead)):  # more would change nothing
                if change := debouncer.add(segment.start_s, segment.phase, segment.confidence):
                    new_phases[change.start_s] = change.phase
        for segment in run:
            if segment.start_s in new_phases:
                steady.append(Segment(segment.phase, segment.start_s, segment.end_s))
            steady[-1].end_s = segment.end_s
            if segment.phase == steady[-1].phase:
                steady[-1].samples += segment.samples
                steady[-1].confidence_sum += segment.confidence_sum
    return steady


def smoothing(lead: int) -> str:
    """For readers: which segments they are shown."""
    if lead == 1:
        return "Unsmoothed segments: every change of the model's answer is shown."
    return f"Steady segments: a phase is shown, from where it began, once it leads by {lead} s."


def displayed(predicted: Iterable[int], lead: int) -> list[int]:
    """The phase that a live page would show in each second."""
    debouncer = Debouncer(lead)
    shown: list[int] = []
    for second, phase in enumerate(predicted):
        change = debouncer.add(second, str(phase), 1.0)
        shown.append(phase if change else shown[-1])
    return shown


def shares_shown(cases: Iterable[LabelledCase], lead: int) -> tuple[float, float]:
    """The shares whose true phase is displayed: of a case's seconds, and of all true segments."""
    accuracies = []
    segments_seen: list[bool] = []
    for truth, predicted in cases:
        pairs = zip(truth, displayed(predicted, lead), strict=True)
        right = [  # for each second of each true segment
            [shown == true for _, shown in seconds]
            for true, seconds in groupby(pairs, key=lambda pair: pair[0])
            if true >= 0
        ]
        if right:
            accuracies.append(sum(map(sum, right)) / sum(map(len, right)))
            segments_seen += map(any, right)
    if not accuracies:
        raise SprmError("choosing the debounce needs a case with labels")
    return fmean(accuracies), fmean(segments_seen)


def choose_debounce(cases: Sequence[LabelledCase]) -> int:
    """The longest lead that hides at most 1% of the seconds and 1% of the true segments."""
    raw_seconds, raw_segments = shares_shown(cases, LEADS[0])
    chosen = LEADS[0]
    for lead in LEADS[1:]:
        seconds, segments = shares_shown(cases, lead)
        if max(raw_seconds - seconds, raw_segments - segments) > _ALLOWED_LOSS:
            break
        chosen = lead
    return chosen
