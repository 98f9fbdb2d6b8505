"""From a decoded frame to one upright, progressive RGB picture."""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from av import VideoFrame
from av.video.reformatter import VideoReformatter

from sprmamba_runtime._util.arrays import Pixels
from sprmamba_runtime.video.stereo import Stereo

# Capture devices interleave the chroma planes, and FFmpeg converts those formats differently.
_PLANAR = {"nv12": "yuv420p", "p010le": "yuv420p10le"}


class PictureConverter:
    """Follows each frame's own size, depth, colour matrix and range."""

    def __init__(
        self,
        report: Callable[[str], object] = lambda remark: None,
        has_stacked_fields: bool = False,
    ) -> None:
        """Stacked fields come from a capture device that puts one below the other."""
        self._has_stacked_fields = has_stacked_fields
        self._report = report
        self._reformatter = VideoReformatter()
        self._to_planar = VideoReformatter()
        self._stereo: Stereo | None = None
        self._orientation: tuple[int, int, int, int] | None = None

    def to_rgb(self, frame: VideoFrame) -> Pixels:
        if self._orientation is None:  # later frames need not repeat these tags
            self._orientation = _display_matrix(frame)
            self._stereo = Stereo.of(frame)
            if self._stereo:
                self._report(f"it is stereo ({self._stereo.packing}), so the left eye is used")
        if planar := _PLANAR.get(frame.format.name):
            frame = self._to_planar.reformat(frame, format=planar, threads=1)
        converted = self._reformatter.reformat(frame, format="rgb24", threads=1)
        rgb: Any = converted.to_ndarray()
        if converted is frame:  # the decoder may still refer to it, or it is sampled again
            rgb = rgb.copy()
        if frame.interlaced_frame and frame.height > 2:
            _keep_top_field(rgb)
        if self._has_stacked_fields:
            rgb = rgb[: frame.height // 2]
        if self._stereo:
            rgb = self._stereo.left_eye(rgb)
        return np.ascontiguousarray(_upright(rgb, *self._orientation))


def _keep_top_field(rgb: Pixels) -> None:
    """Replace the other field, shot at another moment, by the mean of the lines around it."""
    kept = rgb[::2]
    rgb[1:-1:2] = cv2.addWeighted(kept[:-1], 0.5, kept[1:], 0.5, 0)
    rgb[-1] = kept[-1]


def _display_matrix(frame: VideoFrame) -> tuple[int, int, int, int]:
    """Pixel (x, y) is shown at (a x + c y, b x + d y)."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return 1, 0, 0, 1
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    return a, b, c, d


def _upright(rgb: Any, a: int, b: int, c: int, d: int) -> Any:
    """To the nearest quarter turn, mirrored where the file says so."""
    if abs(b) > abs(a):
        rgb, a, d = cv2.transpose(rgb), c, b
    if a < 0:
        rgb = cv2.flip(rgb, 1)
    return cv2.flip(rgb, 0) if d < 0 else rgb
