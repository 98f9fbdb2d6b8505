"""Checkpoints written by the authors' code (github.com/Zxnyyyyy/SPRMamba)."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from sprmamba.checkpoint import Checkpoint, check_weights, load_weights, new_backbone
from sprmamba.model import Settings, TemporalModel
from sprmamba.model.backbone import Backbone
from sprmamba.weight_files import read_state_dict
from sprmamba_runtime.bundle.card import ModelCard
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.video.recipe import Recipe

_log = logging.getLogger(__name__)

# From our parameter names to theirs, in order.
_RENAMES = [
    (r"^stages\.1\.guide_proj", "dim_reduction"),
    (r"^(stages\.\d+)\.in_proj", r"\1.input_proj"),
    (r"^(stages\.\d+)\.head", r"\1.out_proj"),
    (r"\.blocks\.(\d+)\.conv", r".stages.\1.dilated_conv.dilated_conv"),
    (r"\.blocks\.(\d+)\.out_proj", r".stages.\1.out_linear"),
    (r"\.blocks\.(\d+)\.window", r".stages.\1.windowed_mamba"),
    (r"\.blocks\.(\d+)\.long", r".stages.\1.ltc_mamba"),
    (r"\.query\.", ".attn.W_Q."),
    (r"\.key\.", ".attn.W_K."),
    (r"\.value\.", ".attn.W_V."),
    (r"\.attention_proj\.", ".attn.proj.1."),
    (r"\.fc(\d)\.", r".mlp.fc\1."),
]
_MIXER = "stage1.stages.0.windowed_mamba"


def import_released(
    path: Path,
    *,
    backbone_path: Path | None = None,
    recipe: Recipe | None = None,
    labels: Sequence[str] | None = None,
    window: int | None = None,
    stride: int | None = None,
) -> Checkpoint:
    """Sizes come from the weights' shapes; W and G, if not given, from the run folder's name."""
    if backbone_path and recipe is None:
        raise SprmError(
            "a released checkpoint does not record how its frames were prepared; "
            "pass --preprocess released-esd or released-cholec80, as it was trained"
        )
    temporal = _import_temporal(path, window, stride)
    recipe = recipe or Recipe()
    backbone = import_backbone(backbone_path, recipe) if backbone_path else None
    names = tuple(labels or map(str, range(temporal.settings.phases)))
    card = ModelCard(names, recipe, "trained", backbone_path.name if backbone_path else None)
    return Checkpoint(card, temporal, backbone)


def import_backbone(path: Path, recipe: Recipe) -> Backbone:
    backbone = new_backbone("resnet50", recipe)
    stored = read_state_dict(path, landmark="layer1.0.conv1.weight")  # theirs is under `share`
    tensors = {name: tensor for name, tensor in stored.items() if not name.startswith("fc.")}
    load_weights(backbone.net, tensors, path)
    return backbone.eval()


def their_name(name: str) -> str:
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return re.sub(
        r"^stages\.(\d+)", lambda m: f"stages.{int(m[1]) - 1}" if int(m[1]) else "stage1", name
    )


def _import_temporal(path: Path, window: int | None, stride: int | None) -> TemporalModel:
    stored = read_state_dict(path, landmark="stage1.input_proj.weight")
    # Their linear layers are convolutions of width one.
    tensors = {name: t.squeeze(2) if t.ndim == 3 else t for name, t in stored.items()}
    if any(".mamba.x_proj" in name for name in tensors):
        kind = "mamba_v2" if any("conv1d_b" in name for name in tensors) else "mamba_v1"
        raise SprmError(
            f"{path} was trained with mamba_type {kind}. mamba_v1 and mamba_v2 use a "
            "bidirectional fork of mamba-ssm; only mamba2 can be imported"
        )
    try:
        sizes = _sizes(tensors)
        window, stride = _sampling(path, "W", window), _sampling(path, "G", stride)
        sizes |= {"window": window, "stride": stride}
        model = TemporalModel(Settings(architecture="released", causal=False, **sizes))
    except KeyError as error:
        raise SprmError(f"{path} is not a released temporal model: it lacks {error}") from error
    except (ValueError, IndexError, ZeroDivisionError) as error:
        raise SprmError(f"{path} cannot be imported: {error}") from error
    if model.settings.stages == 1:  # their model has it even with no second stage to use it
        tensors = {k: t for k, t in tensors.items() if not k.startswith("dim_reduction.")}
    own = {their_name(name): parameter.data for name, parameter in model.named_parameters()}
    check_weights(own, tensors, path)
    for name, parameter in own.items():
        parameter.copy_(tensors[name])
    return model


def _sizes(tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    def count(pattern: str) -> int:
        return max((int(m[1]) + 1 for name in tensors if (m := re.match(pattern, name))), default=0)

    first_width, feature_size = tensors["stage1.input_proj.weight"].shape
    half, later_stages = first_width // 2, count(r"stages\.(\d+)\.")
    inner, conv = (
        len(tensors[f"{_MIXER}.mamba.norm.weight"]),
        tensors[f"{_MIXER}.mamba.conv1d.weight"],
    )
    return {
        "phases": len(tensors["stage1.out_proj.weight"]),
        "feature_size": feature_size,
        "first_width": first_width,
        "width": len(tensors["stages.0.input_proj.weight"]) if later_stages else first_width,
        "stages": 1 + later_stages,
        "blocks": count(r"stage1\.stages\.(\d+)\."),
        "heads": len(tensors[f"{_MIXER}.attn.W_Q.weight"]) // half,
        "expand": inner // half,
        "mlp_ratio": len(tensors[f"{_MIXER}.mlp.fc1.weight"]) // half,
        "state_size": (len(conv) - inner) // 2,
        "conv_width": conv.shape[-1],
    }


def _sampling(path: Path, letter: str, given: int | None) -> int:
    folders = [folder.name for folder in (*path.absolute().parents, *path.resolve().parents)]
    found = (re.search(rf"_Mamba_{letter}_(\d+)", name, re.IGNORECASE) for name in folders)
    named = next((int(match[1]) for match in found if match), None)
    if given is None:
        if named is None:
            raise SprmError(
                f"{path} does not record its W and G, and no run folder above it is named like "
                "..._WINDOWED_Mamba_W_64_LONG_TERM_Mamba_G_64_...; pass --window W --stride G"
            )
        _log.info("%s is %d, from the run folder's name.", letter, named)
        return named
    if named not in (None, given):
        _log.warning(
            "Using %s = %d as asked, but the run folder's name says %d.", letter, given, named
        )
    return given
