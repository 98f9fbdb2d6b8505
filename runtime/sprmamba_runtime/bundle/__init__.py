"""A bundle: the portable folder that holds an exported model."""

import hashlib
import math
import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file

from sprmamba_plugins.layout import StepSizes, pack_weights
from sprmamba_runtime._util.arrays import Floats
from sprmamba_runtime._util.sealed import damaged, seal, unsealed
from sprmamba_runtime.bundle.card import ModelCard
from sprmamba_runtime.bundle.familiarity import Familiarity
from sprmamba_runtime.errors import SprmError

# Version 2 added the recipe's graphs, the debounce, the summary of familiar features and the
# precision `auto`, and narrowed INT8's weights to 7 bits.
FORMAT_VERSION = 2

MANIFEST = "manifest.json"
BACKBONE_GRAPH = "backbone.onnx"
CPU_BACKBONE_GRAPH = "backbone_cpu.onnx"  # of INT8, which CPUs want in another form
# For GPUs, in a bundle of the precision `auto`, whose BACKBONE_GRAPH is FP32.
AUTO_GRAPHS = {"fp16": "backbone_fp16.onnx", "int8": "backbone_int8.onnx"}
STEP_GRAPH = "temporal_step.onnx"
SEQUENCE_GRAPH = "temporal_sequence.onnx"
WEIGHTS = "temporal.safetensors"
SELF_TEST = "self_test.safetensors"
FAMILIARITY = "familiarity.safetensors"
RECIPE_GRAPHS = {name: f"recipe_{name}.onnx" for name in ("rgb", "bgr", "rgba", "bgra", "nv12")}
_BACKBONES = (BACKBONE_GRAPH, CPU_BACKBONE_GRAPH, *AUTO_GRAPHS.values())
_GRAPHS = (*_BACKBONES, STEP_GRAPH, SEQUENCE_GRAPH, *RECIPE_GRAPHS.values())
FILES = (*_GRAPHS, WEIGHTS, SELF_TEST, FAMILIARITY)

LARGEST_GRAPH_SIDE = 4096  # of a frame that the recipe's graphs take

# Of a model that looks at later frames.
LONGEST_CONTEXT = 8192
LONGEST_PASS = 86_400


def locate(folder: str | os.PathLike[str] | None) -> Path:
    """The folder given, else $SPRM_MODEL, else ./sprm-model."""
    return Path(folder or os.environ.get("SPRM_MODEL") or "sprm-model")


@dataclass(frozen=True)
class Bundle:
    folder: Path
    card: ModelCard
    settings: dict[str, Any]
    sizes: StepSizes
    precision: str  # of the backbone
    hashes: dict[str, str]  # by file name
    provenance: dict[str, str]
    format_version: int
    choices: dict[str, list[str]]  # if it was built as `auto`: each back end's, the fastest first

    @classmethod
    def open(cls, folder: str | os.PathLike[str] | None = None) -> "Bundle":
        """Read the manifest and check every file against it."""
        folder = locate(folder)
        if folder.is_file():
            raise SprmError(
                f"{folder} is a file, but a model is a bundle folder; "
                "make one from a checkpoint with `sprm-export build CHECKPOINT`"
            )
        if not (folder / MANIFEST).is_file():
            raise SprmError(
                f"there is no model in {folder}. Name a bundle with -m or $SPRM_MODEL, build one "
                "with `sprm-export build CHECKPOINT`, or make a toy one with `sprm-export demo DIR`"
            )
        with unsealed(
            (folder / MANIFEST).read_bytes(), FORMAT_VERSION, folder / MANIFEST
        ) as record:
            hashes = record["files"]
            bundle = cls(
                folder,
                ModelCard.from_json(record),
                record["settings"],
                StepSizes.of(record["settings"]),
                record["precision"],
                hashes,
                record["provenance"],
                record["format_version"],
                record.get("choices", {}),
            )
            needed = [STEP_GRAPH if bundle.causal else SEQUENCE_GRAPH, WEIGHTS, SELF_TEST]
            needed += [BACKBONE_GRAPH, bundle.cpu_backbone.name] * bundle.has_backbone
            needed += [name for name in _BACKBONES if name in hashes]
            if bundle.has_recipe_graph:
                needed += RECIPE_GRAPHS.values()
            if FAMILIARITY in hashes:
                needed.append(FAMILIARITY)
            for name in dict.fromkeys(needed):
                if not (folder / name).is_file():
                    raise damaged(folder, f"{name} is missing")
                if _sha256(folder / name) != hashes[name]:
                    raise damaged(folder, f"{name} does not match the manifest")
        return bundle

    @property
    def files(self) -> list[Path]:
        return [self.folder / name for name in (MANIFEST, *self.hashes)]

    @property
    def has_backbone(self) -> bool:
        return BACKBONE_GRAPH in self.hashes

    @property
    def has_recipe_graph(self) -> bool:
        return RECIPE_GRAPHS["rgb"] in self.hashes

    @cached_property
    def familiarity(self) -> Familiarity | None:
        """None for a model that stores no summary of its training features."""
        if FAMILIARITY not in self.hashes:
            return None
        return Familiarity.from_arrays(load_file(self.folder / FAMILIARITY))

    def variants(self, backend: str) -> "list[Bundle]":
        """Itself at each precision that suits the back end, the fastest first."""
        if self.precision != "auto":
            return [self]
        return [replace(self, precision=name) for name in self.choices[backend.partition("-")[0]]]

    @property
    def gpu_backbone(self) -> Path:
        graphs = AUTO_GRAPHS if self.choices else {}
        return self.folder / graphs.get(self.precision, BACKBONE_GRAPH)

    @property
    def cpu_backbone(self) -> Path:
        return self.folder / (CPU_BACKBONE_GRAPH if self.precision == "int8" else BACKBONE_GRAPH)

    @property
    def causal(self) -> bool:
        return bool(self.settings["causal"])

    @property
    def longest_pass(self) -> int:
        """Frames. Long-range attention takes T * T / G scores a head, here kept within 1 GB."""
        if not any(self.sizes.strided) or not self.sizes.attends:
            return LONGEST_PASS
        return min(LONGEST_PASS, math.isqrt(2**28 * self.sizes.stride // self.settings["heads"]))

    @property
    def longest_context(self) -> int:
        return min(LONGEST_CONTEXT, self.longest_pass)

    def check_length(self, frames: int, source: Path) -> None:
        if not self.causal and frames > self.longest_pass:
            raise SprmError(
                f"{source} is over {self.longest_pass} seconds, this model's limit for one offline "
                "pass; split it, or use --mode live"
            )

    def check_context(self, context: int) -> None:
        if not 1 <= context <= self.longest_context:
            raise SprmError(
                f"the context is {context}; it must be from 1 to {self.longest_context}"
            )

    def require_backbone(self) -> None:
        if not self.has_backbone:
            raise SprmError(
                f"{self.folder} was built without a backbone, so it takes only features (.npy)"
            )

    def packed_weights(self) -> Floats:
        """The temporal model's, as the fused step reads them."""
        try:
            return pack_weights(
                self.sizes, load_file(self.folder / WEIGHTS), self.settings["norm_epsilon"]
            )
        except ValueError as error:
            raise damaged(self.folder, error) from error


def write_manifest(
    folder: Path,
    card: ModelCard,
    settings: dict[str, Any],
    precision: str,
    provenance: dict[str, str],
    choices: dict[str, list[str]] | None = None,
) -> None:
    """Describe the files that are in `folder`, which makes it a bundle."""
    record = {
        **card.to_json(),
        "settings": settings,
        "precision": precision,
        "choices": choices or {},
        "files": {name: _sha256(folder / name) for name in FILES if (folder / name).exists()},
        "provenance": provenance,
    }
    (folder / MANIFEST).write_text(seal(record, FORMAT_VERSION), encoding="utf-8")


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()
