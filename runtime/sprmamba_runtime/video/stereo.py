"""Taking the left eye's picture from a frame that is tagged as holding both."""

import struct
from dataclasses import dataclass

from av import VideoFrame

from sprmamba_runtime._util.arrays import Pixels

# By FFmpeg's numbers. Where the eyes take turns, each frame already is one picture.
_PACKINGS = {
    1: "side by side",
    2: "top and bottom",
    4: "checkerboard",
    5: "side by side",
    6: "line by line",
    7: "column by column",
}
_RIGHT_FIRST = 1


@dataclass(frozen=True)
class Stereo:
    packing: str
    is_right_first: bool

    @classmethod
    def of(cls, frame: VideoFrame) -> "Stereo | None":
        """FFmpeg puts the container's tag and the bitstream's in the same place."""
        tag = frame.side_data.get("STEREO3D")
        if tag is None:
            return None
        kind, flags = struct.unpack_from("ii", bytes(tag))
        return cls(_PACKINGS[kind], bool(flags & _RIGHT_FIRST)) if kind in _PACKINGS else None

    def left_eye(self, rgb: Pixels) -> Pixels:
        first = int(self.is_right_first)
        half_height = rgb.shape[0] // 2
        half_width = rgb.shape[1] // 2
        if self.packing == "side by side":
            return rgb[:, first * half_width :][:, :half_width]
        if self.packing == "top and bottom":
            return rgb[first * half_height :][:half_height]
        if self.packing == "line by line":
            return rgb[first::2]
        if self.packing == "column by column":
            return rgb[:, first::2]
        return rgb[::2, first::2]
