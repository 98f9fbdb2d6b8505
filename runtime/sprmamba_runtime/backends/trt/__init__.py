"""The TensorRT back ends."""
