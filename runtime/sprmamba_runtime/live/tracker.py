"""Dividing one feed's samples into cases, and saying what happens."""

import logging
import math
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal

from sprmamba_runtime._util.arrays import Pixels
from sprmamba_runtime.bundle.features import checked
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.live.clock import now, utc
from sprmamba_runtime.live.input.address import check_name
from sprmamba_runtime.live.input.pushed import PushSampler
from sprmamba_runtime.live.settings import LiveSettings
from sprmamba_runtime.live.signal_watch import SignalWatch
from sprmamba_runtime.live.store.case_files import CaseFiles
from sprmamba_runtime.live.store.journal import Entry
from sprmamba_runtime.live.updates import RECORDING, Event, Kind, Moment, Row, Update
from sprmamba_runtime.recognizer import Prediction, Recognizer, Result, Stream
from sprmamba_runtime.results.debounce import Debouncer, PhaseChange, lead_to_use
from sprmamba_runtime.results.segments import Span
from sprmamba_runtime.video.blank import Glance
from sprmamba_runtime.video.capture import CapturedFrame

_log = logging.getLogger(__name__)

NO_FRAMES = "no frames arrive"
FAILED = "the feed failed"
_SAMPLES_TO_TURN = 5  # in a row, before an event calls the pictures unfamiliar, or familiar again


@dataclass(frozen=True)
class EndedCase:
    reason: str  # as in its event
    utc: datetime
    spans: tuple[Span, ...]


@dataclass(frozen=True, eq=False)
class View:
    """How things stood at the latest sample. It never changes, so any thread may read it."""

    problem: str | None = NO_FRAMES  # why there is no signal
    shown_at: float = -math.inf
    row: Row | None = None
    rgb: Pixels | None = None
    earlier: tuple[Span, ...] = ()
    current: tuple[Span, ...] = ()
    phase_start_s: float = 0
    case: str | None = None  # None between cases
    previous: EndedCase | None = None  # the case before
    closed: Literal["ended", "failed"] | None = None  # the feed, for good


class LiveCase:
    """One patient's case: its clock, and the phases so far."""

    def __init__(self, name: str, debounce: int, first: Moment) -> None:
        self.name = name
        self.debouncer = Debouncer(debounce)
        self.time_s = 0.0  # of the latest sample
        self.moment = first
        self._started_at = first.at
        self.earlier: tuple[Span, ...] = ()  # debounced, before the current span
        self.current: tuple[Span, ...] = ()  # one span, from the first sample on
        self.familiar = True  # as the events last said
        self._contrary_samples = 0

    def familiarity_turns(self, familiar: bool | None) -> bool:
        """Whether `self.familiar` changes with this sample."""
        is_contrary = familiar is not None and familiar != self.familiar
        self._contrary_samples = self._contrary_samples + 1 if is_contrary else 0
        if self._contrary_samples < _SAMPLES_TO_TURN:
            return False
        self.familiar = not self.familiar
        self._contrary_samples = 0
        return True

    def time_of(self, moment: Moment) -> float:
        """By the source's timestamps where they reach, and else by the clock."""
        if not self.current:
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
        phase = prediction.phase
        change = self.debouncer.add(time_s, phase, prediction.confidence, after_gap=after_gap)
        if not self.current:
            self._started_at = moment.at
        if change:
            start_s = time_s - change.delay_s
            if self.current:
                began_s, reached_s, previous = self.current[0]
                self.earlier += ((began_s, reached_s if after_gap else start_s, previous),)
        else:
            start_s, _, phase = self.current[0]
        self.current = ((start_s, time_s + 1, phase),)
        self.time_s = time_s
        self.moment = moment
        return change


class Tracker:
    """Cases, events, result files and the journal for one feed. Use it from one thread at a time.

    It carries on the case that a crash left in `settings.output`, if that had the same `source`.
    Each call returns what has happened since the call before.
    """

    def __init__(
        self,
        recognizer: Recognizer,
        settings: LiveSettings | None = None,
        name: str = "feed",
        *,
        source: str = "",
        clock: Callable[[], float] = now,
    ) -> None:
        self._settings = settings = settings or LiveSettings()
        recognizer.require_backbone()
        recognizer.bundle.check_context(settings.context)
        self._recognizer = recognizer
        self._lead = lead_to_use(settings.debounce, recognizer.bundle.card.debounce)
        self._clock = clock
        self.name = check_name(name)
        self._stream: Stream | None = None  # of the case, or of the one about to begin
        self._case: LiveCase | None = None
        self._updates: list[Update] = []
        self._lost = self._warned = False
        self._sampler = PushSampler(recognizer.bundle.card.recipe, settings.timeout_s)
        self._watch = SignalWatch(settings.case_gap_s)
        self._blank: tuple[str, float] | None = None  # why the latest sample was left out, and when
        self.view = View()
        self._files = None
        if settings.output is not None:
            self._files = CaseFiles(recognizer.bundle, settings, name, source)
            try:
                self._recover(self._files)
            except BaseException:
                self._files.close(keep_journal=True)
                raise
        self.last_at = clock()  # of the latest sample, or the start

    def __enter__(self) -> "Tracker":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception):
            self.abandon()
        else:
            self.close()

    @property
    def next_second(self) -> int:
        """Where in a recording the case carries on."""
        return self._case.moment.second + 1 if self._case else 0

    def push(
        self,
        frame: Any,
        pixel_format: str = "rgb",
        *,
        matrix: str | None = None,
        color_range: str | None = None,
    ) -> list[Update]:
        """Give it every frame as it is captured. It uses one a second, by the model's recipe."""
        captured = CapturedFrame(frame, pixel_format, matrix, color_range)
        sample = self._sampler.add(captured, self._clock())
        if sample is None:
            return self._news()
        picked, moment = sample
        if not self.admits(picked.glance(self._recognizer.bundle.card.recipe), moment):
            return self._news()
        prepared = self._recognizer.prepare(picked)
        (result,) = self._recognizer.push([self.stream_at(moment)], [prepared])
        return self.add(result, moment)

    def admits(self, glance: Glance, moment: Moment) -> bool:
        """Whether a sample shows anything. If not, the signal is lost and it must not be pushed."""
        if self._settings.keep_blank:
            return True
        if self._case and moment.stretch != self._case.moment.stretch:
            self._watch.blanks.lose()
        problem = self._watch.problem(glance, moment)
        self._blank = (problem, moment.at) if problem else None
        if problem:
            self._lose(problem)
        if self._lost and self._settings.case_gap_s < self._watch.absent_s < math.inf:
            self._end_case("gap")
        return problem is None

    def stream_at(self, moment: Moment) -> Stream:
        """The stream that a sample of that moment must advance: a new one after a long gap."""
        case = self._case
        if case and moment.stretch != case.moment.stretch:
            self._lose(NO_FRAMES)
        if case and self._is_over(case, moment.at, case.time_of(moment)):
            self._end_case("gap")
        self._stream = self._stream or self._recognizer.stream(self._settings.context)
        return self._stream

    def add(self, result: Result, moment: Moment, rgb: Pixels | None = None) -> list[Update]:
        """Take what came of pushing a sample to `stream_at(moment)`."""
        try:
            checked(result.features, len(result.features))
        except SprmError as error:
            if not self._warned:
                _log.warning("%s: %s, so such frames are left out.", self.name, error)
            self._warned = True
            return self.idle(str(error))
        prediction = self._recognizer.prediction(result)
        case = self._case or self._begin_case(moment)
        time_s = case.time_of(moment)
        after_gap = self._lost
        if self._files:
            times = time_s, moment.at, moment.second
            self._files.add(Entry(*times, after_gap, result.features, result.probabilities))
        gap_s = round(moment.at - min(self.last_at, case.moment.at), 3)
        change = case.add(time_s, moment, prediction, after_gap)
        if after_gap:
            self._emit("signal", gap_s=gap_s)
        at = self._clock()
        row = Row(self.name, case.name, time_s, prediction, at - moment.at)
        self._updates.append(row)
        if change:
            self._emit("phase", change=change, familiar=prediction.familiar)
        if case.familiarity_turns(prediction.familiar):
            self._emit("familiar" if case.familiar else "unfamiliar")
        self._lost = False
        self.last_at = moment.at
        self.view = replace(self._view_of(case), problem=None, shown_at=at, row=row, rgb=rgb)
        return self._news()

    def idle(self, problem: str | None = None) -> list[Update]:
        """Call while there is no frame, with the `problem` if one is known."""
        at = self._clock()
        if self._blank and at - self._blank[1] <= self._settings.timeout_s:
            problem = problem or self._blank[0]
        if problem or at - self.last_at > self._settings.timeout_s:
            self._lose(problem or NO_FRAMES)
        if self._case and self._is_over(self._case, at, self._case.time_s):
            self._end_case("gap")
        return self._news()

    def new_case(self) -> list[Update]:
        """End the case. The next frame starts another, with a fresh state and a new file."""
        self._end_case("requested")
        return self._news()

    def close(self, reason: str = "stopped", failure: str | None = None) -> list[Update]:
        """End the case and delete the journal. A `failure` is the cause of a feed's failing."""
        self._end_case(reason)
        self._show_closed(reason, failure)
        self._release(keep_journal=False)
        return self._news()

    def abandon(self) -> None:
        """Let go of the files as a crash would, so that the next run can carry the case on."""
        self._case = self._stream = None
        self._show_closed("stopped", "sprm-run met an error, which its output names")
        self._release(keep_journal=True)

    def _show_closed(self, reason: str, failure: str | None) -> None:
        if not self.view.closed:
            problem = f"{reason}: {failure}" if failure else reason
            closed: Literal["ended", "failed"] = "failed" if failure else "ended"
            self.view = replace(self.view, problem=problem, rgb=None, closed=closed)

    def _view_of(self, case: LiveCase) -> View:
        return View(
            earlier=case.earlier,
            current=case.current,
            phase_start_s=case.debouncer.start_s,
            case=case.name,
            previous=self.view.previous,
        )

    def _release(self, keep_journal: bool) -> None:
        if self._files:
            self._files.close(keep_journal)
            self._files = None

    def _recover(self, files: CaseFiles) -> None:
        found = files.recover()
        if not found:
            return
        name, entries, last = found
        moment = Moment(last.at, RECORDING, last.second)
        self._case = case = LiveCase(name, self._lead, moment)
        case.time_s = last.time_s
        if self._is_over(case, self._clock(), last.time_s):
            self._end_case("gap")
            return
        self._stream = self._recognizer.stream(self._settings.context)
        # A model with a window has forgotten all that came before the window.
        forgotten = 0 if self._recognizer.bundle.causal else entries - self._settings.context
        for number, entry in enumerate(files.entries()):
            if number >= forgotten:
                self._stream.push_features(entry.features)
            moment = Moment(entry.at, RECORDING, entry.second)
            case.add(entry.time_s, moment, files.prediction(entry), entry.after_gap)
        self.view = self._view_of(case)
        self._emit_for_case("case_resumed")
        self._lose("the run was interrupted")

    def _is_over(self, case: LiveCase, at: float, time_s: float) -> bool:
        return max(at - case.moment.at, time_s - case.time_s) > self._settings.case_gap_s

    def _begin_case(self, first: Moment) -> LiveCase:
        name = f"{self.name}-{utc():%Y%m%dT%H%M%SZ}-{os.urandom(2).hex()}"
        if self._files:
            self._files.begin(name)
        self._case = LiveCase(name, self._lead, first)
        self._emit_for_case("case_started")
        return self._case

    def _end_case(self, reason: str) -> None:
        if self._case:
            self._emit_for_case("case_ended", reason=reason)
            ended = EndedCase(reason, utc(), self._case.earlier + self._case.current)
            self._case = self._stream = None
            self._watch.blanks.lose()
            # The signal is as it was: the end of a case is no fault.
            self.view = View(self.view.problem, self.view.shown_at, previous=ended)
            if self._files:
                self._files.end(cut_short=reason == FAILED)

    def _lose(self, problem: str) -> None:
        if not self._lost:
            self._emit("no_signal", reason=problem)
        self._lost = True
        self._watch.blanks.lose()
        self.view = replace(self.view, problem=problem, rgb=None)

    def _emit_for_case(self, kind: Kind, **details: Any) -> None:
        self._emit(kind, file=str(self._files.path) if self._files else None, **details)

    def _emit(self, kind: Kind, **details: Any) -> None:
        name = self._case.name if self._case else None
        time_s = self._case.time_s if self._case else None
        caveat = self._recognizer.bundle.card.caveat
        self._updates.append(Event(kind, self.name, name, time_s, utc(), caveat, **details))

    def _news(self) -> list[Update]:
        updates = self._updates
        self._updates = []
        return updates
