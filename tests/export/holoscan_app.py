"""Runs the example operator in Holoscan on a CPU: python holoscan_app.py STANDALONE_FOLDER

Each test frame is sent twice, half a second apart. The rows are printed as JSON lines.
"""

import itertools
import json
import sys
from pathlib import Path

import numpy as np
from holoscan.conditions import CountCondition
from holoscan.core import Application, Operator
from holoscan_operator import PhaseOp

folder = Path(sys.argv[1])
size = json.loads((folder / "model.json").read_text("utf-8"))["frame"]
frames = np.fromfile(folder / "test/frames.bin", np.uint8)
frames = frames.reshape(-1, size["height"], size["width"], 3).repeat(2, 0)
unsent = iter(frames)


class Camera(Operator):
    def setup(self, spec):
        spec.output("out")

    def compute(self, op_input, op_output, context):
        op_output.emit({"": next(unsent)}, "out")


class Printer(Operator):
    def setup(self, spec):
        spec.input("in")

    def compute(self, op_input, op_output, context):
        print(json.dumps(op_input.receive("in")))  # noqa: T201


class Phases(Application):
    def compose(self):
        camera = Camera(self, CountCondition(self, len(frames)), name="camera")
        clock = itertools.count(0, 0.5).__next__
        phases = PhaseOp(self, folder=folder, providers=["CPUExecutionProvider"], clock=clock)
        self.add_flow(camera, phases)
        self.add_flow(phases, Printer(self, name="printer"))


Phases().run()
