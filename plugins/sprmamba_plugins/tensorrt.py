"""The `SelectiveScan` and `FusedStep` plugins, for TensorRT 10.3 and later."""

import copy
import ctypes
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from sprmamba_plugins.host_build import KernelUnavailableError
from sprmamba_plugins.operations import FusedStep, Operation, SelectiveScan

NAMESPACE = "sprmamba"
VERSION = "1"


@cache
def register(trt: Any) -> None:
    """Add both plugins to the given TensorRT module's registry. Calling it again is harmless.

    Where the native library has been loaded, its plugins stay: each reads the other's engines.
    """
    registry = trt.get_plugin_registry()
    for name, creator in creators(trt).items():
        added = registry.register_creator(creator, NAMESPACE)
        if not added and registry.get_creator(name, VERSION, NAMESPACE) is None:
            raise KernelUnavailableError(f"TensorRT refuses to register the {name} plugin")


def create_plugin(trt: Any, name: str, field_values: Mapping[str, int]) -> Any:
    """A plugin for `network.add_plugin_v3`. It lives as long as the process."""
    fields = _Fields(trt, field_values)
    return creators(trt)[name].create_plugin(name, fields.collection, trt.TensorRTPhase.BUILD)


class _Fields:
    """A field collection, with the arrays and the list that it only points to."""

    def __init__(self, trt: Any, values: Mapping[str, int]) -> None:
        self._arrays = {name: np.array([value], np.int32) for name, value in values.items()}
        self._fields = [
            trt.PluginField(n, a, trt.PluginFieldType.INT32) for n, a in self._arrays.items()
        ]
        self.collection = trt.PluginFieldCollection(self._fields)


@cache  # the registry does not keep creators alive
def creators(trt: Any) -> dict[str, Any]:
    """The creators by name. The classes are made here, since their bases come from `trt`."""
    interfaces = trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime

    class Plugin(*interfaces):  # type: ignore[misc]
        def __init__(self, operation: Operation) -> None:
            for interface in interfaces:
                interface.__init__(self)
            # The bindings' destructor drops a reference, and the last one runs the destructor. So
            # whether Python or TensorRT frees a plugin, it is freed twice unless one is kept.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
            self.operation = operation
            self.plugin_name, self.num_outputs = operation.name, operation.outputs
            self.plugin_namespace, self.plugin_version = NAMESPACE, VERSION
            self._fields = _Fields(trt, operation.field_values)

        def get_capability_interface(self, kind: Any) -> "Plugin":
            return self

        def clone(self) -> "Plugin":
            return Plugin(copy.copy(self.operation))

        def get_fields_to_serialize(self) -> Any:
            return self._fields.collection

        def get_output_data_types(self, input_types: Sequence[Any]) -> list[Any]:
            names = self.operation.types(input_types[0].name)[-self.num_outputs :]
            return [getattr(trt.DataType, name) for name in names]

        def get_output_shapes(self, inputs: Any, shape_inputs: Any, builder: Any) -> list[Any]:
            return [
                trt.DimsExprs(s) for s in self.operation.output_shapes(inputs, builder.constant)
            ]

        def supports_format_combination(self, position: int, tensors: Any, num_inputs: int) -> bool:
            # Only the tensors up to `position` are settled yet.
            own, types = tensors[position].desc, self.operation.types(tensors[0].desc.type.name)
            return bool(own.format == trt.TensorFormat.LINEAR and own.type.name == types[position])

        def configure_plugin(self, inputs: Any, outputs: Any) -> None:
            """Nothing depends on the range of shapes."""

        def set_tactic(self, tactic: int) -> None:
            """There is only the default one."""

        def attach_to_context(self, context: Any) -> "Plugin":
            self.operation.prepare()
            return self.clone()

        def on_shape_change(self, inputs: Any, outputs: Any) -> None:
            self.operation.check_shapes([tuple(tensor.dims) for tensor in inputs])
            self.operation.prepare()  # the builder times plugins that it has not attached

        def enqueue(self, *arguments: Any) -> None:
            self.operation.enqueue(*arguments)

    class Creator(trt.IPluginCreatorV3One):  # type: ignore[misc]
        def __init__(self, kind: type[Operation]) -> None:
            trt.IPluginCreatorV3One.__init__(self)
            self._kind, self._fields = kind, _Fields(trt, dict.fromkeys(kind.field_names, 0))
            self.name, self.plugin_namespace, self.plugin_version = kind.name, NAMESPACE, VERSION
            self.field_names = self._fields.collection

        def create_plugin(self, name: str, fields: Any, phase: Any) -> Plugin:
            own = (field for field in fields or () if field.name in self._kind.field_names)
            return Plugin(self._kind({field.name: int(field.data[0]) for field in own}))

    return {kind.name: Creator(kind) for kind in (SelectiveScan, FusedStep)}
