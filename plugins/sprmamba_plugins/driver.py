"""The little of the CUDA driver API that we use. All but `Gpu` needs a current context."""

import ctypes
import gc
import importlib
import math
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from sprmamba_plugins.host_build import KernelUnavailableError

LEGACY_STREAM = 1  # the handle of the default stream


class CudaError(KernelUnavailableError):
    """A driver call failed."""


def cuda_binding(name: str) -> Any:
    try:
        return importlib.import_module(f"cuda.bindings.{name}")
    except ImportError as error:
        raise KernelUnavailableError(
            "NVIDIA's cuda-bindings is missing; install the package with its `gpu` or "
            "`tensorrt` extra"
        ) from error


@cache
def api() -> Any:
    """The driver's bindings, once it is known that there is a GPU."""
    try:
        ctypes.CDLL("libcuda.so.1")  # first, since it is much quicker than the import
    except OSError as error:
        raise KernelUnavailableError(
            "there is no NVIDIA driver; install one, or start the container with `--gpus all`"
        ) from error
    driver = cuda_binding("driver")
    (status,) = driver.cuInit(0)
    if status:
        raise KernelUnavailableError(
            f"the NVIDIA driver finds no usable GPU ({status.name}); check `nvidia-smi` and "
            "CUDA_VISIBLE_DEVICES"
        )
    return driver


def call(name: str, *arguments: Any) -> Any:
    """Call a driver function, and return its result, or a list if it has none or several."""
    status, *results = getattr(api(), name)(*arguments)
    if status:
        raise CudaError(f"{name} failed with {status.name}")
    return results[0] if len(results) == 1 else results


def architecture(device: Any) -> str:
    attribute = api().CUdevice_attribute
    major = call(
        "cuDeviceGetAttribute", attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device
    )
    minor = call(
        "cuDeviceGetAttribute", attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device
    )
    return f"sm_{major}{minor}"


class Gpu:
    """The first visible GPU, on its primary context, which PyTorch and TensorRT use too."""

    def __init__(self) -> None:
        self._device = call("cuDeviceGet", 0)
        self.name: str = call("cuDeviceGetName", 256, self._device).partition(b"\0")[0].decode()
        self.arch = architecture(self._device)
        version = call("cuDriverGetVersion")
        self.cuda_version = f"{version // 1000}.{version % 1000 // 10}"
        self._context = call("cuDevicePrimaryCtxRetain", self._device)

    def used_bytes(self) -> int:
        """By all programs together."""
        with self.current():
            free, total = call("cuMemGetInfo")
        return int(total - free)

    def current(self) -> AbstractContextManager[None]:
        """Make it this thread's context for the block, then put back the caller's own."""
        return entered(self._context)


@cache
def gpu() -> Gpu:
    return Gpu()


def has_gpu() -> bool:
    try:
        gpu()
    except KernelUnavailableError:
        return False
    return True


@contextmanager
def entered(context: Any) -> Iterator[None]:
    call("cuCtxPushCurrent", context)
    try:
        yield
    finally:
        call("cuCtxPopCurrent")


@contextmanager
def collector_paused() -> Iterator[None]:
    """For a capture, which would end if Python freed some other object's device memory."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def _release_with(owner: object, function: str, handle: Any) -> None:
    def release(context: Any) -> None:
        with suppress(KernelUnavailableError), entered(context):
            call(function, handle)

    weakref.finalize(owner, release, call("cuCtxGetCurrent")).atexit = False


class DeviceBuffer:
    """Device memory, freed with this object."""

    def __init__(self, size_bytes: int) -> None:
        self.size_bytes = size_bytes
        self.address = int(call("cuMemAlloc", size_bytes))
        _release_with(self, "cuMemFree", self.address)


class HostDeviceBuffer(DeviceBuffer):
    """Device memory with a twin, `host`, in pinned host memory."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> None:
        super().__init__(math.prod(shape) * np.dtype(dtype).itemsize)
        host_address = int(call("cuMemHostAlloc", self.size_bytes, 0))
        block = (ctypes.c_byte * self.size_bytes).from_address(host_address)
        _release_with(block, "cuMemFreeHost", host_address)  # views of `host` keep it alive
        self.host = np.ctypeslib.as_array(block).view(dtype).reshape(shape)
        self.host[...] = 0


class CudaStream:
    """A CUDA stream. Work is only enqueued; `wait` finishes it."""

    def __init__(self) -> None:
        self.handle = int(call("cuStreamCreate", api().CUstream_flags.CU_STREAM_NON_BLOCKING))
        _release_with(self, "cuStreamDestroy", self.handle)

    def wait(self) -> None:
        call("cuStreamSynchronize", self.handle)

    def follow(self, other: int) -> None:
        """Hold later work back until that stream has done what it has been given so far."""
        event = call("cuEventCreate", api().CUevent_flags.CU_EVENT_DISABLE_TIMING)
        try:
            call("cuEventRecord", event, other)
            call("cuStreamWaitEvent", self.handle, event, 0)
        finally:
            call("cuEventDestroy", event)  # the driver keeps it for as long as it is needed

    def zeros(self, size_bytes: int) -> DeviceBuffer:
        memory = DeviceBuffer(size_bytes)
        self.clear(memory)
        return memory

    def clear(self, memory: DeviceBuffer) -> None:
        call("cuMemsetD8Async", memory.address, 0, memory.size_bytes, self.handle)

    def constant(self, array: np.ndarray[Any, Any]) -> DeviceBuffer:
        """A copy of a contiguous array on the device."""
        memory = DeviceBuffer(array.nbytes)
        self.send(memory.address, array)
        self.wait()
        return memory

    def send(self, address: int, array: np.ndarray[Any, Any]) -> None:
        """Copy a contiguous array to the device. It must stay as it is until the next wait."""
        call("cuMemcpyHtoDAsync", address, array.ctypes.data, array.nbytes, self.handle)

    def receive(self, address: int, shape: tuple[int, ...]) -> np.ndarray[Any, Any]:
        """A copy of the bytes there, once the work so far is done."""
        array = np.empty(shape, np.uint8)
        call("cuMemcpyDtoHAsync", array.ctypes.data, address, array.nbytes, self.handle)
        self.wait()
        return array

    def upload(self, buffer: HostDeviceBuffer, rows: int | None = None) -> None:
        self.send(buffer.address, buffer.host[:rows])

    def download(self, buffer: HostDeviceBuffer, rows: int | None = None) -> None:
        host = buffer.host[:rows]
        call("cuMemcpyDtoHAsync", host.ctypes.data, buffer.address, host.nbytes, self.handle)

    def fetch(self, buffer: HostDeviceBuffer, rows: int | None = None) -> np.ndarray[Any, Any]:
        """A copy of the first rows, once the work so far is done."""
        self.download(buffer, rows)
        self.wait()
        return buffer.host[:rows].copy()

    def copy(self, to: int, source: int, size_bytes: int) -> None:
        call("cuMemcpyDtoDAsync", to, source, size_bytes, self.handle)

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        """Run `work` once, then record it as a CUDA graph. Returns a function that replays it."""
        work()  # libraries do their lazy set-up on the first call, which a capture forbids
        self.wait()
        with collector_paused():
            mode = api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
            call("cuStreamBeginCapture", self.handle, mode)
            try:
                work()
            finally:
                graph = call("cuStreamEndCapture", self.handle)
        executable = call("cuGraphInstantiate", graph, 0)
        call("cuGraphDestroy", graph)

        def replay(_keeps_alive: object = work) -> None:
            call("cuGraphLaunch", executable, self.handle)

        _release_with(replay, "cuGraphExecDestroy", executable)
        return replay
