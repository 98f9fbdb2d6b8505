"""Builds ONNX files with TensorRT-RTX, which needs no GPU for that but cannot run them."""

import json
import subprocess
import sys

import pytest

_PROGRAM = """
import json, sys, tensorrt_rtx as trt
logger = trt.Logger(trt.Logger.ERROR)
builder = trt.Builder(logger)
network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
parser = trt.OnnxParser(network, logger)
assert parser.parse_from_file(sys.argv[1]), parser.get_error(0)
if shape := json.loads(sys.argv[2]):
    network.get_input(0).shape = shape
assert builder.build_serialized_network(network, builder.create_builder_config())
outputs = map(network.get_output, range(network.num_outputs))
print(json.dumps({tensor.name: list(tensor.shape) for tensor in outputs}))
"""


def built_outputs(graph, first_input_shape=None):
    """The engine's output shapes. It has a process of its own, since a fault may abort it."""
    pytest.importorskip("tensorrt_rtx")
    arguments = [sys.executable, "-c", _PROGRAM, graph, json.dumps(first_input_shape)]
    done = subprocess.run(arguments, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout.splitlines()[-1])
