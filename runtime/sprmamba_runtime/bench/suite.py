"""Measuring each back end in processes of its own, and laying out the results."""

import json
import logging
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from sprmamba_runtime import backends
from sprmamba_runtime.backends.machine import facts
from sprmamba_runtime.bench import clip
from sprmamba_runtime.bundle import Bundle
from sprmamba_runtime.errors import BackendUnavailableError, SprmError
from sprmamba_runtime.video.source import stated_fps

_log = logging.getLogger(__name__)

FORMAT_VERSION = 1


def run_suite(
    bundle: Bundle, backend: str | None, video: Path | None, frames: int, late_s: int
) -> dict[str, Any]:
    names = _usable(backend)
    if video:
        bundle.require_backbone()
        stated_fps(video)
    record: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "machine": facts(),
        "model": {"precision": bundle.precision, "settings": bundle.settings},
        "input": "features"
        if not bundle.has_backbone
        else "--video"
        if video
        else clip.DESCRIPTION,
        "frames": frames,
        "backends": {},
    }
    with tempfile.TemporaryDirectory() as scratch:
        if bundle.has_backbone and not video:
            clip.draw_clip(video := Path(scratch, "clip.mp4"))
        for name in names:
            _log.info("Measuring %s.", name)
            arguments = [
                bundle.folder.resolve(),
                name,
                video.resolve() if video else "",
                frames,
                late_s,
            ]
            try:
                # The first start may build engines, and the median leaves it out.
                starts = [_ask(scratch, "start", *arguments)[0] for _ in range(3)]
                own = _ask(scratch, "measure", *arguments)[1]
                record["backends"][name] = {"start_up_s": statistics.median(starts), **own}
            except SprmError as error:
                record["backends"][name] = {"error": str(error)}
    return record


def _usable(backend: str | None) -> list[str]:
    if backend and backend != "auto":
        backends.check_available(backend)
        return [backend]
    names = []
    for name in backends.BACKENDS:
        try:
            backends.check_available(name)
        except BackendUnavailableError:
            continue
        names.append(name)
    if not names:
        raise SprmError("no back end is usable; `sprm-run --doctor` gives the remedies")
    return names


def _ask(folder: str, *arguments: object) -> tuple[float, Any]:
    """The seconds until a worker answers, and its result."""
    command = [sys.executable, "-m", f"{__package__}.worker", *map(str, arguments)]
    start = time.perf_counter()
    # In an empty folder, so that no file of the user's is imported.
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=folder) as worker:
        assert worker.stdout is not None
        line = next((line for line in worker.stdout if line.startswith(b'{"')), None)
        seconds = time.perf_counter() - start
        worker.stdout.read()
    if line is None:
        raise SprmError(f"its process ended with status {worker.returncode}")
    if "error" in (answer := json.loads(line)):
        raise SprmError(answer["error"])
    return seconds, answer["result"]


def passed(record: dict[str, Any]) -> bool:
    return all(
        "error" not in own and own["self_test"]["passed"] for own in record["backends"].values()
    )
