"""Training the demo's temporal model."""

from dataclasses import replace

from sprmamba.checkpoint import Checkpoint
from sprmamba.model.backbone import Backbone
from sprmamba.training.examples import Example, sample
from sprmamba.training.finishing import finished
from sprmamba.training.loop import Schedule, Trainer
from sprmamba.training.plan import Plan
from sprmamba.training.process_group import ProcessGroup
from sprmamba.training.temporal import TemporalTask, new_model
from sprmamba_runtime._util.progress import progress
from sprmamba_runtime.bundle.card import ModelCard

VALIDATION_CASES = 2
_PLAN = replace(Plan(), epochs=100, pace=2)


def train_model(cases: list[Example], card: ModelCard, backbone: Backbone, seed: int) -> Checkpoint:
    training = cases[VALIDATION_CASES:]
    validation = cases[:VALIDATION_CASES]
    features, _ = sample(training)
    settings = _PLAN.settings(len(card.labels), features.shape[1])
    model = new_model(settings, features, _PLAN.deviation_floor, seed)
    task = TemporalTask(model, training, [], _PLAN, ProcessGroup())
    epochs = Trainer(task, Schedule.of(_PLAN, seed)).epochs()
    for _ in progress(epochs, _PLAN.epochs, "Training", " epochs"):
        pass
    checkpoint, _ = finished(Checkpoint(card, model, backbone), task, training, validation)
    return checkpoint
