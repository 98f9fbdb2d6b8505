"""Builds graphs with TensorRT-RTX through our builder. It builds without a GPU, but cannot run."""

import json
import subprocess
import sys

import pytest

_PROGRAM = """
import json, sys, tensorrt_rtx
from sprmamba_runtime.backends.trt.builder import build_engine, kind_from_json
from sprmamba_runtime.bundle import Bundle
kind = kind_from_json(sys.argv[2])
print(len(build_engine(tensorrt_rtx, Bundle.open(sys.argv[1]), kind, 32)[0]))
"""


def engine_size(bundle, kind):
    """In a process of its own, since RTX aborts on a node that matches a registered plugin."""
    pytest.importorskip("tensorrt_rtx")
    done = subprocess.run(
        [sys.executable, "-c", _PROGRAM, bundle, json.dumps(kind)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return int(done.stdout.split()[-1])
