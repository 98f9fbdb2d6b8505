"""Training the demo's temporal model."""

from dataclasses import replace

from sprmamba.model import Settings, TemporalModel
from sprmamba.training.loop import Schedule, Trainer
from sprmamba.training.process_group import ProcessGroup
from sprmamba.training.temporal import Augmentation, Example, TemporalTask, new_model, sample
from sprmamba_export.demo.procedures import LABELS
from sprmamba_runtime._util.progress import progress

_SETTINGS = Settings(
    len(LABELS), first_width=32, stages=2, blocks=4, window=16, stride=4, history=64
)
_EPOCHS, _BATCH = 100, 6


def train_model(cases: list[Example], seed: int) -> TemporalModel:
    features, _ = sample(cases)
    model = new_model(replace(_SETTINGS, feature_size=features.shape[1]), features, seed)
    # Varied, so that a dozen cases cannot be learned by heart.
    task = TemporalTask(model, cases, [], Augmentation(pace=2, splice=0.5), ProcessGroup(), _BATCH)
    epochs = Trainer(task, Schedule(_EPOCHS, 3e-3, seed=seed)).epochs()
    for _ in progress(epochs, _EPOCHS, "Training", " epochs"):
        pass
    return model
