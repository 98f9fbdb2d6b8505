"""Several live feeds on one loaded model."""

import logging
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue

from sprmamba_runtime._util.files import check_not_an_input
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.live.clock import now
from sprmamba_runtime.live.input.address import Address, parse_inputs
from sprmamba_runtime.live.input.feed import Feed, Sample
from sprmamba_runtime.live.settings import LiveSettings
from sprmamba_runtime.live.tracker import FAILED, NO_FRAMES, Tracker, View
from sprmamba_runtime.live.updates import Update
from sprmamba_runtime.recognizer import Recognizer
from sprmamba_runtime.results.output import Output
from sprmamba_runtime.results.provenance import note_path

_log = logging.getLogger(__name__)

_TICK_S = 0.2  # how often silence is looked for
_JOIN_S = 1.0


@dataclass(eq=False)
class _Channel:
    address: Address
    feed: Feed
    tracker: Tracker
    # Requests for a new case: when each was made, and which case it is to end, if it says.
    cuts: SimpleQueue[tuple[float, str | None]] = field(default_factory=SimpleQueue)
    cut_at: float = 0  # when the latest that was granted was made


def check_inputs(
    inputs: Sequence[str], settings: LiveSettings, names: Sequence[str] | None
) -> list[Address]:
    addresses = parse_inputs(inputs, names)
    if not settings.realtime and any(address.kind == "file" for address in addresses):
        raise SprmError("a file is not a live feed; run it apart, or replay it with --realtime")
    output = settings.output and Output.parse(settings.output, settings.file_format)
    if output and output.file and len(addresses) > 1:
        raise SprmError("with several feeds -o names a folder, not a file")
    if output and output.file:
        check_not_an_input([output.file, note_path(output.file)], [a.file for a in addresses])
    return addresses


class LiveSession:
    """Iterate over it, inside `with`, for the rows and events of all its feeds.

    The model runs on the iterating thread, on each feed's newest sample. So a slow loop gets fewer
    rows, not older ones.
    """

    def __init__(
        self,
        recognizer: Recognizer,
        inputs: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
        settings: LiveSettings | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        self.recognizer = recognizer
        self.settings = settings or LiveSettings()
        several = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
        addresses = check_inputs([os.fspath(text) for text in several], self.settings, names)
        self._wakes: SimpleQueue[None] = SimpleQueue()  # safe even in a signal handler
        self._channels: dict[str, _Channel] = {}
        self._stopping = False
        self._failures: list[str] = []
        try:
            for address in addresses:
                tracker = Tracker(recognizer, self.settings, address.name, source=address.identity)
                feed = Feed(address, recognizer, self.settings, self._wake)
                self._channels[address.name] = _Channel(address, feed, tracker)
        except BaseException:
            self._close(cleanly=False)
            raise
        self._open = list(self._channels.values())
        for channel in self._open:
            channel.feed.start(channel.tracker.next_second)

    def __enter__(self) -> "LiveSession":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._close(cleanly=not isinstance(error, Exception))

    def __iter__(self) -> Iterator[Update]:
        """Until `stop`, or every feed has ended. Then it raises if one of them failed."""
        while self._open and not self._stopping:
            yield from self._round()
            with suppress(Empty):
                self._wakes.get(timeout=_TICK_S)
            while not self._wakes.empty():
                self._wakes.get()
        yield from [update for channel in self._open for update in channel.tracker.close()]
        if self._failures:
            raise SprmError("; ".join(self._failures))

    def stop(self) -> None:
        """End the iteration. Like `new_case`, it is safe in any thread or a signal handler."""
        self._stopping = True
        self._wake()

    def new_case(self, feed: str | None = None, case: str | None = None) -> None:
        """End the case of that feed, or of all. The next frame starts another.

        If `case` names one, no other is ended, so a repeat is harmless.
        """
        if feed is not None and feed not in self._channels:
            raise SprmError(f"there is no feed {feed!r}; there is {', '.join(self._channels)}")
        for name, channel in self._channels.items():
            if feed in (None, name):
                channel.cuts.put((now(), case))
        self._wake()

    def views(self) -> dict[str, View]:
        return {name: channel.tracker.view for name, channel in self._channels.items()}

    def _wake(self) -> None:
        if self._wakes.empty():
            self._wakes.put(None)

    def _round(self) -> list[Update]:
        updates: list[Update] = []
        taken: list[tuple[Tracker, Sample]] = []
        for channel in list(self._open):
            feed = channel.feed
            tracker = channel.tracker
            while not channel.cuts.empty():
                asked_at, case = channel.cuts.get()
                if case in (None, tracker.view.case):
                    updates += tracker.new_case()
                    channel.cut_at = asked_at
            ended = feed.ended  # read first, so that no last sample is lost
            problem = feed.problem
            sample = feed.take()
            if sample and self._is_current(sample, channel.cut_at):
                if tracker.admits(sample.glance, sample.picture.moment):
                    taken.append((tracker, sample))
                else:
                    updates += tracker.idle()
                if feed.ended:
                    self._wake()
            elif ended:
                updates += self._retire(channel, feed.failure)
            elif now() - tracker.last_at > (self.settings.give_up_s or math.inf):
                cause = problem or tracker.view.problem or NO_FRAMES
                silence = f"no signal for {self.settings.give_up_s:g} s ({cause})"
                updates += self._retire(channel, SprmError(silence))
            else:
                updates += tracker.idle(problem)
        batch = self.recognizer.pipeline.batch  # on a CPU, no feed's row waits for a later feed's
        for start in range(0, len(taken), batch):
            part = taken[start : start + batch]
            streams = [tracker.stream_at(sample.picture.moment) for tracker, sample in part]
            results = self.recognizer.push(streams, [sample.prepared for _, sample in part])
            for (tracker, sample), result in zip(part, results, strict=True):
                updates += tracker.add(result, sample.picture.moment, sample.picture.rgb)
        return updates

    def _is_current(self, sample: Sample, cut_at: float) -> bool:
        at = sample.picture.moment.at
        return at >= cut_at and now() - max(at, sample.picture.due) <= self.settings.timeout_s

    def _retire(self, channel: _Channel, failure: Exception | None) -> list[Update]:
        if failure and not isinstance(failure, SprmError | OSError):
            raise failure
        channel.feed.stop()
        self._open.remove(channel)
        if not self._open:
            self._wake()
        if failure:
            self._failures.append(f"{channel.address.name}: {failure}")
            if self._open:
                _log.warning("%s. The other feeds carry on.", self._failures[-1])
            return channel.tracker.close(FAILED, str(failure))
        return channel.tracker.close("the feed ended")

    def _close(self, cleanly: bool) -> None:
        channels = self._channels.values()
        for channel in channels:
            channel.feed.stop()
        try:
            if cleanly:
                for channel in channels:
                    channel.tracker.close()
        finally:
            deadline = now() + _JOIN_S
            for channel in channels:
                channel.tracker.abandon()
                channel.feed.join(max(0, deadline - now()))
