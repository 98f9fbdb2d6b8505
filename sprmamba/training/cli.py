"""`sprm-train`."""

import logging
import os
from pathlib import Path
from typing import Annotated

import typer

from sprmamba.options import OverwriteOption, RecipeOptions, print_next, require_export_extra
from sprmamba.training.options import BackboneOptions, DataOptions, FitOptions, ModelOptions
from sprmamba_runtime._util.files import check_not_an_input, check_writable
from sprmamba_runtime.cli.console import new_app, run_app
from sprmamba_runtime.cli.options import LabelOptions, grouped
from sprmamba_runtime.errors import SprmError

app = new_app()


@app.command(no_args_is_help=True)
@grouped
def train(
    dataset: Annotated[
        Path, typer.Argument(help="A folder with videos/, frames/ or features/, and labels.")
    ],
    output: Annotated[Path, typer.Option("-o", "--output", help="The checkpoint to write.")] = Path(
        "model.safetensors"
    ),
    check: Annotated[
        bool, typer.Option("--check", help="Only check the data set, and cache its frames.")
    ] = False,
    overwrite: OverwriteOption = False,
    *,
    fit: FitOptions,
    data: DataOptions,
    labels: LabelOptions,
    backbone: BackboneOptions,
    model: ModelOptions,
    recipe: RecipeOptions,
) -> None:
    """Train a model on labelled cases. The same command resumes a run that was stopped."""
    if output.suffix.lower() != ".safetensors":
        raise SprmError(f"-o {output} must end in .safetensors")
    if not check:
        lists = data.splits.glob("*") if data.splits else []
        read = [Path(backbone.backbone or ""), backbone.start, *lists]
        check_not_an_input([output, *output.with_suffix(".run").glob("*")], read)
        check_writable(output, overwrite)
    require_export_extra()
    from sprmamba.training.process_group import join_group
    from sprmamba.training.run import Job, Run

    if os.environ.get("RANK", "0") != "0":
        logging.disable(logging.WARNING)
    with join_group(fit.device.value) as group:
        run = Run(
            Job(dataset, output, overwrite, data, labels, backbone, recipe, model, fit), group
        )
        if check:
            return
        run.train()
        if group.leads:
            typer.echo(f"Wrote {output}. Its curves and scores are in {run.folder.path}.")
            print_next("sprm-export", "build", output)


def main() -> None:
    run_app(app)
