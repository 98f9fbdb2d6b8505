"""The temporal model as graph nodes, with all of a case's memory in one float32 tensor."""

import math
from typing import Protocol

import numpy as np
import onnx

from sprmamba_export.graph_builder import Value
from sprmamba_plugins.operations import fused_step_fields
from sprmamba_plugins.state_moves import StateMoves
from sprmamba_plugins.tensorrt import NAMESPACE, VERSION
from sprmamba_runtime.bundle import SEQUENCE_GRAPH, STEP_GRAPH, Bundle
from sprmamba_runtime.errors import SprmError

_DIGIT = 2**16  # a float32 counts only to 2^24, so the frame number is kept as two such digits
_LARGEST_STATE = 2**31 - 1  # floats; TensorRT's largest tensor


class Temporal(Protocol):
    state_floats: int

    def step(self, features: Value, state: Value) -> tuple[Value, Value]:
        """From (1, D) and (1, S) to the probabilities (1, phases) and the new state."""


class Rings:
    """A causal model: the step graph, between one gather an input and a single scatter."""

    def __init__(self, bundle: Bundle) -> None:
        self._model = onnx.load(bundle.folder / STEP_GRAPH)
        shapes = {
            value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim]
            for value in self._model.graph.input
        }
        self._moves = StateMoves(bundle.sizes, shapes)
        self._names = [name for name in shapes if name not in ("features", "frame")]
        self.state_floats = self._moves.state_floats
        if self.state_floats > _LARGEST_STATE:
            raise SprmError(
                f"this model's state has {self.state_floats} values, and one tensor holds up to "
                f"{_LARGEST_STATE}; train it with a smaller stride or history"
            )

    def step(self, features: Value, state: Value) -> tuple[Value, Value]:
        graph = state.graph
        digits = state.take([0, 1], 1).cast(np.int32)
        frame = (digits * [1, _DIGIT]).sum(1)
        inputs = {"features": features, "frame": frame}
        for name, places in self._places(self._moves.reads, self._names, frame).items():
            inputs[name] = state.take(places, 1).reshape(*self._moves.shapes[name])
        outputs = graph.include(self._model, inputs)

        written = self._places(self._moves.writes, [f"{name}.new" for name in self._names], frame)
        new_digits = (frame + 1) // [1, _DIGIT] % _DIGIT
        indices = graph.concat([graph.constant([0, 1], np.int32), *written.values()])
        values = [new_digits.cast(np.float32), *(outputs[name].reshape(-1) for name in written)]
        scattered = [state, indices.unsqueeze(0), graph.concat(values).unsqueeze(0)]
        new_state = graph.node("ScatterElements", scattered, np.float32, axis=1)
        return outputs["probabilities"], new_state

    def _places(self, moves: np.ndarray, names: list[str], frame: Value) -> dict[str, Value]:
        """Where each value of those tensors lies in the state at this frame."""
        tensor, state, floats, slots, slot_stride, divisor, period, shift, ring = moves.T
        entry = (frame // divisor % period + shift) % ring
        starts = frame % slots * slot_stride + entry * floats + state
        places = {}
        for name in names:
            offset = self._moves.offsets[name]
            size = math.prod(self._moves.shapes[name])
            own = np.flatnonzero((offset <= tensor) & (tensor < offset + size))
            within = frame.graph.constant(np.arange(size // len(own)), np.int32)
            places[name] = (starts.take(own).unsqueeze(1) + within).reshape(-1)
        return places


class Window:
    """A model that looks ahead: the state is a count and the latest features, oldest first."""

    def __init__(self, bundle: Bundle, context: int) -> None:
        self._model = onnx.load(bundle.folder / SEQUENCE_GRAPH)
        self._context = context
        self._size = bundle.sizes.feature_size
        self.state_floats = 1 + context * self._size

    def step(self, features: Value, state: Value) -> tuple[Value, Value]:
        graph = state.graph
        count = (state.slice(0, 1, 1) + 1).minimum(self._context)
        window = graph.concat([state.slice(1 + self._size, self.state_floats, 1), features], 1)
        # Padding would change the answers, so the length depends on data until the window is full.
        filled = graph.arange(self._context) + count.reshape(1) > self._context - 1
        rows = graph.node("NonZero", [filled], np.int64).squeeze(0)
        latest = window.reshape(self._context, self._size).take(rows)
        probabilities = graph.include(self._model, {"features": latest})["probabilities"]
        return probabilities.take(count.reshape(1) - 1), graph.concat([count, window], 1)


class Fused:
    """A causal model as one node, which the native TensorRT plugin runs."""

    def __init__(self, bundle: Bundle) -> None:
        self._weights = bundle.packed_weights()
        self._fields = fused_step_fields(bundle.sizes, len(self._weights), state_tensor=True)
        self.state_floats = bundle.sizes.state_floats

    def step(self, features: Value, state: Value) -> tuple[Value, Value]:
        graph = state.graph
        graph.model.opset_import.append(onnx.helper.make_opsetid(NAMESPACE, 1))
        probabilities, new_state = graph.node_with_outputs(
            "FusedStep",
            [features, state, graph.constant(self._weights, np.float32)],
            [np.float32, np.float32],
            domain=NAMESPACE,
            plugin_namespace=NAMESPACE,
            plugin_version=VERSION,
            **self._fields,
        )
        return probabilities, new_state
