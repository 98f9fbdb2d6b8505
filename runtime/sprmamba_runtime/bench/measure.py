"""One back end's measurements, in a process of their own so that time and memory are its alone."""

import json
import logging
import resource
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from itertools import chain, cycle, islice
from pathlib import Path
from typing import Any, TypeVar

import av
import numpy as np

from sprmamba_plugins.driver import gpu, has_gpu
from sprmamba_runtime._util.arrays import Floats, Pixels
from sprmamba_runtime._util.defaults import DEFAULT_CONTEXT
from sprmamba_runtime._util.progress import progress
from sprmamba_runtime.backends.self_test import SelfTest
from sprmamba_runtime.bundle import SELF_TEST
from sprmamba_runtime.errors import SprmError, TruncatedVideoError
from sprmamba_runtime.recognizer import Recognizer, Stream
from sprmamba_runtime.video.capture import CapturedFrame
from sprmamba_runtime.video.picture import PictureConverter
from sprmamba_runtime.video.source import Source

T = TypeVar("T")
Timings = dict[str, list[float]]  # in milliseconds

_WARM_UP = 5
_MOST_SAMPLES = 120  # of a recording


def measure(
    recognizer: Recognizer, video: Path | None, frames: int, late_s: int, gpu_before: int
) -> dict[str, Any]:
    """`frames` are timed from the start of a case, and as many from `late_s` seconds into it."""
    bundle = recognizer.bundle
    pipeline = recognizer.pipeline
    test = SelfTest.load(bundle.folder / SELF_TEST)
    vectors = cycle(test.features)
    context = min(DEFAULT_CONTEXT, bundle.longest_context)
    record: dict[str, Any] = {}
    if video:
        record["video_hours_per_hour"] = _recording_rate(recognizer, video)
    if not bundle.causal:  # once its window is full, every second is like the one before
        late_s = min(late_s, context)
    _latencies(recognizer.stream(context), video, vectors, _WARM_UP)
    stream = recognizer.stream(context)
    early = _latencies(stream, video, vectors, frames)
    for _ in progress(range(frames, late_s), None, recognizer.backend, " s of a case"):
        stream.push_features(next(vectors))
    late = _latencies(stream, video, vectors, frames)
    record |= {
        "latency_ms": {"start": percentiles(early), "late": percentiles(late)},
        "late_from_s": max(late_s, frames),
        "peak_host_mb": _peak_host_mb(),
        "gpu_mb": (gpu().used_bytes() - gpu_before) / 1e6 if pipeline.on_gpu else None,
    }
    sizes = (1, 2, 4, 8, 16, 32) if pipeline.on_gpu else (1, 2, 4, 8)
    if test.frames is not None:
        record["frames_per_s_by_batch"] = {n: _rate(recognizer, [stream] * n, test) for n in sizes}
    # A window costs more as it fills, so the one that is full stands for each.
    streams = [recognizer.stream() if bundle.causal else stream for _ in range(max(sizes))]
    record["frames_per_s_by_streams"] = {n: _rate(recognizer, streams[:n], test) for n in sizes}
    checks = test.run(bundle, pipeline)
    passed = all(check.passed for check in checks)
    return record | {"self_test": {"passed": passed, "checks": list(map(str, checks))}}


def _peak_host_mb() -> float:
    # The process's own peak. `getrusage` would also count its parent's at the time of the fork.
    with suppress(OSError):
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024e-6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def _recording_rate(recognizer: Recognizer, video: Path) -> float:
    start = time.perf_counter()
    samples = 0
    with suppress(TruncatedVideoError):
        for _ in islice(recognizer.run(video, mode="live"), _MOST_SAMPLES):
            samples += 1
    return samples / (time.perf_counter() - start)


def _latencies(stream: Stream, video: Path | None, vectors: Iterator[Floats], n: int) -> Timings:
    """Frames take turns: one goes through the parts, and the next through `push` as a whole."""
    timings: Timings = {}

    def timed(name: str, call: Callable[..., T], *arguments: object) -> T:
        start = time.perf_counter()
        result = call(*arguments)
        timings.setdefault(name, []).append(1e3 * (time.perf_counter() - start))
        return result

    if video is None:
        for vector in islice(vectors, n):
            timed("temporal", stream.push_features, vector)
        return timings
    pictures = _pictures(video)
    next(pictures)  # opening is not part of a frame's time
    for number in range(n):
        rgb = timed("decode", next, pictures)
        if number % 2:
            timed("frame_to_phase", stream.push, rgb)
        else:
            frame = timed("preprocess", stream.recognizer.prepare, CapturedFrame(rgb))
            features = timed("backbone", stream.recognizer.pipeline.encode, [frame])
            timed("temporal", stream.push_features, features[0])
    return timings


def _pictures(video: Path) -> Iterator[Pixels]:
    """Every frame, over and over, decoded as a live feed is: none ahead of time."""
    while True:
        converter = PictureConverter()
        found = False
        with closing(Source(video, None)) as source:
            source.decoder.thread_type = av.codec.context.ThreadType.SLICE
            for packet in chain(source.packets(), [None]):
                with suppress(av.FFmpegError):
                    for frame in source.decoder.decode(packet):
                        found = True
                        yield converter.to_rgb(frame)
        if not found:
            raise SprmError(f"no frame of {video} can be decoded")


def percentiles(timings: Timings) -> dict[str, dict[str, float]]:
    ranks = {"p50": 50, "p95": 95, "p99": 99, "max": 100}
    return {
        part: {name: float(np.percentile(ms, rank)) for name, rank in ranks.items()}
        for part, ms in timings.items()
    }


def _rate(recognizer: Recognizer, streams: list[Stream], test: SelfTest) -> float:
    """Frames a second, in calls that advance each of `streams`."""

    def serve() -> None:
        if test.frames is None:
            for stream, vector in zip(streams, test.features, strict=False):
                stream.push_features(vector)
        else:
            recognizer.push(streams, list(islice(cycle(test.frames), len(streams))))

    serve()
    start = time.perf_counter()
    calls = 0
    while calls < 2 or time.perf_counter() - start < 0.5:
        serve()
        calls += 1
    return calls * len(streams) / (time.perf_counter() - start)


def work(task: str, folder: str, backend: str, video: str, frames: str, late_s: str) -> object:
    gpu_before = gpu().used_bytes() if task == "measure" and has_gpu() else 0
    recognizer = Recognizer.open(folder, backend)
    if task == "measure":
        path = Path(video) if video else None
        return measure(recognizer, path, int(frames), int(late_s), gpu_before)
    if video:
        return next(recognizer.run(video, mode="live"))[0]
    size = recognizer.bundle.sizes.feature_size
    return recognizer.stream(1).push_features(np.zeros(size)).confidence


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    try:
        answer = {"result": work(*sys.argv[1:])}
    except SprmError as error:
        answer = {"error": str(error)}
    print(json.dumps(answer), flush=True)  # noqa: T201
