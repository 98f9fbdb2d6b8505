"""What the two plugins do, apart from TensorRT, so that a GPU without it can test them.

`enqueue` takes TensorRT's arguments; of a tensor's description it uses `.dims` and `.type.name`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from typing import Any, ClassVar, Protocol

from sprmamba_plugins.driver import call
from sprmamba_plugins.launch import FusedStepLauncher, ScanLauncher
from sprmamba_plugins.layout import LAYOUT_VERSION, PAPER_SIZES, StepSizes


class Operation(Protocol):
    name: ClassVar[str]
    field_names: ClassVar[tuple[str, ...]]  # each is one int32
    outputs: int
    field_values: dict[str, int]

    def __init__(self, field_values: Mapping[str, int]) -> None: ...

    def types(self, first_input: str) -> list[str]:
        """The names of the types of all inputs and outputs, given that of the first."""

    def output_shapes(self, inputs: Sequence[Any], constant: Any) -> list[list[Any]]:
        """`constant` makes a dimension from an integer."""

    def check_shapes(self, inputs: Sequence[tuple[int, ...]]) -> None:
        """Raise ValueError for inputs that would take the kernel out of bounds."""

    def prepare(self) -> None:
        """Load the kernel into the current CUDA context."""

    def enqueue(
        self,
        input_desc: Sequence[Any],
        output_desc: Sequence[Any],
        inputs: Sequence[int],
        outputs: Sequence[int],
        workspace: int,
        stream: int,
    ) -> None: ...


def _expect(name: str, found: Sequence[tuple[int, ...]], expected: list[tuple[int, ...]]) -> None:
    if list(found) != expected:
        raise ValueError(f"{name} needs inputs of shapes {expected}, not {list(found)}")


class SelectiveScan:
    """x, dt, A, B, C, D and h to y and the new h, which may share h's memory.

    With the field `stateless`, it starts from zeros and has neither h.
    """

    name: ClassVar[str] = "SelectiveScan"
    field_names: ClassVar[tuple[str, ...]] = ("stateless",)

    def __init__(self, field_values: Mapping[str, int]) -> None:
        self._stateless = bool(field_values.get("stateless"))
        self.field_values = {"stateless": int(self._stateless)}
        self.outputs = 2 - self._stateless

    def types(self, first_input: str) -> list[str]:
        T, h = "HALF" if first_input == "HALF" else "FLOAT", [] if self._stateless else ["FLOAT"]
        return [T, T, "FLOAT", T, T, "FLOAT", *h, T, *h]

    def output_shapes(self, inputs: Sequence[Any], constant: Any) -> list[list[Any]]:
        return [[inputs[tensor][axis] for axis in range(3)] for tensor in (0, 6)[: self.outputs]]

    def check_shapes(self, inputs: Sequence[tuple[int, ...]]) -> None:
        (batch, length, E), (H, decays), N = inputs[0], inputs[2], inputs[3][-1]
        H, B = H if H and E % H == 0 else E, (batch, length, N)
        expected = [
            (batch, length, E),
            (batch, length, H),
            (H, 1 if decays == 1 else N),
            B,
            B,
            (E,),
        ]
        _expect(self.name, inputs, expected if self._stateless else [*expected, (batch, E, N)])

    def prepare(self) -> None:
        self._launch = ScanLauncher()

    def enqueue(
        self,
        input_desc: Sequence[Any],
        output_desc: Sequence[Any],
        inputs: Sequence[int],
        outputs: Sequence[int],
        workspace: int,
        stream: int,
    ) -> None:
        h = [0] if self._stateless else []
        shapes, half = (
            [tuple(tensor.dims) for tensor in input_desc],
            input_desc[0].type.name == "HALF",
        )
        self._launch([*inputs, *h, *outputs, *h], shapes, half, stream)


def fused_step_fields(
    sizes: StepSizes, weight_count: int, state_tensor: bool = False
) -> dict[str, int]:
    """The fields of a `FusedStep` plugin, which are also the attributes of its ONNX node."""
    return asdict(sizes) | {
        "weight_count": weight_count,
        "state_tensor": int(state_tensor),
        # These follow from the sizes. They are given so that the native plugin need not know how.
        "layout_version": LAYOUT_VERSION,
        "row_floats": sizes.row_floats,
        "scratch_floats": sizes.scratch_floats,
        "state_floats": sizes.state_floats,
    }


class FusedStep:
    """Features (rows, D), state handles (rows, 2) and packed weights to (rows, phases).

    The state is then no tensor of TensorRT's, so nothing ever copies it. With the field
    `state_tensor`, states (rows, S) take the handles' place and the new states are a second output.
    """

    name: ClassVar[str] = "FusedStep"
    field_names: ClassVar[tuple[str, ...]] = tuple(fused_step_fields(PAPER_SIZES, 0))

    def __init__(self, field_values: Mapping[str, int]) -> None:
        size_names = [field.name for field in fields(StepSizes)]
        if missing := {*size_names, "weight_count"} - set(field_values):
            raise ValueError(f"{self.name} lacks the fields {sorted(missing)}")
        self._sizes = StepSizes(*(field_values[name] for name in size_names))
        self._state_tensor = bool(field_values.get("state_tensor"))
        self.outputs = 2 if self._state_tensor else 1
        self.field_values = fused_step_fields(
            self._sizes, field_values["weight_count"], self._state_tensor
        )
        for name, own in self.field_values.items():
            if field_values.get(name, own) != own:
                raise ValueError(
                    f"{self.name}'s {name} is {field_values[name]}, not {own}; "
                    "export the graph again with this version"
                )

    def types(self, first_input: str) -> list[str]:
        if self._state_tensor:
            return ["FLOAT"] * 5
        return ["FLOAT", "INT64", "FLOAT", "FLOAT"]

    def output_shapes(self, inputs: Sequence[Any], constant: Any) -> list[list[Any]]:
        widths = [self._sizes.phases, self._sizes.state_floats][: self.outputs]
        return [[inputs[0][0], constant(width)] for width in widths]

    def check_shapes(self, inputs: Sequence[tuple[int, ...]]) -> None:
        rows = inputs[0][0]
        state = (rows, self._sizes.state_floats if self._state_tensor else 2)
        weights = (self.field_values["weight_count"],)
        _expect(self.name, inputs, [(rows, self._sizes.feature_size), state, weights])

    def prepare(self) -> None:
        self._launch = FusedStepLauncher(self._sizes)

    def enqueue(
        self,
        input_desc: Sequence[Any],
        output_desc: Sequence[Any],
        inputs: Sequence[int],
        outputs: Sequence[int],
        workspace: int,
        stream: int,
    ) -> None:
        features, state, weights = inputs
        rows = input_desc[0].dims[0]
        if not self._state_tensor:
            self._launch(weights, state, features, outputs[0], rows, stream)
            return
        probabilities, new_state = outputs
        if new_state != state:
            size_bytes = 4 * rows * self.field_values["state_floats"]
            call("cuMemcpyDtoDAsync", new_state, state, size_bytes, stream)
        self._launch.on_states(weights, new_state, features, probabilities, rows, stream)
