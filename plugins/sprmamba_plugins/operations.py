"""What the two plugins do, apart from TensorRT, so that a GPU without it can test them.

`enqueue` takes TensorRT's arguments; of a tensor's description it uses `.dims` and `.type.name`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from typing import Any, ClassVar, Protocol

from sprmamba_plugins.launch import FusedStepLauncher, ScanLauncher
from sprmamba_plugins.layout import StepSizes


class Operation(Protocol):
    name: ClassVar[str]
    field_names: ClassVar[tuple[str, ...]]  # each is one int32
    outputs: ClassVar[int]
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
    """x, dt, A, B, C, D and h to y and the new h, which may share h's memory."""

    name: ClassVar[str] = "SelectiveScan"
    field_names: ClassVar[tuple[str, ...]] = ()
    outputs: ClassVar[int] = 2

    def __init__(self, field_values: Mapping[str, int]) -> None:
        self.field_values: dict[str, int] = {}

    def types(self, first_input: str) -> list[str]:
        T = "HALF" if first_input == "HALF" else "FLOAT"
        return [T, T, "FLOAT", T, T, "FLOAT", "FLOAT", T, "FLOAT"]

    def output_shapes(self, inputs: Sequence[Any], constant: Any) -> list[list[Any]]:
        return [[inputs[tensor][axis] for axis in range(3)] for tensor in (0, 6)]

    def check_shapes(self, inputs: Sequence[tuple[int, ...]]) -> None:
        (batch, length, E), N = inputs[0], inputs[2][-1]
        x, B = (batch, length, E), (batch, length, N)
        _expect(self.name, inputs, [x, x, (E, N), B, B, (E,), (batch, E, N)])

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
        x, A = input_desc[0], input_desc[2]
        self._launch([*inputs, *outputs], tuple(x.dims), A.dims[1], x.type.name == "HALF", stream)


class FusedStep:
    """Features (cases, D), state handles (cases, 2) and packed weights to (cases, phases).

    The state is no tensor of TensorRT's, so whether it copies or aliases tensors does not matter.
    """

    name: ClassVar[str] = "FusedStep"
    field_names: ClassVar[tuple[str, ...]] = (*(f.name for f in fields(StepSizes)), "weight_count")
    outputs: ClassVar[int] = 1

    def __init__(self, field_values: Mapping[str, int]) -> None:
        if missing := set(self.field_names) - set(field_values):
            raise ValueError(f"{self.name} lacks the fields {sorted(missing)}")
        self._sizes = StepSizes(*(field_values[name] for name in self.field_names[:-1]))
        self.field_values = asdict(self._sizes) | {"weight_count": field_values["weight_count"]}

    def types(self, first_input: str) -> list[str]:
        return ["FLOAT", "INT64", "FLOAT", "FLOAT"]

    def output_shapes(self, inputs: Sequence[Any], constant: Any) -> list[list[Any]]:
        return [[inputs[0][0], constant(self._sizes.phases)]]

    def check_shapes(self, inputs: Sequence[tuple[int, ...]]) -> None:
        cases, weights = inputs[0][0], self.field_values["weight_count"]
        _expect(self.name, inputs, [(cases, self._sizes.feature_size), (cases, 2), (weights,)])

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
        features, handles, weights = inputs
        self._launch(weights, handles, features, outputs[0], input_desc[0].dims[0], stream)
