import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from sprmamba_runtime._util.files import printable
from sprmamba_runtime.backends.self_test import SelfTest
from sprmamba_runtime.batch import workers
from sprmamba_runtime.batch.ledger import Ledger
from tests.batch.recordings import CUT_SHORT, FAILED, clip, contents, mixed_archive, rows
from tests.clips import steady, write_clip


@pytest.fixture
def two(run, tmp_path):
    """A finished archive of two videos."""
    clip(tmp_path / "in/a.mp4", 3)
    clip(tmp_path / "in/sub/a.mp4", 5)
    assert run("in", "-o", "out").ok
    return tmp_path / "out"


def start(bundle, folder, *arguments):
    program = Path(sys.executable).with_name("sprm-run")
    command = [program, "in", "-m", bundle, *arguments]
    return subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True)


def test_a_mixed_archive_is_indexed_and_survives_a_kill(run, bundle, tmp_path):
    seconds = mixed_archive(tmp_path / "in", 200)
    flags = ["--report", "--subtitles", "--chapters", "--keep-features"]
    done = run("in", "-o", "whole", *flags)
    assert not done.ok and "194 done, 5 failed, 1 cut short" in done.text
    assert all(f"error: {name}" in done.text for name in FAILED | CUT_SHORT)
    assert "Skipped 2" in done.text and "untrained" in done.text

    table = rows(tmp_path / "whole/index.csv")
    assert not any(cell.startswith(tuple("=+-@")) for row in table for cell in row.values())
    index = {row["case"].removeprefix("'"): row for row in table}
    assert {name for name, row in index.items() if row["status"] == "failed"} == FAILED
    assert len({row["results"].casefold() for row in table if row["results"]}) == 195
    for name, length in seconds.items():
        row = index[printable(name)]
        assert float(row["case_total_s"]) == length and "untrained" in row["notes"]
        if "\\" not in row["results"]:
            assert len(rows(tmp_path / "whole" / row["results"].removeprefix("'"))) == length
    assert run("in/same.mkv", "-o", "alone.csv").ok
    assert (tmp_path / "alone.csv").read_bytes() == (tmp_path / "whole/same.mkv.csv").read_bytes()

    with start(bundle, tmp_path, "-o", "killed", *flags) as process:
        next(line for line in process.stderr if line.startswith("[40/"))
        process.kill()
    assert not (tmp_path / "killed/index.csv").exists()
    finished = {path: path.stat().st_mtime_ns for path in (tmp_path / "killed").rglob("*.csv")}
    assert not run("in", "-o", "killed", *flags).ok
    assert contents(tmp_path / "killed") == contents(tmp_path / "whole")
    assert sum(p.exists() and p.stat().st_mtime_ns == t for p, t in finished.items()) >= 40


def test_an_interrupt_ends_the_run_and_leaves_no_scratch(bundle, tmp_path):
    mixed_archive(tmp_path / "in", 200)
    with start(bundle, tmp_path, "-o", "out") as process:
        next(line for line in process.stderr if line.startswith("[3/"))
        process.send_signal(signal.SIGTERM)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 128 + signal.SIGTERM
    assert not (tmp_path / "out/.sprm/work").exists()


def test_the_table_has_segments_and_phase_durations(run, bundle, tmp_path):
    (tmp_path / "in").mkdir()
    np.save(tmp_path / "in/a.npy", SelfTest.load(bundle / "self_test.safetensors").features.T)
    assert run("in", "-o", "out").ok
    phases = [row["phase"] for row in rows(tmp_path / "out/a.csv")]
    table = rows(tmp_path / "out/index.csv")
    assert [row["phase"] for row in table for _ in range(int(float(row["duration_s"])))] == phases
    assert all(float(row["phase_total_s"]) == phases.count(row["phase"]) for row in table)
    assert len(table) > 5 and "'=1+1" in phases


def test_more_files_are_made_from_finished_results(run, two, monkeypatch):
    monkeypatch.setattr(workers.Recognizer, "run", None)
    assert "0 to run, 2 already finished" in run("in", "-o", "out").text
    assert run("in", "-o", "out", "--report", "--subtitles").ok
    assert {"index.html", "a.html", "sub/a.vtt"} < set(contents(two))
    assert b"<img" not in contents(two)["a.html"]
    assert run("in", "-o", "out", "--thumbnails").ok
    assert b"<img" in contents(two)["a.html"]


def test_half_written_and_missing_results_are_redone(run, two):
    before = contents(two)
    (two / "a.csv").write_bytes(before["a.csv"][:100])
    (two / "sub/a.csv").unlink()
    assert run("in", "-o", "out").ok
    assert contents(two) == before


@pytest.mark.parametrize(("name", "text"), [("a.csv", "mine"), ("index.csv", "notes" * 999)])
def test_an_edited_file_is_replaced_only_on_request(run, two, name, text):
    before = contents(two)
    (two / name).write_text(text)
    done = run("in", "-o", "out")
    assert not done.ok and "was edited" in done.text and (two / name).read_text() == text
    assert run("in", "-o", "out", "--overwrite").ok
    assert contents(two) == before


def test_a_file_that_is_not_ours_stays(run, two, tmp_path):
    clip(tmp_path / "in/b.mp4")
    (two / "b.csv").write_text("mine")
    done = run("in", "-o", "out")
    assert not done.ok and "b.csv exists" in done.text and (two / "b.csv").read_text() == "mine"


def test_another_video_of_the_same_name_needs_overwrite(run, two, tmp_path):
    clip(tmp_path / "in/a.mp4", 7)
    done = run("in", "-o", "out")
    assert not done.ok and "another file of that name" in done.text
    assert len(rows(two / "a.csv")) == 3 and rows(two / "index.csv")[0]["status"] == "failed"
    assert "1 to run, 1 already finished" in run("in", "-o", "out", "--overwrite").text
    assert len(rows(two / "a.csv")) == 7


def test_a_moved_and_grown_archive_keeps_its_results_and_names(run, two, tmp_path):
    shutil.copytree(tmp_path / "in", tmp_path / "moved", copy_function=shutil.copy)
    clip(tmp_path / "moved/a.mkv", 6)
    (tmp_path / "moved/sub/a.mp4").unlink()
    assert "1 to run, 1 already finished" in run("moved", "-o", "out").text
    found = {row["case"]: row["results"] for row in rows(two / "index.csv")}
    assert found == {"a.mkv": "a.mkv.csv", "a.mp4": "a.csv", "sub/a.mp4": "sub/a.csv"}


def test_another_models_results_are_never_mixed_in(run, two, other_model, tmp_path):
    before = contents(two)
    clip(tmp_path / "in/b.mp4")
    assert "another model" in run("in", "-o", "out", "-m", other_model).text
    assert "another model" in run("in/b.mp4", "-o", "out/", "-m", other_model).text
    assert "another --format" in run("in", "-o", "out", "--format", "jsonl").text
    assert not run("in", "-o", "out", "-m", other_model, "--overwrite", "--backend", "none").ok
    assert contents(two) == before
    (tmp_path / "in/a.mp4").write_bytes(b"")
    assert not run("in", "-o", "out", "-m", other_model, "--overwrite").ok
    assert set(contents(two)) == {"b.csv", "b.csv.json", "sub/a.csv", "sub/a.csv.json", "index.csv"}
    assert contents(two)["sub/a.csv"] != before["sub/a.csv"]


def test_a_second_run_and_a_newer_format_are_refused(run, two):
    with closing(Ledger(two, True, False)) as ledger:
        ledger.open_records()
        assert "another run is writing" in run("in", "-o", "out").text
    path = next((two / ".sprm/cases").iterdir())
    path.write_text(json.dumps({**json.loads(path.read_text()), "format_version": 99}))
    assert "format version 99" in run("in", "-o", "out", "--overwrite").text


def test_a_frame_rate_matters_only_to_streams_without_timestamps(run, two, tmp_path):
    write_clip(tmp_path / "in/raw.mjpeg", steady(5, 4), "mjpeg", rate=5)
    assert "give --input-fps" in run("in", "-o", "out").text
    assert "1 to run, 2 already finished" in run("in", "-o", "out", "--input-fps", 5).text
    assert "made from another --input-fps" in run("in", "-o", "out", "--input-fps", 10).text


def test_an_unexpected_fault_fails_one_case(run, two, tmp_path, monkeypatch):
    def do(work, real=workers.Work.do):
        return 1 / 0 if work.job.title == "a.mp4" else real(work)

    monkeypatch.setattr(workers.Work, "do", do)
    assert "ZeroDivisionError" in run("in", "-o", "new").text
    assert set(contents(tmp_path / "new")) == {"sub/a.csv", "sub/a.csv.json", "index.csv"}


def test_results_loops_and_wastebaskets_are_not_walked(run, tmp_path):
    clip(tmp_path / "in/z/a.mp4")
    clip(tmp_path / "in/.Trash-1000/a.mp4")
    (tmp_path / "in/z/loop").symlink_to("..")
    (tmp_path / "in/alias").symlink_to("z")
    os.mkfifo(tmp_path / "in/pipe.mp4")
    for _ in range(2):
        assert run("in", "-o", "in/out", "--keep-features").ok
    assert {row["case"] for row in rows(tmp_path / "in/out/index.csv")} == {"z/a.mp4"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in", "must name a folder"),
        ("in -o out.csv", "must name a folder"),
        ("in -o in", "folder of their own"),
        ("in -o in/a.mp4/out", "not a writable folder"),
        ("none -o out", "there is no video"),
        ("in -o out --parts _part", "one #"),
        ("in -o out --parts _# --join", "choose one"),
        ("in -o out --workers 2", "only with --cluster"),
        ("in -o out --label-fps 25", "only with --truth"),
        ("in -o out --cluster local", "HOST:PORT"),
        ("in/a.mp4 --report", "add -o"),
    ],
)
def test_bad_options_are_refused(run, tmp_path, arguments, message):
    (tmp_path / "none").mkdir()
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.mp4").touch()
    done = run(*arguments.split())
    assert not done.ok and message in done.text
