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
from sprmamba_export.frame_format import fits_a_graph
from sprmamba_export.graphs import backbone_graph
from sprmamba_export.half_precision import check_activations_fit, to_half
from sprmamba_export.int8 import Quantiser
from sprmamba_export.int8.footage import read_footage
from sprmamba_export.parity import ParityError, Report, check_backends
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
    backend: str | None = None,
    exported_backbone: bytes | None = None,
) -> Report:
    """Write the bundle, if every usable back end matches PyTorch; else leave `folder` as it was.

    `backend` limits the check to that one. `exported_backbone` saves a caller that already has
    the backbone's FP32 graph a second export.
    """
    model, card = checkpoint.temporal, checkpoint.card
    if precision not in ("fp32", "fp16", "int8"):
        raise SprmError(f"the precision is {precision!r}; it must be fp32, fp16 or int8")
    if (precision == "int8") != bool(calibrate):
        raise SprmError("--precision int8 and --calibrate, with videos like yours, go together")
    if precision != "fp32" and not checkpoint.backbone:
        raise SprmError(f"{precision} applies to the backbone, and this model has none")
    if backend is None:
        import_onnxruntime()  # without it, the graphs could not be checked
    footage = read_footage(calibrate, card.recipe) if calibrate else None
    self_test = make_self_test(checkpoint)
    provenance = {name: version(name) for name in ("torch", "timm", "onnx")}
    provenance |= {"sprmamba": __version__, "weights_sha256": checkpoint.weights_sha256()}
    with new_folder(folder, overwrite) as scratch:
        if checkpoint.backbone:
            graph = exported_backbone or backbone_graph(checkpoint.backbone, card.recipe.size)
            frames = self_test.frames
            assert frames is not None
            if footage:
                quantiser = Quantiser(checkpoint, graph, footage)
                cpu, gpu = (quantiser.quantise(g, frames) for g in (False, True))
                (scratch / bundle.CPU_BACKBONE_GRAPH).write_bytes(cpu.graph)
                graph = gpu.graph
                provenance |= {"int8_cpu": cpu.verdict, "int8_gpu": gpu.verdict}
                self_test = replace(
                    self_test,
                    int8_gpu_features=gpu.test_features,
                    int8_cpu_features=cpu.test_features,
                )
            elif precision == "fp16":
                check_activations_fit(checkpoint.backbone, frames)
                graph = to_half(graph)
            (scratch / bundle.BACKBONE_GRAPH).write_bytes(graph)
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
        bundle.write_manifest(scratch, card, asdict(model.settings), precision, provenance)
        try:
            return check_backends(bundle.Bundle.open(scratch), backend, self_test.run)
        except ParityError as error:
            raise ParityError(f"no bundle was written, because {error}") from error
