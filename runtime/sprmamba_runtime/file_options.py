"""The options of `sprm-run` that apply to files only."""

from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer


class Mode(str, Enum):
    live = "live"
    offline = "offline"


@dataclass(frozen=True)
class FileOptions:
    mode: Annotated[
        Mode,
        typer.Option(
            help="If the model is not causal: a sliding window, or one pass using later frames."
        ),
    ] = Mode.offline
    preview: Annotated[
        Path | None,
        typer.Option(metavar="PNG", help="Only write a picture of what the model sees."),
    ] = None
