"""Frames as a program captures them, on the host or on a GPU."""

from typing import Any

import numpy as np

from sprmamba_plugins.driver import call, gpu
from sprmamba_plugins.host_build import KernelUnavailableError
from sprmamba_runtime._util.arrays import Pixels
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.video.blank import Glance
from sprmamba_runtime.video.recipe import Recipe


class CapturedFrame:
    """A full-size, upright picture. It refers to the caller's memory, and copies none."""

    def __init__(self, frame: Any) -> None:
        self._frame = frame

    def rgb(self) -> Pixels:
        """uint8 (H, W, 3) on the host."""
        interface = getattr(self._frame, "__cuda_array_interface__", None)
        rgb: Pixels = _to_host(interface) if interface else self._frame
        return rgb

    def glance(self, recipe: Recipe) -> Glance:
        return Glance.at(self.rgb(), recipe)


def _to_host(interface: dict[str, Any]) -> Pixels:
    """Copy the picture that a `__cuda_array_interface__` describes, once it has been written."""
    shape = tuple(interface["shape"])
    if np.dtype(interface["typestr"]) != np.uint8 or shape[2:] != (3,) or not all(shape):
        found = f"{np.dtype(interface['typestr'])} {shape}"
        raise SprmError(f"a frame must be a uint8 RGB array (H, W, 3), not {found}")
    strides = interface.get("strides") or (3 * shape[1], 3, 1)
    reach = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    before = -sum(r for r in reach if r < 0)  # bytes below the first pixel, in a flipped view
    span = np.empty(sum(map(abs, reach)) + 1, np.uint8)
    try:
        with gpu().current():
            if interface.get("stream"):
                call("cuStreamSynchronize", interface["stream"])
            else:  # PyTorch names no stream, even while one is still writing
                call("cuCtxSynchronize")
            call("cuMemcpyDtoH", span.ctypes.data, interface["data"][0] - before, span.size)
    except KernelUnavailableError as error:
        raise SprmError(f"cannot read the frame from the GPU: {error}") from error
    return np.ndarray(shape, np.uint8, span, before, strides)
