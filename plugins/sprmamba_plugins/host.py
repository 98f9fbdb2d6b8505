"""Runs the fused step on the CPU."""

import ctypes
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import cache
from pathlib import Path

import numpy as np

from sprmamba_plugins.host_build import INSTRUCTION_SETS, KernelUnavailableError, library_name
from sprmamba_plugins.layout import Floats, StepSizes, aligned_zeros


def library_path() -> Path:
    """The library is also one of custom operators for ONNX Runtime: the stateless scan."""
    return Path(__file__).with_name(library_name())


@cache
def _library() -> ctypes.CDLL:
    path = library_path()
    if not path.exists():
        raise KernelUnavailableError(
            "the fused kernel was not compiled with this installation; "
            "install g++ or clang++, then reinstall the package"
        )
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise KernelUnavailableError(
            f"the fused kernel does not load ({error}); reinstall the package on this machine"
        ) from error


def usable_instruction_sets() -> list[str]:
    """Those that this CPU runs, widest last. Raises KernelUnavailableError without the kernel."""
    return list(INSTRUCTION_SETS)[: _library().usable_instruction_sets()]


class HostStep:
    """A model, given the weights that `pack_weights` made for `sizes`.

    Any number of streams, on any threads, can share it.
    """

    def __init__(
        self, sizes: StepSizes, weights: Floats, instruction_set: str | None = None
    ) -> None:
        usable = usable_instruction_sets()
        self.instruction_set = instruction_set or usable[-1]
        if self.instruction_set not in usable:
            raise KernelUnavailableError(f"this CPU runs {usable}, not {instruction_set!r}")
        self._entry = _library()[f"fused_step_{self.instruction_set}"]
        self._entry.argtypes, self._entry.restype = [ctypes.c_void_p] * 6, None
        self._sizes = sizes
        self._weights = weights

    def new_stream(self) -> Callable[[Floats], Floats]:
        """A function from each frame's features (D,) to its probabilities, with its own state."""
        sizes = self._sizes
        features = aligned_zeros(sizes.feature_size)
        probabilities = aligned_zeros(sizes.phases)
        state, scratch = aligned_zeros(sizes.state_floats), aligned_zeros(sizes.scratch_floats)
        arrays = (sizes.as_array(), self._weights, state, scratch, features, probabilities)
        pointers = [array.ctypes.data_as(ctypes.c_void_p) for array in arrays]  # they keep it alive

        def step(vector: Floats) -> Floats:
            np.copyto(features, vector)
            self._entry(*pointers)
            return probabilities.copy()

        return step


class TrainingPass(IntEnum):
    """As in kernels/host_training.h, which says what tensors each takes."""

    SCAN_FORWARD = 0
    SCAN_BACKWARD = 1
    NORM_FORWARD = 2
    NORM_BACKWARD = 3

    def run(self, addresses: Sequence[int], sizes: Sequence[int], epsilon: float = 0) -> None:
        tensors, shape = (ctypes.c_void_p * 14)(*addresses), (ctypes.c_int * 4)(*sizes)
        _training_entry()(self.value, tensors, shape, ctypes.c_float(epsilon))


@cache
def _training_entry() -> Callable[..., object]:
    return _library()[f"train_{usable_instruction_sets()[-1]}"]
