"""The first run: from drawn videos to a trained, exported and scored toy model."""

import logging
import tempfile
from pathlib import Path

import numpy as np

from sprmamba.pretrained import load_backbone
from sprmamba.training.examples import Example
from sprmamba_export.build import build_bundle
from sprmamba_export.demo.drawing import write_video
from sprmamba_export.demo.learning import train_model
from sprmamba_export.demo.procedures import LABELS, LOOK_ALIKES, SCENES, plan_procedure
from sprmamba_export.destination import check_destination
from sprmamba_export.graphs import backbone_graph
from sprmamba_export.parity import format_report
from sprmamba_runtime._util.files import check_writable, new_file
from sprmamba_runtime._util.progress import progress
from sprmamba_runtime.backends.cpu.session import OnnxEncoder
from sprmamba_runtime.backends.pipeline import Encoder
from sprmamba_runtime.bundle.card import ModelCard
from sprmamba_runtime.recognizer import Recognizer
from sprmamba_runtime.results.segments import SegmentTable
from sprmamba_runtime.video.reader import Video
from sprmamba_runtime.video.recipe import Recipe

_log = logging.getLogger(__name__)

TRAINING_CASES = 12


def run_demo(folder: Path, backbone_source: str, seed: int, overwrite: bool) -> str:
    """Write the demo's files into `folder`, and return its report."""
    files = [folder / name for name in ("checkpoint.safetensors", "case.mp4", "case.txt")]
    checkpoint_path, video_path, truth_path = files
    for path in files:
        check_writable(path, overwrite)
    check_destination(folder / "model", overwrite)
    rng = np.random.default_rng(seed)

    backbone, recipe = load_backbone(backbone_source)
    graph = backbone_graph(backbone, recipe.size)
    _log.info("Drawing %d procedures and extracting their features.", TRAINING_CASES)
    encoder = OnnxEncoder(graph)
    numbers = progress(range(TRAINING_CASES), TRAINING_CASES, "Procedures", " videos")
    cases = [_training_case(recipe, encoder, rng) for _ in numbers]
    _log.info("Training a small temporal model.")
    card = ModelCard(LABELS, recipe, "synthetic", Path(backbone_source).name)
    checkpoint = train_model(cases, card, backbone, seed)

    parity = build_bundle(checkpoint, folder / "model", overwrite, exported_backbone=graph)
    checkpoint.save(checkpoint_path, overwrite)
    _log.info("Running the bundle on a case that it has not seen.")
    with new_file(video_path, overwrite) as video, new_file(truth_path, overwrite) as labels:
        truth = _draw_case(video, rng)
        labels.write_text("".join(f"{label}\n" for label in truth), encoding="utf-8")
    score = _score(Recognizer.open(folder / "model"), video_path, truth)
    return f"{format_report(parity)}\n\n{score}\n{card.caveat}"


def _draw_case(path: Path, rng: np.random.Generator) -> list[str]:
    labels = plan_procedure(rng)
    write_video(path, [SCENES[label] for label in labels], rng)
    return labels


def _training_case(recipe: Recipe, encoder: Encoder, rng: np.random.Generator) -> Example:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "case.mp4")
        labels = _draw_case(path, rng)
        features = np.concatenate(
            [encoder.encode(f) for _, f in Video(path, None, recipe).batches(1)]
        )
    return Example("drawn", lambda: features, np.array([LABELS.index(label) for label in labels]))


def _score(recognizer: Recognizer, video: Path, truth: list[str]) -> str:
    table, right = SegmentTable(), []
    for (time_s, prediction), label in zip(recognizer.run(video), truth, strict=True):
        table.add(time_s, prediction.phase, prediction.confidence)
        right.append(prediction.phase == label)
    look_alikes = np.array(right)[np.isin(truth, LOOK_ALIKES)]
    return (
        f"The unseen case, {video}:\n{table}\n\n"
        f"Accuracy: {np.mean(right):.1%} of {len(right)} seconds.\n"
        f"On the two rinses, which look the same: {look_alikes.mean():.1%} of {len(look_alikes)}."
    )
