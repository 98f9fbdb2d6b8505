"""The work of `sprm-run` on live feeds."""

import os
import signal
from contextlib import ExitStack, closing
from pathlib import Path

import typer

from sprmamba_runtime._util.files import check_not_an_input, printable
from sprmamba_runtime._util.times import clock
from sprmamba_runtime.cli.console import say
from sprmamba_runtime.cli.run_options import LiveOptions, RunOptions
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.live.session import LiveSession, check_inputs
from sprmamba_runtime.live.settings import LiveSettings
from sprmamba_runtime.live.store.event_file import EventFile
from sprmamba_runtime.live.updates import Event
from sprmamba_runtime.live.web.access import Access
from sprmamba_runtime.live.web.server import PageServer
from sprmamba_runtime.recognizer import Recognizer


def run_live(inputs: list[str], options: RunOptions, live: LiveOptions) -> None:
    """Until the feeds end, or Ctrl-C or SIGTERM. SIGUSR1 starts a new case on every feed."""
    early_requests: list[int] = []  # by default the signal would end the process
    signal.signal(signal.SIGUSR1, lambda number, _: early_requests.append(number))
    settings = _settings(options, live)
    addresses = check_inputs(inputs, settings, live.name)
    with ExitStack() as stack:
        server = event_file = None
        if live.serve:
            access = Access.parse(live.listen, os.environ.get("SPRM_TOKEN") or None)
            server = stack.enter_context(closing(PageServer(access)))
        recognizer = Recognizer.open(options.model, options.backend)
        options.check_context(recognizer.bundle)
        if live.events not in (None, "-"):
            read = [*recognizer.bundle.files, *(address.file for address in addresses)]
            check_not_an_input([Path(live.events)], read)
            event_file = stack.enter_context(
                closing(EventFile(Path(live.events), options.overwrite))
            )
        session = stack.enter_context(LiveSession(recognizer, inputs, settings, live.name))
        _handle_signals(session)
        if early_requests:
            session.new_case()
        if server:
            server.serve(session)
            say(f"The page is at {server.url}{'?token=$SPRM_TOKEN' if server.access.token else ''}")
        if live.events != "-" and recognizer.bundle.card.caveat:
            typer.echo(recognizer.bundle.card.caveat)
        for update in session:
            if isinstance(update, Event):
                if event_file:
                    event_file.write(update)
                if server:
                    server.publish(update)
                typer.echo(update.to_json() if live.events == "-" else describe(update))


def _handle_signals(session: LiveSession) -> None:
    def stop(number: int, frame: object) -> None:
        session.stop()
        signal.signal(number, signal.SIG_DFL)  # a second one ends a run that is stuck

    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGTERM, stop)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        signal.signal(signal.SIGHUP, stop)
    signal.signal(signal.SIGUSR1, lambda *_: session.new_case())


def _settings(options: RunOptions, live: LiveOptions) -> LiveSettings:
    if live.listen != LiveOptions.listen and not live.serve:
        raise SprmError("--listen says where to --serve; add --serve")
    if any("://" in str(path) for path in (options.output, live.events)):
        raise SprmError("-o and --events name files, not URLs")
    if (
        options.output
        and live.events
        and Path(options.output).resolve() == Path(live.events).resolve()
    ):
        raise SprmError("-o and --events name the same file")
    pairs = [text.partition("=") for text in live.input_option or ()]
    if not all(key and equals for key, equals, _ in pairs):
        raise SprmError("--input-option must be KEY=VALUE, like video_size=1920x1080")
    return LiveSettings(
        output=options.output,
        file_format=options.format_name,
        overwrite=options.overwrite,
        case_gap_s=live.case_gap,
        timeout_s=live.timeout,
        debounce=options.debounce,
        context=options.window,
        keep_blank=options.keep_blank,
        realtime=live.realtime,
        give_up_s=live.give_up,
        input_fps=options.input_fps,
        video_stream=options.video_stream,
        input_options={key: value for key, _, value in pairs},
    )


def describe(event: Event) -> str:
    """A line for people: the local time, the feed, the time in the case, and what happened."""
    if change := event.change:
        since = f", since {clock(change.start_s)}" if change.start_s != event.time_s else ""
        what = f"{change.phase} (confidence {change.confidence:.2f}{since})"
    elif event.kind == "signal":
        what = f"signal, after {event.gap_s:.1f} s without"
    else:
        what = event.kind.replace("_", " ")
        what += f" ({event.reason})" if event.reason else ""
        what += f": {event.file}" if event.file else ""
    in_case = "" if event.time_s is None else clock(event.time_s)
    return f"{event.utc.astimezone():%H:%M:%S}  {event.feed}  {in_case:>8}  {printable(what)}"
