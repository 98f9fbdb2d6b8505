"""`sprm-export standalone`, used as a program that has none of our code would use it."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from typer.testing import CliRunner

from sprmamba.checkpoint import Checkpoint
from sprmamba_export.build import build_bundle
from sprmamba_export.cli import app
from sprmamba_export.destination import STANDALONE
from sprmamba_export.standalone import joining
from sprmamba_export.standalone.temporal import Rings
from sprmamba_plugins.operations import fused_step_fields
from sprmamba_runtime import Recognizer, SprmError
from sprmamba_runtime.bundle import Bundle, write_manifest
from sprmamba_runtime.video import nv12
from tests.export.tensorrt_rtx_build import built_outputs
from tests.models import random_model

STORED = Path(__file__).parents[1] / "stored"
TINY = STORED / "v1_frames"


def standalone(bundle, folder, options=""):
    arguments = ["standalone", str(bundle), "-o", str(folder), *options.split()]
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def loop(graph, inputs, state=None):
    session = onnxruntime.InferenceSession(graph)
    first_input, state_input = session.get_inputs()
    state = np.zeros(state_input.shape, np.float32) if state is None else state
    rows = []
    for one in inputs:
        probabilities, state = session.run(None, {first_input.name: one[None], "state": state})
        rows.append(probabilities[0])
    return np.array(rows), state


def random_features(bundle, frames):
    size = Bundle.open(bundle).sizes.feature_size
    return np.random.default_rng(0).standard_normal((frames, size), np.float32)


def on_cpu_back_end(bundle, features, **options):
    stream = Recognizer.open(bundle, "cpu", features_only=True).stream(**options)
    return np.array([stream.push_features(vector).probabilities for vector in features])


def with_recipe(folder, **changes):
    copy = Bundle.open(shutil.copytree(TINY, folder))
    card = replace(copy.card, recipe=replace(copy.card.recipe, **changes))
    write_manifest(folder, card, copy.settings, copy.precision, copy.provenance)
    return folder


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("standalone") / "out"
    said = standalone(TINY, folder, "--frame-size 320x200 --pixel-format NV12 --matrix bt709")
    assert said.count("  ok") == 4
    assert "320x200 nv12 frames, bt709, limited range" in said
    return folder


def test_the_folder_and_the_graphs_interface(written):
    files = {str(path.relative_to(written)) for path in written.rglob("*") if path.is_file()}
    assert files == {STANDALONE.record, *STANDALONE.other_files}
    record = json.loads((written / "model.json").read_text("utf-8"))
    assert (written / "labels.txt").read_text("utf-8").splitlines() == record["labels"]
    session = onnxruntime.InferenceSession(written / "model.onnx")
    tensors = [*session.get_inputs(), *session.get_outputs()]
    assert [(tensor.name, tensor.type, tensor.shape) for tensor in tensors] == [
        ("frame", "tensor(uint8)", [1, 300, 320]),
        ("state", "tensor(float)", [1, record["state_floats"]]),
        ("probabilities", "tensor(float)", [1, 5]),
        ("new_state", "tensor(float)", [1, record["state_floats"]]),
    ]
    assert json.loads(session.get_modelmeta().custom_metadata_map["sprmamba"]) == record


def test_it_holds_only_standard_operators_and_tensorrt_rtx_builds_it(written):
    model = onnx.load(written / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {""}
    assert [node.op_type for node in model.graph.node if "frame" in node.input] == ["Cast"]
    assert built_outputs(written / "model.onnx")["probabilities"] == [1, 5]


def test_the_test_vectors_are_what_the_runtime_gives(written):
    frames = np.fromfile(written / "test/frames.bin", np.uint8).reshape(-1, 300, 320)
    expected = np.fromfile(written / "test/probabilities.bin", "<f4").reshape(-1, 5)
    stream = Recognizer.open(TINY, "cpu").stream()
    pictures = [nv12.nv12_to_rgb(frame, nv12.coefficients("bt709", False)) for frame in frames]
    assert np.abs([stream.push(rgb).probabilities for rgb in pictures] - expected).max() < 1e-5
    assert np.abs(loop(written / "model.onnx", frames)[0] - expected).max() < 1e-5


def test_the_fused_graph_has_the_plugins_node_and_weights(written):
    bundle = Bundle.open(TINY)
    graph = onnx.load(written / "model_fused.onnx").graph
    (node,) = (node for node in graph.node if node.domain)
    assert node.op_type == "FusedStep"
    assert [node.input[1], *node.output] == ["state", "probabilities", "new_state"]
    assert graph.input[1].type.tensor_type.shape.dim[1].dim_value == bundle.sizes.state_floats
    (stored,) = (tensor for tensor in graph.initializer if tensor.name == node.input[2])
    weights = bundle.packed_weights()
    assert np.array_equal(onnx.numpy_helper.to_array(stored), weights)
    assert {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute} == {
        "plugin_namespace": b"sprmamba",
        "plugin_version": b"1",
        **fused_step_fields(bundle.sizes, len(weights), state_tensor=True),
    }


def test_the_temporal_part_matches_the_cpu_back_end_across_every_rings_wrap(bundle):
    opened = Bundle.open(bundle)
    features = random_features(bundle, 3 * opened.sizes.stride * opened.sizes.history)
    found, _ = loop(joining.join(opened, None, Rings(opened)).SerializeToString(), features)
    assert np.abs(found - on_cpu_back_end(bundle, features)).max() < 1e-4


def test_an_ablation_without_a_backbone(checkpoint, tmp_path):
    changes = {"branches": "mamba", "sampling": "long", "convolution": "plain"}
    model = random_model(stages=1, blocks=2, **changes)
    build_bundle(Checkpoint(checkpoint.card, model), tmp_path / "bundle", backend="cpu")
    assert "features only" in standalone(tmp_path / "bundle", tmp_path / "out")
    assert not (tmp_path / "out/model.onnx").exists()


@pytest.mark.parametrize("high", [0, 255, 256])
def test_the_frame_number_counts_on_where_a_float32_would_stop(written, high):
    graph = written / "parts/temporal.onnx"
    features = random_features(TINY, 2)
    _, state = loop(graph, features)
    state[0, :2] = 65535, high
    assert loop(graph, features, state)[1][0, :2].tolist() == [1, high + 1]


def test_a_model_that_looks_ahead_has_its_window_as_the_state(tmp_path):
    bundle = STORED / "v1_released"
    assert "--mode live --context 7" in standalone(bundle, tmp_path / "out", "--context 7")
    features = random_features(bundle, 20)
    found, _ = loop(tmp_path / "out/parts/temporal.onnx", features)
    assert np.abs(found - on_cpu_back_end(bundle, features, context=7)).max() < 1e-4


def test_a_released_recipe_is_left_to_the_host_and_says_so(tmp_path):
    bundle = with_recipe(tmp_path / "bundle", resample="released")
    with pytest.raises(SprmError, match="your program must apply it; pass --frame-size 32x32"):
        standalone(bundle, tmp_path / "out", "--frame-size 1920x1080")
    assert "has applied the recipe" in standalone(bundle, tmp_path / "out", "--frame-size 32x32")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "give the size of your frames"),
        ("--frame-size 1920", "WIDTHxHEIGHT"),
        ("--frame-size 0x10", "from 1 to 4096"),
        ("--frame-size 7680x4320", "from 1 to 4096"),
        ("--frame-size 641x480 --pixel-format nv12", "must be even"),
        ("--frame-size 640x480 --matrix bt709", "only for --pixel-format nv12"),
        ("--frame-size 100x100", "does not fit a 100x100 picture"),
        ("--frame-size 640x480 --context 0", "the context is 0"),
    ],
)
def test_senseless_options_are_refused(options, message, tmp_path):
    bundle = with_recipe(tmp_path / "bundle", crop=(50, 0, 60, 60))
    with pytest.raises(SprmError, match=message):
        standalone(bundle, tmp_path / "out", options)
    assert list(tmp_path.iterdir()) == [bundle]


def test_only_its_own_folder_is_replaced_and_only_by_graphs_that_pass(
    written, tmp_path, monkeypatch
):
    folder = shutil.copytree(written, tmp_path / "out")
    with pytest.raises(SprmError, match="pass --overwrite"):
        standalone(TINY, folder, "--frame-size 64x64")
    (folder / "triton/sprmamba/1/model.plan").write_text("mine")
    with pytest.raises(SprmError, match=r"holds triton/sprmamba/1/model\.plan"):
        standalone(TINY, folder, "--frame-size 64x64 --overwrite")
    (folder / "triton/sprmamba/1/model.plan").unlink()

    step = Rings.step
    with monkeypatch.context() as patch, pytest.raises(SprmError, match=r"temporal.*FAILED"):
        patch.setattr(Rings, "step", lambda self, features, state: step(self, features, state * 0))
        standalone(TINY, folder, "--frame-size 64x64 --overwrite")
    assert (folder / "model.onnx").read_bytes() == (written / "model.onnx").read_bytes()
    assert "64x64 bgra" in standalone(
        TINY, folder, "--frame-size 64X64 --pixel-format bgra --overwrite"
    )
    assert list(tmp_path.iterdir()) == [folder]
