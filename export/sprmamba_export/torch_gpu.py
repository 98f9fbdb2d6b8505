"""A GPU pipeline that needs neither TensorRT nor ONNX Runtime: PyTorch's backbone, our kernel."""

import copy
from collections.abc import Mapping
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.fx.experimental.optimization import fuse

from sprmamba.checkpoint import Checkpoint
from sprmamba.model.backbone import Backbone
from sprmamba_export.recipe_graph import torch_recipe
from sprmamba_plugins.driver import CudaStream, collector_paused
from sprmamba_runtime.backends.cuda.device import Enqueue
from sprmamba_runtime.backends.cuda.onnx_provider import cuda_sequence
from sprmamba_runtime.backends.cuda.pipeline import KernelStep, on_gpu
from sprmamba_runtime.bundle import Bundle
from sprmamba_runtime.recognizer import Recognizer
from sprmamba_runtime.video.capture import Layout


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
    def __init__(self, backbone: Backbone, bundle: Bundle, stream: CudaStream) -> None:
        self._backbone = for_inference(backbone, bundle.precision == "fp16").cuda()
        self._stream = torch.cuda.ExternalStream(stream.handle)  # type: ignore[no-untyped-call]
        self._recipe = bundle.card.recipe
        self._size = bundle.sizes.feature_size
        self._pool = torch.cuda.graph_pool_handle()  # the graphs take turns, and keep nothing in it
        torch.cuda.current_stream().synchronize()

    def bind(self, frames: int, features: int, rows: int) -> Enqueue:
        side = self._recipe.size
        source = device_tensor(frames, (rows, side, side, 3), "|u1")
        target = device_tensor(features, (rows, self._size), "<f4")

        def enqueue() -> None:
            exact = torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False)
            with torch.no_grad(), torch.cuda.stream(self._stream), exact:
                target.copy_(self._backbone(source))

        return enqueue if rows == 1 else self.capture(enqueue)

    def bind_recipe(self, layout: Layout, addresses: Mapping[str, int]) -> Enqueue:
        recipe = torch_recipe(self._recipe, *layout).cuda()
        torch.cuda.current_stream().synchronize()
        side = self._recipe.size
        inputs = [device_tensor(addresses["frame"], (1, *layout.shape), "|u1")]
        if "yuv_to_rgb" in addresses:
            inputs.append(device_tensor(addresses["yuv_to_rgb"], (3, 4), "<f4"))
        picture = device_tensor(addresses["picture"], (1, side, side, 3), "|u1")

        def enqueue() -> None:
            with torch.cuda.stream(self._stream):
                picture.copy_(recipe(*inputs)[0])

        return enqueue

    def capture(self, work: Enqueue) -> Enqueue:
        """PyTorch makes the graph, since it must own the activations. It records our calls too."""
        work()  # cuDNN picks its algorithms
        self._stream.synchronize()
        graph = torch.cuda.CUDAGraph()
        # `torch.cuda.graph` would wait for the whole device, which spoils other threads' captures.
        with torch.cuda.stream(self._stream), collector_paused():
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                work()
            finally:
                graph.capture_end()

        def replay(_keeps_alive: object = work) -> None:
            with torch.cuda.stream(self._stream):
                graph.replay()

        return replay
