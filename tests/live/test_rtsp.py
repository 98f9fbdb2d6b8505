import signal
import time

import av
import cv2
import numpy as np
import pytest

from sprmamba_runtime import LiveSession, Row, SprmError
from sprmamba_runtime.live.store.journal import Journal
from sprmamba_runtime.video.picture import PictureConverter
from tests.blanks import KINDS, blank, pictures, through_a_cable, write_frames
from tests.live.rig import PASSWORD, camera_clip, fetch, kill, read_rows, soak, wait_for


def test_it_recovers_from_each_fault_and_never_shows_the_password(
    server, start, clip, tmp_path, record_property
):
    larger = camera_clip(tmp_path / "larger.mp4", (640, 480), seconds=1)
    camera = server.publish(clip)
    run = start(server.url(), "-o", "out/", "--timeout", 2, "--serve", "--listen", 0)
    wait_for(lambda: run.feed()["signal"])
    shown = []

    def outage(name, begin, end):
        begin()
        wait_for(lambda: not run.feed()["signal"])
        wait_for(lambda: run.events()[-1]["event"] == "no_signal")
        assert run.feed()["phase"] is None
        assert fetch(run.page + "picture/127.0.0.1")[0] == 404
        shown.extend(fetch(run.page + path) for path in ("state", "health"))
        assert shown[-1][0] == 503
        end()
        returned = time.monotonic()
        wait_for(lambda: run.feed()["signal"])
        record_property(f"{name}_recovery_s", recovery_s := time.monotonic() - returned)
        assert recovery_s < 5
        assert fetch(run.page + "health")[0] == 200

    def restart_server():
        server.start()
        server.publish(clip)

    def height():
        jpeg = np.frombuffer(fetch(run.page + "picture/127.0.0.1")[1], np.uint8)
        return len(cv2.imdecode(jpeg, cv2.IMREAD_COLOR))

    def stall():
        camera.send_signal(signal.SIGSTOP)
        wait_for(lambda: "timed out" in run.stderr)

    outage("stall", stall, lambda: camera.send_signal(signal.SIGCONT))
    outage("camera", lambda: kill(camera), lambda: server.publish(larger))
    assert height() == 480
    outage("server", lambda: kill(server.process), restart_server)
    assert height() == 180
    shown.extend((0, path.name.encode() + path.read_bytes()) for path in tmp_path.glob("out/*"))
    assert run.finish() == 0

    (result,) = (tmp_path / "out").glob("*.csv")
    times = [float(row[0]) for row in read_rows(result)]
    assert len(run.events("case_started")) == len(run.events("case_ended")) == 1
    assert times[0] == 0 and min(np.diff(times)) >= 1
    stall = [event for event in run.events("no_signal") if event["case"]][0]  # noqa: RUF015
    assert stall["time_s"] in times and stall["time_s"] + 1 not in times
    assert PASSWORD not in f"{run.lines} {run.stderr} {shown}"


def test_after_kill_9_the_case_carries_on_with_the_same_answers(
    server, start, clip, recognizer, tmp_path
):
    server.publish(clip, speed=20)
    result, written = tmp_path / "out.csv", [b""]
    for number in range(3):
        run = start(server.url(), "-o", result)
        lines = written[-1].count(b"\n") + 15
        wait_for(lambda: result.exists() and result.read_bytes().count(b"\n") > lines)  # noqa: B023
        assert run.finish(signal.SIGKILL) == -9
        assert run.events()[0]["event"] == "case_resumed" or not number
        written.append(result.read_bytes())
        assert written[-1].startswith(written[-2]) and written[-1].endswith(b"\n")

    # The journal tells which of the camera's frames were taken. An unbroken stream gets those.
    with av.open(str(clip)) as file:
        frames = [PictureConverter().to_rgb(frame) for frame in file.decode(video=0)]
    prepared = map(recognizer.bundle.card.recipe.apply, frames)
    features = [recognizer.pipeline.encode(frame[None]).tobytes() for frame in prepared]
    frame_of = dict(zip(features, frames, strict=True))
    journal = Journal(tmp_path / ".out.csv.journal", recognizer.bundle.sizes)
    assert journal.heading().rows == "out.csv"
    stream, rows = recognizer.stream(), read_rows(result)
    unbroken = [stream.push(frame_of[entry.features.tobytes()]) for entry in journal.entries()]
    expected = [[f"{p:.7f}" for p in prediction.probabilities] for prediction in unbroken]
    assert len(rows) >= 45 and [row[3:] for row in rows] == expected[: len(rows)]


def test_a_slow_consumer_of_two_feeds_gets_the_newest_frames(
    server, clip, recognizer, monkeypatch, record_property
):
    batches, encode = [], recognizer.pipeline.encode
    monkeypatch.setattr(recognizer.pipeline, "batch", 8)
    monkeypatch.setattr(
        recognizer.pipeline, "encode", lambda f: batches.append(len(f)) or encode(f)
    )
    server.publish(clip)
    rows = []
    with LiveSession(recognizer, [server.url()] * 2, names=["a", "b"]) as session:
        for update in session:
            if isinstance(update, Row):
                rows.append((update, time.monotonic()))
                if len(rows) > 2 and rows[-1][1] - rows[0][1] > 6.5 and update.feed == "a":
                    break
                time.sleep(3.4 * (update.feed == "b"))
    own = [(row.time_s, at) for row, at in rows if row.feed == "a"]
    # Taking every sample in turn would by now be over 4 s behind.
    behind_s = max((at - own[0][1]) - (time_s - own[0][0]) for time_s, at in own)
    record_property("behind_s", behind_s)
    assert behind_s < 2.5 and max(row.latency_s for row, _ in rows) < 2.5
    assert 2 in batches


def test_memory_is_flat_over_twenty_simulated_minutes(server, bundle, tmp_path):
    readings, rows = soak(server, tmp_path, bundle, hours=1 / 3, speed=400)
    assert len(rows) > 600
    _, resident_mb, _ = readings[readings[:, 0] > 300].T
    assert resident_mb[-1] - resident_mb[0] < 8  # keeping each second's picture would take 56


def test_a_wrong_password_is_refused_once_and_not_shown(server, clip, recognizer):
    server.publish(clip)
    with (
        LiveSession(recognizer, server.url(password="wr0ng")) as session,
        pytest.raises(SprmError, match="check the login") as caught,
    ):
        list(session)
    assert "wr0ng" not in str(caught.getrepr(chain=True, style="value"))


def test_a_camera_without_a_picture_is_unhealthy_and_starts_no_case(server, start, tmp_path):
    rng = np.random.default_rng(0)
    frames = [blank(kind) for kind in KINDS]
    frames += [through_a_cable(frame, rng) for frame in frames]
    camera = server.publish(write_frames(tmp_path / "blank.mp4", frames), speed=10)
    run = start(server.url(), "-o", "out/", "--serve", "--listen", 0, "--timeout", 5)
    (event,) = wait_for(run.events)
    assert event["event"] == "no_signal" and event["reason"].startswith("the picture is")
    for _ in range(15):  # more than one round of the clip
        assert fetch(run.page + "health")[0] == 503
        time.sleep(0.1)
    assert run.events() == [event] and not list(tmp_path.glob("out/*.csv"))
    kill(camera)
    server.publish(write_frames(tmp_path / "case.mp4", pictures(0, 10)), speed=10)
    wait_for(lambda: fetch(run.page + "health")[0] == 200)
    assert run.finish() == 0
