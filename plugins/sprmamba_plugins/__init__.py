"""The kernels: their one source, their CPU and NVRTC loaders, and the TensorRT plugins."""

from sprmamba_plugins.nvrtc import compile_kernels

__all__ = ["compile_kernels"]
