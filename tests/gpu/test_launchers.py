"""The launchers' grids and arguments, on the GPU or on the simulated driver."""

import numpy as np
import pytest
import torch

from sprmamba.training.kernels import _GpuKernels
from sprmamba_plugins.driver import CudaStream, HostDeviceBuffer
from sprmamba_plugins.launch import (
    FusedStepLauncher,
    PackLauncher,
    TrainingScanLauncher,
    state_handle,
)
from tests.models import kernel_inputs, random_model
from tests.plugins.cases import EVERY_SWITCH, STREAM_OF_ROW, mixed_rows, training_scan_case


@pytest.fixture(scope="module", autouse=True)
def device(any_device):
    with any_device.current():
        yield any_device


@pytest.mark.parametrize("switches", [{}, EVERY_SWITCH], ids=["default", "switched"])
def test_briefly_that_rows_are_frames_of_the_streams_that_they_name(switches):
    stream = CudaStream()
    model = random_model(stages=4, blocks=1)
    features, expected = mixed_rows(model)
    sizes, weights = kernel_inputs(model)
    states = [stream.zeros(4 * sizes.state_floats) for _ in range(3)]
    handles = [state_handle(states[i].address) if i >= 0 else (0, 0) for i in STREAM_OF_ROW]
    inputs = [stream.constant(np.array(array)) for array in (weights, handles, features)]
    found = HostDeviceBuffer(expected.shape)
    addresses = [buffer.address for buffer in (*inputs, found)]
    FusedStepLauncher(sizes, switches)(*addresses, len(features), stream.handle)
    np.testing.assert_allclose(stream.fetch(found), expected, atol=1e-4, rtol=0)


@pytest.mark.filterwarnings("ignore:CUDA initialization")  # autograd finds the simulated driver
def test_briefly_that_the_training_scan_matches_autograd():
    stream = CudaStream()

    def launch_on_copies(tensors, backward):
        buffers = [HostDeviceBuffer(tuple(tensor.shape)) for tensor in tensors]
        for tensor, buffer in zip(tensors, buffers, strict=True):
            buffer.host[:] = tensor.numpy()
            stream.upload(buffer)
        x, _, A, *_ = tensors
        addresses = [buffer.address for buffer in buffers]
        TrainingScanLauncher(0)(addresses, (*x.shape, len(A)), backward, stream.handle)
        for tensor, buffer in zip(tensors, buffers, strict=True):
            tensor.copy_(torch.from_numpy(stream.fetch(buffer)))

    kernels = _GpuKernels(torch.device("cuda", 0))
    kernels._launch = launch_on_copies
    operands, dy, y, gradients = training_scan_case(batch=2, length=7, channels=32, states=11)
    torch.testing.assert_close(kernels.forward(operands), y, atol=1e-5, rtol=1e-5)
    torch.testing.assert_close(kernels.backward(operands, dy), gradients, atol=1e-5, rtol=1e-5)


def test_briefly_that_bytes_with_any_strides_are_packed():
    stream = CudaStream()
    array = np.random.default_rng(0).integers(0, 256, (4, 5, 300), np.uint8)
    view = array.transpose(1, 2, 0)[::-2, 1:, 2::-1]
    source = stream.constant(array)
    first = source.address + view.ctypes.data - array.ctypes.data
    packed = HostDeviceBuffer(view.shape, np.uint8)
    PackLauncher()(first, view.shape, view.strides, packed.address, stream.handle)
    assert np.array_equal(stream.fetch(packed), view)
