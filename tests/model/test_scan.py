import importlib.util
import sys
import types
from unittest import mock

import pytest
import torch

from sprmamba.model import selective_scan


def operands(length):
    torch.manual_seed(0)
    x, dt = torch.randn(3, length, 10), torch.rand(3, length, 10)
    B, C = torch.randn(2, 3, length, 16)
    return x, dt, -4 * torch.rand(10, 16), B, C, torch.randn(10)


@pytest.fixture
def selective_scan_ref():
    """mamba-ssm's own reference, loaded without the CUDA and Triton code around it."""
    package = importlib.util.find_spec("mamba_ssm")
    if package is None:
        pytest.skip("mamba-ssm is not installed; docs/development.md shows how, without CUDA")
    bare = types.ModuleType("mamba_ssm")
    bare.__path__ = package.submodule_search_locations
    unused = ["selective_scan_cuda", "mamba_ssm.ops.triton.layer_norm"]
    with mock.patch.dict(sys.modules, {"mamba_ssm": bare, **dict.fromkeys(unused, mock.Mock())}):
        return importlib.import_module("mamba_ssm.ops.selective_scan_interface").selective_scan_ref


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("length", [1, 2, 300])
def test_scan_agrees_with_mamba_ssm(selective_scan_ref, length):
    x, dt, A, B, C, D = operands(length)
    y, state = selective_scan(x, dt, A, B, C, D, torch.zeros(3, 10, 16))
    expected, last = selective_scan_ref(x.mT, dt.mT, A, B.mT, C.mT, D, return_last_state=True)
    torch.testing.assert_close(y, expected.mT)
    torch.testing.assert_close(state, last)


def test_a_decay_shared_by_a_head_equals_the_same_decay_spelled_out():
    x, dt, A, B, C, D = operands(20)
    dt, A = dt[..., :2], A[:2, :1]
    spelled_out = dt.repeat_interleave(5, 2), A.repeat_interleave(5, 0).expand(10, 16)
    torch.testing.assert_close(
        selective_scan(x, dt, A, B, C, D), selective_scan(x, *spelled_out, B, C, D)
    )


def test_scanning_in_chunks_equals_scanning_whole():
    x, dt, A, B, C, D = operands(40)
    start = torch.randn(3, 10, 16)
    whole, end = selective_scan(x, dt, A, B, C, D, start)
    state, parts = start, []
    for cut in (slice(0, 1), slice(1, 17), slice(17, 40)):
        y, state = selective_scan(x[:, cut], dt[:, cut], A, B[:, cut], C[:, cut], D, state)
        parts.append(y)
    torch.testing.assert_close(torch.cat(parts, 1), whole)
    torch.testing.assert_close(state, end)
