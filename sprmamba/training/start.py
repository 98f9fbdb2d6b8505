"""What a run starts from: a backbone and its recipe, and perhaps a whole trained model."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from sprmamba.checkpoint import Checkpoint
from sprmamba.checkpoint_file import holds_checkpoint
from sprmamba.importing import import_backbone
from sprmamba.model.backbone import Backbone
from sprmamba.options import DEFAULT_BACKBONE, RecipeOptions
from sprmamba.pretrained import load_backbone
from sprmamba.training.dataset import Dataset, refuse
from sprmamba.training.options import BackboneOptions
from sprmamba.training.survey import feature_size
from sprmamba_runtime.bundle.features import NOTE_SUFFIX, FeatureNote, probe_frames, read_note
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.video.recipe import PRESETS, Recipe

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    recipe: Recipe
    feature_size: int
    backbone: Backbone | None = None
    weights: str | None = None  # the name of the backbone's
    checkpoint: Checkpoint | None = None  # whose temporal model is trained further


def find_start(dataset: Dataset, options: BackboneOptions, changes: RecipeOptions) -> Start:
    """Features that `sprm-run` kept bring their own recipe, which nothing may contradict."""
    ready = dataset.kind == "features"
    note = _shared_note(dataset) if ready else None
    if options.start:
        start = _trained_model(options.start, options)
    elif options.backbone or not ready:
        start = _backbone_alone(options, note.recipe.size if note else Recipe.size)
    else:
        _refuse_shaping(options, "ready features without --backbone")
        start = Start(Recipe(), feature_size(dataset))
    recipe = replace(note.recipe if note else start.recipe, **changes.changes())
    if note and recipe != note.recipe:
        raise SprmError(f"the options contradict the recipe that made the features: {note.recipe}")
    if start.backbone:
        start.backbone.set_normalisation(recipe.mean, recipe.std)
    if ready:
        _check_made_features(start, feature_size(dataset), note)
    elif not start.backbone:
        raise SprmError(f"{options.start} has no backbone, so it takes only ready features")
    return replace(start, recipe=recipe)


def _shared_note(dataset: Dataset) -> FeatureNote | None:
    notes = {case.name: read_note(case.path) for case in dataset.cases}
    noted = [(name, note) for name, note in notes.items() if note]
    if not noted:
        return None
    first_name, first = noted[0]
    refuse(
        [
            f"{name} was made by another backbone or recipe than {first_name}"
            if note
            else f"{name} lacks the note (.npy{NOTE_SUFFIX}) that {first_name} has"
            for name, note in notes.items()
            if not (note and note.made_like(first))
        ]
    )
    return first


@torch.no_grad()
def _check_made_features(start: Start, size: int, note: FeatureNote | None) -> None:
    if start.feature_size != size:
        raise SprmError(
            f"these features have {size} channels, and the model to start from has "
            f"{start.feature_size}"
        )
    if note and start.backbone:
        fits = start.recipe.size == note.recipe.size
        frames = torch.from_numpy(probe_frames(note.recipe.size))
        if not (fits and note.made_by(note.recipe, start.backbone(frames).numpy())):
            raise SprmError(f"{start.weights} did not make these features, as their notes show")


def _trained_model(path: Path, options: BackboneOptions) -> Start:
    if options.backbone:
        raise SprmError("--from brings its own backbone, so it takes no --backbone")
    _refuse_shaping(options, "--from")
    checkpoint = Checkpoint.load(path)
    settings = checkpoint.temporal.settings
    if settings.architecture != "paper":
        raise SprmError(f"{path} has the authors' released architecture, which is not trained here")
    recipe = checkpoint.card.recipe
    return Start(recipe, settings.feature_size, checkpoint.backbone, path.name, checkpoint)


def _backbone_alone(options: BackboneOptions, usual_size: int) -> Start:
    source = options.backbone or DEFAULT_BACKBONE
    path = Path(source)
    if options.preprocess:
        _refuse_shaping(replace(options, preprocess=None), "--preprocess")
        recipe = PRESETS[options.preprocess.value]
        backbone = import_backbone(path, recipe).eval()
    elif holds_checkpoint(path):
        _refuse_shaping(options, "a checkpoint's backbone")
        checkpoint = Checkpoint.load(path)
        if checkpoint.backbone is None:
            raise SprmError(f"{path} has no backbone")
        _log.warning("Only the backbone of %s is used. --from keeps its temporal model too.", path)
        backbone = checkpoint.backbone
        recipe = checkpoint.card.recipe
    else:
        size = options.input_size() or usual_size
        backbone, recipe = load_backbone(source, options.architecture, size, options.grid or 0)
    return Start(recipe, backbone.feature_size, backbone, path.name if path.is_file() else source)


def _refuse_shaping(options: BackboneOptions, reason: str) -> None:
    for name in ("architecture", "size", "grid", "preprocess"):
        if getattr(options, name) is not None:
            raise SprmError(f"--{name} does not go with {reason}")
