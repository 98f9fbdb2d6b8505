"""Damaged files, DICOM and several streams, from the command to the index."""

import json

import av
from pydicom import uid

from sprmamba_runtime.results.provenance import read_note
from tests.batch.recordings import clip, contents, rows
from tests.clips import read_number, steady, write_clip, write_streams
from tests.dicom import wrap_jpegs, wrap_stream, write_dicom


def statuses(folder):
    return {row["case"]: row["status"] for row in rows(folder / "index.csv")}


def test_a_damaged_video_keeps_its_times_and_fails(run, tmp_path):
    (tmp_path / "in").mkdir()
    path = write_clip(tmp_path / "in/a.avi", steady(5, 10), "mjpeg", rate=5)
    assert run(path, "-o", "whole.csv").ok
    data = path.read_bytes()
    third = len(data) // 3
    path.write_bytes(data[:third] + bytes(third) + data[2 * third :])

    done = run("in", "-o", "out/", "--thumbnails", "--overlay")
    assert not done.ok and "no results from 0:00:03 to 0:00:07" in done.text
    assert statuses(tmp_path / "out") == {"a.avi": "damaged"}
    assert [float(row["time_s"]) for row in rows(tmp_path / "out/a.csv")] == [0, 1, 2, 7, 8, 9]
    assert "damaged from 0:00:03 to 0:00:07" in str(read_note(tmp_path / "out/a.csv"))
    assert "0:00:03 to 0:00:07" in (tmp_path / "out/a.html").read_text()
    with av.open(tmp_path / "out/a.overlay.mp4") as overlay:
        assert round(max(frame.time for frame in overlay.decode()), 1) == 9.8
    again = run("in", "-o", "out/")
    assert not again.ok and "0 to run" in again.text

    refused = run(path, "-o", "whole.csv", "--overwrite")
    assert "so that was kept" in refused.text and len(rows(tmp_path / "whole.csv")) == 10


def test_a_folder_of_dicom_files_gives_no_patient_tag(run, tmp_path):
    folder = tmp_path / "in"
    folder.mkdir()
    video = clip(tmp_path / "a.mp4")
    jpegs = write_clip(tmp_path / "a.avi", steady(5, 3), "mjpeg", rate=5)
    wrap_stream(folder / "a.dcm", video)
    wrap_stream(folder / "1.2.3.4", video)
    wrap_jpegs(folder / "IM0001", jpegs, FrameTime=200)
    for name in ("still.dcm", "DICOMDIR"):
        write_dicom(folder / name, uid.ExplicitVRLittleEndian, bytes(2))

    done = run("in", "-o", "out/", "--thumbnails", "--overlay", "--subtitles")
    assert done.ok and "Skipped 2" in done.text
    assert statuses(tmp_path / "out") == dict.fromkeys(["1.2.3.4", "a.dcm", "IM0001"], "done")
    written = contents(tmp_path / "out")
    assert {"a.overlay.mp4", "IM0001.html"} <= written.keys()
    assert "Invented" not in done.text
    assert not any(b"Invented" in p.read_bytes() for p in tmp_path.glob("out/**/*") if p.is_file())
    assert run(video, "in/1.2.3.4", "-o", "named/").ok
    assert (tmp_path / "named/1.2.3.4.csv").read_bytes() == written["a.csv"]
    assert (tmp_path / "named/a.csv").read_bytes() == written["a.csv"]


def test_choosing_a_stream_runs_only_the_cases_that_needed_it(run, tmp_path):
    clip(tmp_path / "in/one.mp4")
    write_streams(tmp_path / "in/two.mkv", [20, 40])
    done = run("in", "-o", "out/")
    assert not done.ok and "choose one with --video-stream" in done.text

    done = run("in", "-o", "out/", "--video-stream", "1")
    assert done.ok and "1 to run" in done.text
    assert len(rows(tmp_path / "out/two.csv")) == 4
    assert json.loads((tmp_path / "out/two.csv.json").read_text())["video_stream"] == 1

    assert run("in", "-o", "out/", "--overlay", "--thumbnails").ok
    with av.open(tmp_path / "out/two.overlay.mp4") as overlay:
        first = next(overlay.decode())
    assert (
        read_number(first.to_ndarray(format="rgb24", width=192, height=first.height * 3 // 10))
        == 1000
    )
    assert "another --video-stream" in run("in", "-o", "out/", "--video-stream", "0").text
