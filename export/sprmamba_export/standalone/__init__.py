"""From a bundle to ONNX graphs that run with no code of ours."""

import json
import logging
import shutil
from dataclasses import asdict
from pathlib import Path
from string import Template

import onnx

from sprmamba_export.destination import STANDALONE, new_folder
from sprmamba_export.frame_format import FrameFormat
from sprmamba_export.parity import ParityError, Report, format_report
from sprmamba_export.recipe_graph import frame_shape
from sprmamba_export.standalone.checking import check_frames, check_temporal_part
from sprmamba_export.standalone.joining import Encoder, join
from sprmamba_export.standalone.temporal import Fused, Rings, Temporal, Window
from sprmamba_runtime import __version__
from sprmamba_runtime._util.defaults import DEFAULT_CONTEXT
from sprmamba_runtime.backends.cpu.session import import_onnxruntime
from sprmamba_runtime.bundle import Bundle

_log = logging.getLogger(__name__)

FORMAT_VERSION = 1  # of model.json, and of the folder's layout


def fastest_variant(bundle: Bundle, for_cpu: bool) -> Bundle:
    return bundle.variants("onnx" if for_cpu else "tensorrt")[0]


def write_standalone(
    bundle: Bundle,
    folder: Path,
    frames: FrameFormat | None,
    context: int = DEFAULT_CONTEXT,
    for_cpu: bool = False,
    overwrite: bool = False,
) -> Report:
    """Write the folder if its graphs match PyTorch; else leave it as it was.

    Without `frames`, only the temporal parts are written.
    """
    import_onnxruntime()  # without it, the graphs could not be checked
    bundle = fastest_variant(bundle, for_cpu)
    backbone = bundle.cpu_backbone if for_cpu else bundle.gpu_backbone
    encoder = Encoder(frames, bundle.card.recipe, backbone) if frames else None
    plain: Temporal = Rings(bundle) if bundle.causal else Window(bundle, context)
    fused = Fused(bundle) if bundle.causal else None
    record = {
        "format_version": FORMAT_VERSION,
        **bundle.card.to_json(),
        "caveat": bundle.card.caveat,
        "frame": asdict(frames) if frames else None,
        "feature_size": bundle.sizes.feature_size,
        "state_floats": plain.state_floats,
        "fused_state_floats": fused.state_floats if fused else None,
        "context": None if bundle.causal else context,
        "precision": bundle.precision,
        "provenance": bundle.provenance | {"sprmamba": __version__},
    }
    description = json.dumps(record, indent=2, ensure_ascii=False) + "\n"
    labels = "".join(f"{label}\n" for label in bundle.card.labels)

    with new_folder(folder, overwrite, STANDALONE) as scratch:

        def save(name: str, encoder: Encoder | None, temporal: Temporal | None) -> None:
            model = join(bundle, encoder, temporal)
            onnx.helper.set_model_props(model, {"sprmamba": description})
            onnx.save(model, scratch / name)

        _log.info("Writing the graphs.")
        (scratch / "parts").mkdir()
        (scratch / "test").mkdir()
        (scratch / STANDALONE.record).write_text(description, encoding="utf-8")
        (scratch / "labels.txt").write_text(labels, encoding="utf-8")
        save("parts/temporal.onnx", None, plain)
        if fused:
            save("parts/temporal_fused.onnx", None, fused)
        if encoder:
            save("parts/encoder.onnx", encoder, None)
            save("model.onnx", encoder, plain)
            if fused:
                save("model_fused.onnx", encoder, fused)
            _write_triton_repository(scratch, encoder.frames, bundle, plain)

        _log.info("Comparing them with PyTorch.")
        checks = check_temporal_part(bundle, scratch, context)
        if encoder:
            checks += check_frames(bundle, scratch, context, encoder)
        report = {"onnxruntime": checks}
        if not all(check.passed for check in checks):
            raise ParityError(
                "nothing was written, because the results differ from PyTorch's.\n"
                + format_report(report)
            )
    return report


def _write_triton_repository(
    folder: Path, frames: FrameFormat, bundle: Bundle, temporal: Temporal
) -> None:
    model = folder / "triton/sprmamba"
    (model / "1").mkdir(parents=True)
    shutil.copyfile(folder / "model.onnx", model / "1/model.onnx")
    template = Template(Path(__file__).with_name("triton.pbtxt").read_text(encoding="utf-8"))
    configuration = template.substitute(
        frame_shape=list(frame_shape(frames.pixel_format, frames.size)),
        phases=bundle.sizes.phases,
        state_floats=temporal.state_floats,
    )
    (model / "config.pbtxt").write_text(configuration, encoding="utf-8")
