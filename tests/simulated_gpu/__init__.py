"""A simulated GPU. It tests our buffers and ordering, and says nothing about CUDA or TensorRT."""

import ctypes
import gc
import tempfile
from collections import Counter
from contextlib import contextmanager
from functools import cache
from unittest.mock import patch

import numpy as np

from sprmamba_plugins import driver, nvrtc
from tests.simulated_gpu.compiler import HostNvrtc, build_driver

_COUNTS = "launches", "blocks", "replays", "bytes_to_host", "bytes_to_device", "allocated_bytes"
_host_functions = []  # a graph may call one at any later time


@cache
def library():
    """Once it is loaded, whatever asks this process for libcuda.so.1 gets it."""
    with tempfile.TemporaryDirectory() as folder:
        loaded = ctypes.CDLL(str(build_driver(folder)))
    loaded.simulated_count.restype = ctypes.c_longlong
    loaded.simulated_access.restype = ctypes.c_bool
    loaded.simulated_access.argtypes = [ctypes.c_uint64, ctypes.c_size_t]
    return loaded


def host_nvrtc(sanitize=False):
    """Within it, `sprmamba_plugins.nvrtc` makes modules for the simulated driver."""
    return patch.object(nvrtc, "cuda_binding", lambda name: HostNvrtc(sanitize))


@contextmanager
def simulated_gpu():
    """Within it, `sprmamba_plugins.driver.gpu()` is the simulated one. Use it without a GPU."""
    assert not driver.has_gpu()
    library().simulated_plug(True)
    try:
        with host_nvrtc():
            yield driver.gpu()
    finally:
        gc.collect()
        library().simulated_plug(False)
        driver.api.cache_clear()
        driver.gpu.cache_clear()


@contextmanager
def counted():
    """Afterwards the counter holds what the driver did meanwhile, under the names in _COUNTS."""
    before = {name: library().simulated_count(name.encode()) for name in _COUNTS}
    counts = Counter()
    yield counts
    counts.update({name: library().simulated_count(name.encode()) for name in _COUNTS})
    counts.subtract(before)


def device_view(address, shape, dtype=np.float32):
    """Device memory as an array, for a function that stands in for a kernel."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    assert library().simulated_access(address, size)
    return np.frombuffer((ctypes.c_byte * size).from_address(address), dtype).reshape(shape)


def enqueue_function(stream_handle, function):
    """Runs `function()` in the stream's order, as a kernel would."""
    callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: function())
    _host_functions.append(callback)
    status = library().cuLaunchHostFunc(ctypes.c_void_p(stream_handle), callback, None)
    if status:
        raise driver.CudaError(f"cuLaunchHostFunc failed with {status}")
