"""One plan whatever the options, and what is owed to the results of earlier runs."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from sprmamba_runtime import LiveSettings, Recognizer, SprmError, Tracker
from sprmamba_runtime.bundle import Bundle
from sprmamba_runtime.cli import evaluate
from sprmamba_runtime.results.output import Output
from sprmamba_runtime.results.provenance import read_note
from sprmamba_runtime.results.rows import read_results
from tests.batch.recordings import clip, contents, rows
from tests.clips import draw, steady, write_clip

STORED = Path(__file__).parents[1] / "stored"


def score(*arguments):
    done = CliRunner().invoke(evaluate.app, [*arguments, "--json", "scores.json", "--overwrite"])
    assert done.exit_code == 0, done.exception
    return done.output, json.loads(Path("scores.json").read_text())


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def indexed(folder="out"):
    return sorted({(row["case"], row["results"]) for row in rows(Path(folder, "index.csv"))})


@pytest.mark.parametrize(
    "arguments",
    [
        "b.mp4 x/a.mp4 -o out/run",
        "b.mp4 -o out/x.csv",
        "b.mp4 -o out/run",
        "x -o out/run",
        "b.mp4 x/a.mp4",
    ],
)
def test_jobs_change_neither_the_files_nor_the_table(run, tmp_path, arguments):
    clip(tmp_path / "x/a.mp4", 2)
    clip(tmp_path / "b.mp4", 20)
    extras = ["--keep-features", "--report"] if "-o" in arguments else []
    found = []
    for jobs in ([], ["--jobs", 1], ["--jobs", 3]):
        done = run(*arguments.split(), *extras, *jobs)
        assert done.ok, done.text
        found.append((done.text, contents(tmp_path)))
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
    assert found[0] == found[1] == found[2]
    assert any(name.endswith("index.csv") for name in found[0][1]) == arguments.startswith("x ")


@pytest.mark.parametrize(
    ("given", "file", "suffix"),
    [
        ("out", None, ".csv"),
        ("results.v2", None, ".csv"),
        ("out.csv/", None, ".csv"),
        ("out.JSONL", Path("out.JSONL"), ".JSONL"),
    ],
)
def test_the_rule_for_the_output(given, file, suffix):
    assert (Output.parse(given).file, Output.parse(given).suffix) == (file, suffix)
    with pytest.raises(SprmError, match="must end in"):
        Output.parse(given.rstrip("/") + ".mp4")


def test_the_report_and_the_score_agree_on_a_video_with_a_gap(run, tmp_path):
    write_clip(tmp_path / "a.mp4", steady(5, 5) + [100 + t for t in steady(5, 5)], rate=5)
    assert run("a.mp4", "-o", "a.csv").ok
    said = dict(
        zip(*(getattr(read_results(Path("a.csv")), c) for c in ("times_s", "phases")), strict=True)
    )
    truth = (said.get(second, "start").replace('"', '""') for second in range(105))
    Path("truth.txt").write_text("".join(f'"{phase}"\n' for phase in truth), encoding="utf-8")
    assert run("a.mp4", "-o", "b.csv", "--truth", "truth.txt").ok
    assert score("b.csv", "truth.txt")[1]["accuracy"]["mean"] == pytest.approx(100 * 10 / 105)
    assert re.search(r"([\d.]+)% of the", Path("b.html").read_text("utf-8"))[1] == "9.5"


@pytest.mark.parametrize("separator", [";", "\t"])
def test_results_that_a_spreadsheet_has_saved_read_the_same(tmp_path, separator):
    header = ["Time_s", "Phase", "confidence", "p_=a", "p_b|c"]
    lines = [
        "My results",
        "",
        *map(separator.join, [header, ["0,0", "'=a", "0,5"], ["1,5", "b|c", "1"]]),
    ]
    (tmp_path / "a.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")
    samples = read_results(tmp_path / "a.csv")
    assert (samples.times_s, samples.phases) == ([0, 1.5], ["=a", "b|c"])
    assert (samples.confidences, samples.labels) == ([0.5, 1], ("=a", "b|c"))


def test_a_score_repeats_what_made_the_results(run, tmp_path):
    model = STORED / "v1_released"
    np.save("a.npy", np.ones((Bundle.open(model).sizes.feature_size, 4)))
    Path("truth").mkdir()
    for name, mode in (("x", "offline"), ("y", "live"), ("z", "live")):
        assert run("a.npy", "-m", model, "-o", f"out/{name}.csv", "--mode", mode).ok
        Path(f"truth/{name}.txt").write_text("start\n" * 4)
    Path("out/z.csv.json").unlink()
    text, record = score("out", "truth", "--ribbons", "r.svg")
    for shown in (text, Path("r.svg").read_text("utf-8")):
        assert re.search("Results of x: .* offline mode.* untrained.* later frames", shown)
        assert re.search("Results of y: .* live mode with a context of 1024.* untrained", shown)
        assert "Results of z: No note" in shown
    assert [group.get("mode") for group in record["made_by"]] == ["offline", "live", None]


def test_the_note_has_the_sampling_and_an_early_end(run, bundle, tmp_path):
    cut(clip(tmp_path / "a.mkv", 12))
    assert not run("a.mkv", "-o", "a.jsonl", "--keyframes", 0.25).ok
    note = read_note(Path("a.jsonl"))
    assert (note.cut_short, note.provenance.keyframes_s, note.input) == (True, 0.25, "video")
    with Tracker(Recognizer.open(bundle), LiveSettings("live.csv")) as tracker:
        tracker.push(draw(0))
    live = read_note(Path("live.csv"))
    assert (live.input, live.provenance.model) == ("live feed", note.provenance.model)
    Path("b.csv.json").write_text("mine")
    assert "b.csv.json exists" in run("a.mkv", "-o", "b.csv").text


def test_a_folder_holds_one_models_results(run, other_model, tmp_path):
    clip(tmp_path / "a.mp4")
    clip(tmp_path / "in/b.mp4")
    assert run("a.mp4", "-o", "out").ok
    before = contents(tmp_path / "out")
    for source in ("in/b.mp4", "in"):
        for flags in ([], ["--overwrite"]):
            assert "another model" in run(source, "-o", "out", "-m", other_model, *flags).text
    assert "another --keyframes" in run("in/b.mp4", "-o", "out", "--keyframes", 0.5).text
    assert contents(tmp_path / "out") == before
    assert run("a.mp4", "-o", "out", "-m", other_model, "--overwrite").ok
    assert run("a.mp4", "-o", "out/for comparison.csv").ok


@pytest.mark.parametrize("source", ["in/a.mkv", "in"])
def test_a_video_that_is_cut_short_never_replaces_whole_results(run, tmp_path, source):
    video = clip(tmp_path / "in/a.mkv", 12)
    assert run(source, "-o", "out", "--report").ok
    before = contents(tmp_path / "out")
    cut(video)
    done = run(source, "-o", "out", "--overwrite")
    assert not done.ok and "cut short" in done.text and "goes on to 0:00:11" in done.text
    assert all(contents(tmp_path / "out")[name] == before[name] for name in ("a.csv", "a.html"))


def test_no_report_of_replaced_results_stays_beside_the_new(run, tmp_path, caplog):
    clip(tmp_path / "a.mp4", 3)
    assert run("a.mp4", "-o", "a.csv", "--report", "--subtitles").ok
    assert run("a.mp4", "-o", "a.csv", "--overwrite").ok
    assert Path("a.html").exists()  # it still shows these rows
    Path("a.vtt").write_text("edited")
    clip(tmp_path / "a.mp4", 5)
    assert run("a.mp4", "-o", "a.csv", "--overwrite").ok
    assert not Path("a.html").exists()
    assert Path("a.vtt").read_text() == "edited" and "a.vtt was not made from" in caplog.text


@pytest.mark.parametrize("order", [("in", "in/2024"), ("in/2024", "in")])
def test_a_folder_and_one_inside_it_list_each_video_once(run, tmp_path, order):
    clip(tmp_path / "in/a.mp4", 2)
    clip(tmp_path / "in/2024/a.mp4", 3)
    assert run(order[0], "-o", "out").ok
    assert "1 already finished" in run(order[1], "-o", "out").text
    assert indexed() == [("2024/a.mp4", "2024/a.csv"), ("a.mp4", "a.csv")]
    assert [len(rows(Path("out", name))) for name in ("a.csv", "2024/a.csv")] == [2, 3]


def test_results_follow_a_renamed_video_and_a_copy_gets_its_own(run, tmp_path):
    first = clip(tmp_path / "in/a.mp4", 2)
    second = clip(tmp_path / "in/b.mp4", 3)
    assert run("in", "-o", "out", "--keep-features").ok
    second.rename("in/c.mp4")
    first.rename("in/b.mp4")
    shutil.copy("in/c.mp4", "in/d.mp4")
    assert "1 to run, 2 already finished" in run("in", "-o", "out", "--keep-features").text
    assert indexed() == [(f"{name}.mp4", f"{name}.csv") for name in "bcd"]
    assert [len(rows(Path(f"out/{name}.csv"))) for name in "bcd"] == [2, 3, 3]
    assert not any(Path(name).name.startswith("a.") for name in contents(tmp_path / "out"))


@pytest.mark.parametrize("source", ["in", "in/a.mp4"])
def test_an_earlier_outputs_features_are_not_run_as_more_cases(run, tmp_path, source):
    clip(tmp_path / "in/a.mp4")
    assert run(source, "-o", "in/first", "--keep-features").ok
    assert "kept features: 1" in run("in", "-o", "out").text
    assert indexed() == [("a.mp4", "a.csv")]
    assert "Found 1 case(s)" in run("in/first", "-o", "again").text


def test_the_library_loads_no_typer():
    program = (
        "import sys; from sprmamba_runtime import LiveSession, Tracker;"
        "import sprmamba_runtime.batch.planner, sprmamba_runtime.batch.cluster;"
        "sys.exit('typer' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
