"""One back end's measurements. Each timed call returns host memory, so a GPU has finished."""

import resource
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
from sprmamba_runtime.video.picture import PictureConverter
from sprmamba_runtime.video.source import Source

T = TypeVar("T")
Timings = dict[str, list[float]]  # in milliseconds

_WARM_UP = 5
_MOST_SAMPLES = 120  # of a recording


def measure(
    recognizer_of: Callable[[], Recognizer], video: Path | None, frames: int, late_s: int
) -> dict[str, Any]:
    """`frames` are timed from the start of a case, and as many from `late_s` seconds into it."""
    gpu_before = gpu().used_bytes() if has_gpu() else 0
    recognizer = recognizer_of()
    bundle, pipeline = recognizer.bundle, recognizer.pipeline
    test = SelfTest.load(bundle.folder / SELF_TEST)
    vectors, context = cycle(test.features), min(DEFAULT_CONTEXT, bundle.longest_context)
    record: dict[str, Any] = {}
    if video:
        record["video_hours_per_hour"] = _recording_rate(recognizer, video)
    if not bundle.causal:  # once its window is full, every second is like the one before
        late_s = min(late_s, context)
    _latencies(recognizer, recognizer.stream(context), video, vectors, _WARM_UP)
    stream = recognizer.stream(context)
    early = _latencies(recognizer, stream, video, vectors, frames)
    for _ in progress(range(frames, late_s), None, recognizer.backend, " s of a case"):
        stream.push_features(next(vectors))
    late = _latencies(recognizer, stream, video, vectors, frames)
    record |= {
        "latency_ms": {"start": _percentiles(early), "late": _percentiles(late)},
        "late_from_s": max(late_s, frames),
        "peak_host_mb": _peak_host_mb(),
        "gpu_mb": (gpu().used_bytes() - gpu_before) / 1e6 if pipeline.on_gpu else None,
    }
    sizes = (1, 2, 4, 8, 16, 32) if pipeline.on_gpu else (1, 2, 4, 8)
    if test.frames is not None:
        batches = {n: np.resize(test.frames, (n, *test.frames.shape[1:])) for n in sizes}
        record["frames_per_s_by_batch"] = {
            n: n * _rate(pipeline.encode, batch) for n, batch in batches.items()
        }
    record["frames_per_s_by_streams"] = {
        n: n * _stream_rate(recognizer, n, test, stream) for n in sizes
    }
    checks = test.run(bundle, pipeline)
    record["self_test"] = {
        "passed": all(c.passed for c in checks),
        "checks": list(map(str, checks)),
    }
    return record


def _peak_host_mb() -> float:
    # The process's own peak. `getrusage` would also count its parent's at the time of the fork.
    with suppress(OSError):
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024e-6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def _recording_rate(recognizer: Recognizer, video: Path) -> float:
    start, samples = time.perf_counter(), 0
    with suppress(TruncatedVideoError):
        for _ in islice(recognizer.run(video, mode="live"), _MOST_SAMPLES):
            samples += 1
    return samples / (time.perf_counter() - start)


def _latencies(
    recognizer: Recognizer,
    stream: Stream,
    video: Path | None,
    vectors: Iterator[Floats],
    count: int,
) -> Timings:
    """Frames take turns: one goes through the parts, and the next through `push` as a whole."""
    timings: Timings = {}

    def timed(name: str, call: Callable[..., T], *arguments: object) -> T:
        start = time.perf_counter()
        result = call(*arguments)
        timings.setdefault(name, []).append(1e3 * (time.perf_counter() - start))
        return result

    if video is None:
        for vector in islice(vectors, count):
            timed("temporal", stream.push_features, vector)
        return timings
    pictures = _pictures(video)
    next(pictures)  # opening is not part of a frame's time
    for number in range(count):
        rgb = timed("decode", next, pictures)
        if number % 2:
            timed("frame_to_phase", stream.push, rgb)
        else:
            frame = timed("preprocess", recognizer.bundle.card.recipe.apply, rgb)
            features = timed("backbone", recognizer.pipeline.encode, frame[None])
            timed("temporal", stream.push_features, features[0])
    return timings


def _pictures(video: Path) -> Iterator[Pixels]:
    """Every frame, over and over, decoded as a live feed is: none ahead of time."""
    while True:
        converter, found = PictureConverter(), False
        with closing(Source(video, None)) as source:
            source.decoder.thread_type = av.codec.context.ThreadType.SLICE
            for packet in chain(source.packets(), [None]):
                with suppress(av.FFmpegError):
                    for frame in source.decoder.decode(packet):
                        found = True
                        yield converter.to_rgb(frame)
        if not found:
            raise SprmError(f"no frame of {video} can be decoded")


def _percentiles(timings: Timings) -> dict[str, dict[str, float]]:
    return {
        part: dict(
            zip(("p50", "p95", "p99", "max"), np.percentile(ms, [50, 95, 99, 100]), strict=True)
        )
        for part, ms in timings.items()
    }


def _rate(call: Callable[[T], object], argument: T) -> float:
    """Calls a second."""
    call(argument)
    start, calls = time.perf_counter(), 0
    while calls < 2 or time.perf_counter() - start < 0.5:
        call(argument)
        calls += 1
    return calls / (time.perf_counter() - start)


def _stream_rate(recognizer: Recognizer, count: int, test: SelfTest, full: Stream) -> float:
    """Rounds a second, as live feeds are served: one batch, then a step of each stream."""
    # A window costs more as it fills, so the one that is full stands for each.
    streams = [recognizer.stream() if recognizer.bundle.causal else full for _ in range(count)]

    def serve(frames: Pixels | None) -> None:
        features = test.features if frames is None else recognizer.pipeline.encode(frames)
        for stream, vector in zip(streams, features, strict=False):
            stream.push_features(vector)

    frames = test.frames
    return _rate(serve, None if frames is None else np.resize(frames, (count, *frames.shape[1:])))
