"""The options of `sprm-train`, in groups."""

from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from sprmamba.options import DEFAULT_BACKBONE, Preset, SeedOption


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
    input_fps: Annotated[
        float | None,
        typer.Option(min=0.01, help="Of frame folders (default 1), or videos without timestamps."),
    ] = None
    cache: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For frames and features. Default: sprm-cache beside -o."),
    ] = None
    keep_blank: Annotated[
        bool, typer.Option("--keep-blank", help="Train on blank pictures and test patterns too.")
    ] = False


@dataclass(frozen=True)
class BackboneOptions:
    backbone: Annotated[
        str | None,
        typer.Option(
            metavar="NAME_OR_FILE",
            help="A timm model on the Hugging Face hub, ResNet-50 weights, or a checkpoint of "
            f"ours. Default: {DEFAULT_BACKBONE}.",
        ),
    ] = None
    preprocess: Annotated[
        Preset | None,
        typer.Option(help="For the authors' ResNet-50 file: how its frames were made."),
    ] = None
    freeze: Annotated[bool, typer.Option("--freeze", help="Do not fine-tune the backbone.")] = False
    backbone_epochs: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Of fine-tuning. Default: --epochs.")
    ] = None
    backbone_learning_rate: Annotated[float, typer.Option(min=0, max=1, metavar="RATE")] = 5e-4
    backbone_batch: Annotated[int, typer.Option(min=2, metavar="N", help="Frames a step.")] = 160


@dataclass(frozen=True)
class ModelOptions:
    """Those that are None keep the default of `Settings`."""

    causal: Annotated[bool, typer.Option(help="Whether the model sees only earlier frames.")] = True
    window: Annotated[int | None, typer.Option(metavar="W", help="Default: 64.")] = None
    stride: Annotated[int | None, typer.Option(metavar="G", help="Default: 64.")] = None
    stages: Annotated[int | None, typer.Option(metavar="N", help="Default: 4.")] = None
    blocks: Annotated[int | None, typer.Option(metavar="N", help="A stage. Default: 9.")] = None
    first_width: Annotated[int | None, typer.Option(metavar="N", help="Default: 64.")] = None
    width: Annotated[int | None, typer.Option(metavar="N", help="Default: 32.")] = None
    dropout: Annotated[float | None, typer.Option(help="Default: 0.1.")] = None
    branches: Branches = Branches.both
    sampling: Sampling = Sampling.both
    convolution: Convolution = Convolution.dilated


@dataclass(frozen=True)
class FitOptions:
    epochs: Annotated[int, typer.Option(min=1, max=100_000, metavar="N")] = 200
    seed: SeedOption = 0
    learning_rate: Annotated[float, typer.Option(min=0, max=1, metavar="RATE")] = 5e-4
    weight_decay: Annotated[float, typer.Option(min=0, max=10)] = 1e-5
    batch: Annotated[int, typer.Option(min=1, metavar="N", help="Cases a step.")] = 1
    pace: Annotated[
        float, typer.Option(min=1, max=8, help="Replay phases up to this much faster or slower.")
    ] = 1.5
    splice: Annotated[
        float, typer.Option(min=0, max=1, help="The share of phases taken from other cases.")
    ] = 0.5
    noise: Annotated[
        float, typer.Option(min=0, max=10, help="Added to the features, in deviations.")
    ] = 0.5
    device: Device = Device.auto
