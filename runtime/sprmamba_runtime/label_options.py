"""The options that say what a label file cannot."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from sprmamba_runtime.errors import SprmError


@dataclass(frozen=True)
class LabelOptions:
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The phases, as lines of `id name`.")
    ] = None
    label_fps: Annotated[
        float | None, typer.Option(help="The rate of the truth's frame numbers or rows.")
    ] = None
    first_id: Annotated[
        int | None,
        typer.Option(help="The id that the truth gives to the first phase. Default: as listed."),
    ] = None
    gaps: Annotated[
        str | None,
        typer.Option(
            metavar="PHASE",
            help="The phase of time that no row covers, up to the end of the video; or `skip`.",
        ),
    ] = None

    def __post_init__(self) -> None:
        if self.label_fps is not None and not 0 < self.label_fps < math.inf:
            raise SprmError(f"a frame rate must be above 0, not {self.label_fps:g}")

    @property
    def gap_phase(self) -> str | None:
        return None if self.gaps == "skip" else self.gaps
