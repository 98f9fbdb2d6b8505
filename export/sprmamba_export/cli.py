"""`sprm-export`."""

from dataclasses import replace
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from sprmamba.options import (
    DEFAULT_BACKBONE,
    OverwriteOption,
    Preset,
    RecipeOptions,
    SeedOption,
    print_next,
    require_export_extra,
)
from sprmamba_runtime._util.defaults import DEFAULT_CONTEXT
from sprmamba_runtime._util.files import check_not_an_input, check_writable
from sprmamba_runtime.cli.console import new_app, run_app
from sprmamba_runtime.cli.options import LabelOptions, grouped
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.labels.settings import LabelSettings

app = new_app()

BackboneOption = Annotated[
    str,
    typer.Option(
        metavar="NAME_OR_FILE", help="A timm model on the Hugging Face hub, or ResNet-50 weights."
    ),
]
BundleArgument = Annotated[
    Path | None,
    typer.Argument(metavar="[DIR]", help="The bundle. Default: $SPRM_MODEL, else ./sprm-model."),
]
BackendOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="Check only tensorrt, cuda, cpu or onnx. Default: all that work."
    ),
]


class Precision(str, Enum):
    fp32 = "fp32"
    fp16 = "fp16"
    int8 = "int8"
    auto = "auto"


class PixelFormat(str, Enum):
    rgb = "rgb"
    bgr = "bgr"
    rgba = "rgba"
    bgra = "bgra"
    nv12 = "nv12"


class Matrix(str, Enum):
    bt601 = "bt601"
    bt709 = "bt709"
    bt2020 = "bt2020"


class ColorRange(str, Enum):
    limited = "limited"
    full = "full"


@app.callback()
def _group() -> None:
    """Turn a SPRMamba checkpoint into a bundle for sprm-run. Start with `sprm-export demo DIR`."""


@app.command()
def demo(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write the results.")],
    backbone: BackboneOption = DEFAULT_BACKBONE,
    seed: SeedOption = 0,
    overwrite: OverwriteOption = False,
) -> None:
    """Train, build and run a toy model on drawn procedures."""
    check_not_an_input([folder / "checkpoint.safetensors"], [Path(backbone)])
    require_export_extra()
    from sprmamba_export.demo import run_demo

    typer.echo(run_demo(folder, backbone, seed, overwrite))
    print_next("sprm-run", folder / "case.mp4", "-m", folder / "model")


@app.command()
def init(
    output: Annotated[Path, typer.Option("-o", "--output", help="The checkpoint to write.")],
    seed: SeedOption = 0,
    backbone: BackboneOption = DEFAULT_BACKBONE,
    features_only: Annotated[
        bool, typer.Option("--features-only", help="Leave out the backbone.")
    ] = False,
    overwrite: OverwriteOption = False,
) -> None:
    """Write a full-size, untrained checkpoint for sizing hardware."""
    check_not_an_input([output], [Path(backbone)])
    check_writable(output, overwrite)
    require_export_extra()
    from sprmamba_export.untrained import untrained_checkpoint

    checkpoint = untrained_checkpoint(None if features_only else backbone, seed)
    checkpoint.save(output, overwrite)
    typer.echo(f"Wrote {output}.\n{checkpoint.card.caveat}")
    print_next("sprm-export", "build", output)


@app.command()
@grouped
def build(
    checkpoint_path: Annotated[Path, typer.Argument(metavar="CHECKPOINT")],
    more_videos: Annotated[list[Path] | None, typer.Argument(hidden=True, metavar=" ")] = None,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", help="The bundle. Default: $SPRM_MODEL, else ./sprm-model."),
    ] = None,
    precision: Annotated[
        Precision,
        typer.Option(help="Of the backbone. fp16 is for GPUs; auto builds every one that passes."),
    ] = Precision.fp32,
    calibrate: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="VIDEOS_OR_FOLDER",
            help="For int8 and auto: videos like those that it will be run on.",
        ),
    ] = None,
    backbone: Annotated[
        Path | None, typer.Option(help="For a released checkpoint: its ResNet-50 file.")
    ] = None,
    preprocess: Annotated[
        Preset | None, typer.Option(help="With --backbone: how its training frames were made.")
    ] = None,
    window: Annotated[
        int | None,
        typer.Option(
            metavar="W", help="For a released checkpoint. Default: from its run folder's name."
        ),
    ] = None,
    stride: Annotated[int | None, typer.Option(metavar="G", help="Likewise.")] = None,
    truth: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Labels of the --calibrate videos, to report accuracy."),
    ] = None,
    backend: BackendOption = None,
    overwrite: OverwriteOption = False,
    *,
    reading: LabelOptions,
    recipe: RecipeOptions,
) -> None:
    """Export a checkpoint as a bundle, and compare it with PyTorch.

    CHECKPOINT is one of ours, or a .pth file from the authors' code. --pick to --std each change
    one part of its preprocessing recipe.
    """
    from sprmamba.checkpoint_file import is_safetensors, read_record
    from sprmamba_export.destination import check_destination
    from sprmamba_export.parity import backend_names, format_report
    from sprmamba_runtime.bundle import Bundle, locate

    if more_videos and not calibrate:  # they follow it, as a shell expands *.mp4
        raise SprmError(f"build takes one checkpoint, and {more_videos[0]} is a second argument")
    if truth and not calibrate:
        raise SprmError("--truth labels the videos of --calibrate; add those")
    if not truth and replace(reading, labels=None) != LabelSettings():
        raise SprmError("the options for reading labels apply only with --truth")
    folder = locate(output)
    videos = (calibrate or []) + (more_videos or [])
    changes = recipe.changes()
    check_destination(folder, overwrite)
    backend_names(backend)  # refuses one that cannot run
    require_export_extra()
    # The imports take seconds, so each waits until the checkpoint has passed what needs less.
    if is_safetensors(checkpoint_path):
        read_record(checkpoint_path)
    from sprmamba_export.sources import load_checkpoint

    preset = preprocess and preprocess.value
    labels = reading.labels
    checkpoint = load_checkpoint(checkpoint_path, backbone, preset, labels, window, stride, changes)
    from sprmamba_export.build import build_bundle
    from sprmamba_export.footage import Truth
    from sprmamba_export.precisions import TITLES

    card = checkpoint.card
    report = build_bundle(
        checkpoint,
        folder,
        overwrite,
        precision=precision.value,
        calibrate=videos,
        truth=Truth(truth, reading, card.labels) if truth else None,
        backend=backend,
    )
    typer.echo(format_report(report))
    if videos:
        record = Bundle.open(folder).provenance
        typer.echo("Compared with FP32, on frames that were not calibrated on:")
        typer.echo("\n".join(f"  {record[key]}" for key in TITLES if key in record))
    takes = f"frames: {card.recipe}" if checkpoint.backbone else "features only"
    typer.echo(f"Wrote {folder} ({precision.value}; {takes}).")
    if not checkpoint.temporal.settings.causal:
        typer.echo(
            "This model looks at later frames. For earlier ones only, run it with --mode live."
        )
    if card.caveat:
        typer.echo(card.caveat)
    example = "video.mp4" if checkpoint.backbone else "features.npy"
    model_option: list[str | Path] = [] if folder == locate(None) else ["-m", folder]
    print_next("sprm-run", example, *model_option)


@app.command()
def verify(
    folder: BundleArgument = None,
    backend: BackendOption = None,
    video: Annotated[Path | None, typer.Option(help="Also compare on this video.")] = None,
    checkpoint: Annotated[
        Path | None, typer.Option(help="With --video: its backbone is compared as well.")
    ] = None,
    context: Annotated[
        int,
        typer.Option(
            metavar="N", help="With --video: the window with which live is compared with offline."
        ),
    ] = 1024,
) -> None:
    """Check a bundle's files, and its answers on this machine against PyTorch's."""
    from sprmamba_export.parity import check_backends, format_report
    from sprmamba_runtime.backends.self_test import SelfTest
    from sprmamba_runtime.bundle import SELF_TEST, Bundle

    if checkpoint and not video:
        raise SprmError("--checkpoint is used only with --video")
    bundle = Bundle.open(folder)
    self_test = SelfTest.load(bundle.folder / SELF_TEST)
    if not video:
        typer.echo(format_report(check_backends(bundle, backend, self_test.run)))
        return
    require_export_extra()
    from sprmamba_export.video_parity import VideoSuite

    suite = VideoSuite(bundle, video, checkpoint, context)
    typer.echo(format_report(check_backends(bundle, backend, self_test.run, suite)))
    typer.echo(suite.live_agreement)


@app.command()
def engines(
    folder: BundleArgument = None,
    backend: Annotated[
        str, typer.Option(metavar="NAME", help="Or tensorrt-scan, or cuda.")
    ] = "tensorrt",
    frame_size: Annotated[
        str, typer.Option(metavar="WIDTHxHEIGHT", help="Of the live frames that it will take.")
    ] = "1920x1080",
    pixel_format: Annotated[
        PixelFormat, typer.Option(case_sensitive=False, help="Of those frames.")
    ] = PixelFormat.rgb,
) -> None:
    """Build and self-test this machine's engines now, so that the first run starts quickly."""
    import numpy as np

    from sprmamba_export.frame_format import parse_size
    from sprmamba_runtime import Recognizer
    from sprmamba_runtime.video.capture import CapturedFrame, Layout

    width, height = parse_size(frame_size, pixel_format.value)
    recognizer = Recognizer.open(folder, backend)
    if recognizer.bundle.has_recipe_graph:
        black = np.zeros(Layout(pixel_format.value, height, width).shape, np.uint8)
        recognizer.prepare(CapturedFrame(black, pixel_format.value))
    typer.echo(f"The {recognizer.backend} back end is ready for {recognizer.bundle.folder}.")


@app.command()
def standalone(
    output: Annotated[Path, typer.Option("-o", "--output", help="The folder to write.")],
    folder: BundleArgument = None,
    frame_size: Annotated[
        str | None, typer.Option(metavar="WIDTHxHEIGHT", help="Of the frames that it will take.")
    ] = None,
    pixel_format: Annotated[
        PixelFormat, typer.Option(case_sensitive=False, help="Of those frames.")
    ] = PixelFormat.rgb,
    matrix: Annotated[
        Matrix | None, typer.Option(case_sensitive=False, help="For nv12. Default: bt601.")
    ] = None,
    color_range: Annotated[
        ColorRange | None, typer.Option(case_sensitive=False, help="For nv12. Default: limited.")
    ] = None,
    context: Annotated[
        int, typer.Option(metavar="N", help="The window of a model that looks at later frames.")
    ] = DEFAULT_CONTEXT,
    for_cpu: Annotated[
        bool, typer.Option("--for-cpu", help="Of an INT8 bundle, take the CPU's backbone.")
    ] = False,
    overwrite: OverwriteOption = False,
) -> None:
    """Write one ONNX graph from a raw frame to its phase, for programs that are not Python."""
    from sprmamba_export.destination import STANDALONE, check_destination
    from sprmamba_export.frame_format import FrameFormat
    from sprmamba_export.parity import format_report
    from sprmamba_runtime.bundle import Bundle

    bundle = Bundle.open(folder)
    bundle.check_context(context)
    frames = FrameFormat.for_bundle(
        bundle,
        frame_size,
        pixel_format.value,
        matrix and matrix.value,
        color_range and color_range.value,
    )
    check_destination(output, overwrite, STANDALONE)
    require_export_extra()
    from sprmamba_export.standalone import fastest_variant, write_standalone

    bundle = fastest_variant(bundle, for_cpu)
    report = write_standalone(bundle, output, frames, context, for_cpu, overwrite)
    typer.echo(format_report(report))
    typer.echo(f"Wrote {output} ({bundle.precision}; {frames or 'features only'}).")
    if frames:
        typer.echo(
            "Your program gives it one frame a second, leaves out blank pictures, "
            "and zeroes the state for each case."
        )
    if not bundle.causal:
        typer.echo(f"It gives the results of sprm-run --mode live --context {context}.")
    if bundle.card.caveat:
        typer.echo(bundle.card.caveat)


def main() -> None:
    run_app(app)
