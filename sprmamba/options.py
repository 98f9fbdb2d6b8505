"""What `sprm-train` and `sprm-export` share on the command line. It imports nothing heavy."""

import shlex
from dataclasses import asdict, dataclass
from enum import Enum
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import typer

from sprmamba_runtime.errors import SprmError

DEFAULT_BACKBONE = "timm/resnet50.tv_in1k"

SeedOption = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Seed for all that is random.")]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace earlier output.")]


class Preset(str, Enum):
    esd = "released-esd"
    cholec80 = "released-cholec80"


@dataclass(frozen=True)
class RecipeOptions:
    """Each changes one part of the preprocessing recipe."""

    pick: Annotated[
        str | None, typer.Option(metavar="on-screen|sharpest", help="Which frame of each second.")
    ] = None
    cut_left: Annotated[
        str | None, typer.Option(metavar="PIXELS", help="Columns to cut off first.")
    ] = None
    crop: Annotated[
        str | None,
        typer.Option(
            metavar="auto|released|none|LEFT,TOP,WIDTH,HEIGHT", help="How to trim the border."
        ),
    ] = None
    resample: Annotated[
        str | None, typer.Option(metavar="area|released", help="How to resize.")
    ] = None
    mean: Annotated[
        str | None, typer.Option(metavar="R,G,B", help="Of the backbone's input, from 0 to 1.")
    ] = None
    std: Annotated[str | None, typer.Option(metavar="R,G,B", help="Likewise.")] = None

    def changes(self) -> dict[str, Any]:
        from sprmamba_runtime.video.recipe import parse_changes

        return parse_changes(**asdict(self))


def require_export_extra() -> None:
    for module in ("torch", "timm", "onnx", "onnxscript"):
        if find_spec(module) is None:
            raise SprmError(f"this needs {module}; install the package with its `export` extra")


def print_next(*words: str | Path) -> None:
    safe = (f"./{w}" if isinstance(w, Path) and str(w).startswith("-") else str(w) for w in words)
    typer.echo(f"Next: {shlex.join(safe)}")
