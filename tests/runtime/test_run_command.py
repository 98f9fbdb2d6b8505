import csv
import json

import numpy as np
import pytest

from sprmamba_runtime import Recognizer
from sprmamba_runtime.backends.self_test import SelfTest
from sprmamba_runtime.bundle import SELF_TEST
from sprmamba_runtime.results.segments import SegmentTable
from tests.clips import steady, write_clip


@pytest.fixture
def run(command, bundle):
    return lambda *arguments: command("sprm-run", *arguments, SPRM_MODEL=str(bundle))


@pytest.fixture
def known(bundle, tmp_path):
    test = SelfTest.load(bundle / SELF_TEST)
    np.save(tmp_path / "a.npy", test.features.T)
    return test


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def test_csv_has_a_row_per_second_and_keeps_labels_as_text(run, known, bundle, tmp_path):
    assert run("a.npy", "-o", "out.CSV").returncode == 0
    labels = Recognizer.open(bundle).labels
    header, *rows = read_csv(tmp_path / "out.CSV")
    assert header == ["time_s", "phase", "confidence", *(f"p_{label}" for label in labels)]
    assert [float(row[0]) for row in rows] == list(range(len(known.features)))
    found = np.array([row[3:] for row in rows], float)
    assert np.abs(found - known.probabilities).max() < 1e-4
    cells = ["'=1+1" if label == "=1+1" else label for label in labels]
    assert [row[1] for row in rows] == [cells[i] for i in found.argmax(1)]
    assert {row[1] for row in rows} == set(cells)


def test_json_lines(run, known, tmp_path):
    assert run("a.npy", "-o", "out.jsonl").returncode == 0
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    found = np.array([list(row["probabilities"].values()) for row in rows])
    assert np.abs(found - known.probabilities).max() < 1e-4
    assert all(row["probabilities"][row["phase"]] == row["confidence"] for row in rows)


def test_the_table_goes_to_stdout_and_says_that_the_model_is_untrained(run, tmp_path):
    write_clip(tmp_path / "a.mp4", steady(25, 4))
    done = run("a.mp4")
    assert done.returncode == 0
    assert "untrained" in done.stdout and "0:00:04" in done.stdout
    assert "Using the" in done.stderr


def test_the_table_joins_runs_and_shows_gaps():
    table = SegmentTable()
    for row in [(0, "a", 0.5), (1, "a", 0.7), (2, "b", 1), (3700, "b", 1)]:
        table.add(*row)
    assert [line.split() for line in str(table).splitlines()[1:]] == [
        ["0:00:00", "0:00:02", "0:00:02", "0.60", "a"],
        ["0:00:02", "0:00:03", "0:00:01", "1.00", "b"],
        ["0:00:03", "1:01:40", "1:01:37", "(no", "frames)"],
        ["1:01:40", "1:01:41", "0:00:01", "1.00", "b"],
    ]


def test_a_segment_lasts_until_the_next_sample_unless_a_second_is_missing():
    table = SegmentTable()
    for row in [(0, "a", 1), (0.5, "a", 1), (2.5, "a", 1), (3.25, "b", 1), (5, "b", 1)]:
        table.add(*row)
    assert [(s.start_s, s.end_s) for s in table.segments] == [(0, 3.25), (3.25, 4.25), (5, 6)]


def test_without_a_model_it_says_how_to_get_one(command):
    done = command("sprm-run", "a.mp4")
    assert done.returncode == 1 and "sprm-export demo" in done.stderr and not done.stdout


def test_results_are_replaced_only_on_request_and_only_by_a_success(run, known, tmp_path):
    (tmp_path / "out.csv").write_text("mine")
    assert "--overwrite" in run("a.npy", "-o", "out.csv").stderr
    np.save(tmp_path / "nan.npy", np.where(np.arange(600) == 77, np.nan, known.features.T))
    done = run("nan.npy", "-o", "out.csv", "--overwrite")
    assert done.returncode == 1 and "second 77" in done.stderr
    assert (tmp_path / "out.csv").read_text() == "mine"
    assert {file.name for file in tmp_path.iterdir()} == {"a.npy", "nan.npy", "out.csv"}
    assert run("a.npy", "-o", "out.csv", "--overwrite").returncode == 0
    assert len(read_csv(tmp_path / "out.csv")) == 601


def test_a_truncated_video_keeps_its_rows_and_fails(run, tmp_path):
    data = write_clip(tmp_path / "a.mkv", steady(25, 12)).read_bytes()
    (tmp_path / "a.mkv").write_bytes(data[: len(data) // 2])
    done = run("a.mkv", "-o", "out.csv")
    rows = read_csv(tmp_path / "out.csv")[1:]
    assert done.returncode == 1 and 3 < len(rows) < 9
    assert f"cut short: its last readable frame is at 0:00:{len(rows) - 1:02}" in done.stderr


def test_several_inputs_each_get_a_fresh_stream_and_a_bad_one_stops_none(run, known, tmp_path):
    np.save(tmp_path / "b.npy", known.features.T)
    done = run("a.npy", "missing.mp4", "b.npy", "-o", "out")
    assert done.returncode == 1 and "missing.mp4: No such file" in done.stderr
    assert read_csv(tmp_path / "out/a.csv") == read_csv(tmp_path / "out/b.csv")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.npy", "x/A.mp4", "-o", "out"], "would both write"),
        (["a.npy", "b.npy", "-o", "out.csv"], "names a folder"),
        (["a.npy", "-o", "out.xlsx"], "must end in .csv or .jsonl"),
        (["a.npy", "-o", "a.npy/out.csv"], "not a writable folder"),
        (["a.npy", "--backend", "fast"], "no back end 'fast'"),
        (["a.npy", "-m", "a.npy"], "sprm-export build"),
        (["turned.npy"], "transpose it"),
        (["text.npy"], "not a whole .npy"),
        (["."], "is a folder"),
        (["a.npy", "--keyframes", "2"], "up to 0.5"),
    ],
)
def test_bad_input_gets_one_message(run, known, tmp_path, arguments, message):
    np.save(tmp_path / "turned.npy", known.features)
    (tmp_path / "text.npy").write_text("1,2,3")
    done = run(*arguments)
    assert done.returncode == 1 and not done.stdout
    assert done.stderr.count("error:") == 1 and message in done.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"a.npy", "turned.npy", "text.npy"}
