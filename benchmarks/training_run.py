"""A data set as `sprm-train` sees it with its default settings, on a CPU."""

import numpy as np

from sprmamba.options import RecipeOptions
from sprmamba.training.backbone import encode
from sprmamba.training.features import Extractor
from sprmamba.training.options import BackboneOptions, DataOptions, FitOptions, ModelOptions
from sprmamba.training.process_group import ProcessGroup
from sprmamba.training.run import Job, Run
from sprmamba_runtime.labels.settings import LabelSettings


def checked_run(folder, scratch, data=None, labels=None):
    job = Job(
        folder,
        scratch / "model.safetensors",
        False,
        data or DataOptions(),
        labels or LabelSettings(),
        BackboneOptions(),
        RecipeOptions(),
        ModelOptions(),
        FitOptions(),
    )
    return Run(job, ProcessGroup())


def picture_encoder(run):
    """From full-size pictures to their features: in BF16, if the processor has it."""
    recipe = run.card.recipe
    network = Extractor(run.start.backbone, recipe, run.cache, run.group).quick_backbone

    def features(pictures):
        squares = np.stack([recipe.square(picture) for picture in pictures])
        return np.concatenate(list(encode(network, recipe, squares, run.group)))

    return features
