"""Training one model on one division of the cases: fine-tune, extract, train, predict."""

import copy
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from sprmamba.checkpoint import Checkpoint
from sprmamba.model import Settings, TemporalModel
from sprmamba.model.backbone import Backbone
from sprmamba.training import baseline
from sprmamba.training.backbone import BackboneTask
from sprmamba.training.cache import Cache
from sprmamba.training.examples import Example, sample
from sprmamba.training.features import Extractor
from sprmamba.training.finishing import finished
from sprmamba.training.loop import Epoch, Schedule, Trainer
from sprmamba.training.options import BackboneOptions
from sprmamba.training.plan import Plan
from sprmamba.training.process_group import ProcessGroup
from sprmamba.training.run_folder import BEST, RunFolder
from sprmamba.training.scores import PER_FRAME, Predictions, mean_accuracy, predicted
from sprmamba.training.splits import SPLITS
from sprmamba.training.start import Start
from sprmamba.training.survey import Surveyed, read_features
from sprmamba.training.temporal import TemporalTask, new_model
from sprmamba.training.transfer import take_weights
from sprmamba_runtime._util.progress import progress
from sprmamba_runtime.bundle.card import ModelCard
from sprmamba_runtime.cli.console import say

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fitted:
    checkpoint: Checkpoint
    predictions: dict[str, Predictions]  # by split, of those that were not trained on
    best: Epoch
    temperature: float


@dataclass(frozen=True)
class Fitting:
    """What the folds of a run and its final model share."""

    start: Start
    card: ModelCard
    settings: Settings
    plan: Plan
    options: BackboneOptions
    seed: int
    cache: Cache
    group: ProcessGroup

    def fit(self, cases: list[Surveyed], folder: RunFolder) -> Fitted:
        backbone = copy.deepcopy(self.start.backbone)
        if backbone and cases[0].frames and not self.plan.freeze:
            self._fine_tune(backbone, cases, folder)
        examples = self.examples(backbone, cases)
        training = examples["train"]
        validation = examples["val"]
        model, predictors = self._model_and_baselines(training, validation)
        checkpoint = Checkpoint(self.card, model, backbone)
        task = TemporalTask(model, training, validation, self.plan, self.group)
        _log.info("Training the temporal model on %s, with %s.", self.group.device, task.scan)
        to_beat = mean_accuracy(predictors[PER_FRAME], validation)
        trainer = Trainer(task, Schedule.of(self.plan, self.seed), self.group)
        for epoch in self._epochs("temporal", trainer, folder, f", per frame {to_beat:.2f}%"):
            if epoch is trainer.best:
                self.group.by_leader(lambda: checkpoint.save(folder.path / BEST, True))
        checkpoint, temperature = finished(
            checkpoint, task, training, validation, self.plan.calibrate
        )
        predictors["temporal model"] = task.probabilities
        predictions = {
            split: {
                name: self.group.share(partial(predicted, predict), examples[split])
                for name, predict in predictors.items()
            }
            for split in SPLITS[1:]
            if examples[split]
        }
        return Fitted(checkpoint, predictions, trainer.best, temperature)

    def examples(
        self, backbone: Backbone | None, cases: list[Surveyed]
    ) -> dict[str, list[Example]]:
        """By split."""
        extractor = None
        if backbone and cases[0].frames:
            extractor = Extractor(backbone, self.card.recipe, self.cache, self.group)
            _log.info("Extracting features into %s.", self.cache.folder)
            own_share = cases[self.group.rank :: self.group.size]
            for own in progress(own_share, len(own_share), "Features", " cases"):
                self._example(extractor, own)
            self.group.by_leader(lambda: None)  # wait for the others
        return {
            split: [self._example(extractor, own) for own in cases if own.case.split == split]
            for split in SPLITS
        }

    def _example(self, extractor: Extractor | None, own: Surveyed) -> Example:
        name = own.case.name
        if not (extractor and own.frames):
            return Example(name, partial(read_features, own.case.path), own.labels)
        if own.case.split != "train" or not self.plan.views:
            return Example(name, extractor.exact(own.frames), own.labels)
        plain, *varied = (extractor.view(own.frames, n) for n in range(1 + self.plan.views))
        return Example(name, plain, own.labels, varied)

    def _model_and_baselines(
        self, training: list[Example], validation: list[Example]
    ) -> tuple[TemporalModel, dict[str, baseline.Predictor]]:
        features, labels = sample(training)
        phases = self.settings.phases
        floor = self.plan.deviation_floor
        baselines = {
            "commonest phase": baseline.commonest_phase(labels, phases),
            PER_FRAME: baseline.per_frame_model(features, labels, phases, floor, validation),
        }
        model = new_model(self.settings, features, floor, self.seed)
        if self.start.checkpoint:
            take_weights(model, self.card.labels, self.start.checkpoint)
        return model, baselines

    def _fine_tune(self, backbone: Backbone, cases: list[Surveyed], folder: RunFolder) -> None:
        options = self.options
        device = self.group.device
        training, validation = (
            [(own.frames, own.labels) for own in cases if own.frames and own.case.split == split]
            for split in SPLITS[:2]
        )
        task = BackboneTask(
            backbone.channels_last_on(device),
            self.card.recipe,
            self.settings.phases,
            training,
            validation,
            self.group,
            options.backbone_batch,
            self.plan.flip,
        )
        epochs = options.backbone_epochs or self.plan.epochs
        _log.info("Fine-tuning the backbone on %d frames, on %s.", task.items, device)
        if device.type == "cpu" and task.items * epochs > 50_000:
            _log.warning("On a CPU that takes hours or more. See --freeze and --backbone-epochs.")
        decay = self.plan.backbone_weight_decay
        schedule = Schedule(epochs, options.backbone_learning_rate, decay, self.seed)
        for _ in self._epochs("backbone", Trainer(task, schedule, self.group), folder):
            pass

    def _epochs(
        self, stage: str, trainer: Trainer, folder: RunFolder, beside: str = ""
    ) -> Iterator[Epoch]:
        folder.resume(stage, trainer)
        if trainer.history:
            _log.info("Resuming the %s stage after epoch %d.", stage, len(trainer.history))
        for epoch in trainer.epochs():
            yield epoch
            self.group.by_leader(lambda: folder.save(stage, trainer))
            if self.group.leads:
                best = " (best)" if epoch is trainer.best else ""
                say(
                    f"{stage} epoch {epoch.number}/{trainer.schedule.epochs}: loss "
                    f"{epoch.loss:.3f}, validation {epoch.accuracy:.2f}%{beside}{best}"
                )
