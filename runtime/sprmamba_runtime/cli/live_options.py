"""The options of `sprm-run` that apply to live feeds only."""

from dataclasses import dataclass
from typing import Annotated

import typer

from sprmamba_runtime.results.debounce import DEFAULT_LEAD

CASE_GAP_S = 120.0
TIMEOUT_S = 3.0
LISTEN = "127.0.0.1:8765"


@dataclass(frozen=True)
class LiveOptions:
    realtime: Annotated[
        bool, typer.Option("--realtime", help="Play a recording at its own pace, as a live feed.")
    ] = False
    name: Annotated[
        list[str] | None,
        typer.Option("--name", metavar="NAME", help="Live: a name for each feed, in order."),
    ] = None
    events: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="Live: add events to a JSON Lines file; - for stdout."),
    ] = None
    debounce: Annotated[
        int, typer.Option(metavar="S", help="Live: the lead that a new phase needs for an event.")
    ] = DEFAULT_LEAD
    case_gap: Annotated[
        float, typer.Option(metavar="S", help="Live: a longer gap starts a new case.")
    ] = CASE_GAP_S
    timeout: Annotated[
        float, typer.Option(metavar="S", help="Live: a longer wait for a frame is no signal.")
    ] = TIMEOUT_S
    give_up: Annotated[
        float | None,
        typer.Option(metavar="S", help="Live: fail after so long without signal. Default: never."),
    ] = None
    input_option: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="Live: an FFmpeg option for opening the feeds."),
    ] = None
    serve: Annotated[
        bool, typer.Option("--serve", help="Live: serve a page for the room's monitor.")
    ] = False
    listen: Annotated[
        str,
        typer.Option(
            metavar="HOST:PORT", help="Where to --serve. Beyond loopback it needs $SPRM_TOKEN."
        ),
    ] = LISTEN
