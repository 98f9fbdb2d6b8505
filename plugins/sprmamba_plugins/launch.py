"""Launching the kernels on device addresses.

Making a launcher compiles and loads its kernel into the current context. Calling it only enqueues:
it neither allocates nor synchronises, so a CUDA graph can record it.
"""

import ctypes
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

from sprmamba_plugins.driver import api, architecture, call, entered
from sprmamba_plugins.layout import PANEL, StepSizes
from sprmamba_plugins.nvrtc import TUNINGS, Tuning, cubin

_SEAL = 0x5350524D616D6261  # as in kernels/state_handle.h
MOST_SCAN_STATES = 384  # what fits in the 48 KiB of shared memory that every GPU grants


def state_handle(address: int) -> tuple[int, int]:
    """The two int64 values that pass a stream's state to a kernel."""
    return address, address ^ _SEAL


@cache
def _module(
    context: int, source: str, sizes: StepSizes | None, tuning: tuple[tuple[str, int], ...]
) -> Any:
    arch = architecture(call("cuCtxGetDevice"))
    return call("cuModuleLoadData", cubin(source, arch, sizes, dict(tuning)))


class _Kernel:
    def __init__(
        self,
        source: str,
        function: str,
        sizes: StepSizes | None = None,
        tuning: Tuning | None = None,
    ) -> None:
        self.tuning = {**TUNINGS[source], **(tuning or {})}
        module = _module(int(call("cuCtxGetCurrent")), source, sizes, tuple(self.tuning.items()))
        self.function = call("cuModuleGetFunction", module, function.encode())
        self._block = (self.tuning["THREADS"], 1, 1)

    def __call__(
        self,
        grid: tuple[int, int],
        shared_bytes: int,
        stream: int,
        addresses: Sequence[int],
        integers: Sequence[int] = (),
    ) -> None:
        if all(grid):
            types = (ctypes.c_ulonglong,) * len(addresses) + (ctypes.c_int,) * len(integers)
            arguments = (*addresses, *integers), types
            call(
                "cuLaunchKernel",
                self.function,
                *grid,
                1,
                *self._block,
                shared_bytes,
                stream,
                arguments,
                0,
            )


class FusedStepLauncher:
    """`tuning` changes some of the switches in kernels/tunings.json, to measure an alternative."""

    def __init__(self, sizes: StepSizes, tuning: Tuning | None = None) -> None:
        self._kernel = _Kernel("fused_step", "fused_step", sizes, tuning)
        self._shared_bytes = 4 * sizes.scratch_floats
        self._state_floats = sizes.state_floats
        limit = api().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        call("cuFuncSetAttribute", self._kernel.function, limit, self._shared_bytes)

    def __call__(
        self, weights: int, handles: int, features: int, probabilities: int, rows: int, stream: int
    ) -> None:
        """Step `rows` frames, each of the stream that its row of `handles`, int64 (rows, 2), names.

        Different streams run side by side, and rows with equal handles run in order. A row without
        a handle costs nothing and gives NaN. `weights` holds `pack_weights`' array. Each state is
        `sizes.state_floats` floats, zero at the start of a case.
        """
        self._launch((weights, handles, 0, features, probabilities), rows, stream)

    def on_states(
        self, weights: int, states: int, features: int, probabilities: int, rows: int, stream: int
    ) -> None:
        """Step one frame of each row of `states`, (rows, state_floats), in place."""
        self._launch((weights, 0, states, features, probabilities), rows, stream)

    def _launch(self, addresses: Sequence[int], rows: int, stream: int) -> None:
        grid = (rows, self._kernel.tuning["STAGE_BLOCKS"])
        self._kernel(grid, self._shared_bytes, stream, addresses, (rows, self._state_floats))


class ScanLauncher:
    def __init__(self) -> None:
        self._kernels = [_Kernel("selective_scan", f"selective_scan_fp{bits}") for bits in (32, 16)]

    def __call__(
        self, addresses: Sequence[int], shapes: Sequence[Sequence[int]], half: bool, stream: int
    ) -> None:
        """`addresses` are x, dt, A, B, C, D, h, then y and the new h; either h may be 0.

        `shapes` are the inputs'. With `half`, x, dt, B, C and y are float16.
        """
        (batch, length, channels), _, (heads, decays), (_, _, states) = shapes[:4]
        if states > MOST_SCAN_STATES:
            raise ValueError(f"the state size is {states}; the limit is {MOST_SCAN_STATES}")
        grid = (batch, math.ceil(channels / PANEL))
        sizes = (length, channels, states, heads, decays)
        self._kernels[half](grid, 8 * states * PANEL, stream, addresses, sizes)


class TrainingScanLauncher:
    """On the GPU of that number. It needs no current context: autograd's threads may have none."""

    def __init__(self, ordinal: int) -> None:
        self._context = call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", ordinal))
        with entered(self._context):
            self._forward = _Kernel("training", "training_scan_forward")
            self._backward = _Kernel("training", "training_scan_backward")

    def __call__(
        self, addresses: Sequence[int], sizes: Sequence[int], backward: bool, stream: int
    ) -> None:
        """`addresses` are as in kernels/training.cu. `sizes` is batch, length, E and N."""
        batch, length, channels, states = sizes
        kernel = self._backward if backward else self._forward
        with entered(self._context):
            kernel((batch, channels // PANEL), 0, stream, addresses, (length, channels, states))


class MoveLauncher:
    def __init__(self) -> None:
        self._kernel = _Kernel("move_state", "move_state_kernel")

    def __call__(
        self, table: int, rows: int, handle: int, tensors: int, write: bool, stream: int
    ) -> None:
        """`StateMoves.read` or `.write`, given that plan's table on the device."""
        self._kernel((rows, 1), 0, stream, (table, handle, tensors), (int(write),))


class PackLauncher:
    def __init__(self) -> None:
        self._kernel = _Kernel("pack_bytes", "pack_bytes")

    def __call__(
        self, source: int, shape: Sequence[int], strides: Sequence[int], packed: int, stream: int
    ) -> None:
        """Copy an array of bytes with two or three axes, and any strides, into one without gaps."""
        rows, columns, channels = (*shape, 1)[:3]
        words = [stride % 2**64 for stride in (*strides, 0)[:3]]  # in two's complement
        self._kernel((rows, 1), 0, stream, (source, packed, *words), (columns, channels))
