"""Tests of the GPU code. They download nothing and use no video library."""

import pytest

from sprmamba_plugins.driver import gpu, has_gpu
from sprmamba_plugins.host_build import KernelUnavailableError


@pytest.fixture(scope="session", autouse=True)
def device():
    try:
        found = gpu()
    except KernelUnavailableError as error:
        pytest.skip(f"no GPU: {error}")
    with found.current():
        yield found


@pytest.fixture(scope="module")
def any_device():
    """The GPU, or else the simulated one. A module that can use either names it as `device`."""
    if has_gpu():
        yield gpu()
        return
    from tests.simulated_gpu import simulated_gpu
    from tests.simulated_gpu.libraries import stand_in_libraries

    with simulated_gpu() as found, stand_in_libraries():
        yield found
