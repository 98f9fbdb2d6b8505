"""One patient's case: the model's state, and the phases so far."""

from sprmamba_runtime.live.updates import Moment
from sprmamba_runtime.recognizer import Prediction, Stream
from sprmamba_runtime.results.debounce import Debouncer, PhaseChange
from sprmamba_runtime.results.segments import Span


class LiveCase:
    def __init__(self, name: str, stream: Stream, debounce: int, first: Moment) -> None:
        self.name, self.stream, self.debouncer = name, stream, Debouncer(debounce)
        self.time_s, self.moment = 0.0, first  # of the latest sample
        self._started_at = first.at
        self.earlier: tuple[Span, ...] = ()  # debounced, before the current span
        self._current: Span | None = None

    def time_of(self, moment: Moment) -> float:
        """By the source's timestamps where they reach, and else by the clock."""
        if self._current is None:
            return 0.0
        if moment.stretch == self.moment.stretch:
            return self.time_s + moment.second - self.moment.second
        by_gap = self.time_s + round(moment.at - self.moment.at)
        by_clock = float(round(moment.at - self._started_at))
        # Each gap is out by a fraction of a second, which must not add up over a day.
        return max(self.time_s + 1, by_clock if abs(by_clock - by_gap) <= 1 else by_gap)

    def add(
        self, time_s: float, moment: Moment, prediction: Prediction, after_gap: bool
    ) -> PhaseChange | None:
        phase, confidence = prediction.phase, prediction.confidence
        change = self.debouncer.add(time_s, phase, confidence, after_gap=after_gap)
        if self._current is None:
            self._started_at = moment.at
        if change:
            start_s = time_s - change.delay_s
            if self._current:
                end_s = self._current[1] if after_gap else start_s
                self.earlier += ((self._current[0], end_s, self._current[2]),)
        else:
            assert self._current is not None
            start_s, _, phase = self._current
        self._current, self.time_s, self.moment = (start_s, time_s + 1, phase), time_s, moment
        return change

    @property
    def current(self) -> tuple[Span, ...]:
        return (self._current,) if self._current else ()
