"""A GPU pipeline that needs neither TensorRT nor ONNX Runtime: PyTorch's backbone, our kernel."""

import copy
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.fx.experimental.optimization import fuse

from sprmamba.checkpoint import Checkpoint
from sprmamba.model.backbone import Backbone
from sprmamba_plugins.driver import CudaStream
from sprmamba_runtime.backends.cuda.onnx_provider import cuda_sequence
from sprmamba_runtime.backends.cuda.pipeline import Enqueue, KernelStep, on_gpu
from sprmamba_runtime.bundle import Bundle
from sprmamba_runtime.recognizer import Recognizer


def open_torch_recognizer(bundle: Bundle, checkpoint: Checkpoint) -> Recognizer:
    """The bundle at its own precision, with the backbone of its checkpoint."""
    backbone = checkpoint.backbone_of(bundle)
    load = on_gpu(
        lambda bundle, stream: TorchGpuEncoder(backbone, bundle, stream), KernelStep, cuda_sequence
    )
    return Recognizer("torch", load(bundle, True))


def for_inference(backbone: Backbone, half: bool) -> Backbone:
    """A copy in channels-last order, with each batch norm folded into the convolution before."""
    backbone = copy.deepcopy(backbone).eval()
    backbone.net = fuse(backbone.net, inplace=True)
    dtype = torch.float16 if half else torch.float32
    backbone.net.to(dtype, memory_format=torch.channels_last)
    return backbone


def device_tensor(address: int, shape: tuple[int, ...], typestr: str) -> Tensor:
    """A view of device memory that someone else owns."""
    interface = {"shape": shape, "typestr": typestr, "data": (address, False), "version": 2}
    return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")


class TorchGpuEncoder:
    capturable = False  # it replays a graph of PyTorch's, which owns the memory of the activations

    def __init__(self, backbone: Backbone, bundle: Bundle, stream: CudaStream) -> None:
        self._backbone = for_inference(backbone, bundle.precision == "fp16").cuda()
        self._stream = torch.cuda.ExternalStream(stream.handle)  # type: ignore[no-untyped-call]
        self._side = bundle.card.recipe.size
        self._size = bundle.sizes.feature_size
        torch.cuda.synchronize()

    @torch.no_grad()
    def bind(self, frames: int, features: int, batch: int) -> Enqueue:
        source = device_tensor(frames, (batch, self._side, self._side, 3), "|u1")
        target = device_tensor(features, (batch, self._size), "<f4")
        graph = torch.cuda.CUDAGraph()
        with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
            with torch.cuda.stream(self._stream):
                for _ in range(2):  # cuDNN picks its algorithms
                    target.copy_(self._backbone(source))
            with torch.cuda.graph(graph, stream=self._stream):
                target.copy_(self._backbone(source))

        def enqueue() -> None:
            with torch.cuda.stream(self._stream):
                graph.replay()

        return enqueue
