"""`sprm-run`."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from sprmamba_runtime.console import new_app, run_app, say_error
from sprmamba_runtime.errors import SprmError

app = new_app()


class Format(str, Enum):
    csv = "csv"
    jsonl = "jsonl"


def _doctor(asked: bool) -> None:
    if asked:
        from sprmamba_runtime.doctor import report

        typer.echo(report())
        raise typer.Exit


@app.command(no_args_is_help=True)
def run(
    inputs: Annotated[
        list[str],
        typer.Argument(metavar="INPUT...", help="Video files, or .npy features shaped (D, T)."),
    ],
    model: Annotated[
        Path | None,
        typer.Option("-m", "--model", help="The bundle. Default: $SPRM_MODEL, else ./sprm-model."),
    ] = None,
    output: Annotated[
        str | None,
        typer.Option(
            "-o",
            "--output",
            metavar="PATH",
            help="Write a row per second to a .csv or .jsonl file; a folder for several inputs.",
        ),
    ] = None,
    file_format: Annotated[
        Format | None,
        typer.Option("--format", help="Of the files in an output folder. Default: csv."),
    ] = None,
    backend: Annotated[
        str, typer.Option(metavar="NAME", help="auto, tensorrt, tensorrt-scan, cuda, cpu or onnx.")
    ] = "auto",
    input_fps: Annotated[
        float | None, typer.Option(help="The frame rate of a stream that has no timestamps.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace result files.")] = False,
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
    from sprmamba_runtime.recognizer import Recognizer, holds_features
    from sprmamba_runtime.run_files import plan_outputs, run_file

    if any("://" in name for name in inputs):  # not echoed: a URL may hold a password
        raise SprmError("an input is a URL, and this release reads only files")
    sources = [Path(name) for name in inputs]
    outputs = None
    if output is not None:
        outputs = plan_outputs(sources, output, file_format and file_format.value, overwrite)
    recognizer = Recognizer.open(model, backend, features_only=all(map(holds_features, sources)))
    failed = False
    for i, source in enumerate(sources):
        try:
            run_file(recognizer, source, outputs[i] if outputs else None, overwrite, input_fps)
        except SprmError as error:
            say_error(error)
            failed = True
    raise typer.Exit(int(failed))


def main() -> None:
    run_app(app)
