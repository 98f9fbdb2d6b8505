"""From a checkpoint to a bundle that has been shown to give PyTorch's answers."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path

import onnx
import safetensors.numpy
from safetensors.torch import save

from sprmamba.checkpoint import Checkpoint
from sprmamba_export.destination import new_folder
from sprmamba_export.footage import Truth, read_footage
from sprmamba_export.frame_format import fits_a_graph
from sprmamba_export.graphs import backbone_graph
from sprmamba_export.parity import ParityError, Report, check_backends
from sprmamba_export.precisions import PRECISIONS, Backbones
from sprmamba_export.recipe_graph import recipe_graph
from sprmamba_export.reference import make_self_test
from sprmamba_export.sequence_graph import sequence_graph
from sprmamba_export.step_graph import step_graph
from sprmamba_runtime import __version__, bundle
from sprmamba_runtime.backends.cpu.session import import_onnxruntime
from sprmamba_runtime.errors import SprmError

_log = logging.getLogger(__name__)


def build_bundle(
    checkpoint: Checkpoint,
    folder: Path,
    overwrite: bool = False,
    *,
    precision: str = "fp32",
    calibrate: Sequence[Path] = (),
    truth: Truth | None = None,
    backend: str | None = None,
    exported_backbone: bytes | None = None,
) -> Report:
    """Write the bundle, if every usable back end matches PyTorch; else leave `folder` as it was.

    `backend` limits the check to that one. `exported_backbone` saves a caller that already has
    the backbone's FP32 graph a second export.
    """
    model, card = checkpoint.temporal, checkpoint.card
    if precision not in PRECISIONS:
        raise SprmError(
            f"the precision is {precision!r}; it must be one of {', '.join(PRECISIONS)}"
        )
    if (precision in ("int8", "auto")) != bool(calibrate):
        raise SprmError(
            "--precision int8 or auto and --calibrate, with videos like yours, go together"
        )
    if precision != "fp32" and not checkpoint.backbone:
        raise SprmError(f"{precision} applies to the backbone, and this model has none")
    if backend is None:
        import_onnxruntime()  # without it, the graphs could not be checked
    footage = read_footage(calibrate, card, truth) if calibrate else None
    self_test = make_self_test(checkpoint)
    provenance = {name: version(name) for name in ("torch", "timm", "onnx")}
    provenance |= {"sprmamba": __version__, "weights_sha256": checkpoint.weights_sha256()}
    choices = {}
    with new_folder(folder, overwrite) as scratch:
        if checkpoint.backbone:
            graph = exported_backbone or backbone_graph(checkpoint.backbone, card.recipe.size)
            assert self_test.frames is not None
            backbones = Backbones(checkpoint, graph, footage, self_test.frames)
            backbones.build(precision)
            for name, content in backbones.files.items():
                (scratch / name).write_bytes(content)
            choices = backbones.choices
            provenance |= backbones.verdicts
            self_test = replace(
                self_test,
                int8_gpu_features=backbones.int8_features.get("int8_gpu"),
                int8_cpu_features=backbones.int8_features.get("int8_cpu"),
            )
            if fits_a_graph(card.recipe):
                for pixel_format, name in bundle.RECIPE_GRAPHS.items():
                    onnx.save(recipe_graph(card.recipe, pixel_format), scratch / name)
        _log.info("Exporting the temporal model.")
        if model.settings.causal:
            (scratch / bundle.STEP_GRAPH).write_bytes(step_graph(model).SerializeToString())
        else:
            (scratch / bundle.SEQUENCE_GRAPH).write_bytes(sequence_graph(model).SerializeToString())
        (scratch / bundle.WEIGHTS).write_bytes(save(model.state_dict()))
        if checkpoint.familiarity:
            arrays = checkpoint.familiarity.to_arrays()
            (scratch / bundle.FAMILIARITY).write_bytes(safetensors.numpy.save(arrays))

        _log.info("Comparing each back end with PyTorch.")
        self_test.save(scratch / bundle.SELF_TEST)
        bundle.write_manifest(scratch, card, asdict(model.settings), precision, provenance, choices)
        try:
            return check_backends(bundle.Bundle.open(scratch), backend, self_test.run)
        except ParityError as error:
            raise ParityError(f"no bundle was written, because {error}") from error
