"""Predictions against truth: which column, which unit and which clock."""

import os
import zipfile
from fractions import Fraction

import openpyxl
import pytest

from sprmamba_runtime import SprmError
from sprmamba_runtime.labels.cases import one_camera, read_cases, read_split
from sprmamba_runtime.labels.settings import LabelSettings, PredictionSettings
from sprmamba_runtime.results.provenance import Note, Provenance
from sprmamba_runtime.scoring.pairing import read_pairs
from sprmamba_runtime.scoring.summary import summarise
from tests.clips import steady, write_clip

PHASES = "a" * 12 + "b" * 18 + "c" * 11 + "d" * 19
SPANS = [(0, 12, "a"), (12, 30, "b"), (30, 41, "c"), (41, 60, "d")]


def results(phases=PHASES):
    rows = "".join(f"{k},{phase},1,1,0,0,0\n" for k, phase in enumerate(phases) if phase != ".")
    return "time_s,phase,confidence,p_a,p_b,p_c,p_d\n" + rows


def spans(header, rate=1, form="{0:g},{1:g},{2}\n", rows=SPANS):
    return header + "".join(form.format(s * rate, e * rate, name) for s, e, name in rows)


def frames(header, rate, step=1, form="{0}\t{1}\n"):
    return header + "".join(form.format(n, PHASES[n // rate]) for n in range(0, 60 * rate, step))


@pytest.fixture
def score(tmp_path):
    def run(said, true, own=None, videos=None, **options):
        paths = []
        for name, content in (("said/op.csv", said), ("true/op.csv", true)):
            if isinstance(content, str):
                (tmp_path / name).parent.mkdir(exist_ok=True)
                (tmp_path / name).write_text(content)
            paths.append(tmp_path / name if isinstance(content, str) else content)
        settings = LabelSettings(**options)
        pairs = read_pairs(*paths, settings, PredictionSettings(**own or {}), None, videos)
        return summarise(pairs.cases, pairs.phases.names) | pairs.read_as

    return run


def outcome(scores):
    return round(scores["accuracy"]["mean"], 1), scores["seconds"]


@pytest.mark.parametrize(
    ("true", "options"),
    [
        (
            spans(
                "# start duration phase\n",
                form="{0} {1} {2}\n",
                rows=[(s, e - s, n) for s, e, n in SPANS],
            ),
            {},
        ),
        (spans("", form="{0} - {1} {2}\n"), {}),
        (spans("In,Out,Event\n", form="{0}s,{1}s,{2}\n"), {}),
        (spans("Start (s);Stop (s);Phase\n", form="{0},000;{1},000;{2}\n"), {}),
        (spans("time,what,status\n", form="{0},{2},Start\n{1},{2},Stop\n"), {}),
        (spans("start_frame,end_frame,phase,fps\n", 30, "{0},{1},{2},30\n"), {}),
        (spans("start,end,phase_id,phase,step\n", form="{0},{1},{0},{2},x{0}\n"), {}),
        (spans("start,end,one,two\n", form="{0},{1},a,{2}\n"), {"tier": "two"}),
        (spans("Phase,End\n", form="{2},{1}\n"), {"columns": "end=End"}),
        (spans("Start,Phase\n", form="{0},{2}\n"), {}),
        (spans("STARTMS;ENDMS;COMMENT\n", form="{0} 000;{1} 000;{2}\n"), {}),
        (frames("Frame\tPhase\n", 25), {}),
        (frames("label,prediction\n", 1, form="{1},a\n"), {}),
        (frames("time_s,phase,p_a,truth\n", 1, form="{0},a,1,{1}\n"), {}),
    ],
)
def test_truth_as_people_write_it(score, true, options):
    assert outcome(score(results(), true, **options)) == (100, 60)


@pytest.mark.parametrize(
    ("true", "options", "message"),
    [
        (spans("start,end,phase,Phase (rater 2)\n", form="{0},{1},{2},a\n"), {}, "may hold the"),
        (spans("start,end,phase,Vorhersage\n", form="{0},{1},{2},a\n"), {}, "may hold the phases"),
        (spans("start,end,phase,gt_tool\n", form="{0},{1},{2},x\n"), {}, "may hold the phases"),
        (spans("start,duration,phase\n", form="{0},PT4S,{2}\n"), {}, "'PT4S' is not"),
        (spans("start,Loppu,phase\n"), {}, "'Loppu' may hold times"),
        (spans("start,Loppu,phase\n", form="{0},{1} sek,{2}\n"), {}, "'Loppu' may hold times"),
        (spans("start,start (corrected),phase\n"), {}, "give different times"),
        (spans("Phase,Time\n", form="{2},{1}\n"), {}, "its times are ends"),
        ("0:00:00,0:00:10,a\n0:00:20,0:00:40,b", {"gaps": "skip"}, "starts and durations"),
        (spans("Start (beats),End (beats),Phase\n"), {}, "unit of the column"),
        (spans("Start (min.sec),Phase\n", 0.01, "{0:.2f},{2}\n"), {}, "unit of the column"),
        (spans("start,duration,phase\n", form="0:00:{0:02},1,{2}\n"), {}, "give both one unit"),
        (spans("start,phase\n", 1 / 60, "{0:.3f},{2}\n"), {}, "last start at 1 s"),
        (spans("start,end,phase\n", 1 / 60), {"gaps": "skip"}, "--time-unit"),
        (spans("start_frame,end_frame,phase\n", 25), {"label_fps": 50, "gaps": "skip"}, "rate"),
        (frames("Frame\tPhase\n", 24), {}, "--label-fps 2"),
        (spans("start,end,phase\n"), {"columns": "start=Alku"}, "has all the columns of"),
        (spans("start,end,phase\n"), {"columns": "begin=start"}, "takes ROLE=NAME"),
        (spans("start,end,phase\n"), {"tier": "steps"}, "has no tier 'steps'"),
        (spans("", form="x,,{0}.0,{1}.0,{2}\ny,,{0}.0,{1}.0,a\n"), {}, "tiers x, y; choose"),
        ('[{"start": 0, "end": 60, "label": "a"}]', {}, "not a form that we read.*CVAT"),
        ('<?xml version="1.0"?><annotation/>', {}, "not a form that we read.*CVAT"),
        ('{"phases": [{"start": null}]}', {}, "is damaged, or is not"),
        ("[" * 100_000 + "{", {}, "."),
    ],
)
def test_truth_that_is_unclear_is_refused(score, true, options, message):
    with pytest.raises(SprmError, match=message):
        score(results(), true, **options)


def test_each_side_reads_its_own_column_of_one_table(score):
    table = frames("second,label,prediction\n", 1, form="{0},{1},d\n")
    assert outcome(score(table, table)) == (31.7, 60)
    assert outcome(score(table, table, columns="phase=label")) == (31.7, 60)
    assert outcome(score(table, "\n".join(PHASES), columns="phase=label")) == (100, 60)


@pytest.mark.parametrize(
    ("said", "true", "rows"),
    [
        (frames("Frame\tPhase\n", 1), frames("Frame\tPhase\n", 1), 60),
        (frames("Frame\tPhase\n", 50), frames("", 50), 3000),
        (frames("", 25, 25), frames("Frame\tPhase\n", 25), 60),
        ("\n".join(PHASES), frames("Frame\tPhase\n", 25), 60),
        (frames("", 30), spans("start_frame,end_frame,phase\n", 30), 1800),
    ],
)
def test_frames_against_frames_are_scored_row_by_row(score, said, true, rows):
    scores = score(said, true)
    assert (*outcome(scores), scores["rows"]) == (100, None, rows)
    assert scores["switches"]["false_per_hour"] is scores["transitions"]["median_delay_s"] is None


def test_one_stated_rate_serves_both_sides(score):
    assert outcome(score(frames("", 30), frames("", 30), label_fps=30)) == (100, 60)
    assert outcome(score(frames("", 30), frames("", 30), own={"label_fps": 30})) == (100, 60)


def test_starts_confirm_only_a_row_a_second(score):
    starts = spans("Start (s),Phase\n", form="{0},{2}\n")
    assert outcome(score("\n".join(PHASES), starts)) == (100, 60)
    with pytest.raises(SprmError, match="--prediction-fps"):
        score(frames("", 2), starts)


def test_relaxed_scores_ask_for_the_rate(command, tmp_path):
    (tmp_path / "a.txt").write_text(frames("Frame\tPhase\n", 1))
    assert "--relaxed needs seconds" in command("sprm-eval", "a.txt", "a.txt", "--relaxed").stderr
    assert "60 rows" in command("sprm-eval", "a.txt", "a.txt", "--ribbons", "r.svg").stdout
    done = command("sprm-eval", "a.txt", "a.txt", "--relaxed", "--label-fps", 1)
    assert "Truth: table (Frame, Phase), in frames at 1 a second, as given; 100.0%" in done.stdout


def test_frames_go_through_the_videos_own_times(score, tmp_path):
    times = steady(5, 30) + [30 + Fraction(n, 2) for n in range(60)]
    write_clip(tmp_path / "op.mp4", times, rate=10)
    true = "frame,phase\n" + "".join(f"{n},{PHASES[int(t)]}\n" for n, t in enumerate(times))
    assert outcome(score(results(), true, videos=tmp_path)) == (100, 60)


def test_the_videos_rate_is_never_argued_against(score, tmp_path):
    write_clip(tmp_path / "op_capture1.mp4", steady(6, 60), rate=6)
    early = [*SPANS[:3], (41, 50, "d")]  # at 5 a second, these would end with the video
    true = spans("", 6, "{0} {1} {2} \r\n", early)
    with pytest.raises(SprmError, match="--gaps skip") as refusal:
        score(results(), true, videos=tmp_path)
    assert "-fps 5" not in str(refusal.value)
    assert outcome(score(results(), true, videos=tmp_path, gaps="skip")) == (100, 50)
    halved = spans("start_frame,end_frame,phase\n", 3)
    with pytest.raises(SprmError, match="another copy"):
        score(results(), halved, videos=tmp_path, gaps="skip")
    assert score(results(), halved, videos=tmp_path, gaps="skip", label_fps=6)["seconds"] == 30


@pytest.mark.parametrize(("mark", "changes_at"), [(":", 3604), (";", 3600)])
def test_an_ntsc_timecode_runs_slow_unless_it_drops_frames(score, mark, changes_at):
    true = f"start,phase\n00:00:00{mark}00,a\n01:00:00{mark}00,b\n"
    said = results("a" * changes_at + "b" * 100)
    assert score(said, true, label_fps=29.97)["accuracy"]["mean"] == 100


def test_a_blank_tail_counts_as_wrong_and_is_no_mismatch(score, tmp_path):
    (tmp_path / "said").mkdir()
    note = Note(Provenance("0" * 64, tuple("abcd")), "video", duration_s=60)
    note.write(tmp_path / "said/op.csv")
    scores = score(results(PHASES[:20] + "." * 5 + PHASES[25:50]), spans("start,end,phase\n"))
    assert (*outcome(scores), scores["seconds_without_prediction"]) == (75, 60, 15)


def test_a_workbook_has_a_sheet_for_each_case_or_tier(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Annotated from the recordings"])
    for title in ("op1", "op2"):
        sheet = book.create_sheet(title)
        for row in [("start", "end", "phase"), (0, 5, title)]:
            sheet.append(row)
    book.save(path := tmp_path / "labels.xlsx")
    assert {key: own[1].words for key, own in read_cases(path).items()} == {
        "op1": ["op1"],
        "op2": ["op2"],
    }
    assert read_cases(path, LabelSettings(tier="OP2"))["labels"][1].words == ["op2"]


def test_cvat_tags_that_mark_only_the_changes(score, tmp_path):
    tags = {start: f'<tag label="{name}"/>' for start, _, name in SPANS}
    images = "".join(f'<image id="{n}" name="x">{tags.get(n, "")}</image>' for n in range(60))
    (path := tmp_path / "a.xml").write_text(f"<annotations><version/>{images}</annotations>")
    assert outcome(score(results(), path)) == (100, 60)


LAUGHS = '<!DOCTYPE a [<!ENTITY a "aaaaaaaa"><!ENTITY b "&a;&a;&a;">]><a>&b;</a>'


@pytest.mark.parametrize("suffix", [".eaf", ".xlsx", ".zip"])
@pytest.mark.parametrize(("xml", "message"), [("<a>" * 99_999, "nested"), (LAUGHS, "entities")])
def test_xml_past_the_limits_is_refused(tmp_path, suffix, xml, message):
    (path := tmp_path / f"a{suffix}").write_text(xml)
    if suffix != ".eaf":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("annotations.xml", xml)
    with pytest.raises(SprmError, match=message):
        read_cases(path)


def test_a_folder_gives_its_labels_and_no_fifo_is_opened(tmp_path):
    (tmp_path / "op1").write_text("### Frame level recognition: ###\na a b")
    (tmp_path / "LICENSE").write_text("### Terms")
    os.mkfifo(tmp_path / "op2.csv")
    ((name, track),) = read_cases(tmp_path).values()
    assert (name, track.words, track.extent) == ("op1", ["a", "b"], 3)
    with pytest.raises(SprmError, match="not a regular file"):
        read_cases(tmp_path / "op2.csv")


def test_jigsaws_cameras_and_split_lists(tmp_path):
    trials = ["suturingb001", "suturingc001"]
    videos = {f"{trial}capture{n}": n for trial in trials for n in (1, 2)}
    assert one_camera(videos, trials) == dict.fromkeys(trials, 1)
    clips = ["B001_000080_000219", "B001_000220_000370", "C001_000001_000090"]
    (path := tmp_path / "Train.txt").write_text("".join(f"Suturing_{c}.txt \tG1\n" for c in clips))
    assert read_split(path, trials) == trials
