"""Frames in each pixel format, and frames on the GPU as other libraries describe them."""

import ctypes
from types import SimpleNamespace

import cv2
import numpy as np

from sprmamba_plugins.driver import CudaStream, HostDeviceBuffer, gpu


def in_format(rgb, pixel_format):
    if pixel_format == "nv12":
        planar = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420)
        chroma = planar[len(rgb) :].reshape(2, -1).T.reshape(len(rgb) // 2, -1)
        return np.concatenate([planar[: len(rgb)], chroma])
    channels = dict(zip("rgb", np.moveaxis(rgb, 2, 0), strict=True), a=~rgb[..., 0])
    return np.dstack([channels[name] for name in pixel_format])


def padded(frame):
    """The same pixels, in rows that lie further apart."""
    wider = np.full((len(frame), frame.shape[1] + 13, *frame.shape[2:]), 255, np.uint8)
    wider[:, : frame.shape[1]] = frame
    return wider[:, : frame.shape[1]]


class Produced:
    """A view of an array, and a stream that has been told to upload it but not waited for."""

    def __init__(self, view):
        base = view if view.base is None else view.base
        self.view = view
        self._offset = view.ctypes.data - base.ctypes.data
        with gpu().current():
            self.stream = CudaStream()
            self._buffer = HostDeviceBuffer((base.nbytes,), np.uint8)
            ctypes.memmove(self._buffer.host.ctypes.data, base.ctypes.data, base.nbytes)
            self.stream.upload(self._buffer)

    @property
    def address(self):
        return self._buffer.address + self._offset

    def with_cuda_array_interface(self, **changes):
        interface = {
            "shape": self.view.shape,
            "strides": None if self.view.flags.c_contiguous else self.view.strides,
            "typestr": self.view.dtype.str,
            "data": (self.address, False),
            "stream": self.stream.handle,
            "version": 3,
        }
        return SimpleNamespace(__cuda_array_interface__=interface | changes, keeps=self)

    def with_dlpack(self):
        """NumPy writes the capsule, of a view whose address is the device's."""
        interface = self.view.__array_interface__ | {"data": (self.address, False)}
        described = SimpleNamespace(__array_interface__=interface, keeps=self)

        def export(stream):
            with gpu().current():
                CudaStream.follow(SimpleNamespace(handle=stream), self.stream.handle)
            return np.asarray(described).__dlpack__()

        return SimpleNamespace(__dlpack__=export, __dlpack_device__=lambda: (2, 0))
