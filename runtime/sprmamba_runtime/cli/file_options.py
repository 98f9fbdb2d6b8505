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
    keyframes: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            help="Faster: sample the nearest keyframe within this time, up to 0.5, where one is.",
        ),
    ] = None
    join: Annotated[
        bool,
        typer.Option(
            "--join", help="The files are the parts of one case; so are each folder's, by name."
        ),
    ] = False
    parts: Annotated[
        str | None,
        typer.Option(
            metavar="ENDING",
            help="Join the videos whose names differ only in this ending; # is the number: '_#'.",
        ),
    ] = None
    keep_features: Annotated[
        bool,
        typer.Option("--keep-features", help="Also write NAME.npy, for another temporal model."),
    ] = False
    report: Annotated[
        bool, typer.Option("--report", help="Also write NAME.html, and an archive's index.html.")
    ] = False
    thumbnails: Annotated[
        bool,
        typer.Option("--thumbnails", help="Write the report with a picture of each segment."),
    ] = False
    truth: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH", help="Write the report with these labels: a file, or a folder of them."
        ),
    ] = None
    subtitles: Annotated[bool, typer.Option("--subtitles", help="Also write NAME.vtt.")] = False
    chapters: Annotated[bool, typer.Option("--chapters", help="Also write NAME.chapters.vtt.")] = (
        False
    )
    overlay: Annotated[
        bool,
        typer.Option("--overlay", help="Also write NAME.overlay.mp4, the video with its phases."),
    ] = False
    font: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A TrueType font for --overlay.")
    ] = None
    jobs: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            max=256,
            help="An archive's cases at once, per model. Default: one per core, from 2 to 16.",
        ),
    ] = None
    cluster: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Run an archive on the Ray cluster with this head."),
    ] = None
    workers: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            max=4096,
            help="Loaded models on the cluster. Default: one per GPU, or else per node.",
        ),
    ] = None
