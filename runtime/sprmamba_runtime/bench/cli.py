"""`sprm-bench`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from sprmamba_runtime.console import new_app, run_app
from sprmamba_runtime.files import check_writable, new_file
from sprmamba_runtime.options import ModelOption

app = new_app()


@app.command()
def bench(
    model: ModelOption = None,
    backend: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: all that work here.")
    ] = None,
    video: Annotated[
        Path | None, typer.Option(metavar="FILE", help="One of yours. Default: a drawn 1080p clip.")
    ] = None,
    json_file: Annotated[
        Path | None,
        typer.Option("--json", metavar="FILE", help="Write the results, hardware and versions."),
    ] = None,
    frames: Annotated[
        int, typer.Option(min=2, max=100_000, metavar="N", help="Timed at each point of a case.")
    ] = 60,
    hours: Annotated[
        float, typer.Option(min=0, max=24, help="How far into the case the second point is.")
    ] = 3,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace that file.")] = False,
) -> None:
    """Measure a bundle's latency, throughput, memory and answers on this machine."""
    from sprmamba_runtime.bench.suite import passed, report, run_suite
    from sprmamba_runtime.bundle import Bundle

    if json_file:
        check_writable(json_file, overwrite)
    record = run_suite(Bundle.open(model), backend, video, frames, round(3600 * hours))
    typer.echo(report(record))
    if json_file:
        with new_file(json_file, overwrite) as scratch:
            scratch.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
    raise typer.Exit(0 if passed(record) else 1)


def main() -> None:
    run_app(app)
