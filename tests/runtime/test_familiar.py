"""The way of the familiar flag from a bundle to its results."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

from sprmamba_runtime import Event, Recognizer, SprmError, Tracker
from sprmamba_runtime.bundle import FAMILIARITY, Bundle, write_manifest
from sprmamba_runtime.bundle.familiarity import Familiarity
from sprmamba_runtime.live.updates import Moment
from sprmamba_runtime.recognizer import Result


@pytest.fixture
def model(bundle, tmp_path):
    """A bundle to which only features in the plane of the first two channels are familiar."""
    old = Bundle.open(shutil.copytree(bundle, tmp_path / "model"))
    size = old.sizes.feature_size
    summary = Familiarity(np.zeros(size, "f4"), np.eye(2, size, dtype="f4"), 0.1)
    save_file(summary.to_arrays(), old.folder / FAMILIARITY)
    write_manifest(old.folder, old.card, old.settings, old.precision, old.provenance)
    return old.folder


def features(model, familiar):
    size = Bundle.open(model).sizes.feature_size
    return np.eye(size, dtype="f4")[[1 if flag else 2 for flag in familiar]] * 7


def test_the_flag_reaches_predictions_and_json_lines_and_the_run_warns(model, command, tmp_path):
    flags = [True, True, False, True]
    stream = Recognizer.open(model).stream()
    assert [stream.push_features(v).familiar for v in features(model, flags)] == flags
    np.save(tmp_path / "a.npy", features(model, flags).T)
    done = command("sprm-run", "a.npy", "-m", model, "-o", "a.jsonl")
    rows = map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines())
    assert [row["familiar"] for row in rows] == flags
    assert done.stderr.count("25% of its samples are unlike") == 1


def test_events_say_when_the_pictures_turn_unfamiliar_and_back(model):
    recognizer = Recognizer.open(model)
    flags = [False, True] + [False] * 6 + [True] * 5
    events = []
    with Tracker(recognizer, clock=lambda: 0) as tracker:
        for second, vector in enumerate(features(model, flags)):
            moment = Moment(second, 1, second)
            result = Result(vector, tracker.stream_at(moment).step(vector))
            updates = tracker.add(result, moment)
            events += [json.loads(u.to_json()) for u in updates if isinstance(u, Event)]
    assert (events[1]["event"], events[1]["familiar"]) == ("phase", False)
    turns = [(e["event"], e["time_s"]) for e in events if e["event"].endswith("familiar")]
    assert turns == [("unfamiliar", 6), ("familiar", 12)]


def test_a_few_unfamiliar_samples_bring_no_warning(model, tmp_path):
    np.save(tmp_path / "a.npy", features(model, [False] + [True] * 9).T)
    run = Recognizer.open(model).run(tmp_path / "a.npy")
    assert len(list(run)) == 10
    assert run.warnings == []


def test_a_model_without_a_summary_cannot_tell(bundle):
    (vector,) = features(bundle, [False])
    assert Recognizer.open(bundle).stream().push_features(vector).familiar is None


def test_a_bundle_that_lost_its_summary_is_refused(model):
    (model / FAMILIARITY).unlink()
    with pytest.raises(SprmError, match=f"{FAMILIARITY} is missing"):
        Recognizer.open(model)
