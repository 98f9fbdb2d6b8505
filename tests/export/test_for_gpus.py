"""What can be checked of the GPU path without one: its graphs, FP16, and its refusals."""

import copy
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator

from sprmamba.checkpoint import new_backbone
from sprmamba_export.build import build_bundle
from sprmamba_export.frame_format import FrameFormat
from sprmamba_export.graphs import backbone_graph
from sprmamba_export.reference import TorchEncoder
from sprmamba_export.standalone import write_standalone
from sprmamba_export.torch_gpu import for_inference
from sprmamba_runtime import SprmError
from sprmamba_runtime.backends import load_untested
from sprmamba_runtime.backends.graph_bytes import without_functions
from sprmamba_runtime.backends.self_test import SelfTest, check_end_to_end, check_features
from sprmamba_runtime.backends.trt.builder import engine_entry
from sprmamba_runtime.bundle import BACKBONE_GRAPH, SELF_TEST, STEP_GRAPH, Bundle
from sprmamba_runtime.video.capture import Layout
from sprmamba_runtime.video.recipe import Recipe
from tests.rtx import engine_size


@pytest.fixture(scope="module")
def half_bundle(checkpoint, tmp_path_factory):
    folder = tmp_path_factory.mktemp("half") / "model"
    trained = replace(checkpoint, card=replace(checkpoint.card, training="trained"))
    report = build_bundle(trained, folder, precision="fp16", backend="cpu")
    assert [check.measure for check in report["cpu"]] == ["error", "cosine", "agreement"]
    return folder


@pytest.mark.parametrize(
    ("which", "kind"),
    [
        ("bundle", "backbone"),
        ("half_bundle", "backbone"),
        ("bundle", "bodies"),
        ("bundle", Layout("nv12", 1080, 1920)),
    ],
)
def test_tensorrt_rtx_builds_every_graph(request, which, kind):
    assert engine_size(request.getfixturevalue(which), kind) > 10_000


@pytest.mark.parametrize("architecture", ["test_resnet", "test_vit"])
def test_the_backbones_uint8_input_feeds_only_a_cast(architecture):
    """TensorRT refuses anything else, even Shape. A transformer needs the batch size."""
    backbone = new_backbone(architecture, Recipe(size=160))
    nodes = onnx.load_from_string(backbone_graph(backbone, 160)).graph.node
    assert [node.op_type for node in nodes if "frames" in node.input] == ["Cast"]
    assert "Range" not in {node.op_type for node in nodes}


def test_stripping_the_bodies_changes_nothing_else(bundle):
    graph = (bundle / STEP_GRAPH).read_bytes()
    expected = onnx.load_from_string(graph)
    del expected.functions[0]
    assert onnx.load_from_string(without_functions(graph)) == expected


def test_engines_are_keyed_by_their_graph_and_machine(bundle, half_bundle):
    def path(folder, kind, *machine):
        return engine_entry(Bundle.open(folder), kind, machine).path

    paths = [path(bundle, kind, "Orin", "10.3") for kind in ("backbone", "fused", "scan")]
    paths += [path(bundle, "backbone", "Orin", "10.7"), path(bundle, "backbone", "H100", "10.3")]
    layouts = Layout("rgb", 720, 1280), Layout("rgb", 1080, 1920), Layout("bgr", 720, 1280)
    paths += [path(bundle, layout, "Orin", "10.3") for layout in layouts]
    assert len({*paths, path(half_bundle, "backbone", "Orin", "10.3")}) == 9
    assert path(half_bundle, "fused", "Orin", "10.3") == paths[1]


def test_fp16_is_typed_in_the_graph_and_survives_black_white_and_saturated_frames(half_bundle):
    model = onnx.load(half_bundle / BACKBONE_GRAPH)
    onnx.checker.check_model(model, full_check=True)
    weights = {tensor.name: tensor.data_type for tensor in model.graph.initializer}
    convolutions = [node for node in model.graph.node if node.op_type == "Conv"]
    assert {weights[node.input[1]] for node in convolutions} == {onnx.TensorProto.FLOAT16}
    # Unlike ONNX Runtime on a CPU, this evaluator rounds every result to float16.
    test = SelfTest.load(half_bundle / SELF_TEST)
    assert {0, 255} <= {frame.mean() for frame in test.frames}
    (found,) = ReferenceEvaluator(model).run(None, {"frames": test.frames})
    assert found.dtype == np.float32
    assert check_features("", Bundle.open(half_bundle), found, test.frame_features).passed


def test_the_standalone_graph_keeps_fp16(half_bundle, tmp_path):
    write_standalone(Bundle.open(half_bundle), tmp_path / "a", FrameFormat(160, 90))
    constants = onnx.load(tmp_path / "a/model.onnx").graph.initializer
    assert onnx.TensorProto.FLOAT16 in {tensor.data_type for tensor in constants}


def test_the_fp16_limits_catch_other_answers(half_bundle):
    bundle, ones = Bundle.open(half_bundle), np.eye(50, dtype=np.float32)
    assert not check_features("", bundle, ones + 0.03, ones).passed
    assert not check_features("", bundle, ones * np.nan, ones).passed
    assert not check_end_to_end("", bundle, ones[[1, *range(1, 50)]], ones)[0].passed


def test_a_near_tie_does_not_refuse_a_good_fp16_engine_but_another_phase_does(half_bundle):
    bundle = Bundle.open(half_bundle)
    pipeline = load_untested(bundle, "cpu", backbone=True)
    test = SelfTest.load(half_bundle / SELF_TEST)

    def passes_when_pytorch_prefers_the_second_by(margin):
        expected = test.frame_probabilities.copy()
        *_, second, best = expected[3].argsort()
        expected[3, second] = expected[3, best] + margin
        checks = replace(test, frame_probabilities=expected).run(bundle, pipeline)
        return all(check.passed for check in checks)

    assert passes_when_pytorch_prefers_the_second_by(0.002)
    assert not passes_when_pytorch_prefers_the_second_by(0.1)


def test_a_backbone_that_would_overflow_fp16_is_refused(checkpoint, tmp_path):
    loud = copy.deepcopy(checkpoint)
    loud.backbone.net.bn1.bias.data += 1e5
    with pytest.raises(SprmError, match="too much for fp16"):
        build_bundle(loud, tmp_path / "m", precision="fp16")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("half", "tolerance"), [(False, 1e-5), (True, 1e-2)])
def test_the_pytorch_gpu_backbone_folds_its_norms(checkpoint, bundle, half, tolerance):
    test, folded = SelfTest.load(bundle / SELF_TEST), for_inference(checkpoint.backbone, half)
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in folded.modules())
    found = TorchEncoder(folded).encode(test.frames)
    assert np.abs(found - test.frame_features).max() < tolerance * test.frame_features.max()
