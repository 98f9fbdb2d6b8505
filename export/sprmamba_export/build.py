"""From a checkpoint to a bundle that has been shown to give PyTorch's answers."""

import logging
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from safetensors.torch import save

from sprmamba.checkpoint import Checkpoint
from sprmamba_export.destination import new_bundle_folder
from sprmamba_export.graphs import backbone_graph
from sprmamba_export.half_precision import check_activations_fit, to_half
from sprmamba_export.parity import ParityError, Report, check_backends
from sprmamba_export.reference import make_self_test
from sprmamba_export.sequence_graph import sequence_graph
from sprmamba_export.step_graph import step_graph
from sprmamba_runtime import __version__, bundle
from sprmamba_runtime.backends.onnx_session import import_onnxruntime
from sprmamba_runtime.errors import SprmError

_log = logging.getLogger(__name__)


def build_bundle(
    checkpoint: Checkpoint,
    folder: Path,
    overwrite: bool = False,
    *,
    precision: str = "fp32",
    backend: str | None = None,
    exported_backbone: bytes | None = None,
) -> Report:
    """Write the bundle, if every usable back end matches PyTorch; else leave `folder` as it was.

    `backend` limits the check to that one. `exported_backbone` saves a caller that already has
    the backbone's FP32 graph a second export.
    """
    model, card = checkpoint.temporal, checkpoint.card
    if precision not in ("fp32", "fp16"):
        raise SprmError(f"the precision is {precision!r}; it must be fp32 or fp16")
    if precision != "fp32" and not checkpoint.backbone:
        raise SprmError(f"{precision} applies to the backbone, and this model has none")
    if backend is None:
        import_onnxruntime()  # without it, the graphs could not be checked
    self_test = make_self_test(checkpoint)
    with new_bundle_folder(folder, overwrite) as scratch:
        if checkpoint.backbone:
            graph = exported_backbone or backbone_graph(checkpoint.backbone, card.recipe.size)
            if precision == "fp16":
                assert self_test.frames is not None
                check_activations_fit(checkpoint.backbone, self_test.frames)
                graph = to_half(graph)
            (scratch / bundle.BACKBONE_GRAPH).write_bytes(graph)
        _log.info("Exporting the temporal model.")
        if model.settings.causal:
            (scratch / bundle.STEP_GRAPH).write_bytes(step_graph(model).SerializeToString())
        else:
            (scratch / bundle.SEQUENCE_GRAPH).write_bytes(sequence_graph(model).SerializeToString())
        (scratch / bundle.WEIGHTS).write_bytes(save(model.state_dict()))

        _log.info("Comparing each back end with PyTorch.")
        self_test.save(scratch / bundle.SELF_TEST)
        provenance = {name: version(name) for name in ("torch", "timm", "onnx")}
        provenance |= {"sprmamba": __version__, "weights_sha256": checkpoint.weights_sha256()}
        bundle.write_manifest(scratch, card, asdict(model.settings), precision, provenance)
        try:
            return check_backends(bundle.Bundle.open(scratch), backend, self_test.run)
        except ParityError as error:
            raise ParityError(f"no bundle was written, because {error}") from error
