"""Drawing a made-up procedure as a video file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from sprmamba_runtime._util.arrays import Pixels

WIDTH, HEIGHT, FPS = 384, 288, 5
_STEEL = (205, 205, 215)


def write_video(path: Path, scenes: Sequence[str], rng: np.random.Generator) -> None:
    """One second of H.264 for each entry of `scenes`."""
    painter = _Painter(rng)
    with av.open(f"file:{path}", "w", format="mp4") as container:
        stream = container.add_stream("libx264", FPS, {"preset": "veryfast", "g": str(4 * FPS)})
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = WIDTH, HEIGHT, "yuv420p"
        stream.codec_context.thread_count = 1  # the same file on any number of cores
        for number in range(len(scenes) * FPS):
            picture = painter.paint(scenes[number // FPS], number / FPS)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
        container.mux(stream.encode())


class _Painter:
    """One made-up patient: tissue of its own colour under a drifting, round field of view."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        blotches = cv2.resize(rng.normal(0, 16, (12, 16)), (2 * WIDTH, 2 * HEIGHT))
        tint = rng.normal((200, 110, 105), 10)
        self._tissue = (tint + blotches[..., None]).clip(0, 255).astype(np.uint8)
        for start in rng.uniform(0, (2 * WIDTH, 2 * HEIGHT), (40, 2)):
            vessel = start + rng.normal(rng.normal(0, 8, 2), 6, (9, 2)).cumsum(0)
            cv2.polylines(
                self._tissue, [vessel.astype(np.int32)], False, (160, 55, 60), 1, cv2.LINE_AA
            )
        self._view = np.zeros((HEIGHT, WIDTH), np.uint8)
        cv2.circle(self._view, (WIDTH // 2, HEIGHT // 2), int(rng.integers(140, 170)), (1,), -1)
        self._drift = rng.uniform(0.2, 0.9, 5)

    def paint(self, scene: str, time_s: float) -> Pixels:
        sway = np.sin(self._drift * (time_s + 100))
        left, top = ((1 + 0.9 * sway[:2]) * (WIDTH // 2, HEIGHT // 2)).astype(int)
        picture: Any = self._tissue[top : top + HEIGHT, left : left + WIDTH].copy()
        centre = np.array([WIDTH // 2, HEIGHT // 2]) - 30 * sway[:2]
        radius = int(55 + 12 * sway[2])

        def point(angle: float, distance: float) -> tuple[int, int]:
            x, y = centre + distance * np.array([np.cos(angle), np.sin(angle)])
            return int(x), int(y)

        def disc(at: tuple[int, int], size: int, colour: tuple[int, int, int]) -> None:
            cv2.circle(picture, at, size, colour, -1, cv2.LINE_AA)

        def tool(colour: tuple[int, int, int], thickness: int) -> None:
            angle = 1.2 + sway[3]
            cv2.line(picture, point(angle, 15), point(angle, 300), colour, thickness, cv2.LINE_AA)

        if scene == "inspection":
            disc(point(0, 0), radius * 2 // 3, (230, 175, 150))
        elif scene == "marking":
            disc(point(0, 0), radius * 2 // 3, (230, 175, 150))
            for angle in np.linspace(0, 2 * np.pi, 12, endpoint=False):
                disc(point(angle, radius + 10), 7, (250, 250, 240))
            tool((40, 150, 70), 16)
        elif scene == "injection":
            disc(point(0, 0), radius + 15, (70, 110, 200))
            tool(_STEEL, 6)
        elif scene == "cutting":
            disc(point(0, 0), radius, (95, 15, 20))
            for angle in self._rng.uniform(0, 2 * np.pi, 16):
                cv2.line(picture, point(angle, 10), point(angle, radius), (255, 220, 90), 2)
            tool((35, 35, 45), 24)
        elif scene == "clipping":
            for angle in sway[4] + np.arange(4) * np.pi / 2:
                cv2.line(picture, point(angle, 12), point(angle + 0.5, radius + 35), _STEEL, 16)
        else:  # a rinse: water hides whatever was done before
            picture = cv2.addWeighted(picture, 0.5, np.full_like(picture, 215), 0.5, 0)
            for x, y, size in self._rng.integers((0, 0, 5), (WIDTH, HEIGHT, 22), (35, 3)).tolist():
                cv2.circle(picture, (x, y), size, (255, 255, 255), 2, cv2.LINE_AA)
        return np.asarray(cv2.bitwise_and(picture, picture, mask=self._view), np.uint8)
