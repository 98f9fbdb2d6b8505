"""Writing ONNX graphs as arithmetic. It takes milliseconds, where an export takes seconds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import compose, helper, inliner, numpy_helper

from sprmamba_export.graphs import IR_VERSION, OPSET

Operand: TypeAlias = "Value | ArrayLike"
Shape = Sequence[int | str]  # a name stands for any size


class Graph:
    def __init__(self, name: str) -> None:
        self.model = helper.make_model(
            helper.make_graph([], name, [], []),
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
        )
        self._graph = self.model.graph

    def input(self, name: str, dtype: DTypeLike, shape: Shape) -> "Value":
        self._graph.input.append(helper.make_tensor_value_info(name, _onnx_type(dtype), shape))
        return Value(self, name, np.dtype(dtype))

    def output(self, name: str, value: "Value", dtype: DTypeLike, shape: Shape) -> None:
        """Make it an output. That renames it, so no later node can take it."""
        old_name = value.cast(dtype).name
        for node in self._graph.node:
            for names in (node.input, node.output):
                names[:] = [name if other == old_name else other for other in names]
        self._graph.output.append(helper.make_tensor_value_info(name, _onnx_type(dtype), shape))

    def constant(self, values: Operand, dtype: DTypeLike) -> "Value":
        if isinstance(values, Value):
            return values
        name = f"constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return Value(self, name, np.dtype(dtype))

    def node(
        self, operator: str, inputs: Sequence["Value"], dtype: DTypeLike, **attributes: Any
    ) -> "Value":
        return self.node_with_outputs(operator, inputs, [dtype], **attributes)[0]

    def node_with_outputs(
        self,
        operator: str,
        inputs: Sequence["Value"],
        dtypes: Sequence[DTypeLike],
        **attributes: Any,
    ) -> list["Value"]:
        name = f"{operator}_{len(self._graph.node)}"
        outputs = [Value(self, f"{name}_{i}", np.dtype(dtype)) for i, dtype in enumerate(dtypes)]
        node = helper.make_node(
            operator, [v.name for v in inputs], [v.name for v in outputs], name, **attributes
        )
        self._graph.node.append(node)
        return outputs

    def include(self, model: onnx.ModelProto, inputs: Mapping[str, "Value"]) -> dict[str, "Value"]:
        """Copy in a model whose outputs are float32, with its functions written out."""
        prefix = f"part_{len(self._graph.node)}/"
        part = compose.add_prefix_graph(inliner.inline_local_functions(model).graph, prefix)
        for name, value in inputs.items():
            self._graph.node.append(helper.make_node("Identity", [value.name], [prefix + name]))
        self._graph.node.extend(part.node)
        self._graph.initializer.extend(part.initializer)
        names = [output.name for output in model.graph.output]
        return {name: Value(self, prefix + name, np.dtype(np.float32)) for name in names}

    def arange(self, count: "Value | int") -> "Value":
        """float32 0, 1, ... up to an int64 count, which must not depend on data."""
        bounds = [self.constant(bound, np.int64) for bound in (0, count, 1)]
        return self.node("Range", bounds, np.int64).cast(np.float32)

    def concat(self, values: Sequence["Value"], axis: int = 0) -> "Value":
        return self.node("Concat", values, values[0].dtype, axis=axis)


@dataclass(frozen=True)
class Value:
    """A tensor in a graph. A plain number or array beside it takes its type."""

    graph: Graph
    name: str
    dtype: np.dtype[Any]

    def _with(self, operator: str, other: Operand, dtype: DTypeLike | None = None) -> "Value":
        inputs = [self, self.graph.constant(other, self.dtype)]
        return self.graph.node(operator, inputs, self.dtype if dtype is None else dtype)

    def _along(self, operator: str, integers: Sequence[int], **attributes: Any) -> "Value":
        inputs = [self, self.graph.constant(integers, np.int64)]
        return self.graph.node(operator, inputs, self.dtype, **attributes)

    def __add__(self, other: Operand) -> "Value":
        return self._with("Add", other)

    def __sub__(self, other: Operand) -> "Value":
        return self._with("Sub", other)

    def __mul__(self, other: Operand) -> "Value":
        return self._with("Mul", other)

    def __truediv__(self, other: Operand) -> "Value":
        return self._with("Div", other)

    def __floordiv__(self, other: Operand) -> "Value":
        """Integers must not be negative."""
        return (self / other).floor() if self.dtype.kind == "f" else self / other

    def __mod__(self, other: Operand) -> "Value":
        return self - self // other * other

    def __gt__(self, other: Operand) -> "Value":
        return self._with("Greater", other, np.bool_)

    def __lt__(self, other: Operand) -> "Value":
        return self._with("Less", other, np.bool_)

    def __and__(self, other: "Value") -> "Value":
        return self._with("And", other)

    def __or__(self, other: "Value") -> "Value":
        return self._with("Or", other)

    def minimum(self, other: Operand) -> "Value":
        return self._with("Min", other)

    def maximum(self, other: Operand) -> "Value":
        return self._with("Max", other)

    def clip(self, least: Operand, most: Operand) -> "Value":
        return self.minimum(most).maximum(least)

    def abs(self) -> "Value":
        return self.graph.node("Abs", [self], self.dtype)

    def floor(self) -> "Value":
        return self.graph.node("Floor", [self], self.dtype)

    def round(self) -> "Value":
        """A half goes to the even neighbour."""
        return self.graph.node("Round", [self], self.dtype)

    def cast(self, dtype: DTypeLike) -> "Value":
        if self.dtype == dtype:
            return self
        return self.graph.node("Cast", [self], dtype, to=_onnx_type(dtype))

    def sum(self, axis: int) -> "Value":
        return self._along("ReduceSum", [axis], keepdims=0)

    def max(self, axis: int) -> "Value":
        return self._along("ReduceMax", [axis], keepdims=0)

    def min(self, axis: int) -> "Value":
        return self._along("ReduceMin", [axis], keepdims=0)

    def reshape(self, *shape: int) -> "Value":
        return self._along("Reshape", shape)

    def unsqueeze(self, *axes: int) -> "Value":
        return self._along("Unsqueeze", axes)

    def squeeze(self, *axes: int) -> "Value":
        return self._along("Squeeze", axes)

    def slice(self, start: int, stop: int, axis: int = 0) -> "Value":
        bounds = [self.graph.constant([number], np.int64) for number in (start, stop, axis)]
        return self.graph.node("Slice", [self, *bounds], self.dtype)

    def take(self, indices: Operand, axis: int = 0) -> "Value":
        """As numpy.take."""
        inputs = [self, self.graph.constant(indices, np.int32).cast(np.int32)]
        return self.graph.node("Gather", inputs, self.dtype, axis=axis)


def where(condition: Value, chosen: Value, otherwise: Operand) -> Value:
    inputs = [condition, chosen, chosen.graph.constant(otherwise, chosen.dtype)]
    return chosen.graph.node("Where", inputs, chosen.dtype)


def _onnx_type(dtype: DTypeLike) -> onnx.TensorProto.DataType:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
