"""Command-line options in groups, so that no function takes dozens of them."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from enum import Enum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

ModelOption = Annotated[
    Path | None,
    typer.Option("-m", "--model", help="The bundle. Default: $SPRM_MODEL, else ./sprm-model."),
]


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of each dataclass parameter as options; pass the command instances."""
    own = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {p.name: p.annotation for p in own if is_dataclass(p.annotation)}
    flat = [
        field.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for p in own
        for field in (
            inspect.signature(p.annotation).parameters.values() if p.name in groups else [p]
        )
    ]

    @wraps(command)
    def call(**values: Any) -> None:
        made = {
            name: group(**{field.name: values.pop(field.name) for field in fields(group)})
            for name, group in groups.items()
        }
        command(**values, **made)

    call.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    call.__annotations__ = {p.name: p.annotation for p in flat}
    return call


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
