"""A Holoscan operator for the model.onnx of `sprm-export standalone`. See docs/hosts.md."""

import os
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is read on import

import numpy as np
import onnxruntime
from holoscan.core import Operator


class PhaseOp(Operator):
    """Takes frames at any rate on `frame`, and once a second gives a dict on `phase`.

    A frame is a uint8 tensor on the host or the GPU, of the model's size and pixel format.
    """

    def __init__(self, fragment, *args, folder, providers=None, clock=time.monotonic, **kwargs):
        on_gpu = [("CUDAExecutionProvider", {"use_tf32": 0})]
        options = onnxruntime.SessionOptions()
        # Without this, an INT8 backbone overflows on x86 processors that lack VNNI.
        options.add_session_config_entry("session.x64quantprecision", "1")
        self._session = onnxruntime.InferenceSession(
            Path(folder, "model.onnx"), options, providers=providers or on_gpu
        )
        has_gpu = "CUDAExecutionProvider" in self._session.get_providers()
        if not (providers or has_gpu):  # ONNX Runtime has fallen back to the CPU
            raise RuntimeError("ONNX Runtime cannot use the GPU; install onnxruntime-gpu")
        self._device = "cuda" if has_gpu else "cpu"
        self._labels = Path(folder, "labels.txt").read_text("utf-8").splitlines()
        self._clock = clock
        self.new_case()
        super().__init__(fragment, *args, **kwargs)

    def new_case(self):
        """Call this between patients."""
        zeros = np.zeros(self._session.get_inputs()[1].shape, np.float32)
        self._state = onnxruntime.OrtValue.ortvalue_from_numpy(zeros, self._device)
        self._start = None
        self._second = -1

    def setup(self, spec):
        spec.input("frame")
        spec.output("phase")

    def compute(self, op_input, op_output, context):
        (tensor,) = op_input.receive("frame").values()
        now = self._clock()
        if self._start is None:
            self._start = now
        if int(now - self._start) == self._second:
            return
        self._second = int(now - self._start)

        if hasattr(tensor, "__cuda_array_interface__"):
            import cupy

            tensor = cupy.asnumpy(cupy.asarray(tensor))  # once a second, a copy costs little
        binding = self._session.io_binding()
        binding.bind_cpu_input("frame", np.ascontiguousarray(tensor)[None])
        binding.bind_ortvalue_input("state", self._state)
        binding.bind_output("probabilities")
        binding.bind_output("new_state", self._device)
        self._session.run_with_iobinding(binding)
        result, self._state = binding.get_outputs()
        probabilities = result.numpy()[0].tolist()
        phase = self._labels[np.argmax(probabilities)]
        row = {"time_s": self._second, "phase": phase, "probabilities": probabilities}
        op_output.emit(row, "phase")
