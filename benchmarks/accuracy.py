"""The default model against a causal TCN and per-frame answers, on each data set's test split.

python -m benchmarks.accuracy 50salads FOLDER    real classifier scores, in the MS-TCN layout
python -m benchmarks.accuracy suturing FOLDER    JIGSAWS by unseen surgeons; see jigsaws.py
python -m benchmarks.accuracy simulated FOLDER   features drawn from FOLDER's Cholec80 labels

Each TCN gets the same features, views, augmentation, averaging and choice of epoch, and as many
epochs as fit in the processor time that our model took. With `slower` as a third word, it trains
what takes longer: the large TCN for 120 epochs or, on suturing, the model of release 0.1.0.
"""

import math
import shutil
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks import jigsaws
from benchmarks.harness import save
from benchmarks.tcn import CausalTCN
from benchmarks.training_run import checked_run
from sprmamba.training.baseline import per_frame_model
from sprmamba.training.examples import sample
from sprmamba.training.finishing import fit_temperature, fold_temperature
from sprmamba.training.loop import Schedule, Trainer
from sprmamba.training.plan import VERSION_1, Plan
from sprmamba.training.process_group import ProcessGroup
from sprmamba.training.scores import predicted
from sprmamba.training.temporal import TemporalTask, new_model
from sprmamba_runtime.labels.cases import read_cases
from sprmamba_runtime.labels.mapping import read_mapping
from sprmamba_runtime.labels.recording import Recording
from sprmamba_runtime.labels.settings import LabelSettings
from sprmamba_runtime.labels.truth import read_truth
from sprmamba_runtime.scoring.summary import summarise

SEEDS = {"50salads": 3, "suturing": 3, "simulated": 1}
# The sizes of MS-TCN, and about ours. Their changes to our plan were chosen on validation cases.
TCN_SIZES = {"tcn": (4, 64, 10), "small_tcn": (1, 32, 6)}  # stages, width, layers
TCN_CHANGES_WITH_VIEWS = {"tcn": {"learning_rate": 3e-3, "agreement": 0.1}, "small_tcn": {}}
FIRST_RELEASE = replace(VERSION_1, epochs=20, learning_rate=2e-3)  # as 0.1.0 advised for a CPU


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


class Comparison:
    def __init__(self, run, disturbed):
        """`disturbed` has the test cases once more for each change to their pictures."""
        self.card = run.card
        self.disturbed = disturbed
        examples = run.fitting.examples(run.start.backbone, run.cases)
        self.training = examples["train"]
        self.validation = examples["val"]
        self.test = examples["test"]
        self.features, self.labels = sample(self.training)
        self.phases = len(run.card.labels)

    def score(self, predict):
        cases = [predicted(predict, example) for example in self.test]
        record = summarise(cases, self.card.labels)
        scores = {key: record[key]["mean"] for key in ("accuracy", "jaccard", "edit", "f1@50")}
        scores["switches"] = record["switches"]["predicted"]
        scores["true_switches"] = record["switches"]["true"]
        scores["calibration_error"] = record["calibration"]["expected_error"]
        phases = np.concatenate([case.predicted for case in cases])
        for name, examples in self.disturbed.items():
            changed = np.concatenate([predict(example).argmax(1) for example in examples])
            scores[f"changed_by_{name}"] = float(100 * (changed != phases).mean())
        return scores

    def per_frame(self):
        floor = Plan.deviation_floor
        model = per_frame_model(self.features, self.labels, self.phases, floor, self.validation)
        return self.score(model)

    def ours(self, plan, seed):
        settings = plan.settings(self.phases, self.features.shape[1])
        model = new_model(settings, self.features, plan.deviation_floor, seed)
        return self._trained(model, plan, seed)

    def tcn(self, name, epochs, seed):
        changes = TCN_CHANGES_WITH_VIEWS[name] if self.training[0].varied else {}
        plan = Plan(epochs=epochs, **changes)
        torch.manual_seed(seed)
        model = CausalTCN(self.features, self.phases, plan.deviation_floor, *TCN_SIZES[name])
        return self._trained(model, plan, seed)

    def tcns_in(self, name, seconds):
        """One for each seed's time. The run before, at first a short one, shows an epoch's."""
        runs = [self.tcn(name, 5, 0)]
        for seed, allowed_s in enumerate(seconds):
            epochs = math.ceil(allowed_s * runs[-1]["epochs"] / runs[-1]["cpu_s"])
            runs.append(self.tcn(name, epochs, seed))
        return runs[1:]

    def _trained(self, model, plan, seed):
        training = [e if plan.views else e._replace(varied=()) for e in self.training]
        task = TemporalTask(model, training, self.validation, plan, ProcessGroup())
        start = time.process_time()
        epochs = list(Trainer(task, Schedule.of(plan, seed)).epochs())
        effort = {"epochs": len(epochs), "cpu_s": time.process_time() - start}
        before = self.score(task.probabilities)["calibration_error"]
        if plan.calibrate:
            logits = torch.cat([task.logits(example) for example in self.validation])
            labels = np.concatenate([example.labels for example in self.validation])
            fold_temperature(model, fit_temperature(logits, torch.from_numpy(labels)))
        scores = effort | self.score(task.probabilities) | {"uncalibrated_error": before}
        print(type(model).__name__, seed, scores, file=sys.stderr, flush=True)
        return scores


def means(runs):
    mean = {key: float(np.mean([run[key] for run in runs])) for key in runs[0]}
    return mean | {f"{key}_by_seed": [run[key] for run in runs] for key in ("accuracy", "edit")}


def compare(scratch, name, folder, slower=None):
    folder = Path(folder)
    if name == "simulated":
        simulate(folder, scratch / "data")
        folder = scratch / "data"
    if name == "suturing":
        run = jigsaws.checked_run(folder, scratch)
        comparison = Comparison(run, jigsaws.disturbed_test_cases(run))
    else:
        comparison = Comparison(checked_run(folder, scratch), {})
    seeds = range(SEEDS[name])
    if slower:
        if name == "suturing":
            slow = {"first_release": means([comparison.ours(FIRST_RELEASE, s) for s in seeds])}
        else:
            slow = {"tcn_longer": means([comparison.tcn("tcn", 120, s) for s in seeds])}
        save(f"accuracy_{name}_slower", slow)
        return
    results = {"per_frame": comparison.per_frame()}
    if name == "50salads":
        results["largest_score"] = comparison.score(lambda e: softmax(e.read()))
    ours = [comparison.ours(Plan(), seed) for seed in seeds]
    results["sprmamba"] = means(ours)
    for peer in TCN_SIZES:
        results[peer] = means(comparison.tcns_in(peer, [own["cpu_s"] for own in ours]))
    save(f"accuracy_{name}", results)


def softmax(scores):
    return torch.tensor(scores).softmax(-1).numpy()


if __name__ == "__main__":
    torch.set_num_threads(1)  # threads that wait would count as processor time
    with tempfile.TemporaryDirectory() as scratch:
        compare(Path(scratch), *sys.argv[1:])
