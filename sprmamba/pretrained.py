"""Backbone weights, from the Hugging Face hub or from a file."""

import json
import logging
from pathlib import Path

from sprmamba.checkpoint import load_weights, new_backbone
from sprmamba.model.backbone import Backbone
from sprmamba.weight_files import read_state_dict
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.video.recipe import Recipe

_log = logging.getLogger(__name__)

_WEIGHT_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin")


def load_backbone(source: str) -> tuple[Backbone, Recipe]:
    """The network and the recipe that goes with it.

    `source` is a timm model on the hub, such as timm/resnet50.a1_in1k, or a file that holds the
    state dict of a ResNet-50 with ImageNet's normalisation.
    """
    if Path(source).is_file() or source.lower().endswith(_WEIGHT_SUFFIXES):
        architecture, recipe, weights = "resnet50", Recipe(), Path(source)
    else:
        name = source if "/" in source else f"timm/{source}"
        try:
            config = json.loads(_hub_file(name, "config.json").read_bytes())
            architecture, stated = config["architecture"], config["pretrained_cfg"]
            recipe = Recipe(mean=tuple(stated["mean"]), std=tuple(stated["std"]))
        except (KeyError, ValueError) as error:
            raise SprmError(f"{name} is not a timm model") from error
        weights = _hub_file(name, "model.safetensors")
    backbone = new_backbone(architecture, recipe)
    stored = read_state_dict(weights)
    if any(name.startswith("share.") for name in stored):
        raise SprmError(f"{source} is from the authors' code, so it needs --preprocess")
    classifier = f"{backbone.net.pretrained_cfg['classifier']}."  # type: ignore[index]
    tensors = {k: t for k, t in stored.items() if not k.startswith(classifier)}
    load_weights(backbone.net, tensors, f"{source}, read as {architecture},")
    return backbone.eval(), recipe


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
            "check the name and the network, or pass a ResNet-50 weights file as --backbone"
        ) from error
