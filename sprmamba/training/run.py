"""The work of `sprm-train`: check the data, cross-validate if asked, and train the model."""

import json
import logging
from contextlib import ExitStack
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import typer

from sprmamba.model import Settings
from sprmamba.options import RecipeOptions
from sprmamba.training.cache import Cache, digest, identity
from sprmamba.training.dataset import find_dataset, refuse
from sprmamba.training.fitting import Fitted, Fitting
from sprmamba.training.options import BackboneOptions, DataOptions, FitOptions, ModelOptions
from sprmamba.training.plan import PAPER, VERSION_1, Plan
from sprmamba.training.process_group import ProcessGroup
from sprmamba.training.run_folder import RunFolder
from sprmamba.training.scores import Predictions, Scores, score, score_table
from sprmamba.training.splits import SPLITS, draw_folds
from sprmamba.training.start import find_start
from sprmamba.training.survey import Surveyed, copies_in_two_splits, describe, survey
from sprmamba.training.transfer import shared_phases
from sprmamba_runtime.bundle.card import ModelCard
from sprmamba_runtime.errors import SprmError, listed
from sprmamba_runtime.labels.settings import LabelSettings

_log = logging.getLogger(__name__)

_DROPOUTS = ("dropout", "block_dropout")  # the settings that no weights depend on
_FOLDS = "folds"  # in place of a split's name, for the pooled scores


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


def model_settings(usual: Settings, options: ModelOptions) -> Settings:
    given = {k: getattr(v, "value", v) for k, v in asdict(options).items() if v is not None}
    if given.get("sampling") == "none":  # the one subsequence of stride 1 is the whole case
        if "stride" in given or "window" in given:
            raise SprmError("--sampling none has no --window and no --stride")
        given |= {"sampling": "long", "stride": 1}
    try:
        return replace(usual, **given)
    except ValueError as error:
        raise SprmError(str(error)) from error


class Run:
    """Made by every process of the group. Making it is the check before training."""

    def __init__(self, job: Job, group: ProcessGroup) -> None:
        self.job = job
        self.group = group
        self.folder = RunFolder(job.output.with_name(f"{job.output.stem}.run"))
        self.cache = Cache(job.data.cache or job.output.with_name("sprm-cache"))
        self.dataset = find_dataset(job.dataset, job.data, job.labels, job.fit.seed)
        self._refuse_contradictions()
        self.start = find_start(self.dataset, job.backbone, job.recipe)
        labels = tuple(self.dataset.phases.names)
        self.card = ModelCard(labels, self.start.recipe, "trained", self.start.weights)
        self.fitting = self._fitting(PAPER if job.fit.paper else Plan())
        self.cases = survey(
            self.dataset, job.labels, self.start.recipe, job.data, self.cache, group
        )
        self.folds = self._folds(job.data.folds) if job.data.folds else []
        self._print(describe(self.cases, self.dataset))
        if self.start.checkpoint:
            known = shared_phases(self.start.checkpoint.card.labels, labels)
            new = [label for index, label in enumerate(labels) if index not in known]
            _log.info(
                "Starting from %s. New phases: %s.", self.start.weights, listed(new) or "none"
            )

    def train(self) -> None:
        group = self.group
        with ExitStack() as stack:
            group.by_leader(lambda: stack.enter_context(self.folder.locked()))
            as_begun = self._fitting(VERSION_1)
            if group.by_leader(lambda: self.folder.holds_unfinished(self._record(as_begun), 1)):
                self.fitting = as_begun
            group.by_leader(self._begin)
            frozen_unasked = self.fitting.plan.freeze and self.job.backbone.freeze is None
            if frozen_unasked and self.dataset.kind != "features":
                _log.info("On a CPU the backbone stays frozen; --no-freeze fine-tunes it.")
            pooled = self._cross_validate()
            fitted = self.fitting.fit(self.cases, self.folder)
            scores = score(fitted.predictions | pooled, self.card.labels)
            group.by_leader(lambda: self._finish(fitted, scores))
        self._print("\n".join([score_table(scores), *self._remarks(fitted, scores)]))

    def _refuse_contradictions(self) -> None:
        options = self.job.backbone
        if self.dataset.kind == "features":
            given = {
                "--backbone-epochs": options.backbone_epochs,
                "--input-fps": self.job.data.input_fps,
                "--views": options.views,
            }
            if names := [name for name, value in given.items() if value]:
                raise SprmError(f"ready features take no {' and no '.join(names)}")
        if options.freeze and options.backbone_epochs:
            raise SprmError("--freeze contradicts --backbone-epochs")

    def _fitting(self, defaults: Plan) -> Fitting:
        job = self.job
        plan = defaults.with_options(job.fit, job.backbone, job.model)
        if plan.freeze is None:
            on_cpu = self.group.device.type == "cpu"
            plan = replace(plan, freeze=on_cpu and not job.backbone.backbone_epochs)
        if job.fit.weight_decay is not None:
            plan = replace(plan, backbone_weight_decay=job.fit.weight_decay)
        settings = self._settings(defaults)
        seed = job.fit.seed
        return Fitting(
            self.start, self.card, settings, plan, job.backbone, seed, self.cache, self.group
        )

    def _settings(self, defaults: Plan) -> Settings:
        phases = len(self.card.labels)
        if self.start.checkpoint is None:
            return model_settings(
                defaults.settings(phases, self.start.feature_size), self.job.model
            )
        trained = replace(self.start.checkpoint.temporal.settings, phases=phases)
        settings = model_settings(trained, self.job.model)
        for name in (field.name for field in fields(settings)):
            if name not in _DROPOUTS and getattr(settings, name) != getattr(trained, name):
                raise SprmError(
                    f"--from keeps the model's form, whose {name} is {getattr(trained, name)}"
                )
        return settings

    def _folds(self, count: int) -> list[list[Surveyed]]:
        """A listed test split stays out of them."""
        cases = [own for own in self.cases if own.case.split != "test"]
        groups = {own.case.name: own.case.group for own in cases}
        folds = [
            [replace(own, case=replace(own.case, split=splits[own.case.name])) for own in cases]
            for splits in draw_folds(groups, count, self.job.fit.seed)
        ]
        for fold in folds:
            refuse(copies_in_two_splits(fold))
        return folds

    def _cross_validate(self) -> dict[str, Predictions]:
        pooled: Predictions = {}
        for number, cases in enumerate(self.folds, 1):
            _log.info("Fold %d of %d.", number, len(self.folds))
            folder = self.folder.fold(number)
            self.group.by_leader(partial(_list_splits, folder, cases))
            for name, scored in self.fitting.fit(cases, folder).predictions["test"].items():
                pooled.setdefault(name, []).extend(scored)
        return {_FOLDS: pooled} if pooled else {}

    def _record(self, fitting: Fitting) -> dict[str, Any]:
        """All that must be the same for a run to be resumed."""
        job = self.job
        cases = [(identity(c.case.path), c.case.split, c.labels.tolist()) for c in self.cases]
        return {
            **asdict(job.backbone),
            **asdict(fitting.plan),
            **asdict(fitting.settings),
            "seed": job.fit.seed,
            "device": job.fit.device,
            "start": job.backbone.start and identity(job.backbone.start),
            "folds": job.data.folds,
            "group": job.data.group,
            "recipe": self.card.recipe,
            "labels": self.card.labels,
            "data": digest(cases),
            "processes": self.group.size,
        }

    def _begin(self) -> None:
        self.folder.begin(self._record(self.fitting), self.job.overwrite)
        if self.dataset.seeded:
            _list_splits(self.folder, self.cases)

    def _finish(self, fitted: Fitted, scores: Scores) -> None:
        fitted.checkpoint.save(self.job.output, self.job.overwrite)
        self.folder.write("scores.json", json.dumps(scores, indent=2) + "\n")
        self.folder.finish()

    def _remarks(self, fitted: Fitted, scores: Scores) -> list[str]:
        held_out = " and ".join(split for split in scores if split != "val")
        remarks = [
            f"The epoch ({fitted.best.number}), temperature ({fitted.temperature:.2f}) and "
            f"debounce ({fitted.checkpoint.card.debounce}) were chosen on val, "
            "so val flatters the model"
            + (f"; go by {held_out}." if held_out else ", and there is no test split.")
        ]
        if _FOLDS in scores:
            remarks.append("Folds pools each case's scores from the fold that did not train on it.")
        if held_out and not self.job.data.group:
            remarks.append(
                "If a surgeon or a patient is in several splits, all these scores are higher than "
                "new ones will get. --group keeps each in one split."
            )
        return remarks

    def _print(self, text: str) -> None:
        if self.group.leads:
            typer.echo(text + "\n")


def _list_splits(folder: RunFolder, cases: list[Surveyed]) -> None:
    for split in SPLITS:
        names = "".join(f"./{own.case.name}\n" for own in cases if own.case.split == split)
        if names:
            folder.write(f"{split}.csv", f"Video_name\n{names}".encode(errors="replace"))
