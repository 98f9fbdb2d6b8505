import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from sprmamba.checkpoint import Checkpoint
from sprmamba_export import build
from sprmamba_export.build import build_bundle
from sprmamba_export.destination import new_folder
from sprmamba_export.reference import TorchEncoder
from sprmamba_runtime import Recognizer, SprmError
from sprmamba_runtime.backends.cpu.session import open_session
from sprmamba_runtime.backends.self_test import SelfTest
from sprmamba_runtime.bundle import BACKBONE_GRAPH, SELF_TEST, STEP_GRAPH, Bundle, write_manifest
from tests.clips import steady, write_clip
from tests.models import random_model


def contents(folder):
    return {file.name: file.is_file() and file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("name", [BACKBONE_GRAPH, STEP_GRAPH])
def test_graphs_are_valid_at_opset_20_and_hold_no_paths(bundle, name):
    model = onnx.load(bundle / name)
    onnx.checker.check_model(model, full_check=True)
    assert model.ir_version == 10
    assert {entry.domain: entry.version for entry in model.opset_import}[""] == 20
    assert b".py" not in b"".join(node.SerializeToString() for node in model.graph.node)
    assert bytes(Path(onnx.__file__).parents[1]) not in (bundle / name).read_bytes()


def test_each_scan_is_one_node_that_a_plugin_can_replace(bundle, checkpoint):
    model, settings = onnx.load(bundle / STEP_GRAPH), checkpoint.temporal.settings
    custom = [node for node in model.graph.node if node.domain]
    assert [node.op_type for node in custom] == ["SelectiveScan"] * (
        2 * settings.stages * settings.blocks
    )
    attributes = {attribute.name: attribute.s for attribute in custom[0].attribute}
    assert attributes == {"plugin_namespace": b"sprmamba", "plugin_version": b"1", "stateless": b""}
    assert [function.name for function in model.functions] == ["SelectiveScan"]


def test_another_onnx_runtime_runs_the_step_graph(bundle):
    session, rng = open_session(bundle / STEP_GRAPH, 1), np.random.default_rng(0)
    inputs = {i.name: rng.random(i.shape, np.float32) for i in session.get_inputs()}
    inputs["frame"] = np.array([23], np.int32)
    found = ReferenceEvaluator(str(bundle / STEP_GRAPH)).run(["probabilities"], inputs)
    assert np.abs(found[0] - session.run(["probabilities"], inputs)[0]).max() < 1e-4


@pytest.mark.parametrize("batch", [1, 2, 7])
def test_the_backbone_takes_any_batch(bundle, checkpoint, batch):
    frames = np.random.default_rng(batch).integers(0, 256, (batch, 64, 64, 3), np.uint8)
    expected = TorchEncoder(checkpoint.backbone).encode(frames)
    assert expected.std() > 0.01
    np.testing.assert_allclose(Recognizer.open(bundle).pipeline.encode(frames), expected, atol=1e-5)


def test_a_graph_that_differs_from_pytorch_leaves_the_old_bundle(
    bundle, checkpoint, tmp_path, monkeypatch
):
    export = build.step_graph
    monkeypatch.setattr(build, "step_graph", lambda _: export(random_model(seed=1, stages=1)))
    folder = shutil.copytree(bundle, tmp_path / "m")
    with pytest.raises(SprmError, match=r"no bundle was written(.|\n)*cpu.*ok\n.*onnx.*FAILED"):
        build_bundle(Checkpoint(checkpoint.card, random_model(stages=1)), folder, overwrite=True)
    assert contents(folder) == contents(bundle)
    assert list(tmp_path.iterdir()) == [folder]


def test_only_a_plain_bundle_is_replaced_and_only_on_request(bundle, tmp_path):
    def write(folder, overwrite):
        with new_folder(folder, overwrite) as scratch:
            (scratch / "new").touch()

    folder = shutil.copytree(bundle, tmp_path / "m")
    with pytest.raises(SprmError, match="--overwrite"):
        write(folder, False)
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(SprmError, match=r"notes\.txt"):
        write(folder, True)
    assert contents(folder) == contents(bundle) | {"notes.txt": b"mine"}
    (folder / "notes.txt").unlink()
    write(folder, True)
    assert contents(tmp_path) == {"m": False} and contents(folder) == {"new": b""}


def test_another_programs_files_of_the_same_names_are_not_a_bundle(tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "my app"}')
    (tmp_path / BACKBONE_GRAPH).write_text("mine")
    with pytest.raises(SprmError, match="never replaced"), new_folder(tmp_path, True):
        pass


def test_build_then_run_needs_no_flag(command, checkpoint, tmp_path):
    Checkpoint(checkpoint.card, random_model(stages=1, blocks=1)).save(tmp_path / "a.safetensors")
    built = command("sprm-export", "build", "a.safetensors", "--crop", "1,2,30,40")
    assert built.returncode == 0 and built.stdout.endswith("Next: sprm-run features.npy\n")
    assert Bundle.open(tmp_path / "sprm-model").card.recipe.crop == (1, 2, 30, 40)
    np.save(tmp_path / "features.npy", np.ones((21, 3)))
    assert command("sprm-run", "features.npy").returncode == 0
    write_clip(tmp_path / "a.mp4", steady(25, 1))
    assert "built without a backbone" in command("sprm-run", "a.mp4").stderr


def test_verify_on_a_video(command, bundle, checkpoint, tmp_path):
    write_clip(tmp_path / "a.mp4", steady(25, 9))
    checkpoint.save(tmp_path / "a.safetensors")
    done = command(
        "sprm-export", "verify", bundle, "--video", "a.mp4", "--checkpoint", "a.safetensors"
    )
    assert done.returncode == 0 and done.stdout.count("video: end to end, 9 frames") >= 2


def test_verify_fails_on_other_answers(command, bundle, tmp_path):
    copy = Bundle.open(shutil.copytree(bundle, tmp_path / "m"))
    test = SelfTest.load(bundle / SELF_TEST)
    replace(test, probabilities=test.probabilities + np.float32(2e-4)).save(copy.folder / SELF_TEST)
    write_manifest(copy.folder, copy.card, copy.settings, copy.precision, copy.provenance)
    done = command("sprm-export", "verify", "m", "--backend", "cpu")
    assert done.returncode == 1 and "FAILED" in done.stderr and "onnx" not in done.stderr
