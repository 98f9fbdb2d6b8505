"""Dividing one feed's samples into cases, and saying what happens."""

import logging
import math
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sprmamba_runtime._util.arrays import Floats, Pixels
from sprmamba_runtime.bundle.features import checked
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.live.case import LiveCase
from sprmamba_runtime.live.clock import now, utc
from sprmamba_runtime.live.input.address import check_name
from sprmamba_runtime.live.settings import LiveSettings
from sprmamba_runtime.live.store.case_files import CaseFiles
from sprmamba_runtime.live.store.journal import Entry
from sprmamba_runtime.live.updates import RECORDING, Event, Kind, Moment, Row, Update
from sprmamba_runtime.recognizer import Recognizer
from sprmamba_runtime.results.segments import Span

_log = logging.getLogger(__name__)

NO_FRAMES = "no frames arrive"
_JITTER_S = 0.02  # a loop that pushes once a second may come round a little early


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
        recognizer._require_backbone()
        recognizer.bundle.check_context(settings.context)
        self._recognizer, self._clock, self.name = recognizer, clock, check_name(name)
        self._case: LiveCase | None = None
        self._updates: list[Update] = []
        self._lost = self._warned = False
        self._pushed, self._origin = Moment(-math.inf, RECORDING, 0), 0.0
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

    def push(self, rgb: Pixels) -> list[Update]:
        """Give it every frame as it is captured. It uses the first of each second."""
        at, last = self._clock(), self._pushed
        if at - last.at > self._settings.timeout_s:
            self._origin, self._pushed = at, Moment(at, last.stretch + 1, 0)
        else:
            self._pushed = Moment(at, last.stretch, int(at - self._origin + _JITTER_S))
            if self._pushed.second == last.second:
                return self._news()
        prepared = self._recognizer.bundle.card.recipe.apply(rgb)
        return self.add(self._recognizer.pipeline.encode(prepared[None])[0], self._pushed)

    def add(self, features: Floats, moment: Moment, rgb: Pixels | None = None) -> list[Update]:
        """Take a sample that has been through the backbone."""
        try:
            features = checked(features, len(features))
        except SprmError as error:
            if not self._warned:
                _log.warning("%s: %s, so such frames are left out.", self.name, error)
            self._warned = True
            return self.idle(str(error))
        case = self._case
        if case and moment.stretch != case.moment.stretch:
            self._lose(NO_FRAMES)
        if case and self._is_over(case, moment.at, case.time_of(moment)):
            self._end_case("gap")
        case = self._case or self._begin_case(moment)
        time_s, after_gap = case.time_of(moment), self._lost
        prediction = case.stream.push_features(features)
        if not np.isfinite(prediction.probabilities).all():
            raise SprmError("the model computed NaN; check it with `sprm-export verify`")
        if self._files:
            times = time_s, moment.at, moment.second
            self._files.add(Entry(*times, after_gap, features, prediction.probabilities))
        gap_s = round(moment.at - min(self.last_at, case.moment.at), 3)
        change = case.add(time_s, moment, prediction, after_gap)
        if after_gap:
            self._emit("signal", gap_s=gap_s)
        at = self._clock()
        row = Row(self.name, case.name, time_s, prediction, at - moment.at)
        self._updates.append(row)
        if change:
            self._emit("phase", change=change)
        self._lost, self.last_at = False, moment.at
        self.view = View(None, at, row, rgb, case.earlier, case.current, case.debouncer.start_s)
        return self._news()

    def idle(self, problem: str | None = None) -> list[Update]:
        """Call while there is no frame, with the `problem` if one is known."""
        at = self._clock()
        if problem or at - self.last_at > self._settings.timeout_s:
            self._lose(problem or NO_FRAMES)
        if self._case and self._is_over(self._case, at, self._case.time_s):
            self._end_case("gap")
        return self._news()

    def new_case(self) -> list[Update]:
        """End the case. The next frame starts another, with a fresh state and a new file."""
        self._end_case("requested")
        return self._news()

    def close(self, reason: str = "stopped") -> list[Update]:
        """End the case and delete the journal."""
        self._end_case(reason)
        self.view = View(reason)
        self._release(keep_journal=False)
        return self._news()

    def abandon(self) -> None:
        """Let go of the files as a crash would, so that the next run can carry the case on."""
        self._case = None
        self._release(keep_journal=True)

    def _release(self, keep_journal: bool) -> None:
        if self._files:
            self._files.close(keep_journal)
            self._files = None

    def _recover(self, files: CaseFiles) -> None:
        if not (found := files.recover()):
            return
        name, entries, last = found
        self._case = case = self._new_case(name, Moment(last.at, RECORDING, last.second))
        case.time_s = last.time_s
        if self._is_over(case, self._clock(), last.time_s):
            self._end_case("gap")
            return
        # A model with a window has forgotten all that came before the window.
        forgotten = 0 if self._recognizer.bundle.causal else entries - self._settings.context
        for number, entry in enumerate(files.entries()):
            if number >= forgotten:
                case.stream.push_features(entry.features)
            moment = Moment(entry.at, RECORDING, entry.second)
            case.add(entry.time_s, moment, files.prediction(entry), entry.after_gap)
        self.view = View(earlier=case.earlier, current=case.current)
        self._emit_for_case("case_resumed")
        self._lose("the run was interrupted")

    def _is_over(self, case: LiveCase, at: float, time_s: float) -> bool:
        return max(at - case.moment.at, time_s - case.time_s) > self._settings.case_gap_s

    def _new_case(self, name: str, first: Moment) -> LiveCase:
        stream = self._recognizer.stream(self._settings.context)
        return LiveCase(name, stream, self._settings.debounce, first)

    def _begin_case(self, first: Moment) -> LiveCase:
        name = f"{self.name}-{utc():%Y%m%dT%H%M%SZ}-{os.urandom(2).hex()}"
        if self._files:
            self._files.begin(name)
        self._case = self._new_case(name, first)
        self._emit_for_case("case_started")
        return self._case

    def _end_case(self, reason: str) -> None:
        if self._case:
            self._emit_for_case("case_ended", reason=reason)
            self._case, self.view = None, View(self.view.problem or "a new case is starting")
            if self._files:
                self._files.end()

    def _lose(self, problem: str) -> None:
        if not self._lost:
            self._emit("no_signal", reason=problem)
        self._lost, self.view = True, replace(self.view, problem=problem, rgb=None)

    def _emit_for_case(self, kind: Kind, **details: Any) -> None:
        self._emit(kind, file=str(self._files.path) if self._files else None, **details)

    def _emit(self, kind: Kind, **details: Any) -> None:
        name, time_s = (self._case.name, self._case.time_s) if self._case else (None, None)
        caveat = self._recognizer.bundle.card.caveat
        self._updates.append(Event(kind, self.name, name, time_s, utc(), caveat, **details))

    def _news(self) -> list[Update]:
        updates, self._updates = self._updates, []
        return updates
