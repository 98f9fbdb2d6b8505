import json

import pytest

from sprmamba_runtime import SprmError
from sprmamba_runtime.labels.cases import case_key, read_cases, read_split
from sprmamba_runtime.labels.recording import Recording
from sprmamba_runtime.labels.settings import LabelSettings
from sprmamba_runtime.labels.truth import read_truth

NAMES = ["Preparation", "Calot dissection", "Clipping"]
A, B, C = NAMES
CLEAN = [A] * 3 + [B] * 4 + [C] * 3


def rows(form, rate=1, step=1, first=0):
    frames = range(0, round(10 * rate), step)
    names = [CLEAN[int(frame / rate)] for frame in frames]
    return "".join(
        form.format(frame=frame + first, name=name, id=NAMES.index(name) + first)
        for frame, name in zip(frames, names, strict=True)
    )


def read(tmp_path, text, name="v.txt", seconds=10, video_fps=None, **options):
    (tmp_path / name).write_bytes(text.encode())
    settings = LabelSettings(**options)
    ((_, track),) = read_cases(tmp_path / name, settings).values()
    recording = Recording("the video", seconds, input_fps=video_fps)
    indices = read_truth(track, recording, NAMES, settings).indices
    return [NAMES[i] if i >= 0 else None for i in indices]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (rows("{name}\r\n").strip().lower(), {}),
        ("\ufeffPhase\n\n" + rows('"{name}"\n\n'), {}),
        (rows("{frame}\t{id}\n", 25, 25), {}),
        ("Frame\tPhase\n" + rows("{frame}\t{name}\n", 25).replace("t d", "tD"), {}),
        ("Frame\tPhase\n" + rows("{frame:04}\t{id}\n", first=1), {"first_id": 1}),
        (rows("{frame},{id}\n", 50), {"video_fps": 50}),
        (rows("{frame} {name}\n", 30), {"label_fps": 30}),
        ("VideoID;FrameNo;Phase\n7;0;0\n7;75;1\n7;175;2\n", {"video_fps": 25}),
        (
            f"Case 1;;\nStart;End;Phase\n0:00:00;0:00:03;{A}\n"
            f"0:00:03;0:00:07;{B}\n0:00:07;0:00:10;{C}\n;;",
            {},
        ),
        (f"{C},7,9\n{A},0,2\n{B},3,6\n", {}),
        (f"start (s);end (s);label\n0;2,5;{A}\n2,5;6,5;{B}\n6,5;10;{C}\n", {}),
        (f"comment,frame,endFrame\n{A},0,179\n{B},180,419\n{C},420,599", {"label_fps": 60}),
        (f"start,end,phase\n0,2.5,{A}\n2.5,7,{B}", {"gaps": C}),
        (f"time,phase\n0:00,{A}\n0:03,{B}\n0:07,{C}", {}),
        ("time_s,phase,confidence,p_x\n" + rows("{frame}.000,{name},1,1\n"), {}),
    ],
)
def test_each_form_gives_the_same_seconds(tmp_path, text, options):
    assert read(tmp_path, text, **options) == CLEAN


def test_label_studio_counts_from_one_and_includes_the_end(tmp_path):
    spans = {A: (1, 72), B: (73, 168), C: (170, 240)}
    result = [
        {"value": {"ranges": [{"start": start, "end": end}], "timelinelabels": [name]}}
        for name, (start, end) in spans.items()
    ]
    task = {"data": {"video": "/data/upload/1/0a1b2c3d-My%20Case.mp4"}}
    text = json.dumps([{**task, "annotations": [{"result": result}]}])
    assert read(tmp_path, text, "p.json", label_fps=24) == [*CLEAN[:7], None, C, C]
    assert list(read_cases(tmp_path / "p.json")) == [case_key("my case.mp4")]
    with pytest.raises(SprmError, match="--label-fps"):
        read(tmp_path, text, "p.json", video_fps=25)


def test_the_lead_in_before_the_first_start_has_no_label(tmp_path):
    text = "VideoID;FrameNo;Phase\n7;30;0\n7;75;1\n7;175;2\n"
    assert read(tmp_path, text, label_fps=25) == [None, None, *CLEAN[2:]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (rows("{frame},{id}\n", 25), "lasts 250 s .* lasts 10 s. If it covers .* --label-fps 25"),
        (rows("{name}\n") + f"{C}\n" * 3, "lasts 13 s"),
        (f"{A}\n" * 7, "lasts 7 s"),
        ("Frame\tPhase\n" + rows("{frame}\t{id}\n", first=1).replace("\t3", "\t2"), "--first-id"),
        (rows("{frame},{name}\n").replace("5,Calot", "5,Carot"), "line 6: .*did you mean"),
        (rows("{frame},{name}\n").replace(f"4,{B}\n", ""), "line 5: it jumps from 3 to 5"),
        (rows("{frame},{name}\n").replace("4,", "3,"), "line 5: its time is not after"),
        (rows("{frame},{name}\n").replace(f"4,{B}", "4,"), "line 5: this row has no phase"),
        (f"start,end,phase\n0,5,{A}\n4,10,{B}", "line 3: .*overlap"),
        (f"start,end,phase\n0,3,{A}\n3,5,{B}", "--gaps"),
        (f"start;end;phase\n0;1,500;{A}\n1,500;10;{B}", "thousands or decimals"),
        (f"0,{A}\n75,{B}\n175,{C}", "last start at 175 s .* --label-fps"),
        (f"0,5,1,{A}\n5,10,9,{B}", "add a header"),
        ("Frame\tPhase\n", "no rows"),
        (f"start,end,phase\nn/a,3,{A}\n3,10,{B}", "line 2: "),
        (f"#REF!,3,{A}\n3,7,{B}\n7,10,{C}", "line 1: this row has a phase, but"),
        ("start,end\n0,3\n3,10", "no column for the phase"),
        ("\n\n", "empty"),
    ],
)
def test_what_is_unclear_is_refused(tmp_path, text, message):
    with pytest.raises(SprmError, match=message):
        read(tmp_path, text)


def test_cases_are_matched_across_the_data_sets_names():
    same = [("video01.mp4", "Video01-phase"), ("01", "label_01.txt"), ("case_269", "269")]
    same.append(("HeiChole1", "Hei-Chole1_Annotation_Phase.csv"))
    assert all(case_key(a) == case_key(b) for a, b in same)
    assert case_key("1_10") != case_key("11_0")


@pytest.mark.parametrize(
    "text",
    [
        "Video_name\r\na.txt\r\nB.txt",
        "#bundle\n./gt/a.txt\n\n./gt/b.txt\n",
        ",Video_name\n0,a\n1,b",
    ],
)
def test_split_files_as_people_save_them(tmp_path, text):
    (tmp_path / "s.csv").write_text(text)
    assert read_split(tmp_path / "s.csv", "abc") == ["a", "b"]
    with pytest.raises(SprmError, match="is not the name of a case"):
        read_split(tmp_path / "s.csv", "ac")
