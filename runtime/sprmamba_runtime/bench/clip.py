"""A drawn stand-in for a recording."""

from pathlib import Path

import av
import cv2
import numpy as np

DESCRIPTION = "a drawn 1080p25 H.264 clip with a keyframe every 30 frames"
_SECONDS, _FPS = 12, 25


def draw_clip(path: Path) -> None:
    """A drifting red texture between black bars."""
    rng = np.random.default_rng(0)
    texture = sum(
        cv2.resize(rng.random((size, size), np.float32), (2100, 1400)) * weight
        for size, weight in ((8, 110), (60, 50), (400, 20))
    )
    luma = np.asarray(texture + 30).astype(np.uint8)
    planes = np.full((1620, 1920), 16, np.uint8)
    chroma = planes[1080:].reshape(2, 540, 960)
    chroma[:] = 128
    chroma[0, :, 120:840], chroma[1, :, 120:840] = 115, 165
    with av.open(str(path), "w") as file:
        options = {"preset": "superfast", "g": "30", "sc_threshold": "0"}
        stream = file.add_stream("h264", _FPS, options)
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = 1920, 1080, "yuv420p"
        for number in range(_SECONDS * _FPS):
            planes[:1080, 240:1680] = luma[number:, 2 * number :][:1080, :1440]
            file.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        file.mux(stream.encode())
