"""`sprm-run`."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from sprmamba_runtime.console import new_app, run_app, say, say_error
from sprmamba_runtime.errors import SprmError

app = new_app()


class Format(str, Enum):
    csv = "csv"
    jsonl = "jsonl"


class Mode(str, Enum):
    live = "live"
    offline = "offline"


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
    mode: Annotated[
        Mode,
        typer.Option(
            help="If the model is not causal: a sliding window, or one pass using later frames."
        ),
    ] = Mode.offline,
    context: Annotated[
        int | None, typer.Option(metavar="N", help="Frames in that window. Default: 1024.")
    ] = None,
    preview: Annotated[
        Path | None,
        typer.Option(metavar="PNG", help="Only write a picture of what the model sees."),
    ] = None,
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
    from sprmamba_runtime.bundle import DEFAULT_CONTEXT
    from sprmamba_runtime.recognizer import Recognizer, holds_features
    from sprmamba_runtime.run_files import plan_outputs, run_file

    if any("://" in name for name in inputs):  # not echoed: a URL may hold a password
        raise SprmError("an input is a URL, and this release reads only files")
    sources = [Path(name) for name in inputs]
    if preview:
        if len(sources) > 1 or output is not None:
            raise SprmError("--preview takes one video, and gives no results for -o")
        _preview(sources[0], model, preview, overwrite, input_fps)
        return
    outputs = None
    if output is not None:
        outputs = plan_outputs(sources, output, file_format and file_format.value, overwrite)
    recognizer = Recognizer.open(model, backend, features_only=all(map(holds_features, sources)))
    if context is not None and recognizer.bundle.causal:
        say("warning: This model is causal and remembers the whole case, so --context is not used.")
    elif context is not None and mode is Mode.offline:
        raise SprmError("--context is the window of --mode live; offline uses the whole file")
    context = DEFAULT_CONTEXT if context is None else context
    failed = False
    for i, source in enumerate(sources):
        try:
            result = outputs[i] if outputs else None
            run_file(recognizer, source, result, overwrite, input_fps, mode is Mode.live, context)
        except SprmError as error:
            say_error(error)
            failed = True
    raise typer.Exit(int(failed))


def _preview(
    source: Path, model: Path | None, path: Path, overwrite: bool, input_fps: float | None
) -> None:
    from sprmamba_runtime.bundle import Bundle
    from sprmamba_runtime.preview import write_preview

    bundle = Bundle.open(model)
    bundle.require_backbone()
    write_preview(source, bundle.card.recipe, path, overwrite, input_fps)
    typer.echo(f"Wrote {path}, the first samples as the model sees them: {bundle.card.recipe}.")


def main() -> None:
    run_app(app)
