import configparser
import json
import shlex
import signal
import sys
from pathlib import Path

from tests.live.rig import PASSWORD, SPRM_RUN, fetch, read_rows, wait_for

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_capture_loop(server, start, clip, bundle, tmp_path):
    server.publish(clip, speed=4)
    program = [sys.executable, EXAMPLES / "capture_loop.py"]
    run = start(bundle, server.url(), "results", program=program)
    (phase,) = wait_for(lambda: run.events("phase"))
    assert run.finish(signal.SIGINT) == 0
    (result,) = (tmp_path / "results").glob("*.csv")
    assert abs(float(read_rows(result)[0][2]) - phase["confidence"]) < 1e-6


def test_the_systemd_unit(server, start, clip, tmp_path):
    unit = configparser.ConfigParser()
    unit.read(EXAMPLES / "sprm-live.service")
    program, *arguments = shlex.split(unit["Service"]["ExecStart"])
    assert Path(program).name == SPRM_RUN.name
    server.publish(clip, speed=4)
    run = start(*arguments, "--listen", 0, program=[SPRM_RUN], SPRM_FEED=server.url())
    wait_for(lambda: fetch(run.page + "health")[0] == 200)
    assert PASSWORD not in Path(f"/proc/{run.process.pid}/cmdline").read_text()
    _, reload, _ = unit["Service"]["ExecReload"].split()
    run.process.send_signal(signal.Signals[f"SIG{reload[1:]}"])
    wait_for(lambda: len(list(tmp_path.glob("cases/room-*.csv"))) == 2)
    assert run.finish() == 0
    events = map(json.loads, (tmp_path / "events.jsonl").read_text().splitlines())
    assert [e["reason"] for e in events if e["event"] == "case_ended"] == ["requested", "stopped"]
