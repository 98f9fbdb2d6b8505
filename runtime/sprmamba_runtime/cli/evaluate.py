"""`sprm-eval`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from sprmamba_runtime._util.files import (
    check_not_an_input,
    check_writable,
    new_file,
)
from sprmamba_runtime.cli.console import new_app, run_app
from sprmamba_runtime.cli.options import LabelOptions, grouped
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.labels.settings import PredictionSettings, TimeUnit
from sprmamba_runtime.video.finding import is_video

app = new_app()


@app.command(no_args_is_help=True)
@grouped
def score(
    predictions: Annotated[
        Path, typer.Argument(help="Results of sprm-run or label files: one, or a folder.")
    ],
    truth: Annotated[Path, typer.Argument(help="Label files: one, or a folder.")],
    options: LabelOptions,
    prediction_fps: Annotated[
        float | None, typer.Option(min=1e-3, help="As --label-fps, for the predictions.")
    ] = None,
    prediction_columns: Annotated[
        str | None,
        typer.Option(metavar="ROLE=NAME,...", help="As --columns, for the predictions."),
    ] = None,
    prediction_time_unit: Annotated[
        TimeUnit | None, typer.Option(help="As --time-unit, for the predictions.")
    ] = None,
    videos: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Time each case's frames by its video.")
    ] = None,
    split: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Score exactly the cases listed here.")
    ] = None,
    background: Annotated[
        str | None, typer.Option(metavar="LABEL", help="A phase that edit and F1 leave out.")
    ] = None,
    relaxed: Annotated[
        bool, typer.Option("--relaxed", help="Add scores that forgive 10 s at each transition.")
    ] = False,
    json_file: Annotated[
        Path | None, typer.Option("--json", metavar="FILE", help="Write every score.")
    ] = None,
    ribbons: Annotated[
        Path | None, typer.Option(metavar="SVG", help="Draw truth against prediction.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace those files.")] = False,
) -> None:
    """Score predicted phases against the truth, a second at a time."""
    from sprmamba_runtime.cli.scores import origins, report
    from sprmamba_runtime.labels.cases import label_inputs
    from sprmamba_runtime.scoring.aligning import needs_a_rate
    from sprmamba_runtime.scoring.pairing import read_pairs
    from sprmamba_runtime.scoring.summary import summarise

    if ribbons and (ribbons.suffix.lower() != ".svg" or ribbons == json_file):
        raise SprmError(f"--ribbons writes SVG, so {ribbons} must be a file of its own, in .svg")
    if json_file or ribbons:
        read = [*label_inputs(predictions), *label_inputs(truth), split, options.labels]
        if videos:
            read += [path for path in videos.glob("*") if is_video(path)]
        check_not_an_input([json_file, ribbons], read)
    for path in filter(None, (json_file, ribbons)):
        check_writable(path, overwrite)
    own = PredictionSettings(
        label_fps=prediction_fps, columns=prediction_columns, time_unit=prediction_time_unit
    )
    cases, phases, read_as = read_pairs(predictions, truth, options, own, split, videos)
    if relaxed and not cases[0].is_timed:
        raise needs_a_rate("--relaxed")
    left_out = None if background is None else phases.index(background)
    record = summarise(cases, phases.names, left_out, relaxed) | {"read_as": read_as}
    typer.echo(report(record))
    if json_file:
        with new_file(json_file, overwrite) as scratch:
            scratch.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
    if ribbons:
        from sprmamba_runtime.report.pages import ribbons_file

        with new_file(ribbons, overwrite) as scratch:
            scratch.write_text(ribbons_file(cases, phases.names, origins(record)), encoding="utf-8")


def main() -> None:
    run_app(app)
