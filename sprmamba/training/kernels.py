"""Fast stand-ins, with gradients, for the model's scan and causal norm."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sprmamba.model.norm import InstanceNorm
from sprmamba.model.scan import SelectiveScan
from sprmamba_plugins.host import TrainingPass, usable_instruction_sets
from sprmamba_plugins.host_build import KernelUnavailableError
from sprmamba_plugins.layout import PANEL


def with_fast_kernels(model: nn.Module, device: torch.device) -> tuple[nn.Module, str]:
    """A model that shares this one's weights, and the name of the scan that it uses."""
    try:
        scan: nn.Module = _HostScan() if device.type == "cpu" else _MambaScan()
    except (KernelUnavailableError, ImportError) as error:
        remedy = error if device.type == "cpu" else "install the `mamba` extra"
        return model, f"PyTorch's slow scan ({remedy})"
    shared: dict[int, Any] = {id(t): t for t in (*model.parameters(), *model.buffers())}
    fast = copy.deepcopy(model, shared)
    for name, module in list(fast.named_modules()):
        if isinstance(module, SelectiveScan):
            fast.set_submodule(name, scan)
        elif isinstance(module, InstanceNorm) and module.causal and device.type == "cpu":
            fast.set_submodule(name, _HostNorm(True, module.epsilon))
        elif isinstance(module, nn.Conv1d) and device.type == "cpu":
            fast.set_submodule(name, _HostConv(module))
    return fast, "our compiled scan" if device.type == "cpu" else "mamba-ssm's scan"


def _whole_panels(tensor: Tensor) -> Tensor:
    spare = -tensor.shape[-1] % PANEL
    return (F.pad(tensor, (0, spare)) if spare else tensor).float().contiguous()


def _cut(tensor: Tensor, channels: int) -> Tensor:
    return tensor if tensor.shape[-1] == channels else tensor[..., :channels]


def _addresses(*tensors: Tensor) -> list[int]:
    return [tensor.data_ptr() for tensor in tensors]


class _HostScan(nn.Module):
    """From a zero state, with a decay for each channel and state. The final state is not given."""

    def __init__(self) -> None:
        super().__init__()
        usable_instruction_sets()

    def forward(
        self, x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor
    ) -> tuple[Tensor, None]:
        assert dt.shape == x.shape and A.shape == (x.shape[2], B.shape[2])
        wide = map(_whole_panels, (x, dt, A.T))
        B, C = B.float().contiguous(), C.float().contiguous()
        y = _Scan.apply(*wide, B, C, _whole_panels(D))
        return _cut(y, x.shape[2]), None


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *operands: Tensor) -> Tensor:
        x, states = operands[0], len(operands[2])
        y, scratch = torch.empty_like(x), x.new_empty(2 * states * PANEL)
        TrainingPass.SCAN_FORWARD.run(_addresses(*operands, y, scratch), (*x.shape, states))
        ctx.save_for_backward(*operands)
        return y

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> tuple[Tensor, ...]:
        x, dt, A, B, C, D = operands = ctx.saved_tensors
        dy, scratch = outer[0].contiguous(), x.new_empty((2 + 3 * x.shape[1]) * len(A) * PANEL)
        new = torch.empty_like
        gradients = new(x), new(dt), torch.zeros_like(A), new(B), new(C), torch.zeros_like(D)
        addresses = _addresses(*operands, dy, scratch, *gradients)
        TrainingPass.SCAN_BACKWARD.run(addresses, (*x.shape, len(A)))
        return gradients


class _HostNorm(InstanceNorm):
    def forward(self, x: Tensor) -> Tensor:
        y = _Norm.apply(_whole_panels(x), self.epsilon)
        return _cut(y, x.shape[2])


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, epsilon: float) -> Tensor:
        y, scale = torch.empty_like(x), torch.empty_like(x)
        TrainingPass.NORM_FORWARD.run(_addresses(x, y, scale), x.shape, epsilon)
        ctx.save_for_backward(x, y, scale)
        return y

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> tuple[Tensor, None]:
        dy = outer[0].contiguous()
        dx = torch.empty_like(dy)
        TrainingPass.NORM_BACKWARD.run(_addresses(*ctx.saved_tensors, dy, dx), dy.shape)
        return dx, None


class _HostConv(nn.Module):
    """The same unpadded convolution, on shifted views: oneDNN is slow at such small ones."""

    def __init__(self, conv: nn.Conv1d) -> None:
        super().__init__()
        self.conv, self.kernel_size = conv, conv.kernel_size

    def forward(self, x: Tensor) -> Tensor:
        conv, (taps,), (dilation,) = self.conv, self.conv.kernel_size, self.conv.dilation
        length, rows = x.shape[2] - (taps - 1) * dilation, x.mT.contiguous()
        views = [rows[:, k * dilation : k * dilation + length] for k in range(taps)]
        if conv.groups == 1:
            return F.linear(torch.cat(views, -1), conv.weight.mT.flatten(1), conv.bias).mT
        y = conv.bias
        assert y is not None
        for view, weight in zip(views, conv.weight[:, 0].T.contiguous(), strict=True):
            y = torch.addcmul(y, view, weight)
        return y.mT


class _MambaScan(nn.Module):
    """mamba-ssm's CUDA scan, in FP32. It has the channels before the length."""

    def __init__(self) -> None:
        super().__init__()
        from mamba_ssm.ops.selective_scan_interface import selective_scan_fn

        self._scan = selective_scan_fn

    def forward(
        self, x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor
    ) -> tuple[Tensor, None]:
        x, dt, B, C = (tensor.float().mT.contiguous() for tensor in (x, dt, B, C))
        return self._scan(x, dt, A.float(), B, C, D.float()).mT, None
