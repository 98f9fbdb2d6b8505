import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sprmamba_runtime import Recognizer
from tests.live.rig import SPRM_RUN, RtspServer, Run, camera_clip, kill


@pytest.fixture(scope="session")
def recognizer(bundle):
    return Recognizer.open(bundle)


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    return camera_clip(tmp_path_factory.mktemp("clip") / "clip.mp4")


@pytest.fixture
def server(tmp_path_factory):
    if not shutil.which("mediamtx"):
        pytest.skip("needs mediamtx on PATH")
    server = RtspServer(tmp_path_factory.mktemp("server"))
    yield server
    server.close()


@pytest.fixture
def site(tmp_path):
    """The address of a web server for the test's own folder."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture
def start(bundle, tmp_path):
    """Starts `sprm-run` in the test's own folder, and kills it afterwards."""
    runs = []

    def start(*arguments, program=(SPRM_RUN, "--events", "-"), **options):
        runs.append(Run([*program, *arguments], tmp_path, SPRM_MODEL=str(bundle), **options))
        return runs[-1]

    yield start
    for run in runs:
        kill(run.process)
