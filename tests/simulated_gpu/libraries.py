"""Stand-ins for TensorRT's engines and ONNX Runtime's CUDA provider, on the simulated driver.

They run the bundle's graphs on the CPU, in the stream's order, so that our code around them runs.
"""

import sys
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import onnxruntime
import pytest

from sprmamba_plugins.driver import CudaStream
from sprmamba_plugins.launch import FusedStepLauncher
from sprmamba_runtime.backends.cpu.session import open_session
from sprmamba_runtime.backends.cuda import onnx_provider
from sprmamba_runtime.backends.cuda.device import BATCH
from sprmamba_runtime.backends.trt import runners
from sprmamba_runtime.bundle import BACKBONE_GRAPH, RECIPE_GRAPHS, SEQUENCE_GRAPH, STEP_GRAPH
from sprmamba_runtime.video.capture import Layout
from tests.simulated_gpu import device_view, enqueue_function

_TYPES = {"float": np.float32, "uint8": np.uint8, "int32": np.int32, "int64": np.int64}

BYTES_A_ROW = 4096  # of an engine's activations

encoded = []  # the number of frames in each run of a backbone


def _enqueue_graph(session, shapes, addresses, stream_handle):
    def run():
        inputs = {
            own.name: device_view(addresses[own.name], shapes[own.name], _TYPES[own.type[7:-1]])
            for own in session.get_inputs()
        }
        if "frames" in inputs:
            encoded.append(len(inputs["frames"]))
        for own, value in zip(session.get_outputs(), session.run(None, inputs), strict=True):
            device_view(addresses[own.name], value.shape, value.dtype)[:] = value

    enqueue_function(stream_handle, run)


class _Context:
    def __init__(self, engine):
        self._engine = engine
        self._shapes = dict(engine.shapes)
        self._addresses = {}
        self._rows = engine.profiles[0]
        self._memory = 0, 0

    def update_device_memory_size_for_shapes(self):
        return BYTES_A_ROW * next(iter(self._shapes.values()))[0]

    def set_device_memory(self, address, size):
        self._memory = address, size

    def set_optimization_profile_async(self, profile, stream_handle):
        self._rows = self._engine.profiles[profile]
        return True

    def set_input_shape(self, name, shape):
        self._shapes[name] = shape
        return shape[0] in self._rows

    def set_tensor_address(self, name, address):
        self._addresses[name] = address
        return address % 256 == 0

    def execute_async_v3(self, stream_handle):
        address, size = self._memory
        if size < self.update_device_memory_size_for_shapes():
            return False
        enqueue_function(stream_handle, lambda: device_view(address, [size], np.uint8))
        self._engine.enqueue(dict(self._shapes), dict(self._addresses), stream_handle)
        return True


class _Engine:
    """`shapes` are the inputs', and each profile is the range of rows that it allows."""

    def __init__(self, shapes, profiles, enqueue):
        self.shapes = shapes
        self.profiles = profiles
        self.enqueue = enqueue
        self.num_io_tensors = len(shapes)
        self.get_tensor_name = list(shapes).__getitem__
        self.get_tensor_shape = shapes.__getitem__

    def get_tensor_mode(self, name):
        return SimpleNamespace(name="INPUT")

    def create_execution_context(self, strategy):
        return _Context(self)


def _graph_engine(path, profiles):
    session = open_session(path, 1)
    shapes = {
        own.name: tuple(size if isinstance(size, int) else -1 for size in own.shape)
        for own in session.get_inputs()
    }
    return _Engine(shapes, profiles, lambda *arguments: _enqueue_graph(session, *arguments))


def _fused_engine(bundle):
    stream = CudaStream()
    weights = stream.constant(bundle.packed_weights())
    launch = FusedStepLauncher(bundle.sizes)

    def enqueue(shapes, addresses, stream_handle):
        tensors = [addresses[name] for name in ("handles", "features", "probabilities")]
        launch(weights.address, *tensors, shapes["features"][0], stream_handle)

    shapes = {"features": (-1, bundle.sizes.feature_size), "handles": (-1, 2)}
    return _Engine(shapes, [range(1, BATCH + 1)], enqueue)


def _load_engine(bundle, kind):
    if isinstance(kind, Layout):
        engine = _graph_engine(bundle.folder / RECIPE_GRAPHS[kind.pixel_format], [[1]])
        engine.shapes["frame"] = (1, *kind.shape)
        return engine
    if kind == "fused":
        return _fused_engine(bundle)
    if kind == "backbone":
        return _graph_engine(bundle.folder / BACKBONE_GRAPH, [[1], range(2, BATCH + 1)])
    if bundle.causal:
        return _graph_engine(bundle.folder / STEP_GRAPH, [[1]])
    profiles = [range(1, longest + 1) for longest in (bundle.longest_context, bundle.longest_pass)]
    return _graph_engine(bundle.folder / SEQUENCE_GRAPH, profiles)


class _Binding:
    def __init__(self):
        self.shapes = {}
        self.addresses = {}

    def bind_input(self, name, device, number, dtype, shape, address):
        self.shapes[name] = shape
        self.addresses[name] = address

    bind_output = bind_input


class _CudaSession:
    io_binding = _Binding

    def __init__(self, graph, session_options, providers):
        ((self._provider, options),) = providers
        self._stream_handle = int(options["user_compute_stream"])
        self._session = onnxruntime.InferenceSession(graph, session_options)
        self.get_outputs = self._session.get_outputs
        self.run = self._session.run
        self.get_inputs = self._session.get_inputs

    def disable_fallback(self):
        pass

    def get_providers(self):
        return [self._provider]

    def run_with_iobinding(self, binding, options):
        _enqueue_graph(self._session, binding.shapes, binding.addresses, self._stream_handle)


def _one_thread():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return options


@contextmanager
def stand_in_libraries():
    """Within it and `simulated_gpu`, every GPU back end opens."""
    cuda_runtime = SimpleNamespace(
        InferenceSession=_CudaSession,
        RunOptions=onnxruntime.RunOptions,
        SessionOptions=_one_thread,
        get_available_providers=lambda: ["CUDAExecutionProvider"],
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "tensorrt", MagicMock(__version__="10.3.0"))
        patch.setattr(runners, "load_engine", _load_engine)
        patch.setattr(onnx_provider, "import_onnxruntime", lambda extra: cuda_runtime)
        yield
