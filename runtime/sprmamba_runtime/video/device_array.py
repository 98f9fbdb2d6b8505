"""Another program's array on the GPU, as DLPack or `__cuda_array_interface__` describes it."""

import ctypes
import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from sprmamba_plugins.driver import (
    LEGACY_STREAM,
    CudaError,
    CudaStream,
    DeviceBuffer,
    api,
    call,
    gpu,
)
from sprmamba_plugins.host_build import KernelUnavailableError
from sprmamba_plugins.launch import PackLauncher
from sprmamba_runtime._util.arrays import Pixels
from sprmamba_runtime.errors import SprmError

_DLPACK_CUDA = (2, 13)  # the device types of a GPU's own memory and of managed memory
_DLPACK_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat"}
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("kind", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),  # null if there are no gaps
        ("byte_offset", ctypes.c_uint64),
    )


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """It must hold bytes, and have two or three axes, before it is sliced or copied."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    stream: int  # it has been written once this stream has done its present work
    owner: object  # keeps the memory alive

    def __getitem__(self, cuts: tuple[slice, ...]) -> "DeviceArray":
        address = self.address
        shape = list(self.shape)
        strides = list(self.strides)
        for axis, cut in enumerate(cuts):
            kept = range(shape[axis])[cut]
            address += kept.start * strides[axis]
            shape[axis] = len(kept)
            strides[axis] *= kept.step
        return replace(self, address=address, shape=tuple(shape), strides=tuple(strides))

    def pack(self, to: int, stream: CudaStream) -> None:
        """Enqueue a copy without gaps, to start when the array has been written."""
        # A kernel that touched memory out of its reach would spoil the context for good.
        attribute = api().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_POINTER
        try:
            address = int(call("cuPointerGetAttribute", attribute, self.address))
        except CudaError as error:
            raise SprmError(
                "the frame is not in the memory of the first visible GPU's primary context; "
                "move it there, or set CUDA_VISIBLE_DEVICES to the GPU that holds it"
            ) from error
        if self.stream != stream.handle:
            stream.follow(self.stream)
        _launcher()(address, self.shape, self.strides, to, stream.handle)

    def to_host(self) -> Pixels:
        with _reading() as reader:
            if reader.packed.size_bytes < math.prod(self.shape):
                reader.packed = DeviceBuffer(math.prod(self.shape))
            self.pack(reader.packed.address, reader.stream)
            return reader.stream.receive(reader.packed.address, self.shape)


def on_device(array: Any) -> DeviceArray | None:
    """None for an object that is not on a GPU."""
    # DLPack is preferred, since PyTorch names no stream in its `__cuda_array_interface__`.
    if hasattr(array, "__dlpack__") and array.__dlpack_device__()[0] in _DLPACK_CUDA:
        return _from_dlpack(array)
    interface = getattr(array, "__cuda_array_interface__", None)
    if interface is None:
        return None
    shape = tuple(interface["shape"])
    return DeviceArray(
        int(interface["data"][0]),
        shape,
        tuple(interface.get("strides") or _packed_strides(shape)),
        np.dtype(interface["typestr"]).name,
        interface.get("stream") or LEGACY_STREAM,
        array,
    )


def _from_dlpack(array: Any) -> DeviceArray:
    with _reading() as reader:
        stream = reader.stream.handle
    capsule = array.__dlpack__(stream=stream)  # which makes that stream wait for the producer's
    tensor = _DLTensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    shape = tuple(tensor.shape[: tensor.ndim])
    return DeviceArray(
        tensor.data + tensor.byte_offset,
        shape,
        tuple(tensor.strides[: tensor.ndim]) if tensor.strides else _packed_strides(shape),
        f"{_DLPACK_KINDS.get(tensor.kind, 'other')}{tensor.bits * tensor.lanes}",
        stream,
        capsule,  # it is left unconsumed, so it releases the tensor when it is freed
    )


def _packed_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class _Reader(threading.local):
    """Each thread has its own, so that one feed's producer never holds up another feed."""

    def __init__(self) -> None:
        self.stream = CudaStream()
        self.packed = DeviceBuffer(1)


_reader = cache(_Reader)
_launcher = cache(PackLauncher)


@contextmanager
def _reading() -> Iterator[_Reader]:
    try:
        with gpu().current():
            yield _reader()
    except KernelUnavailableError as error:
        raise SprmError(f"cannot read the frame from the GPU: {error}") from error
