"""The options of `sprm-train`, in groups."""

from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from sprmamba.options import DEFAULT_BACKBONE, Preset, SeedOption
from sprmamba.training.plan import Plan
from sprmamba_runtime.errors import SprmError


class Inputs(str, Enum):
    videos = "videos"
    frames = "frames"
    features = "features"


class Branches(str, Enum):
    both = "both"
    attention = "attention"
    mamba = "mamba"


class Sampling(str, Enum):
    both = "both"
    window = "window"
    long = "long"
    none = "none"


class Convolution(str, Enum):
    dilated = "dilated"
    plain = "plain"
    none = "none"


class Device(str, Enum):
    auto = "auto"
    cpu = "cpu"
    cuda = "cuda"


@dataclass(frozen=True)
class DataOptions:
    use: Annotated[Inputs | None, typer.Option(help="If DATASET has more than one.")] = None
    truth: Annotated[
        Path | None, typer.Option(help="The label file or folder. Default: found in DATASET.")
    ] = None
    splits: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Of train, val and test lists. Default: DATASET/splits."),
    ] = None
    fold: Annotated[
        int | None, typer.Option(metavar="N", help="Of several, as in train.splitN.bundle.")
    ] = None
    group: Annotated[
        str | None,
        typer.Option(
            metavar="REGEX",
            help="Finds the surgeon or patient in a case's name, to keep each in one split.",
        ),
    ] = None
    folds: Annotated[
        int | None,
        typer.Option(min=2, metavar="K", help="Cross-validate first, and pool the folds' scores."),
    ] = None
    input_fps: Annotated[
        float | None,
        typer.Option(min=0.01, help="Of frame folders (default 1), or videos without timestamps."),
    ] = None
    cache: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For frames and features. Default: sprm-cache beside -o."),
    ] = None
    video_stream: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, help="In videos with several streams: which, from 0."),
    ] = None
    keep_blank: Annotated[
        bool, typer.Option("--keep-blank", help="Train on blank pictures and test patterns too.")
    ] = False


def _planned(name: str, meaning: str = "", **limits: Any) -> Any:
    """An option that is None unless it is given, since its default is that of the `Plan`."""
    default = getattr(Plan, name)
    shown = ("yes" if default else "no") if isinstance(default, bool) else f"{default:g}"
    return typer.Option(help=f"{meaning} Default: {shown}.".strip(), **limits)


@dataclass(frozen=True)
class BackboneOptions:
    start: Annotated[
        Path | None,
        typer.Option("--from", metavar="CHECKPOINT", help="Fine-tune this whole model."),
    ] = None
    backbone: Annotated[
        str | None,
        typer.Option(
            metavar="NAME_OR_FILE",
            help="A timm model on the Hugging Face hub, a weights file, or a checkpoint of "
            f"ours. Default: {DEFAULT_BACKBONE}.",
        ),
    ] = None
    architecture: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Of a weights file, as timm calls it. Default: resnet50."
        ),
    ] = None
    size: Annotated[
        str | None,
        typer.Option(metavar="PIXELS|own", help="Of the backbone's input. Default: 224."),
    ] = None
    grid: Annotated[
        int | None,
        typer.Option(min=0, max=8, metavar="N", help="Also keep the features of N x N cells."),
    ] = None
    preprocess: Annotated[
        Preset | None,
        typer.Option(help="For the authors' ResNet-50 file: how its frames were made."),
    ] = None
    freeze: Annotated[
        bool | None, typer.Option(help="Leave the backbone as it is. Default: only on a CPU.")
    ] = None
    flip: Annotated[bool | None, _planned("flip", "Fine-tune on mirrored frames too.")] = None
    views: Annotated[
        int | None, _planned("views", "Varied copies of each training frame.", min=0, max=16)
    ] = None
    backbone_epochs: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Of fine-tuning. Default: --epochs.")
    ] = None
    backbone_learning_rate: Annotated[float, typer.Option(min=0, max=1, metavar="RATE")] = 5e-4
    backbone_batch: Annotated[int, typer.Option(min=2, metavar="N", help="Frames a step.")] = 160

    def input_size(self) -> int | Literal["own"] | None:
        if self.size is None:
            return None
        if self.size.casefold() == "own":
            return "own"
        if not (self.size.isdecimal() and 32 <= int(self.size) <= 1024):
            raise SprmError(f"--size is {self.size!r}; it must be `own`, or from 32 to 1024")
        return int(self.size)


@dataclass(frozen=True)
class ModelOptions:
    """Fields of `Settings`. Those that are None were not given."""

    causal: Annotated[
        bool | None, typer.Option(help="Whether the model sees only earlier frames. Default: yes.")
    ] = None
    window: Annotated[int | None, _planned("window", metavar="W")] = None
    stride: Annotated[int | None, _planned("stride", metavar="G")] = None
    stages: Annotated[int | None, _planned("stages", metavar="N")] = None
    blocks: Annotated[int | None, _planned("blocks", "A stage.", metavar="N")] = None
    first_width: Annotated[int | None, _planned("first_width", metavar="N")] = None
    width: Annotated[int | None, _planned("width", metavar="N")] = None
    dropout: Annotated[float | None, _planned("dropout", "After attention.")] = None
    block_dropout: Annotated[float | None, _planned("block_dropout", "Of a block's output.")] = None
    branches: Annotated[Branches | None, typer.Option(help="Default: both.")] = None
    sampling: Annotated[Sampling | None, typer.Option(help="Default: both.")] = None
    convolution: Annotated[Convolution | None, typer.Option(help="Default: dilated.")] = None


@dataclass(frozen=True)
class FitOptions:
    paper: Annotated[
        bool, typer.Option("--paper", help="The paper's sizes and training, in place of ours.")
    ] = False
    epochs: Annotated[int | None, _planned("epochs", min=1, max=100_000, metavar="N")] = None
    seed: SeedOption = 0
    learning_rate: Annotated[
        float | None, _planned("learning_rate", min=0, max=1, metavar="RATE")
    ] = None
    weight_decay: Annotated[float | None, _planned("weight_decay", min=0, max=10)] = None
    batch: Annotated[int | None, _planned("batch", "Cases a step.", min=1, metavar="N")] = None
    average: Annotated[bool | None, _planned("average", "Average the latest weights.")] = None
    calibrate: Annotated[bool | None, _planned("calibrate", "Fit a temperature.")] = None
    smoothing: Annotated[
        float | None, _planned("smoothing", "The weight of the smoothing loss.", min=0, max=100)
    ] = None
    agreement: Annotated[
        float | None, _planned("agreement", "The weight of the views' agreement.", min=0, max=100)
    ] = None
    pace: Annotated[
        float | None,
        _planned("pace", "Replay phases up to this much faster or slower.", min=1, max=8),
    ] = None
    slow: Annotated[
        float | None,
        _planned("slow", "Now and then, slow a stretch up to this much.", min=1, max=100),
    ] = None
    splice: Annotated[
        float | None,
        _planned("splice", "The share of phases taken from other cases.", min=0, max=1),
    ] = None
    noise: Annotated[
        float | None, _planned("noise", "Added to each frame, in deviations.", min=0, max=10)
    ] = None
    offset: Annotated[
        float | None, _planned("offset", "Added to a whole case, in deviations.", min=0, max=10)
    ] = None
    device: Device = Device.auto
