import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from sprmamba_runtime import SprmError
from sprmamba_runtime.batch.cluster import plan_slots
from tests.batch.recordings import contents, mixed_archive
from tests.live.rig import free_port


@pytest.fixture
def cluster():
    """A head on loopback that contacts nothing else. Yields its address and our environment."""
    pytest.importorskip("ray")
    # Not pytest's folder: the paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # or it asks cloud metadata
        ours = {**os.environ, "HOME": home, "RAY_TMPDIR": home}
        ours |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": os.urandom(16).hex()}
        quiet = {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback only
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",  # or it reports that statistics are off
        }
        port = free_port()
        options = (
            f"start --head --block --port={port} --node-ip-address=127.0.0.1 --num-cpus=2 "
            "--num-gpus=0 --include-dashboard=false --object-store-memory=80000000 "
            "--min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0"
        )
        with subprocess.Popen(
            [Path(sys.executable).with_name("ray"), *options.split()],
            env={**ours, **quiet, "PYTHONUNBUFFERED": "1"},
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as head:
            try:
                assert any("Ray runtime started" in line for line in head.stdout)
                yield f"127.0.0.1:{port}", ours
            finally:
                head.terminate()


def test_two_workers_give_the_local_results_though_one_is_killed(run, cluster, bundle, tmp_path):
    address, environment = cluster
    mixed_archive(tmp_path / "in", 100)
    flags = ["--thumbnails", "--keep-features"]
    assert "94 done" in run("in", "-o", "local", *flags).text
    command = [Path(sys.executable).with_name("sprm-run"), "in", "-o", "ray", "-m", bundle, *flags]
    with subprocess.Popen(
        [*command, "--cluster", address, "--workers", "2"],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        log, killed = "", False
        for line in process.stderr:
            log += line
            if line.startswith("[") and not killed and int(line[1:].partition("/")[0]) >= 10:
                os.kill(int(re.search(r"process (\d+)", log)[1]), signal.SIGKILL)
                killed = True
        assert "raylet" not in process.stdout.read()
    assert process.returncode == 1 and "Traceback" not in log, log
    assert log.count("A worker was lost") == 1, log
    assert contents(tmp_path / "ray") == contents(tmp_path / "local")


def test_no_cluster_is_a_quick_refusal(run, tmp_path):
    (tmp_path / "a.mp4").touch()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        done = run("a.mp4", "-o", "out", "--cluster", f"127.0.0.1:{closed.getsockname()[1]}")
    assert not done.ok and "no Ray cluster answers" in done.text


def test_workers_ask_for_a_gpu_each_or_else_a_node():
    offers = {"head": {}, "a": {"CPU": 16, "GPU": 2}, "b": {"CPU": 3}, "dead": {"CPU": 8, "GPU": 8}}
    nodes = [{"NodeID": n, "Alive": n != "dead", "Resources": offer} for n, offer in offers.items()]

    def plan(nodes, backend, workers=None):
        return [(slot.node, slot.cpus, slot.gpus) for slot in plan_slots(nodes, backend, workers)]

    assert plan(nodes, "auto") == plan(nodes, "tensorrt") == [("a", 8, 1)] * 2
    assert plan(nodes, "auto", 1) == [("a", 8, 1)]
    assert plan(nodes, "cuda", 3) == [("a", 4, 0.5)] * 3
    assert plan(nodes, "cpu") == [("a", 16, 0), ("b", 3, 0)]
    assert plan(nodes[2:], "auto", 2) == [("b", 1, 0)] * 2
    with pytest.raises(SprmError, match="no GPU"):
        plan(nodes[2:], "cuda")
