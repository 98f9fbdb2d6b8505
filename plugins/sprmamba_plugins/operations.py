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


class FusedStep:
    """Features (cases, D), state handles (cases, 2) and packed weights to (cases, phases).

    The state is no tensor of TensorRT's, so whether it copies or aliases tensors does not matter.
    """

    name: ClassVar[str] = "FusedStep"
    field_names: ClassVar[tuple[str, ...]] = (*(f.name for f in fields(StepSizes)), "weight_count")
    outputs = 1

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
