"""Backbone weights, from the Hugging Face hub or from a file."""

import inspect
import json
import logging
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

import timm
import torch
from torch import Tensor

from sprmamba.checkpoint import load_weights, new_backbone
from sprmamba.model.backbone import Backbone
from sprmamba.options import DEFAULT_BACKBONE
from sprmamba.weight_files import read_state_dict
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.video.recipe import Recipe

_log = logging.getLogger(__name__)

_WEIGHT_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt")
_CONVNEXT_NAMES = {  # torchvision's, and timm's
    "block.0.": "conv_dw.",
    "block.2.": "norm.",
    "block.3.": "mlp.fc1.",
    "block.5.": "mlp.fc2.",
    "layer_scale": "gamma",
    "classifier.0.": "head.norm.",
    "classifier.2.": "head.fc.",
}


def load_backbone(
    source: str, architecture: str | None = None, size: int | Literal["own"] = 224, grid: int = 0
) -> tuple[Backbone, Recipe]:
    """The network and the recipe that goes with it.

    `source` is a timm model on the hub, such as timm/resnet50.a1_in1k, or a file of weights for
    timm's `architecture` (by default a ResNet-50) with ImageNet's normalisation.
    """
    if Path(source).is_file() or source.lower().endswith(_WEIGHT_SUFFIXES):
        architecture = architecture or "resnet50"
        weights = Path(source)
        recipe = _with_size(Recipe(), _own_size(architecture) if size == "own" else size)
    else:
        if architecture:
            raise SprmError(f"--architecture is for a weights file, and there is no file {source}")
        name = source if "/" in source else f"timm/{source}"
        try:
            config = json.loads(_hub_file(name, "config.json").read_bytes())
            architecture = str(config["architecture"])
            stated = config["pretrained_cfg"]
            recipe = Recipe(mean=tuple(stated["mean"]), std=tuple(stated["std"]))
            recipe = _with_size(recipe, stated["input_size"][-1] if size == "own" else size)
        except (KeyError, ValueError) as error:
            raise SprmError(
                f"{name} is not a timm model; name one, such as {DEFAULT_BACKBONE} or "
                "timm/vit_small_patch14_dinov2.lvd142m"
            ) from error
        weights = _hub_file(name, "model.safetensors")
    backbone = _working_backbone(architecture, recipe, grid)
    stored = read_state_dict(weights)
    if any(name.startswith("share.") for name in stored):
        raise SprmError(f"{source} is from the authors' code, so it needs --preprocess")
    load_weights(backbone.net, _as_in_timm(stored, backbone), f"{source}, read as {architecture},")
    return backbone, recipe


def _own_size(architecture: str) -> int:
    stated = timm.get_pretrained_cfg(architecture)
    return stated.input_size[-1] if stated else Recipe.size


def _with_size(recipe: Recipe, size: int) -> Recipe:
    """The centre keeps its share of the picture."""
    return replace(recipe, size=size, resize=round(size * recipe.resize / recipe.size))


@torch.no_grad()
def _working_backbone(architecture: str, recipe: Recipe, grid: int) -> Backbone:
    """Each of timm's families has its own way to fail at a size that does not suit it."""
    try:
        backbone = new_backbone(architecture, recipe, grid).eval()
        features = backbone(torch.zeros(1, recipe.size, recipe.size, 3, dtype=torch.uint8))
        if features.shape != (1, backbone.feature_size):
            raise ValueError(f"its features have the shape {tuple(features.shape)}")
    except (AssertionError, AttributeError, RuntimeError, TypeError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise SprmError(
            f"{architecture} does not run at {recipe.size} pixels with --grid {grid} ({cause}); "
            "try --size own and --grid 0"
        ) from error
    return backbone


def _as_in_timm(stored: dict[str, Tensor], backbone: Backbone) -> dict[str, Tensor]:
    """The weights under timm's names, for the backbone's size, and without any classifier."""
    if any(name.startswith("backbone.") for name in stored):  # as DINO's training saves them
        stored = {
            name.removeprefix("backbone."): tensor
            for name, tensor in stored.items()
            if name.startswith("backbone.")
        }
    if "features.1.0.layer_scale" in stored:
        stored = dict(map(_from_torchvision_convnext, stored.items()))
    # A family's own function knows its authors' names, and resamples position embeddings.
    convert = getattr(inspect.getmodule(backbone.net), "checkpoint_filter_fn", None)
    if convert:
        # Weights of another family fail here in any way. `load_weights` then names the misfits.
        with suppress(AssertionError, AttributeError, LookupError, RuntimeError, ValueError):
            stored = convert(dict(stored), backbone.net)
    classifiers = backbone.net.pretrained_cfg.get("classifier") or ()
    if isinstance(classifiers, str):
        classifiers = (classifiers,)
    own = backbone.net.state_dict()
    heads = tuple(f"{name}." for name in (*classifiers, "head"))
    return {name: t for name, t in stored.items() if name in own or not name.startswith(heads)}


def _from_torchvision_convnext(item: tuple[str, Tensor]) -> tuple[str, Tensor]:
    """Its `features` alternate between a step down, of which the first is the stem, and a stage."""
    name, tensor = item
    if match := re.fullmatch(r"features\.(\d)\.(.*)", name):
        stage, is_stage = divmod(int(match[1]), 2)
        if is_stage:
            name = f"stages.{stage}.blocks.{match[2]}"
        else:
            name = f"stages.{stage}.downsample.{match[2]}" if stage else f"stem.{match[2]}"
    for theirs, ours in _CONVNEXT_NAMES.items():
        name = name.replace(theirs, ours)
    return name, tensor.flatten() if name.endswith("gamma") else tensor


def _hub_file(name: str, filename: str) -> Path:
    """The network is used only if the file is not in the cache."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        if isinstance(cached := try_to_load_from_cache(name, filename), str):
            return Path(cached)
        _log.info("Downloading %s of %s.", filename, name)
        return Path(hf_hub_download(name, filename))
    except Exception as error:  # the client passes on the errors of whichever HTTP library it uses
        cause = str(error).strip().partition("\n")[0]
        raise SprmError(
            f"cannot get {name} from huggingface.co ({cause}); "
            "check the name and the network, or pass a weights file as --backbone"
        ) from error
