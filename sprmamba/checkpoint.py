"""Checkpoints: one safetensors file with the weights, settings, labels and recipe."""

import copy
import hashlib
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from sprmamba.checkpoint_file import RECORD, read_record
from sprmamba.model import Settings, TemporalModel
from sprmamba.model.backbone import Backbone
from sprmamba_runtime._util.files import new_file
from sprmamba_runtime._util.sealed import damaged, seal, unsealed
from sprmamba_runtime.bundle import Bundle
from sprmamba_runtime.bundle.card import ModelCard
from sprmamba_runtime.bundle.familiarity import Familiarity
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.video.recipe import Recipe

FORMAT_VERSION = 2  # 2 added the debounce, the backbone's grid and the familiar features
_FAMILIARITY = "familiarity."  # begins the names of its tensors


@dataclass(frozen=True)
class Checkpoint:
    """A model in evaluation mode. Without a backbone it takes features only."""

    card: ModelCard
    temporal: TemporalModel
    backbone: Backbone | None = None
    familiarity: Familiarity | None = None

    def __post_init__(self) -> None:
        settings = self.temporal.settings
        if len(self.card.labels) != settings.phases:
            raise SprmError(
                f"there are {len(self.card.labels)} labels for {settings.phases} phases"
            )
        if self.backbone and self.backbone.feature_size != settings.feature_size:
            raise SprmError(
                f"the backbone gives {self.backbone.feature_size} features, "
                f"but the temporal model takes {settings.feature_size}"
            )
        self._modules().eval()

    def _modules(self) -> nn.Module:
        backbone = {"backbone": self.backbone.net} if self.backbone else {}
        return nn.ModuleDict({"temporal": self.temporal, **backbone})

    def weights_sha256(self) -> str:
        return sha256_of(self._modules().state_dict())

    def backbone_of(self, bundle: Bundle) -> Backbone:
        """The PyTorch backbone that the bundle's was exported from."""
        bundle.require_backbone()
        if self.backbone is None or self.weights_sha256() != bundle.provenance["weights_sha256"]:
            raise SprmError(f"{bundle.folder} was not built from this checkpoint")
        backbone = copy.deepcopy(self.backbone)
        backbone.set_normalisation(bundle.card.recipe.mean, bundle.card.recipe.std)
        return backbone

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        tensors = {name: t.cpu().contiguous() for name, t in self._modules().state_dict().items()}
        if self.familiarity:
            arrays = self.familiarity.to_arrays()
            tensors |= {_FAMILIARITY + name: torch.tensor(a) for name, a in arrays.items()}
        record = {
            **self.card.to_json(),
            "settings": asdict(self.temporal.settings),
            "backbone_architecture": self.backbone.architecture if self.backbone else None,
            "backbone_grid": self.backbone.grid if self.backbone else 0,
            "weights_sha256": sha256_of(tensors),
        }
        with new_file(Path(path), overwrite) as scratch:
            scratch.write_bytes(save(tensors, {RECORD: seal(record, FORMAT_VERSION)}))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Checkpoint":
        path = Path(path)
        text = read_record(path)
        tensors = load_file(path)
        with unsealed(text, FORMAT_VERSION, path) as record:
            if sha256_of(tensors) != record["weights_sha256"]:
                raise damaged(path, "the weights do not match their checksum")
            card = ModelCard.from_json(record)
            architecture = record["backbone_architecture"]
            grid = record.get("backbone_grid", 0)
            temporal = TemporalModel(Settings(**record["settings"]))
            arrays = {
                name.removeprefix(_FAMILIARITY): tensors.pop(name).numpy()
                for name in list(tensors)
                if name.startswith(_FAMILIARITY)
            }
            familiarity = Familiarity.from_arrays(arrays) if arrays else None
        backbone = new_backbone(architecture, card.recipe, grid) if architecture else None
        checkpoint = cls(card, temporal, backbone, familiarity)
        load_weights(checkpoint._modules(), tensors, path)
        return checkpoint


def new_backbone(architecture: str, recipe: Recipe, grid: int = 0) -> Backbone:
    try:
        return Backbone(architecture, recipe.mean, recipe.std, recipe.size, grid)
    except ValueError as error:
        raise SprmError(str(error)) from error


def load_weights(module: nn.Module, tensors: Mapping[str, Tensor], source: object) -> None:
    check_weights(module.state_dict(), tensors, source)
    module.load_state_dict(tensors, strict=False)


def check_weights(own: Mapping[str, Tensor], tensors: Mapping[str, Tensor], source: object) -> None:
    """Name the tensors of `source` that do not fit a model's own."""
    faults = {
        "lacks": [k for k in own if k not in tensors and not k.endswith("num_batches_tracked")],
        "has unknown": [k for k in tensors if k not in own],
        "has wrongly shaped": [
            k for k, t in tensors.items() if k in own and t.shape != own[k].shape
        ],
        "has NaN or infinity in": [k for k, t in tensors.items() if not t.isfinite().all()],
    }
    said = []
    for fault, names in faults.items():
        if names:
            more = f" and {len(names) - 3} more" if len(names) > 3 else ""
            said.append(f"{fault} weights: {', '.join(names[:3])}{more}")
    if said:
        raise SprmError(f"{source} {'; and '.join(said)}")


def sha256_of(tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
