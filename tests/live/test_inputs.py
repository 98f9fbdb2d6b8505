"""Replayed files, standard input, and what is refused."""

import resource
import shutil
import signal
import subprocess
from types import SimpleNamespace

import av
import pytest
from typer.testing import CliRunner

from sprmamba_runtime import LiveSession, LiveSettings, Row, SprmError
from sprmamba_runtime.cli.run import app
from sprmamba_runtime.live.input import connection
from sprmamba_runtime.live.input.address import is_live, parse_inputs
from sprmamba_runtime.live.input.connection import Connection
from tests.clips import steady, write_clip, write_streams
from tests.live.rig import SPRM_RUN, camera_clip, free_port, read_rows, wait_for


def expected(recognizer, path):
    run = recognizer.run(path)
    return [[f"{t:.3f}", *(f"{p:.7f}" for p in found.probabilities)] for t, found in run]


def written(path):
    return [[row[0], *row[3:]] for row in read_rows(path)]


def test_a_killed_replay_carries_on_to_the_rows_of_a_file_run(start, clip, recognizer, tmp_path):
    run = start(clip, "--realtime", "-o", "out.csv")
    wait_for(lambda: run.events("phase"))
    run.finish(signal.SIGKILL)
    assert len(read_rows(tmp_path / "out.csv")) < 4
    again = start(clip, "--realtime", "-o", "out.csv", "--timeout", 30, program=[SPRM_RUN])
    assert again.finish(sending=None) == 0
    assert "untrained" in again.lines[0] and "case resumed: out.csv" in again.lines[1]
    assert written(tmp_path / "out.csv") == expected(recognizer, clip)


def test_a_fast_pipe_loses_no_row_and_survives_a_full_disk(start, recognizer, tmp_path):
    video = write_clip(tmp_path / "a.ts", steady(5, 60), rate=5)
    with video.open("rb") as file:
        assert start("-", "-o", "out.csv", stdin=file).finish(sending=None) == 0
    rows = expected(recognizer, video)
    assert written(tmp_path / "out.csv") == rows

    run = start("-", "-o", "full.csv", stdin=subprocess.PIPE)
    wait_for(lambda: (tmp_path / ".full.csv.journal").exists())
    resource.prlimit(run.process.pid, resource.RLIMIT_FSIZE, (5000, 5000))
    run.process.stdin.write(video.read_bytes()[:60_000])
    run.process.stdin.close()
    assert run.finish(sending=None) == 1
    assert run.stderr.count("error:") == 1 and "cannot write .full.csv.journal" in run.stderr
    kept = written(tmp_path / "full.csv")
    assert len(kept) > 3 and kept == rows[: len(kept)]


def test_standard_input_never_carries_on_another_recording(start, recognizer, tmp_path):
    first = write_clip(tmp_path / "a.ts", steady(5, 20), rate=5)
    crashed = start("-", "-o", "out.csv", stdin=subprocess.PIPE)
    crashed.process.stdin.write(first.read_bytes())
    crashed.process.stdin.flush()
    wait_for(lambda: crashed.events("phase"))
    crashed.process.kill()
    crashed.process.wait()
    left = (tmp_path / "out.csv").read_bytes()
    second = write_clip(tmp_path / "b.ts", steady(5, 4), rate=5)
    with second.open("rb") as file:
        assert start("-", "-o", "out.csv", stdin=file).finish(sending=None) == 0
    assert (tmp_path / "out.csv").read_bytes() == left
    assert written(tmp_path / "out-2.csv") == expected(recognizer, second)


def test_signals_start_a_new_case_and_stop_a_silent_pipe(start, tmp_path):
    data = write_clip(tmp_path / "a.ts", steady(5, 20), rate=5).read_bytes()
    run = start("-", "-o", "out.csv", "--input-fps", 5, stdin=subprocess.PIPE)
    for number, name in enumerate(["out.csv", "out-2.csv"], 1):
        run.process.stdin.write(data)
        run.process.stdin.flush()
        wait_for(lambda: len(run.events("case_started")) == number)  # noqa: B023
        assert run.events("case_started")[-1]["file"] == name
        if number == 1:
            run.process.send_signal(signal.SIGUSR1)
            wait_for(lambda: run.events("case_ended"))
    assert run.finish(signal.SIGINT) == 0
    assert [event["reason"] for event in run.events("case_ended")] == ["requested", "stopped"]
    assert read_rows(tmp_path / "out-2.csv")[0][0] == "0.000"
    assert not list(tmp_path.glob(".*"))


def test_a_recording_at_a_url_is_read_once_and_its_gap_is_not_filled(recognizer, site, tmp_path):
    times = steady(5, 4) + [30 + time for time in steady(5, 3)]
    write_clip(tmp_path / "a.mkv", times, rate=5)
    with LiveSession(recognizer, site + "a.mkv") as session:
        found = [update.time_s for update in session if isinstance(update, Row)]
    assert found == [0, 1, 2, 3, 30, 31, 32]


def test_a_first_frame_without_a_timestamp_delays_nothing(recognizer, site, tmp_path, monkeypatch):
    def as_rtsp_after_a_stall(connection):
        for number, packet in enumerate(demux(connection)):
            packet.pts = packet.dts = packet.pts - int(50 / packet.time_base) if number else None
            yield packet

    demux = Connection._demux
    monkeypatch.setattr(Connection, "_demux", as_rtsp_after_a_stall)
    camera_clip(tmp_path / "a.mkv")
    with LiveSession(recognizer, site + "a.mkv") as session:
        assert [update.time_s for update in session if isinstance(update, Row)] == [0, 1, 2, 3]


def test_a_feed_with_several_video_streams_needs_a_choice(recognizer, site, tmp_path):
    write_streams(tmp_path / "a.mkv", [20, 40])
    with (
        LiveSession(recognizer, site + "a.mkv") as session,
        pytest.raises(SprmError, match="--video-stream"),
    ):
        list(session)
    with LiveSession(recognizer, site + "a.mkv", LiveSettings(video_stream=1)) as session:
        assert [update.time_s for update in session if isinstance(update, Row)] == [0, 1, 2, 3]


def test_a_stalled_playlist_is_not_played_again(recognizer, site, tmp_path):
    write_clip(tmp_path / "a.ts", steady(10, 1.4), rate=10)
    (tmp_path / "a.m3u8").write_text("#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:1.4,\na.ts\n")
    settings, rows = LiveSettings(timeout_s=1.5, give_up_s=3.5), []
    with (
        LiveSession(recognizer, site + "a.m3u8", settings) as session,
        pytest.raises(SprmError, match="no signal for 3"),
    ):
        for update in session:
            rows += [update] * isinstance(update, Row)
            assert len(rows) <= 2
    assert rows


def test_an_unknown_input_option_is_named_without_its_value(recognizer, site, tmp_path):
    if int(av.__version__.partition(".")[0]) < 19:
        pytest.skip("not installed: a PyAV that reports unused options")
    write_clip(tmp_path / "a.mkv", steady(5, 1), rate=5)
    settings = LiveSettings(input_options={"pasphrase": "s3cret"})
    with (
        LiveSession(recognizer, site + "a.mkv", settings) as session,
        pytest.raises(SprmError, match=r"no option pasphrase for this input$"),
    ):
        list(session)


def test_a_feed_that_fails_stops_no_other(recognizer, tmp_path, caplog):
    good = write_clip(tmp_path / "a.mp4", steady(5, 2), rate=5)
    silent = f"rtsp://user:s3cret@127.0.0.1:{free_port()}/x?key=s3cret"
    inputs, updates = [good, "nonsense://user:s3cret@127.0.0.1/x", silent], []
    with (
        LiveSession(recognizer, inputs, LiveSettings(realtime=True, give_up_s=2)) as session,
        pytest.raises(SprmError, match=r"protocol; .* 2 s \(Connection refused\)") as caught,
    ):
        updates.extend(session)
    assert [update.time_s for update in updates if isinstance(update, Row)] == [0, 1]
    assert "s3cret" not in f"{caught.value} {caplog.text} {updates} {vars(session)}"


def test_a_decoder_that_falls_behind_skips_to_a_keyframe(monkeypatch):
    clock = SimpleNamespace(at=0)
    monkeypatch.setattr(connection, "now", lambda: clock.at)
    waiting, delays, last = connection.Backlog(), [], -1
    for number in range(5000):
        clock.at = number / 25
        waiting.put(SimpleNamespace(number=number, is_keyframe=number % 25 == 0), due=clock.at)
        if number % 3 == 0:  # a third of the speed that it needs
            arrival = waiting.get()
            assert arrival.packet.is_keyframe or arrival.packet.number == last + 1
            last = arrival.packet.number
            delays.append(clock.at - arrival.at)
    assert max(delays) < 2


@pytest.mark.parametrize("options", [[], ["--realtime"]])
def test_a_file_run_opens_no_socket(start, tmp_path, options):
    if not shutil.which("strace"):
        pytest.skip("needs strace on PATH")
    write_clip(tmp_path / "a.mp4", steady(5, 1), rate=5)
    tracer = ["strace", "-f", "-e", "trace=%network,execve", "-o", "trace", SPRM_RUN]
    assert start("a.mp4", "-o", "out.csv", *options, program=tracer).finish(sending=None) == 0
    trace = (tmp_path / "trace").read_text()
    assert "execve(" in trace and "socket(" not in trace and "connect(" not in trace


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("rtsp://user:pw@tower.example:554/a?key=pw", "tower.example"),
        ("RTSP://user:p@w@10.0.0.7/a", "10.0.0.7"),
        ("rtsp://user:12/pw@tower/a", "feed"),
        ("rtsp://user:pw", "feed"),
        ("srt://tower:9000?passphrase=pw", "tower"),
        ("/dev/video0", "video0"),
    ],
)
def test_a_feed_is_named_by_its_host_alone(text, name):
    assert is_live(text)
    (address,) = parse_inputs([text], None)
    assert address.name == name and "pw" not in repr(address)


def test_an_existing_file_with_an_odd_name_is_a_file(tmp_path):
    (path := tmp_path / "10:30@room.mp4").touch()
    assert not is_live(str(path)) and not is_live("missing.mp4")


URL = "rtsp://user:s3cret@127.0.0.1:1/a"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rtsp:/user:s3cret@127.0.0.1/a"], "neither a file nor a URL"),
        (["user:s3cret@127.0.0.1/a"], "neither a file nor a URL"),
        (["env:SPRM_NOTHING"], "not set"),
        ([URL, "a.mp4"], "--realtime"),
        ([URL, URL, "-o", "out.csv"], "names a folder"),
        ([URL, "-o", URL], "not URLs"),
        ([URL, "-o", "out.xlsx"], "must end in .csv"),
        ([URL, "-o", "a.jsonl", "--events", "a.jsonl"], "the same file"),
        ([URL, "--name", "../up"], "a feed's name"),
        ([URL, "--case-gap", "nan"], "--case-gap is nan"),
        ([URL, "--mode", "offline"], "--mode offline is for files"),
        ([URL, "--serve", "--listen", "0.0.0.0:0"], "SPRM_TOKEN"),
        ([URL, "--input-option", "s3cret"], "KEY=VALUE"),
        (["missing.mp4", "--realtime"], "not a file"),
        (["a.mp4", "--serve"], "add --realtime"),
    ],
)
def test_bad_input_is_refused_before_any_work(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SPRM_TOKEN", raising=False)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    (tmp_path / "a.mp4").touch()
    error = CliRunner().invoke(app, arguments).exception
    assert isinstance(error, SprmError) and message in str(error) and "s3cret" not in str(error)
    assert [path.name for path in tmp_path.iterdir()] == ["a.mp4"]


@pytest.mark.parametrize("arguments", [["--case-gap", URL], [URL, f"--model={URL}"]])
def test_a_url_taken_for_an_options_value_is_not_quoted(command, arguments):
    done = command("sprm-run", *arguments)
    assert done.returncode == 2 and "needs a value" in done.stderr and "s3cret" not in done.stderr


def test_a_pipe_without_timestamps_needs_a_rate(start, tmp_path):
    video = write_clip(tmp_path / "a.mjpeg", steady(5, 4), "mjpeg", rate=5)
    with video.open("rb") as first, video.open("rb") as second:
        refused = start("-", stdin=first)
        timed = start("-", "--input-fps", 2, "-o", "out.csv", stdin=second)
    assert refused.finish(sending=None) == 1 and "--input-fps" in refused.stderr
    assert timed.finish(sending=None) == 0 and len(read_rows(tmp_path / "out.csv")) == 10
