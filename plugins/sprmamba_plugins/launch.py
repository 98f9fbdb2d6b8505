"""Launching the kernels on device addresses.

Making a launcher compiles and loads its kernel into the current context. Calling it only enqueues:
it neither allocates nor synchronises, so a CUDA graph can record it.
"""

import ctypes
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

from sprmamba_plugins.driver import api, architecture, call
from sprmamba_plugins.layout import PANEL, StepSizes
from sprmamba_plugins.nvrtc import THREADS, cubin

_SEAL = 0x5350524D616D6261  # as in kernels/state_handle.h
MOST_SCAN_STATES = 384  # what fits in the 48 KiB of shared memory that every GPU grants


def state_handle(address: int) -> tuple[int, int]:
    """The two int64 values that pass a stream's state to a kernel."""
    return address, address ^ _SEAL


@cache
def _module(context: int, source: str, sizes: StepSizes | None) -> Any:
    return call("cuModuleLoadData", cubin(source, architecture(call("cuCtxGetDevice")), sizes))


class _Kernel:
    def __init__(self, source: str, function: str, sizes: StepSizes | None = None) -> None:
        module = _module(int(call("cuCtxGetCurrent")), source, sizes)
        self.function = call("cuModuleGetFunction", module, function.encode())
        self._block = (THREADS[source], 1, 1)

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
    def __init__(self, sizes: StepSizes) -> None:
        self._kernel = _Kernel("fused_step", "fused_step", sizes)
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
        self._kernel((rows, 1), self._shared_bytes, stream, addresses, (rows, self._state_floats))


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
        grid, sizes = (
            (batch, math.ceil(channels / PANEL)),
            (length, channels, states, heads, decays),
        )
        self._kernels[half](grid, 8 * states * PANEL, stream, addresses, sizes)


class MoveLauncher:
    def __init__(self) -> None:
        self._kernel = _Kernel("move_state", "move_state_kernel")

    def __call__(
        self, table: int, rows: int, handle: int, tensors: int, write: bool, stream: int
    ) -> None:
        """`StateMoves.read` or `.write`, given that plan's table on the device."""
        self._kernel((rows, 1), 0, stream, (table, handle, tensors), (int(write),))
