"""The causal model against a causal TCN and per-frame answers, on each data set's test split.

python -m benchmarks.accuracy 50salads FOLDER    real classifier scores, in the MS-TCN layout
python -m benchmarks.accuracy simulated FOLDER   features drawn from FOLDER's Cholec80 labels
"""

import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.harness import save
from benchmarks.tcn import CausalTCN
from sprmamba.model import Settings
from sprmamba.training.baseline import per_frame_model
from sprmamba.training.cache import Cache
from sprmamba.training.dataset import SPLITS, find_dataset
from sprmamba.training.loop import Schedule, Trainer
from sprmamba.training.options import DataOptions, FitOptions
from sprmamba.training.process_group import ProcessGroup
from sprmamba.training.survey import read_features, survey
from sprmamba.training.temporal import Augmentation, Example, TemporalTask, new_model, sample
from sprmamba_runtime.labels.cases import read_cases
from sprmamba_runtime.labels.mapping import read_mapping
from sprmamba_runtime.labels.recording import Recording
from sprmamba_runtime.labels.settings import LabelSettings
from sprmamba_runtime.labels.truth import read_truth
from sprmamba_runtime.scoring.summary import ScoredCase, summarise
from sprmamba_runtime.video.recipe import Recipe

RATE = 2e-3
PLANS = {"50salads": (24, 2, range(2)), "simulated": (12, 1, range(1))}  # epochs, batch, seeds


def simulate(labels, folder):
    """32 noisy channels. Two pairs of phases look nearly alike, each case has a cast of its own,
    and for a tenth of the time, in bursts of 8 s on average, a frame looks like any other phase."""
    rng, names = np.random.default_rng(0), read_mapping(labels / "mapping.txt")
    looks = rng.normal(0, 0.6, (len(names), 32))
    for one, other in ((1, 3), (4, 6)):
        looks[other] = looks[one] + rng.normal(0, 0.25, 32)
    shutil.copytree(labels, folder)
    (folder / "features").mkdir()
    for name, track in read_cases(labels / "groundTruth").values():
        shown = read_truth(
            track, Recording(name, int(track.extent)), names, LabelSettings()
        ).indices
        for start in rng.integers(len(shown), size=len(shown) // 80):
            shown[start : start + rng.geometric(1 / 8)] = rng.integers(len(names))
        drift = rng.normal(0, 0.25, (len(shown), 32))
        for t in range(1, len(shown)):
            drift[t] += 0.9 * drift[t - 1]
        features = looks[shown] + drift + rng.normal(0, 0.3, 32) + rng.normal(0, 0.5, drift.shape)
        np.save(folder / "features" / f"{name}.npy", features.T.astype(np.float32))


def compare(name, folder):
    (epochs, batch, seeds), group, options = PLANS[name], ProcessGroup(), LabelSettings()
    dataset = find_dataset(folder, DataOptions(), options, 0)
    cases = survey(dataset, options, Recipe(), None, Cache(folder), group)
    train, val, test = (
        [
            Example(c.case.name, partial(read_features, c.case.path), c.labels)
            for c in cases
            if c.case.split == split
        ]
        for split in SPLITS
    )
    names, (features, labels) = dataset.phases.names, sample(train)

    def score(predict):
        record = summarise([ScoredCase(e.name, e.labels, predict(e)) for e in test], names)
        means = {key: record[key]["mean"] for key in ("accuracy", "jaccard", "edit", "f1@50")}
        pooled, switches = record["pooled"]["accuracy"], record["switches"]["predicted"]
        return {**means, "pooled_accuracy": pooled, "switches": switches}

    def trained(make, epochs):
        runs = []
        for seed in seeds:
            torch.manual_seed(seed)
            varied = Augmentation(FitOptions.pace, FitOptions.splice, FitOptions.noise)
            task = TemporalTask(make(seed), train, val, varied, group, batch)
            for epoch in Trainer(task, Schedule(epochs, RATE, seed=seed)).epochs():
                print(epoch, file=sys.stderr)
            runs.append(score(task.predict))
        means = {key: float(np.mean([run[key] for run in runs])) for key in runs[0]}
        return {"epochs": epochs, **means, "accuracy_by_seed": [run["accuracy"] for run in runs]}

    results = {"true_switches": score(lambda e: e.labels)["switches"]}
    if name == "50salads":
        results["largest_score"] = score(lambda e: e.read().argmax(1))
    results["per_frame"] = score(per_frame_model(features, labels, len(names), val))
    settings = Settings(len(names), features.shape[1])
    results["sprmamba"] = trained(partial(new_model, settings, features), epochs)
    for key, longer in (("tcn", 1), ("tcn_longer", 4)):  # an epoch of it is much cheaper
        results[key] = trained(lambda _: CausalTCN(features, len(names)), longer * epochs)
    save(f"accuracy_{name}", results)


if __name__ == "__main__":
    name, folder = sys.argv[1], Path(sys.argv[2])
    with tempfile.TemporaryDirectory() as scratch:
        if name == "simulated":
            simulate(folder, folder := Path(scratch, "data"))
        compare(name, folder)
