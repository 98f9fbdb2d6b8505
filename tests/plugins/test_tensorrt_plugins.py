"""The plugin classes in a real registry: TensorRT's, or TensorRT-RTX's, which needs no GPU."""

import gc
import inspect
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from sprmamba_plugins import tensorrt
from sprmamba_plugins.layout import StepSizes
from sprmamba_plugins.operations import fused_step_fields
from sprmamba_plugins.tensorrt import create_plugin, register
from sprmamba_runtime.backends.trt import builder, runners

SIZES = StepSizes(5, 21, 20, 12, 3, 2, 6, 7, 18, 2, 3, 9, 4)
FIELDS = {"SelectiveScan": {"stateless": 0}, "FusedStep": fused_step_fields(SIZES, 12345)}


@pytest.fixture(scope="module")
def trt():
    module = pytest.importorskip("tensorrt" if find_spec("tensorrt") else "tensorrt_rtx")
    register(module)
    register(module)
    gc.collect()
    return module


def values(fields):
    return {field.name: int(field.data[0]) for field in fields}


@pytest.mark.parametrize("name", FIELDS)
def test_plugins_are_created_cloned_and_restored_from_their_fields(trt, name):
    creator = trt.get_plugin_registry().get_creator(name, "1", "sprmamba")
    assert [field.name for field in creator.field_names] == list(FIELDS[name])
    clone = create_plugin(trt, name, FIELDS[name]).clone()
    gc.collect()
    fields = clone.get_fields_to_serialize()
    # Called on the base class, this passes through TensorRT's C++ interface.
    restored = trt.IPluginCreatorV3One.create_plugin(
        creator, name, fields, trt.TensorRTPhase.RUNTIME
    )
    assert values(restored.get_fields_to_serialize()) == FIELDS[name]
    identity = restored.plugin_name, restored.plugin_version, restored.plugin_namespace
    assert identity == (name, "1", "sprmamba")


def descriptions(trt, types, layout="LINEAR"):
    tensors = [trt.DynamicPluginTensorDesc() for _ in types]
    for tensor, name in zip(tensors, types, strict=True):
        tensor.desc.type, tensor.desc.format = getattr(trt, name), getattr(trt.TensorFormat, layout)
    return tensors


@pytest.mark.parametrize(
    ("name", "inputs", "outputs"),
    [
        ("SelectiveScan", ["float32"] * 7, ["float32"] * 2),
        (
            "SelectiveScan",
            ["float16", "float16", "float32", "float16", "float16", "float32", "float32"],
            ["float16", "float32"],
        ),
        ("FusedStep", ["float32", "int64", "float32"], ["float32"]),
    ],
)
def test_plugins_take_their_own_types_and_no_others(trt, name, inputs, outputs):
    plugin, types = create_plugin(trt, name, FIELDS[name]), inputs + outputs
    assert plugin.get_output_data_types([getattr(trt, t) for t in inputs]) == [
        getattr(trt, t) for t in outputs
    ]
    for i in range(len(types)):
        assert plugin.supports_format_combination(i, descriptions(trt, types), len(inputs))
        assert not plugin.supports_format_combination(
            i, descriptions(trt, types, "CHW32"), len(inputs)
        )
        wrong = [*types[:i], "int8", *types[i + 1 :]]
        assert not plugin.supports_format_combination(i, descriptions(trt, wrong), len(inputs))


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("SelectiveScan", [(2, 9, 8), (2, 9, 8), (8, 4), (2, 9, 4), (2, 9, 4), (8,), (1, 8, 4)]),
        ("FusedStep", [(3, 21), (3, 2), (12344,)]),
    ],
)
def test_shapes_that_would_overrun_a_buffer_are_refused(trt, name, shapes):
    tensors = [trt.PluginTensorDesc() for _ in shapes]
    for tensor, shape in zip(tensors, shapes, strict=True):
        tensor.dims = trt.Dims(shape)
    with pytest.raises(ValueError, match="needs inputs of shapes"):
        create_plugin(trt, name, FIELDS[name]).on_shape_change(tensors, [])


ENTRY_POINTS = """
    createInferBuilder_INTERNAL createInferRefitter_INTERNAL createInferRuntime_INTERNAL
    createNvOnnxParserRefitter_INTERNAL createNvOnnxParser_INTERNAL getBuilderPluginRegistry
    getNvOnnxParserVersion getPluginRegistry initLibNvInferPlugins
"""
LIFE_OF_A_PLUGIN = f"""
import tensorrt_bindings as trt
from sprmamba_plugins.tensorrt import create_plugin, creators
for name, given in {FIELDS}.items():
    fields = create_plugin(trt, name, given).get_fields_to_serialize()
    creator, phase = creators(trt)[name], trt.TensorRTPhase.RUNTIME
    again = trt.IPluginCreatorV3One.create_plugin(creator, name, fields, phase)
    assert {{field.name: field.data[0] for field in again.get_fields_to_serialize()}} == given
print(*{{name for value in (trt, *vars(trt).values()) for name in dir(value)}})
"""


@pytest.mark.parametrize("major", [10, 11])
def test_tensorrts_own_bindings_take_the_plugins_and_have_every_name_we_use(tmp_path, major):
    """The bindings are real. The libraries behind them are empty, and nothing here calls them."""
    bindings = Path(os.environ.get("SPRM_TEST_BINDINGS", "."), f"tensorrt{major}")
    if not bindings.is_dir():
        pytest.skip("SPRM_TEST_BINDINGS does not hold TensorRT's bindings; see .ci/run")
    (tmp_path / "empty.c").write_text(
        "".join(f"void {name}() {{}}" for name in ENTRY_POINTS.split())
    )
    for library in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
        output = f"lib{library}.so.{major}"
        subprocess.run(
            ["cc", "-shared", "-fPIC", "empty.c", "-o", output], cwd=tmp_path, check=True
        )
    paths = {
        "PYTHONPATH": os.pathsep.join([str(bindings), *sys.path]),
        "LD_LIBRARY_PATH": str(tmp_path),
    }
    names = subprocess.check_output(
        [sys.executable, "-c", LIFE_OF_A_PLUGIN], env=os.environ | paths, text=True
    )

    objects = r"(?:trt|builder|network|config|profile|parser|engine|context|timing_cache)"
    source = "".join(inspect.getsource(module) for module in (builder, runners, tensorrt))
    paths = re.findall(rf"(?<![\w.]){objects}((?:\.\w+)+)", source)
    used = {name for path in paths for name in path[1:].split(".")}
    assert len(used) > 40 and used - set(names.split()) == set()
