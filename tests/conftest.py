"""Fixtures. PyTorch is imported only by those that need it, so the runtime's tests run without."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.pop("SPRM_MODEL", None)
if "PYTEST_XDIST_WORKER" in os.environ:  # threads that wait for each other crawl on shared cores
    os.environ["OMP_NUM_THREADS"] = "1"
# A background job may ignore these, and would pass that on to the programs that we interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


def pytest_configure(config):
    # xdist would start the files with the fewest tests last, and those take the longest.
    config.option.loadscopereorder = False


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["SPRM_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """SPRM_MUST_RUN=PATTERN makes a failure of every skip whose reason does not match it."""
    report = yield
    allowed = os.environ.get("SPRM_MUST_RUN")
    if report.skipped and allowed and not re.search(allowed, reason := report.longrepr[2]):
        report.outcome, report.longrepr = "failed", f"This test must run. {reason}"
    return report


@pytest.fixture(scope="session")
def shared_data():
    folder = os.environ.get("SPRM_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("SPRM_TEST_DATA does not name the folder of real test data")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def checkpoint():
    """Small and awkwardly sized, with random weights and a tiny random backbone."""
    pytest.importorskip("torch")
    from tests.models import small_checkpoint

    return small_checkpoint()


@pytest.fixture(scope="session")
def bundle(request, tmp_path_factory):
    """The bundle of `checkpoint`. Without PyTorch, SPRM_TEST_BUNDLE names one built elsewhere."""
    if folder := os.environ.get("SPRM_TEST_BUNDLE"):
        return Path(folder).resolve()
    checkpoint = request.getfixturevalue("checkpoint")
    from sprmamba_export.build import build_bundle

    folder = tmp_path_factory.mktemp("bundle") / "model"
    build_bundle(checkpoint, folder, backend="onnx")
    return folder


@pytest.fixture(scope="session", params=["AS_WRITTEN", "RELEASED"])
def looking_ahead(request, tmp_path_factory):
    """A checkpoint that is not causal, and its bundle."""
    from sprmamba_export.build import build_bundle
    from tests import models

    checkpoint = models.small_checkpoint(getattr(models, request.param))
    folder = tmp_path_factory.mktemp("looking_ahead") / "model"
    build_bundle(checkpoint, folder, backend="onnx")
    return checkpoint, folder


@pytest.fixture
def command(tmp_path):
    """Runs an installed command in the test's own folder."""

    def run(name, *arguments, **environment):
        program = Path(sys.executable).with_name(name)
        done = subprocess.run(
            [program, *map(str, arguments)],
            cwd=tmp_path,
            env={**os.environ, **environment},
            capture_output=True,
            text=True,
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run


@pytest.fixture(scope="module")
def browser():
    """The system's Chromium, headless, or the Firefox that SPRM_TEST_FIREFOX names."""
    playwright = pytest.importorskip("playwright.sync_api")
    playwright.expect.set_options(timeout=30_000)
    firefox = os.environ.get("SPRM_TEST_FIREFOX")
    program = firefox or shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        if firefox:
            launched = driver.firefox.launch(channel="moz-firefox", executable_path=program)
        else:
            launched = driver.chromium.launch(executable_path=program, args=["--disable-quic"])
        yield launched
        launched.close()


@pytest.fixture(scope="module")
def tab(browser):
    """One for all of a module's tests, since opening one takes longer than most of them."""
    return browser.new_page()


@pytest.fixture
def page(tab):
    """No script may fail, block the page with a dialog or ask for anything from elsewhere."""
    faults = []
    local = ("file:", "data:", "blob:", "http://127.0.0.1:")
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "dialog": lambda dialog: faults.append(dialog.message) or dialog.dismiss(),
        "request": lambda asked: asked.url.startswith(local) or faults.append(asked.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.set_viewport_size({"width": 1200, "height": 800})
    yield tab
    tab.goto("about:blank")
    tab.unroute_all(behavior="ignoreErrors")
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not faults
