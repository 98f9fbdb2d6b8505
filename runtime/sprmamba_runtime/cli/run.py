"""`sprm-run`."""

import re
import sys
from dataclasses import fields
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import typer

from sprmamba_runtime.cli.console import new_app, run_app, say
from sprmamba_runtime.cli.options import LabelOptions, grouped
from sprmamba_runtime.cli.run_options import FileOptions, LiveOptions, RunOptions
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.live.input.address import is_live

app = new_app()


def _doctor(asked: bool) -> None:
    if asked:
        from sprmamba_runtime.cli.doctor import report

        typer.echo(report())
        raise typer.Exit


def _given(invocation: typer.Context, group: Any) -> list[str]:
    """The group's options that are on the command line."""
    names = {field.name for field in fields(group)}
    return [
        option.opts[-1]
        for option in invocation.command.params
        if option.name in names
        and getattr(invocation.get_parameter_source(option.name), "name", "") == "COMMANDLINE"
    ]


@app.command(no_args_is_help=True)
@grouped
def run(
    invocation: typer.Context,
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT...",
            help="Video files, folders, or .npy features shaped (D, T). Or live feeds: "
            "stream URLs, /dev/videoN, - for standard input, env:NAME for a URL held in $NAME.",
        ),
    ],
    options: RunOptions,
    files: FileOptions,
    labels: LabelOptions,
    live: LiveOptions,
    doctor: Annotated[
        bool,
        typer.Option(
            "--doctor",
            callback=_doctor,
            is_eager=True,
            help="Show which back ends work here, and exit.",
        ),
    ] = False,
) -> None:
    """Name the surgical phase at every second of a video or a live feed.

    Research software, not a medical device.
    """
    if live.realtime or any(map(is_live, inputs)):
        given = _given(invocation, files) + _given(invocation, labels)
        if files.mode.value == "live":
            given = [option for option in given if option != "--mode"]
        if given:
            option = given[0].replace("--mode", "--mode offline")
            raise SprmError(f"{option} is for files, and cannot be used on a live feed")
        from sprmamba_runtime.cli.run_live import run_live

        run_live(inputs, options, live)
        return
    if given := _given(invocation, live):
        raise SprmError(f"{given[0]} is for live feeds; add --realtime to play a file as one")
    from sprmamba_runtime.cli.run_files import run_files

    raise typer.Exit(0 if run_files(list(map(Path, inputs)), options, files, labels) else 1)


def _option_given_a_url(arguments: list[str]) -> str | None:
    """An option whose value is a URL that may hold a password, which its error would quote."""
    for before, argument in pairwise(["", *arguments]):
        if re.search(r"://.*[@?]", argument):
            name = argument.partition("=")[0] if argument.startswith("--") else before
            for option in typer.main.get_command(app).params:
                takes_value = name in option.opts and not getattr(option, "is_flag", True)
                if takes_value and name != "--input-option":
                    return name
    return None


def main() -> None:
    if name := _option_given_a_url(sys.argv[1:]):
        say(f"error: {name} needs a value of its own, not a feed's URL")
        sys.exit(2)
    run_app(app)
