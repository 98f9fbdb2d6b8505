import copy
import platform
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from unittest.mock import MagicMock, patch

import cv2
import numpy as np
import onnx
import pytest
import timm
import torch
from PIL import Image

from sprmamba.checkpoint import new_backbone
from sprmamba_export.build import build_bundle
from sprmamba_export.footage import Truth, count_frames, read_footage
from sprmamba_export.frame_format import FrameFormat
from sprmamba_export.gate import Gate
from sprmamba_export.graphs import backbone_graph
from sprmamba_export.int8.equalising import equalised
from sprmamba_export.int8.network import output_of, read_body, run_block
from sprmamba_export.int8.weights import LARGEST_WEIGHT, round_weights
from sprmamba_export.parity import ParityError
from sprmamba_export.precisions import Backbones
from sprmamba_export.reference import TorchEncoder, reference_probabilities
from sprmamba_export.standalone import write_standalone
from sprmamba_runtime import Recognizer, SprmError
from sprmamba_runtime.backends.cpu.openvino import OpenVinoEncoder
from sprmamba_runtime.backends.cpu.session import OnnxEncoder
from sprmamba_runtime.backends.self_test import NEAR_TIE, SelfTest, agreement, mean_cosine
from sprmamba_runtime.backends.trt import builder
from sprmamba_runtime.bundle import BACKBONE_GRAPH, CPU_BACKBONE_GRAPH, SELF_TEST, Bundle
from sprmamba_runtime.labels.settings import LabelSettings
from sprmamba_runtime.results.provenance import read_note
from sprmamba_runtime.video.recipe import Recipe
from tests.clips import steady, write_clip
from tests.export.tensorrt_rtx_build import built_outputs
from tests.models import SMALL, random_checkpoint
from tests.rtx import engine_size


@pytest.fixture(scope="module")
def checkpoint():
    """A narrow ResNet of the real one's layers, with a small temporal model."""
    settings = replace(SMALL, stages=1, blocks=1)
    narrow = {"channels": (16, 16, 32, 32), "layers": (1, 1, 1, 1)}
    with patch("timm.create_model", partial(timm.create_model, **narrow)):
        return random_checkpoint("resnet18", Recipe(resize=72, size=64), settings)


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("pictures"), np.random.default_rng(0)
    for case in "ab":
        (folder / case).mkdir()
        for second in range(60):
            picture = cv2.resize(rng.integers(30, 256, (5, 5, 3), np.uint8), (80, 80))
            Image.fromarray(picture).save(folder / case / f"{second}.png")
    return folder


@pytest.fixture(scope="module")
def int8_bundle(checkpoint, pictures, tmp_path_factory):
    folder = tmp_path_factory.mktemp("int8") / "model"
    build_bundle(checkpoint, folder, precision="int8", calibrate=[pictures], backend="cpu")
    return folder


def test_int8_keeps_the_features_of_unseen_frames(checkpoint, int8_bundle, pictures):
    frames = read_footage([pictures], checkpoint.card).held_out[0].frames
    found = Recognizer.open(int8_bundle, "cpu").pipeline.encode(frames)
    assert 0.999 < mean_cosine(found, TorchEncoder(checkpoint.backbone).encode(frames)) < 1 - 1e-6
    assert "0 of 5 blocks in FP32" in Bundle.open(int8_bundle).provenance["int8_cpu"]


def test_the_graph_for_gpus_is_symmetric_and_tensorrt_rtx_builds_it(int8_bundle):
    graph = onnx.load(int8_bundle / BACKBONE_GRAPH).graph
    zeros = [onnx.numpy_helper.to_array(t) for t in graph.initializer if t.name.endswith(".zero")]
    assert len(zeros) > 20
    assert all(zero.dtype == np.int8 and not zero.any() for zero in zeros)
    assert engine_size(int8_bundle, "backbone") > 10_000


@pytest.mark.parametrize(("for_cpu", "zero_type"), [(False, np.int8), (True, np.uint8)])
def test_the_standalone_graph_keeps_int8(int8_bundle, for_cpu, zero_type, tmp_path):
    write_standalone(
        Bundle.open(int8_bundle), tmp_path / "a", FrameFormat(160, 90), for_cpu=for_cpu
    )
    graph = onnx.load(tmp_path / "a/model.onnx").graph
    rounding = next(node for node in graph.node if node.op_type == "QuantizeLinear")
    (zero,) = (tensor for tensor in graph.initializer if tensor.name == rounding.input[2])
    assert onnx.numpy_helper.to_array(zero).dtype == zero_type


def test_a_cpu_without_vnni_gives_the_same_features(int8_bundle, tmp_path):
    if not shutil.which("qemu-x86_64") or "x86" not in platform.machine():
        pytest.skip("needs qemu-x86_64, on x86-64")
    program = (
        "import sys, numpy; from sprmamba_runtime.backends.cpu.session import OnnxEncoder;"
        "frames = numpy.random.default_rng(0).integers(2, size=(1, 64, 64, 3), dtype='u1') * 255;"
        "numpy.save(sys.argv[2], OnnxEncoder(sys.argv[1], may_saturate=False).encode(frames))"
    )
    command = [sys.executable, "-c", program, int8_bundle / CPU_BACKBONE_GRAPH]
    subprocess.run([*command, tmp_path / "own.npy"], check=True)
    subprocess.run(["qemu-x86_64", "-cpu", "Haswell", *command, tmp_path / "old.npy"], check=True)
    own, old = np.load(tmp_path / "own.npy"), np.load(tmp_path / "old.npy")
    assert np.abs(own - old).max() < 1e-3 * own.max()


def backbones(checkpoint, pictures, precision="int8"):
    footage = read_footage([pictures], replace(checkpoint.card, training="synthetic"))
    graph = backbone_graph(checkpoint.backbone, 64)
    built = Backbones(checkpoint, graph, footage, footage.calibration[:1])
    built.build(precision)
    return built


def test_equalising_keeps_the_function_and_evens_out_the_channels(checkpoint, pictures):
    frames = read_footage([pictures], checkpoint.card).calibration
    pixels = checkpoint.backbone.pixels(torch.from_numpy(frames))
    graph = backbone_graph(checkpoint.backbone, 64)
    even = equalised(graph, pixels)
    before, after = (OnnxEncoder(own).encode(frames) for own in (graph, even))
    assert np.abs(after - before).max() < 1e-5 * before.max()
    stems = (read_body(onnx.load_from_string(own).graph)[0] for own in (graph, even))
    before, after = (output_of(run_block(stem, pixels)).amax((0, 2, 3)) for stem in stems)
    assert after.max() == pytest.approx(before.max()) and after.median() > 1.1 * before.median()


def test_weights_are_rounded_with_less_error_than_to_the_nearest(checkpoint, pictures):
    footage = read_footage([pictures], checkpoint.card)
    seen, unseen = (
        checkpoint.backbone.pixels(torch.from_numpy(frames))
        for frames in (footage.calibration, footage.held_out[0].frames)
    )
    stem = read_body(onnx.load_from_string(backbone_graph(checkpoint.backbone, 64)).graph)[0]
    (rounded,) = round_weights([stem], seen)
    steps = rounded.steps[stem[0].output][:, None, None, None]
    assert (rounded.layers[0].weight / steps).abs().max().round() == LARGEST_WEIGHT
    nearest = replace(stem[0], weight=(stem[0].weight / steps).round() * steps)
    ours, plain = ((conv(unseen) - stem[0](unseen)).std() for conv in (rounded.layers[0], nearest))
    assert ours < plain / 2


def with_a_sensitive_block(checkpoint, loudness):
    """One channel is that much louder, and read that much less, so the others round to 0."""
    odd = copy.deepcopy(checkpoint)
    block = odd.backbone.net.layer4[0]
    with torch.no_grad():
        block.bn1.bias[0] = loudness
        block.conv2.weight[:, 0] /= loudness
        block.bn2.weight *= 20
    return odd


def test_a_sensitive_block_stays_in_fp32_if_fp16_would_overflow(checkpoint, pictures):
    verdicts = backbones(with_a_sensitive_block(checkpoint, 1e5), pictures).verdicts
    assert all("1 of 5 blocks in FP32" in verdicts[key] for key in ("int8_cpu", "int8_gpu"))


def test_a_sensitive_block_is_fp16_for_gpus(checkpoint, pictures, tmp_path):
    built = backbones(with_a_sensitive_block(checkpoint, 1e4), pictures)
    assert "1 of 5 blocks in FP32" in built.verdicts["int8_cpu"]
    assert "1 of 5 blocks in FP16" in built.verdicts["int8_gpu"]
    model = onnx.load_from_string(built.files[BACKBONE_GRAPH])
    onnx.checker.check_model(model, full_check=True)
    stored = {tensor.name: tensor.data_type for tensor in model.graph.initializer}
    weights = [stored.get(node.input[1]) for node in model.graph.node if node.op_type == "Conv"]
    assert weights[-3:] == [onnx.TensorProto.FLOAT16] * 3
    assert set(weights[:-3]) == {None}  # they are dequantised
    onnx.save(model, tmp_path / "backbone.onnx")
    assert built_outputs(tmp_path / "backbone.onnx", (1, 64, 64, 3)) == {"features": [1, 32]}


@pytest.fixture
def touchy(checkpoint, pictures):
    """The temporal model reads differences that are smaller than INT8's rounding."""
    touchy = replace(copy.deepcopy(checkpoint), card=replace(checkpoint.card, training="trained"))
    frames = read_footage([pictures], checkpoint.card).calibration
    features = torch.from_numpy(TorchEncoder(checkpoint.backbone).encode(frames))
    touchy.temporal.feature_mean.copy_(features.mean(0))
    touchy.temporal.feature_scale.fill_(1)
    _, spread, directions = torch.linalg.svd(features - features.mean(0))
    weight = touchy.temporal.stages[0].in_proj.weight
    weight.data = 20 * (directions / spread.clamp(min=1e-5)[:, None])[-len(weight) :]
    return touchy


def test_phases_that_change_are_refused_or_left_out_with_the_figures(touchy, pictures):
    with pytest.raises(ParityError, match=r"changes the answers.*agreement 0\.\d+.*near ties"):
        backbones(touchy, pictures)
    built = backbones(touchy, pictures, "auto")
    assert all("int8" not in own and own[-1] == "fp32" for own in built.choices.values())
    assert built.verdicts["int8_cpu"].startswith("Left out: INT8 for CPUs changes the answers")
    assert CPU_BACKBONE_GRAPH not in built.files


def test_the_gate_reports_accuracy_on_the_held_out_labels(checkpoint, pictures, tmp_path):
    trained = replace(checkpoint, card=replace(checkpoint.card, training="synthetic"))
    encoder = TorchEncoder(checkpoint.backbone)
    frames = read_footage([pictures], trained.card).held_out[0].frames
    said = reference_probabilities(checkpoint.temporal, encoder.encode(frames)).argmax(1)
    said[:15] = (said[:15] + 1) % len(trained.card.labels)
    for case in "ab":
        (tmp_path / f"{case}.txt").write_text("".join(f"{trained.card.labels[i]}\n" for i in said))
    truth = Truth(tmp_path, LabelSettings(), trained.card.labels)
    gate = Gate(trained, encoder, read_footage([pictures], trained.card, truth).held_out)
    assert "accuracy 75.00% against FP32's 75.00%, on 60 frames" in str(gate.judge(encoder, ""))


def test_a_near_tie_counts_as_agreeing():
    expected = np.array([[0.5, 0.47, 0.03], [0.5, 0.4, 0.1], [0.48, 0.47, 0.05], [0.9, 0.1, 0]])
    found = np.eye(3)[[1, 1, 2, 0]]
    assert (agreement(found, expected), agreement(found, expected, NEAR_TIE)) == (0.25, 0.5)


@pytest.fixture(scope="module")
def auto_bundle(checkpoint, pictures, tmp_path_factory):
    folder = tmp_path_factory.mktemp("auto") / "model"
    build_bundle(checkpoint, folder, precision="auto", calibrate=[pictures], backend="cpu")
    return folder


def test_auto_runs_in_the_fastest_precision_and_says_which(auto_bundle, command, tmp_path):
    write_clip(tmp_path / "a.mp4", steady(5, 2), rate=5)
    done = command("sprm-run", "a.mp4", "-m", auto_bundle, "-o", "a.csv")
    assert done.returncode == 0 and "The backbone runs in int8" in done.stderr
    assert read_note(tmp_path / "a.csv").provenance.precision == "int8"
    bundle = Bundle.open(auto_bundle)
    graphs = [variant.gpu_backbone.name for variant in bundle.variants("tensorrt-scan")]
    assert graphs == ["backbone_int8.onnx", "backbone_fp16.onnx", "backbone.onnx"]
    assert [variant.precision for variant in bundle.variants("cuda")] == ["fp16", "fp32"]


def test_the_process_that_builds_an_engine_takes_the_chosen_precision(auto_bundle, monkeypatch):
    def run_here(command, **options):
        builder._main(*command[3:])
        return subprocess.CompletedProcess(command, 0)

    def name_the_graph(trt, bundle, *rest):
        return bundle.gpu_backbone.name.encode(), b""

    monkeypatch.setattr(subprocess, "run", run_here)
    monkeypatch.setattr(builder, "build_engine", name_the_graph)
    for needs_a_gpu in ("gpu", "_machine", "import_tensorrt"):
        monkeypatch.setattr(builder, needs_a_gpu, MagicMock())
    monkeypatch.setattr(builder, "CacheEntry", lambda *key: MagicMock(read=lambda: None))
    variants = Bundle.open(auto_bundle).variants("tensorrt")
    built = [builder._build(variant, "backbone") for variant in variants]
    assert built == [b"backbone_int8.onnx", b"backbone_fp16.onnx", b"backbone.onnx"]


def test_a_precision_that_fails_its_self_test_is_not_used(auto_bundle, monkeypatch):
    test = SelfTest.load(auto_bundle / SELF_TEST)
    wrong = replace(test, int8_cpu_features=test.int8_cpu_features[:, ::-1])
    monkeypatch.setattr(SelfTest, "load", lambda path: wrong)
    bundle = Bundle.open(auto_bundle)
    assert Recognizer.open(bundle, "cpu").bundle.precision == bundle.choices["cpu"][1]
    assert Recognizer.open(bundle, "onnx").bundle.precision == "fp32"


def test_bf16_is_close_to_fp32(auto_bundle, pictures, checkpoint):
    try:
        encoder = OpenVinoEncoder(auto_bundle / BACKBONE_GRAPH, "bf16")
    except SprmError as error:
        pytest.skip(f"no BF16: {error}")
    frames = read_footage([pictures], checkpoint.card).calibration
    exact = TorchEncoder(checkpoint.backbone).encode(frames)
    assert 0.9999 < mean_cosine(encoder.encode(frames), exact) < 1 - 1e-7
    assert Bundle.open(auto_bundle).choices["cpu"] == ["int8", "bf16", "fp32"]


def test_a_child_that_is_forked_beside_the_fastest_backbone_ends(auto_bundle):
    program = (
        "import os, signal, sys; from sprmamba_runtime import Recognizer\n"
        "recognizer = Recognizer.open(sys.argv[1])\n"
        "if os.fork():\n"
        "    sys.exit(os.wait()[1] != 0)\n"
        "signal.alarm(20)"
    )
    subprocess.run([sys.executable, "-c", program, auto_bundle], check=True)


def test_importing_openvino_sends_no_telemetry(tmp_path):
    if not find_spec("openvino"):
        pytest.skip("not installed: openvino")
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('imported')")
    program = "from sprmamba_runtime.backends.cpu.openvino import import_openvino as i; i()"
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def test_frames_to_check_on_are_never_calibrated_on(checkpoint, pictures):
    for paths in ([pictures], [pictures / "a"], [pictures / "a", pictures / "a"]):
        footage = read_footage(paths, checkpoint.card)
        unseen = {
            frame.tobytes() for part in footage.held_out for frame in part.frames[part.first :]
        }
        seen = {frame.tobytes() for part in footage.trial for frame in part.frames}
        assert len(unseen) == count_frames(footage.held_out) >= 30
        assert not unseen & seen and seen >= {frame.tobytes() for frame in footage.calibration}


def test_what_cannot_be_calibrated_is_refused(checkpoint, pictures, tmp_path):
    with pytest.raises(SprmError, match="60 to check on, and they must be at least 4 and 300"):
        read_footage([pictures], replace(checkpoint.card, training="trained"))
    with pytest.raises(SprmError, match="go together"):
        build_bundle(checkpoint, tmp_path / "m", precision="int8")
    with pytest.raises(SprmError, match="no videos and no pictures"):
        build_bundle(checkpoint, tmp_path / "m", precision="int8", calibrate=[tmp_path])
    other = new_backbone("test_efficientnet", checkpoint.card.recipe)
    with pytest.raises(SprmError, match="plain ResNets"):
        read_body(onnx.load_from_string(backbone_graph(other, 64)).graph)
