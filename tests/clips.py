"""Video clips with each frame's number drawn in."""

import bisect
import math
from fractions import Fraction

import av
import numpy as np

from sprmamba_runtime import SprmError, sample_frames

BITS, CELL = 12, 16
TIME_BASE = Fraction(1, 60000)


def draw(number):
    """A bar code on top; below it, moving texture that makes frames depend on each other."""
    y, x = np.mgrid[: 4 * CELL, : BITS * CELL]
    grey = 128 + 60 * np.sin((x + 2 * number) / 9) * np.cos((y - number) / 7)
    grey[:CELL] = np.repeat([220 if number >> bit & 1 else 40 for bit in range(BITS)], CELL)
    return np.repeat(grey.astype(np.uint8)[..., None], 3, 2)


def read_number(rgb):
    cells = rgb[CELL // 2, CELL // 2 :: CELL, 1]
    return sum(1 << bit for bit in range(BITS) if cells[bit] > 128)


def steady(rate, seconds):
    return [n / Fraction(rate) for n in range(math.ceil(seconds * rate))]


def write_clip(path, times, codec="libx264", options=None, *, rate=25, container=None, start=0):
    """Frame n is shown at times[n] + start."""
    with av.open(f"file:{path}", "w", container_options=container) as file:
        quiet = {"x265-params": "log-level=none"} if codec == "libx265" else {}
        stream = file.add_stream(codec, rate, {**quiet, **(options or {})})
        encoder = stream.codec_context
        encoder.height, encoder.width, _ = draw(0).shape
        encoder.pix_fmt, encoder.bit_rate = "yuvj420p" if codec == "mjpeg" else "yuv420p", 400_000
        on_grid = all((time * rate).denominator == 1 for time in times)
        base = encoder.time_base = 1 / Fraction(rate) if on_grid else TIME_BASE
        for number, time in enumerate(times):
            frame = av.VideoFrame.from_ndarray(draw(number), format="rgb24")
            frame.pts, frame.time_base = round((time + start) / base), base
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def write_streams(path, lengths, rate=10):
    """A video stream of each length in frames. Stream i numbers its frames from 1000 i."""
    with av.open(str(path), "w") as file:
        streams = [file.add_stream("libx264", rate, {"bf": "0"}) for _ in lengths]
        for stream in streams:
            stream.codec_context.height, stream.codec_context.width, _ = draw(0).shape
        for number in range(max(lengths)):
            for i, stream in enumerate(streams):
                if number < lengths[i]:
                    frame = av.VideoFrame.from_ndarray(draw(1000 * i + number), format="rgb24")
                    file.mux(stream.encode(frame))
        for stream in streams:
            file.mux(stream.encode())
    return path


def on_screen(times):
    """The sampling rule, stated plainly: (second, frame number)."""
    return [(k, bisect.bisect_right(times, k) - 1) for k in range(math.floor(times[-1]) + 1)]


def sampled(path, **options):
    return [(frame.time_s, read_number(frame.rgb)) for frame in sample_frames(path, **options)]


def outcome(path):
    """The samples, and the error that follows them, if one does."""
    found = []
    try:
        found.extend((frame.time_s, read_number(frame.rgb)) for frame in sample_frames(path))
    except SprmError as error:
        return found, error
    return found, None
