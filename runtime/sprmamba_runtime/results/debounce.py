"""Turning a phase per second into phase changes."""

from dataclasses import dataclass

from sprmamba_runtime.errors import SprmError

DEFAULT_LEAD = 10  # chosen by benchmarks/debounce.py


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
