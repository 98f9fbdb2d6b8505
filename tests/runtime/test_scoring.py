import json
from functools import cache
from itertools import groupby
from xml.etree import ElementTree

import numpy as np
import pytest

from sprmamba_runtime.scoring import metrics
from sprmamba_runtime.scoring.summary import ScoredCase, summarise
from sprmamba_runtime.scoring.uncertainty import confidence_interval, expected_calibration_error


def scores_of(command, tmp_path, *arguments):
    done = command("sprm-eval", *arguments, "--json", "s.json")
    assert done.returncode == 0, done.stderr
    assert "strict, per video" in done.stdout
    return json.loads((tmp_path / "s.json").read_text())


def test_the_published_scores_of_ed_tcn(command, shared_data, tmp_path):
    folder = shared_data / "50salads/ed-tcn"
    arguments = [folder / "predictions", folder / "truth", "--background", "action00"]
    scores = scores_of(command, tmp_path, *arguments)
    found = [scores[name]["mean"] for name in ("accuracy", "edit", "f1@10", "f1@25", "f1@50")]
    assert found == pytest.approx([64.7, 59.8, 68.0, 63.9, 52.6], abs=0.1)


def test_scikit_learns_scores_of_tmrnet(command, shared_data, tmp_path):
    folder = shared_data / "cholec80"
    scores = scores_of(command, tmp_path, folder / "tmrnet-predictions", folder / "groundTruth")
    found = [scores[name]["mean"] for name in scores["pooled"]] + [scores["accuracy"]["sd"]]
    assert found == pytest.approx([86.94, 84.41, 84.01, 72.15, 9.44], abs=0.005)
    assert list(scores["pooled"].values()) == pytest.approx([86.06, 81.61, 81.23, 68.82], abs=0.005)


def indices(text):
    return np.array([-1 if c == "." else "abc".index(c) for c in text])


def test_a_worked_example():
    case = ScoredCase("v", indices("..aaaaaabbbbbbcc"), indices("ccaacaaaaabbb.bb"))
    scores = summarise([case], "abc", relax=True)
    assert scores["accuracy"] == {"mean": pytest.approx(100 * 8 / 14), "sd": None}
    assert scores["precision"]["mean"] == pytest.approx(100 * (5 / 7 + 3 / 5 + 0) / 3)
    assert scores["recall"]["mean"] == pytest.approx(100 * (5 / 6 + 3 / 6 + 0) / 3)
    assert (scores["seconds_without_truth"], scores["seconds_without_prediction"]) == (2, 1)
    assert scores["transitions"] == {
        "found": 1,
        "missed": 1,
        "median_delay_s": 2,
        "mean_distance_s": 2,
    }
    assert scores["switches"]["false"] == 4
    assert scores["relaxed"]["accuracy"]["mean"] == pytest.approx(100 * 12 / 14)


@pytest.mark.parametrize("seed", range(20))
def test_segment_scores_equal_their_plain_definitions(seed):
    rng = np.random.default_rng(seed)
    truth, said = (rng.integers(4, size=60).repeat(rng.integers(1, 9, 60))[:60] for _ in "ab")

    def segments(phases):
        runs = groupby(range(60), phases.__getitem__)
        return [(phase, set(seconds)) for phase, seconds in runs if phase != 0]

    true, found = segments(truth), segments(said)

    @cache
    def distance(i, j):
        if not i * j:
            return i + j
        change = distance(i - 1, j - 1) + (true[i - 1][0] != found[j - 1][0])
        return min(change, distance(i - 1, j) + 1, distance(i, j - 1) + 1)

    expected = {"edit": 100 - 100 * distance(len(true), len(found)) / max(len(true), len(found))}
    for least in metrics.OVERLAPS:
        overlaps = [[(p == q) * 100 * len(s & t) / len(s | t) for q, t in true] for p, s in found]
        hits = {np.argmax(row) for row in overlaps if max(row) >= least}
        expected[f"f1@{least}"] = 200 * len(hits) / (len(true) + len(found))
    assert metrics.Comparison(truth, said).segment_scores(0) == pytest.approx(expected)


@pytest.mark.parametrize("result", ["r.csv", "r.jsonl"])
def test_our_results_are_scored_and_drawn_with_their_labels_as_text(
    command, bundle, tmp_path, result
):
    manifest = json.loads((bundle / "manifest.json").read_text())
    features = np.random.default_rng(0).normal(size=(manifest["settings"]["feature_size"], 60))
    np.save(tmp_path / "<v>.npy", 3 * features)
    command("sprm-run", "<v>.npy", "-m", bundle, "-o", "t.jsonl")
    command("sprm-run", "<v>.npy", "-m", bundle, "-o", result)
    rows = [json.loads(line) for line in (tmp_path / "t.jsonl").read_text().splitlines()]
    quoted = [row["phase"].replace('"', '""') for row in rows]
    assert "=1+1" in quoted
    (tmp_path / "t.txt").write_text("".join(f'"{phase}"\n' for phase in quoted), encoding="utf-8")
    scores = scores_of(command, tmp_path, result, "t.txt", "--ribbons", "r.svg")
    assert scores["accuracy"]["mean"] == scores["edit"]["mean"] == 100
    texts = {element.text for element in ElementTree.parse(tmp_path / "r.svg").iter()}
    assert set(manifest["labels"]) <= texts


@pytest.mark.parametrize(
    ("said", "true", "message"),
    [
        ("0\n0\n1\n1", "a\na\nb\nb", "no phase in common"),
        ("a\na\nb\nb", "Case one\na\na\nb\nb", "may be a title"),
        ("a\n" * 250, "a\n" * 10, "--prediction-fps and --label-fps"),
    ],
)
def test_files_that_do_not_belong_together_are_refused(command, tmp_path, said, true, message):
    (tmp_path / "p.txt").write_text(said)
    (tmp_path / "t.txt").write_text(true)
    done = command("sprm-eval", "p.txt", "t.txt", "--json", "s.json")
    assert done.returncode == 1
    assert message in done.stderr
    assert not (tmp_path / "s.json").exists()


def test_the_interval_of_many_cases_is_that_of_a_normal_mean():
    scores = np.random.default_rng(1).normal(80, 10, 400).tolist()
    margin = 1.96 * np.std(scores) / 20
    expected = (np.mean(scores) - margin, np.mean(scores) + margin)
    assert confidence_interval(scores) == pytest.approx(expected, abs=0.08)
    assert confidence_interval(scores) == confidence_interval(scores[::-1])
    assert confidence_interval([80.0]) is None


def test_calibration_errors_of_two_bins_do_not_cancel():
    confidence = [0.9] * 10 + [0.5] * 10
    right = [True] * 6 + [False] * 4 + [True] * 7 + [False] * 3
    assert expected_calibration_error(confidence, right) == pytest.approx((30 + 20) / 2)


def test_calibration_leaves_out_seconds_without_a_prediction(command, tmp_path):
    rows = "".join(f"{second},a,0.9,0.9,0.1\n" for second in (0, 1, 3, 4))
    (tmp_path / "p.csv").write_text("time_s,phase,confidence,p_a,p_b\n" + rows)
    (tmp_path / "t.csv").write_text("start_s,end_s,phase\n0,4,a\n4,5,b\n")
    scores = scores_of(command, tmp_path, "p.csv", "t.csv")
    expected = {"expected_error": 15, "mean_confidence": 90, "accuracy": 75}
    assert scores["calibration"] == pytest.approx(expected)
    assert scores["accuracy"]["mean"] == 60
