"""`sprm-run`."""

from typing import Annotated

import typer

from sprmamba_runtime.console import new_app, run_app
from sprmamba_runtime.file_options import FileOptions
from sprmamba_runtime.options import RunOptions, grouped

app = new_app()


def _doctor(asked: bool) -> None:
    if asked:
        from sprmamba_runtime.doctor import report

        typer.echo(report())
        raise typer.Exit


@app.command(no_args_is_help=True)
@grouped
def run(
    inputs: Annotated[
        list[str],
        typer.Argument(metavar="INPUT...", help="Video files, or .npy features shaped (D, T)."),
    ],
    options: RunOptions,
    files: FileOptions,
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
    """Name the surgical phase at every second of a video.

    Research software, not a medical device.
    """
    from sprmamba_runtime.run_files import run_files

    raise typer.Exit(0 if run_files(inputs, options, files) else 1)


def main() -> None:
    run_app(app)
