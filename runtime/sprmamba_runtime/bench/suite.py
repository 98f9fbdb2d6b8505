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

import av
import cv2
import numpy as np

from sprmamba_runtime import backends
from sprmamba_runtime.backends.machine import facts
from sprmamba_runtime.bundle import Bundle
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.video.source import Source

_log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_CLIP = "a drawn 1080p25 H.264 clip with a keyframe every 30 frames"


def run_suite(
    bundle: Bundle, backend: str | None, video: Path | None, frames: int, late_s: int
) -> dict[str, Any]:
    names = _usable(backend)
    if video:
        bundle.require_backbone()
        Source(video, None).close()
    described = "--video" if video else _CLIP
    record: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "machine": facts(),
        "model": {"precision": bundle.precision, "settings": bundle.settings},
        "input": described if bundle.has_backbone else "features",
        "frames": frames,
        "backends": {},
    }
    with tempfile.TemporaryDirectory() as scratch:
        if bundle.has_backbone and not video:
            video = Path(scratch, "clip.mp4")
            draw_clip(video)
        for name in names:
            _log.info("Measuring %s.", name)
            source = video.resolve() if video else ""
            arguments = [bundle.folder.resolve(), name, source, frames, late_s]
            try:
                # The first start may build engines, and the median leaves it out.
                starts = [_ask(scratch, "start", *arguments)[0] for _ in range(3)]
                own = _ask(scratch, "measure", *arguments)[1]
                record["backends"][name] = {"start_up_s": statistics.median(starts), **own}
            except SprmError as error:
                record["backends"][name] = {"error": str(error)}
    return record


def draw_clip(path: Path) -> None:
    """Twelve seconds of a drifting red texture between black bars, in place of a recording."""
    rng = np.random.default_rng(0)
    texture = sum(
        cv2.resize(rng.random((size, size), np.float32), (2100, 1400)) * weight
        for size, weight in ((8, 110), (60, 50), (400, 20))
    )
    luma = np.asarray(texture + 30).astype(np.uint8)
    planes = np.full((1620, 1920), 16, np.uint8)
    chroma = planes[1080:].reshape(2, 540, 960)
    chroma[:] = 128
    chroma[:, :, 120:840] = [[[115]], [[165]]]
    with av.open(str(path), "w") as file:
        options = {"preset": "superfast", "g": "30", "sc_threshold": "0"}
        stream = file.add_stream("h264", 25, options, width=1920, height=1080, pix_fmt="yuv420p")
        for number in range(12 * 25):
            planes[:1080, 240:1680] = luma[number:, 2 * number :][:1080, :1440]
            file.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        file.mux(stream.encode())


def _usable(backend: str | None) -> list[str]:
    if backend and backend != "auto":
        backends.check_available(backend)
        return [backend]
    names = [name for name, reason in backends.why_unavailable().items() if not reason]
    if not names:
        raise SprmError("no back end is usable; `sprm-run --doctor` gives the remedies")
    return names


def _ask(folder: str, *arguments: object) -> tuple[float, Any]:
    """The seconds until a worker answers, and its result."""
    command = [sys.executable, "-m", f"{__package__}.measure", *map(str, arguments)]
    start = time.perf_counter()
    # In an empty folder, so that no file of the user's is imported.
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=folder) as worker:
        assert worker.stdout is not None
        line = next((line for line in worker.stdout if line.startswith(b'{"')), None)
        seconds = time.perf_counter() - start
        worker.stdout.read()
    if line is None:
        raise SprmError(f"its process ended with status {worker.returncode}")
    answer = json.loads(line)
    if "error" in answer:
        raise SprmError(answer["error"])
    return seconds, answer["result"]


def passed(record: dict[str, Any]) -> bool:
    return all(
        "error" not in own and own["self_test"]["passed"] for own in record["backends"].values()
    )
