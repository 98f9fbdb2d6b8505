"""Command-line options in groups, so that no function takes dozens of them."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from enum import Enum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import typer

ModelOption = Annotated[
    Path | None,
    typer.Option("-m", "--model", help="The bundle. Default: $SPRM_MODEL, else ./sprm-model."),
]


class Format(str, Enum):
    csv = "csv"
    jsonl = "jsonl"


@dataclass(frozen=True)
class RunOptions:
    """Those of `sprm-run` that apply to files and to live feeds."""

    model: ModelOption = None
    output: Annotated[
        str | None,
        typer.Option(
            "-o",
            "--output",
            metavar="PATH",
            help="Write a row per second to a .csv or .jsonl file; a folder for several inputs.",
        ),
    ] = None
    file_format: Annotated[
        Format | None,
        typer.Option("--format", help="Of the files in an output folder. Default: csv."),
    ] = None
    backend: Annotated[
        str, typer.Option(metavar="NAME", help="auto, tensorrt, tensorrt-scan, cuda, cpu or onnx.")
    ] = "auto"
    context: Annotated[
        int | None,
        typer.Option(metavar="N", help="Frames in the window of --mode live. Default: 1024."),
    ] = None
    input_fps: Annotated[
        float | None, typer.Option(help="The frame rate of a stream that has no timestamps.")
    ] = None
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace result files.")] = False


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of each dataclass parameter as options; pass the command instances.

    The library's settings know no typer, so they come as `Annotated[Settings, {field: Option}]`.
    """
    groups: dict[str, Any] = {}
    flat = []
    for parameter in inspect.signature(command).parameters.values():
        group = parameter.annotation
        options: Any = None
        if get_origin(group) is Annotated:
            group, options = get_args(group)
        if not is_dataclass(group):
            flat.append(parameter.replace(kind=parameter.KEYWORD_ONLY))
            continue
        groups[parameter.name] = group
        for field in inspect.signature(groups[parameter.name]).parameters.values():
            shown = (
                Annotated[field.annotation, options[field.name]] if options else field.annotation
            )
            flat.append(field.replace(kind=field.KEYWORD_ONLY, annotation=shown))

    @wraps(command)
    def call(**values: Any) -> None:
        made = {
            name: group(**{field.name: values.pop(field.name) for field in fields(group)})
            for name, group in groups.items()
        }
        command(**values, **made)

    call.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return call
