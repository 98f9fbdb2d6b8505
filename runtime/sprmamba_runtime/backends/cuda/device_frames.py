"""Frames that are already on a GPU."""

from typing import Any

import numpy as np

from sprmamba_plugins.driver import call, gpu
from sprmamba_plugins.host_build import KernelUnavailableError
from sprmamba_runtime._util.arrays import Pixels
from sprmamba_runtime.errors import SprmError


def to_host(interface: dict[str, Any]) -> Pixels:
    """Copy the picture that a `__cuda_array_interface__` describes, once it has been written.

    The recipe then runs on it as on any other frame, so the answers are the same.
    """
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
            if stream := interface.get("stream"):
                call("cuStreamSynchronize", stream)
            else:  # PyTorch names no stream, even while one is still writing
                call("cuCtxSynchronize")
            call("cuMemcpyDtoH", span.ctypes.data, interface["data"][0] - before, span.size)
    except KernelUnavailableError as error:
        raise SprmError(f"cannot read the frame from the GPU: {error}") from error
    return np.ndarray(shape, np.uint8, span, before, strides)
