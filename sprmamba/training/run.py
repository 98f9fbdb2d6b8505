"""The work of `sprm-train`: check, fine-tune, extract, train, score."""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
import typer

from sprmamba.checkpoint import Checkpoint, sha256_of
from sprmamba.model import Settings
from sprmamba.model.backbone import Backbone
from sprmamba.options import RecipeOptions
from sprmamba.training import baseline
from sprmamba.training.backbone import BackboneTask, encode, starting_backbone
from sprmamba.training.cache import Cache, digest, identity
from sprmamba.training.dataset import SPLITS, Dataset, find_dataset
from sprmamba.training.loop import Epoch, Schedule, Trainer
from sprmamba.training.options import BackboneOptions, DataOptions, FitOptions, ModelOptions
from sprmamba.training.process_group import ProcessGroup
from sprmamba.training.run_folder import BEST, RunFolder
from sprmamba.training.survey import Surveyed, describe, feature_size, read_features, survey
from sprmamba.training.temporal import Augmentation, Example, TemporalTask, new_model, sample
from sprmamba_runtime._util.progress import progress
from sprmamba_runtime._util.tables import table
from sprmamba_runtime.bundle.card import ModelCard
from sprmamba_runtime.cli.console import say
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.labels.settings import LabelSettings
from sprmamba_runtime.scoring.summary import ScoredCase, summarise
from sprmamba_runtime.video.recipe import Recipe

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    dataset: Path
    output: Path
    overwrite: bool
    data: DataOptions
    labels: LabelSettings
    backbone: BackboneOptions
    recipe: RecipeOptions
    model: ModelOptions
    fit: FitOptions


def model_settings(options: ModelOptions, phases: int, size: int) -> Settings:
    given = {k: getattr(v, "value", v) for k, v in asdict(options).items() if v is not None}
    if given["sampling"] == "none":  # the one subsequence of stride 1 is the whole case
        if "stride" in given or "window" in given:
            raise SprmError("--sampling none has no --window and no --stride")
        given |= {"sampling": "long", "stride": 1}
    try:
        return Settings(phases, size, **given)
    except ValueError as error:
        raise SprmError(str(error)) from error


class Run:
    """Made by every process of the group. Making it is the check before training."""

    def __init__(self, job: Job, group: ProcessGroup) -> None:
        self.job, self.group = job, group
        self.folder = RunFolder(job.output.with_name(f"{job.output.stem}.run"))
        self.cache = Cache(job.data.cache or job.output.with_name("sprm-cache"))
        self.dataset: Dataset = find_dataset(job.dataset, job.data, job.labels, job.fit.seed)
        ready = self.dataset.kind == "features"
        if ready and (job.backbone.backbone_epochs or job.data.input_fps):
            raise SprmError("ready features take no --backbone-epochs and no --input-fps")
        if job.backbone.freeze and job.backbone.backbone_epochs:
            raise SprmError("--freeze contradicts --backbone-epochs")
        if not job.model.causal and job.fit.batch > group.size:
            raise SprmError("--no-causal would see the padding in a batch; leave --batch at 1")
        self.backbone: Backbone | None = None
        recipe, weights = Recipe(**job.recipe.changes()), None
        if job.backbone.backbone or not ready:
            self.backbone, recipe, weights = starting_backbone(job.backbone, job.recipe)
        size = self.backbone.feature_size if self.backbone else 0
        if ready:
            size = feature_size(self.dataset)
            if self.backbone and self.backbone.feature_size != size:
                raise SprmError(f"{weights} did not make these features, of {size} channels")
        self.card = ModelCard(tuple(self.dataset.phases.names), recipe, "trained", weights)
        self.settings = model_settings(job.model, len(self.card.labels), size)
        self.cases = survey(
            self.dataset,
            job.labels,
            recipe,
            job.data.input_fps,
            self.cache,
            group,
            job.data.keep_blank,
        )
        self._print(describe(self.cases, self.dataset))

    def train(self) -> None:
        job, group = self.job, self.group
        with ExitStack() as stack:
            group.by_leader(lambda: stack.enter_context(self.folder.locked()))
            group.by_leader(self._begin)
            if self.dataset.kind != "features" and not job.backbone.freeze:
                self._fine_tune()
            examples = self._examples()
            features, labels = sample(examples["train"])
            predictors = {
                "commonest phase": baseline.commonest_phase(labels),
                "per frame": baseline.per_frame_model(
                    features, labels, self.settings.phases, examples["val"]
                ),
            }
            model = new_model(self.settings, features, job.fit.seed)
            del features
            checkpoint = Checkpoint(self.card, model, self.backbone)
            varied = Augmentation(job.fit.pace, job.fit.splice, job.fit.noise)
            task = TemporalTask(
                model, examples["train"], examples["val"], varied, group, job.fit.batch
            )
            _log.info("Training the temporal model on %s, with %s.", group.device, task.scan)
            to_beat = self._scores(predictors["per frame"], examples["val"])["accuracy"]["mean"]
            trainer = Trainer(task, self._schedule(job.fit.epochs, job.fit.learning_rate), group)
            for epoch in self._epochs("temporal", trainer, f", per frame {to_beat:.2f}%"):
                if epoch is trainer.best:
                    group.by_leader(lambda: checkpoint.save(self.folder.path / BEST, True))
            predictors["temporal model"] = task.predict
            scores = {
                split: {name: self._scores(p, examples[split]) for name, p in predictors.items()}
                for split in SPLITS[1:]
                if examples[split]
            }
            group.by_leader(lambda: self._finish(checkpoint, scores))
        self._print(_score_table(scores, trainer.best))

    def _print(self, text: str) -> None:
        if self.group.leads:
            typer.echo(text + "\n")

    def _of(self, split: str) -> list[Surveyed]:
        return [own for own in self.cases if own.case.split == split]

    def _begin(self) -> None:
        job = self.job
        cases = [(identity(c.case.path), c.case.split, c.labels.tolist()) for c in self.cases]
        settings = {**asdict(self.settings), **asdict(job.fit), **asdict(job.backbone)}
        settings |= {"recipe": self.card.recipe, "labels": self.card.labels, "data": digest(cases)}
        self.folder.begin(settings | {"processes": self.group.size}, job.overwrite)
        for split in filter(self._of, SPLITS if self.dataset.seeded else ()):
            names = "".join(f"./{own.case.name}\n" for own in self._of(split))
            self.folder.write(f"{split}.csv", f"Video_name\n{names}".encode(errors="replace"))

    def _schedule(self, epochs: int, rate: float) -> Schedule:
        return Schedule(epochs, rate, self.job.fit.weight_decay, self.job.fit.seed)

    def _epochs(self, stage: str, trainer: Trainer, beside: str = "") -> Iterator[Epoch]:
        self.folder.resume(stage, trainer)
        if trainer.history:
            _log.info("Resuming the %s stage after epoch %d.", stage, len(trainer.history))
        for epoch in trainer.epochs():
            yield epoch
            self.group.by_leader(lambda: self.folder.save(stage, trainer))
            if self.group.leads:
                say(
                    f"{stage} epoch {epoch.number}/{trainer.schedule.epochs}: loss "
                    f"{epoch.loss:.3f}, validation {epoch.accuracy:.2f}%{beside}"
                    + " (best)"
                    * (epoch is trainer.best)
                )

    def _fine_tune(self) -> None:
        assert self.backbone is not None
        options, phases = self.job.backbone, self.settings.phases
        train, val = ([(c.frames, c.labels) for c in self._of(s) if c.frames] for s in SPLITS[:2])
        recipe, batch = self.card.recipe, options.backbone_batch
        self.backbone.to(self.group.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        task = BackboneTask(self.backbone, recipe, phases, train, val, self.group, batch)
        epochs = options.backbone_epochs or self.job.fit.epochs
        _log.info("Fine-tuning the backbone on %d frames, on %s.", task.items, self.group.device)
        if self.group.device.type == "cpu" and task.items * epochs > 50_000:
            _log.warning("On a CPU that takes hours or more. See --freeze and --backbone-epochs.")
        schedule = self._schedule(epochs, options.backbone_learning_rate)
        for _ in self._epochs("backbone", Trainer(task, schedule, self.group)):
            pass

    def _examples(self) -> dict[str, list[Example]]:
        readers: dict[str, Callable[[], Any]] = {
            own.case.name: partial(read_features, own.case.path) for own in self.cases
        }
        if self.dataset.kind != "features":
            assert self.backbone is not None
            network = self.backbone.to(self.group.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
            key = digest(sha256_of(network.state_dict()), self.card.recipe)
            run = partial(encode, network.eval(), self.card.recipe, group=self.group)

            def features(own: Surveyed) -> Callable[[], Any]:
                assert own.frames is not None
                return self.cache.features(own.frames, key, self.settings.feature_size, run)

            _log.info("Extracting features into %s.", self.cache.folder)
            own_share = self.cases[self.group.rank :: self.group.size]
            for own in progress(own_share, len(own_share), "Features", " cases"):
                features(own)
            self.group.by_leader(lambda: None)  # wait for the others
            readers = {own.case.name: features(own) for own in self.cases}
        return {
            split: [Example(c.case.name, readers[c.case.name], c.labels) for c in self._of(split)]
            for split in SPLITS
        }

    def _scores(self, predict: baseline.Predictor, examples: list[Example]) -> dict[str, Any]:
        cases = self.group.share(lambda e: ScoredCase(e.name, e.labels, predict(e)), examples)
        return summarise(cases, self.card.labels)

    def _finish(self, checkpoint: Checkpoint, scores: dict[str, Any]) -> None:
        checkpoint.save(self.job.output, self.job.overwrite)
        self.folder.write("scores.json", json.dumps(scores, indent=2) + "\n")
        self.folder.finish()


def _score_table(scores: dict[str, dict[str, Any]], best: Epoch) -> str:
    measures = ("accuracy", "jaccard", "edit", "f1@50")
    rows = [
        (f"{split}, {name}", *(own[m]["mean"] for m in measures), own["switches"]["predicted"])
        for split, models in scores.items()
        for name, own in models.items()
    ]
    true = ", ".join(f"{m['per frame']['switches']['true']} in {s}" for s, m in scores.items())
    notes = [
        f"Strict scores per video, of epoch {best.number}. The truth's switches: {true}.",
        "The epoch was chosen on val, so val flatters the model"
        + ("; trust test." if "test" in scores else ", and there is no test split."),
    ]
    return "\n".join([table([("%", *measures, "switches"), *rows]), *notes])
