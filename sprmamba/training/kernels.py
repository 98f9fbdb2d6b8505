"""Fast stand-ins, with gradients, for the model's scan and causal norm."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sprmamba.model.norm import InstanceNorm
from sprmamba.model.scan import SelectiveScan
from sprmamba_plugins.host import TrainingPass, usable_instruction_sets
from sprmamba_plugins.host_build import KernelUnavailableError
from sprmamba_plugins.launch import TrainingScanLauncher
from sprmamba_plugins.layout import PANEL


def with_fast_kernels(model: nn.Module, device: torch.device) -> tuple[nn.Module, str]:
    """A model that shares this one's weights, and the name of the scan that it uses."""
    on_cpu = device.type == "cpu"
    try:
        scan = _FastScan(_HostKernels() if on_cpu else _GpuKernels(device))
    except KernelUnavailableError as error:
        return model, f"PyTorch's slow scan ({error})"
    shared: dict[int, Any] = {id(t): t for t in (*model.parameters(), *model.buffers())}
    fast = copy.deepcopy(model, shared)
    for name, module in list(fast.named_modules()):
        if isinstance(module, SelectiveScan):
            fast.set_submodule(name, scan)
        elif isinstance(module, InstanceNorm) and module.causal and on_cpu:
            fast.set_submodule(name, _HostNorm(True, module.epsilon))
        elif isinstance(module, nn.Conv1d) and on_cpu:
            fast.set_submodule(name, _HostConv(module))
    return fast, "our compiled scan"


def _whole_panels(tensor: Tensor) -> Tensor:
    spare = -tensor.shape[-1] % PANEL
    return (F.pad(tensor, (0, spare)) if spare else tensor).float().contiguous()


def _cut(tensor: Tensor, channels: int) -> Tensor:
    return tensor if tensor.shape[-1] == channels else tensor[..., :channels]


def _addresses(*tensors: Tensor) -> list[int]:
    return [tensor.data_ptr() for tensor in tensors]


class _HostKernels:
    """The scan's two passes. The operands are x, dt, A, B, C and D of kernels/training.h."""

    def __init__(self) -> None:
        usable_instruction_sets()

    def forward(self, operands: Sequence[Tensor]) -> Tensor:
        x, _, A, *_ = operands
        y = torch.empty_like(x)
        scratch = x.new_empty(2 * len(A) * PANEL)
        TrainingPass.SCAN_FORWARD.run(_addresses(*operands, y, scratch), (*x.shape, len(A)))
        return y

    def backward(self, operands: Sequence[Tensor], dy: Tensor) -> tuple[Tensor, ...]:
        x, dt, A, B, C, D = operands
        scratch = x.new_empty((2 + 3 * x.shape[1]) * len(A) * PANEL)
        new = torch.empty_like
        gradients = new(x), new(dt), torch.zeros_like(A), new(B), new(C), torch.zeros_like(D)
        addresses = _addresses(*operands, dy, scratch, *gradients)
        TrainingPass.SCAN_BACKWARD.run(addresses, (*x.shape, len(A)))
        return gradients


class _GpuKernels:
    """The same on a GPU, where each panel of channels of each sequence has a block."""

    def __init__(self, device: torch.device) -> None:
        ordinal = torch.cuda.current_device() if device.index is None else device.index
        self._launcher = TrainingScanLauncher(ordinal)

    def forward(self, operands: Sequence[Tensor]) -> Tensor:
        x, _, A, *_ = operands
        y = torch.empty_like(x)
        scratch = x.new_empty(len(x), 2, *A.shape)
        self._launch([*operands, y, scratch], backward=False)
        return y

    def backward(self, operands: Sequence[Tensor], dy: Tensor) -> tuple[Tensor, ...]:
        x, dt, A, *_ = operands
        batch, length, channels = x.shape
        scratch = x.new_empty(batch, 2 + length, *A.shape)
        dx = torch.empty_like(x)
        ddt = torch.empty_like(dt)
        # Each block's share of the other gradients.
        dA = x.new_zeros(batch, *A.shape)
        dD = x.new_zeros(batch, channels)
        dB, dC = x.new_empty(2, batch, channels // PANEL, length, len(A), PANEL)
        self._launch([*operands, dy, scratch, dx, ddt, dA, dB, dC, dD], backward=True)
        return dx, ddt, dA.sum(0), dB.sum((1, 4)), dC.sum((1, 4)), dD.sum(0)

    def _launch(self, tensors: Sequence[Tensor], backward: bool) -> None:
        x, _, A, *_ = tensors
        stream = torch.cuda.current_stream(x.device).cuda_stream
        self._launcher(_addresses(*tensors), (*x.shape, len(A)), backward, stream)


class _FastScan(nn.Module):
    """From a zero state, with a decay for each channel and state. The final state is not given."""

    def __init__(self, kernels: _HostKernels | _GpuKernels) -> None:
        super().__init__()
        self._kernels = kernels

    def forward(
        self, x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor
    ) -> tuple[Tensor, None]:
        assert dt.shape == x.shape and A.shape == (x.shape[2], B.shape[2])
        wide = map(_whole_panels, (x, dt, A.T))
        B = B.float().contiguous()
        C = C.float().contiguous()
        y = _Scan.apply(self._kernels, *wide, B, C, _whole_panels(D))
        return _cut(y, x.shape[2]), None


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernels: _HostKernels | _GpuKernels, *operands: Tensor) -> Tensor:
        ctx.kernels = kernels
        ctx.save_for_backward(*operands)
        return kernels.forward(operands)

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.kernels.backward(ctx.saved_tensors, outer[0].contiguous())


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
        saved = ctx.saved_tensors  # held here: those of a recomputed block have no other owner
        TrainingPass.NORM_BACKWARD.run(_addresses(*saved, dy, dx), dy.shape)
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
