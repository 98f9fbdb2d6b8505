"""A real RTSP server on loopback, cameras that publish to it, and a running `sprm-run`."""

import csv
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from pathlib import Path

import av
import cv2
import numpy as np

from tests.clips import draw

PASSWORD = "s3cr3t-Pw"
SPRM_RUN = Path(sys.executable).with_name("sprm-run")


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def camera_clip(path, size=(320, 180), rate=10, seconds=4, keyframes=10):
    """H.264 as an encoder beside a tower sends it: regular keyframes, and no B-frames."""
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", rate, {"g": str(keyframes), "preset": "ultrafast"})
        stream.codec_context.width, stream.codec_context.height = size
        for number in range(rate * seconds):
            tint = 0.65 + 0.35 * np.sin(number / 5 + np.array([0, 2, 4]))
            rgb = (cv2.resize(draw(number), size) * tint).astype(np.uint8)
            file.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, format="rgb24")))
        file.mux(stream.encode())
    return path


def read_rows(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))[1:]


def fetch(url, method="GET", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, None, headers, method=method)) as response:
            return response.status, response.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()


def kill(process):
    process.kill()
    process.wait()


class RtspServer:
    """MediaMTX, with RTSP alone, and one login."""

    def __init__(self, folder):
        self.port, self._folder, self.cameras = free_port(), folder, []
        permissions = [{"action": "publish"}, {"action": "read"}]
        settings = {
            "logLevel": "info",
            "rtspAddress": f"127.0.0.1:{self.port}",
            "rtspTransports": ["tcp"],
            **dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False),
            "writeQueueSize": 8192,
            "authInternalUsers": [{"user": "tower", "pass": PASSWORD, "permissions": permissions}],
            "paths": {"all_others": None},
        }
        (folder / "mediamtx.yml").write_text(json.dumps(settings))
        self._log = folder / "mediamtx.log"
        self.start()

    def start(self):
        with self._log.open("w") as log:
            self.process = subprocess.Popen(["mediamtx"], cwd=self._folder, stdout=log)
        wait_for(lambda: f":{self.port}" in self._log.read_text())

    def url(self, path="room", password=PASSWORD):
        return f"rtsp://tower:{password}@127.0.0.1:{self.port}/{path}"

    def publish(self, clip, path="room", speed=1):
        """Returns the camera's process once the server has its stream."""

        def published():
            return self._log.read_text().count(f"is publishing to path '{path}'")

        before, script = published(), Path(__file__).with_name("publisher.py")
        arguments = [sys.executable, script, clip, self.url(path), str(speed)]
        self.cameras.append(subprocess.Popen(arguments, stderr=subprocess.DEVNULL))
        wait_for(lambda: published() > before)
        return self.cameras[-1]

    def close(self):
        for process in [*self.cameras, self.process]:
            kill(process)


class Run:
    """A command in the background, whose stdout is events."""

    def __init__(self, arguments, folder, stdin=subprocess.DEVNULL, **environment):
        self.lines, self._errors = [], []
        self.process = subprocess.Popen(
            list(map(str, arguments)),
            cwd=folder,
            env={**os.environ, **environment},
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        pipes = (self.process.stdout, self.lines), (self.process.stderr, self._errors)
        self._readers = [
            threading.Thread(target=lines.extend, args=[map(bytes.decode, pipe)], daemon=True)
            for pipe, lines in pipes
        ]
        for reader in self._readers:
            reader.start()

    @property
    def stderr(self):
        return "".join(self._errors)

    @property
    def page(self):
        return wait_for(lambda: re.search(r"The page is at (http://[^/]+/)", self.stderr))[1]

    def events(self, kind=None):
        events = [json.loads(line) for line in self.lines[:] if line.startswith("{")]
        return [event for event in events if kind in (None, event["event"])]

    def feed(self, number=0):
        return json.loads(fetch(self.page + "state")[1])["feeds"][number]

    def resident_mb(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) * 1024 / 1e6

    def finish(self, sending=signal.SIGTERM):
        """Its exit status."""
        if sending:
            self.process.send_signal(sending)
        status = self.process.wait(30)
        for reader in self._readers:
            reader.join()
        assert "Traceback" not in self.stderr, self.stderr
        return status


def soak(server, folder, model, hours, speed):
    """Runs on a fast camera. Returns (case time, resident MB, latency) readings, and the rows."""
    clip = camera_clip(folder / "soak.mp4", (192, 108), rate=2, seconds=60)
    server.publish(clip, speed=speed)
    options = ["-m", model, "-o", "soak.csv", "--events", "soak.jsonl", "--serve", "--listen", "0"]
    run, readings = Run([SPRM_RUN, server.url(), *options], folder), []
    try:
        while not readings or readings[-1][0] < 3600 * hours:
            feed = wait_for(lambda: (feed := run.feed())["signal"] and feed)
            fetch(run.page + "picture/" + feed["name"])
            readings.append((feed["time_s"], run.resident_mb(), feed["latency_s"]))
            time.sleep(0.1)
        assert run.finish() == 0
    finally:
        kill(run.process)
    return np.array(readings), read_rows(folder / "soak.csv")
