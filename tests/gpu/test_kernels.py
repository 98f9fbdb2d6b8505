"""The kernels, through the plugins' `enqueue` on device addresses."""

from dataclasses import asdict
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from sprmamba.model import Settings, selective_scan
from sprmamba_export.reference import reference_probabilities, synthetic_features
from sprmamba_plugins.driver import CudaStream
from sprmamba_plugins.launch import MoveLauncher, state_handle
from sprmamba_plugins.operations import FusedStep, SelectiveScan
from tests.models import SCAN_SHAPES, SMALL, kernel_inputs, random_model, scan_case, state_moves


@pytest.fixture
def stream():
    """PyTorch's copies and our launches share this stream."""
    stream = CudaStream()
    with torch.cuda.stream(torch.cuda.ExternalStream(stream.handle)):
        yield stream
    stream.wait()


def enqueuer(operation, inputs, outputs, stream):
    def describe(tensor):
        kind = SimpleNamespace(name="HALF" if tensor.dtype == torch.float16 else "FLOAT")
        return SimpleNamespace(dims=tuple(tensor.shape), type=kind)

    operation.check_shapes([tuple(tensor.shape) for tensor in inputs])
    operation.prepare()
    descriptions = [[describe(tensor) for tensor in side] for side in (inputs, outputs)]
    return lambda: operation.enqueue(
        *descriptions,
        *([t.data_ptr() for t in side] for side in (inputs, outputs)),
        0,
        stream.handle,
    )


@pytest.mark.parametrize("aliased", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("shape", SCAN_SHAPES)
def test_the_scan_matches_pytorch(stream, shape, dtype, aliased):
    inputs, y, h = scan_case(*shape, dtype)
    inputs = [tensor.cuda() for tensor in inputs]
    outputs = [torch.empty_like(inputs[0]), inputs[-1] if aliased else torch.empty_like(inputs[-1])]
    enqueuer(SelectiveScan({}), inputs, outputs, stream)()
    np.testing.assert_allclose(outputs[0].cpu(), y, atol=1e-4, rtol=torch.finfo(dtype).eps)
    np.testing.assert_allclose(outputs[1].cpu(), h, atol=1e-4, rtol=0)


@pytest.mark.parametrize("shape", SCAN_SHAPES)
def test_the_stateless_scan_matches_pytorch(stream, shape):
    inputs = scan_case(*shape)[0][:6]
    found = torch.empty_like(inputs[0]).cuda()
    enqueuer(SelectiveScan({"stateless": 1}), [t.cuda() for t in inputs], [found], stream)()
    np.testing.assert_allclose(found.cpu(), selective_scan(*inputs)[0], atol=1e-4, rtol=0)


def fused_step(model, cases, stream):
    sizes, weights = kernel_inputs(model)
    states = torch.zeros(cases, sizes.state_floats).cuda()
    handles = torch.tensor([state_handle(state.data_ptr()) for state in states]).cuda()
    features, result = (torch.zeros(cases, n).cuda() for n in (sizes.feature_size, sizes.phases))
    operation = FusedStep(asdict(sizes) | {"weight_count": len(weights)})
    inputs = [features, handles, torch.from_numpy(weights).cuda()]
    return enqueuer(operation, inputs, [result], stream), features, handles, states, result


@pytest.mark.parametrize(
    ("settings", "cases", "frames"),
    [
        pytest.param(SMALL, 5, 120, id="small"),
        pytest.param(Settings(), 2, 70, id="full"),
        pytest.param(Settings(), 1, 17_000, id="long"),
    ],
)
def test_graph_replay_matches_pytorch_across_every_rings_wrap(stream, settings, cases, frames):
    model = random_model(settings)
    videos = np.stack([synthetic_features(model, frames, seed) for seed in range(cases)], 1)
    enqueue, features, _, states, result = fused_step(model, cases, stream)
    replay = stream.capture(enqueue)
    states.zero_()
    found = []
    for row in torch.from_numpy(videos).cuda():
        features.copy_(row)
        replay()
        found.append(result.clone())
    expected = np.stack([reference_probabilities(model, videos[:, i]) for i in range(cases)], 1)
    assert expected.std(0).mean() > 0.05
    assert np.abs(torch.stack(found).cpu().numpy() - expected).max() < 1e-4


def test_arbitrary_values_are_not_followed_as_a_handle(stream):
    enqueue, _, handles, states, result = fused_step(random_model(), 3, stream)
    handles[0], handles[1] = 0, 12345
    enqueue()
    assert result.isnan().all(1).tolist() == [True, True, False]
    assert states.any(1).tolist() == [False, False, True]


def test_the_state_moves_as_it_does_on_the_host(stream):
    moves, state, tensors = state_moves(frame=59)
    on_gpu = [torch.from_numpy(array.copy()).cuda() for array in (state, tensors)]
    handle = torch.tensor(state_handle(on_gpu[0].data_ptr())).cuda()
    for table, on_host in ((moves.reads, moves.read), (moves.writes, moves.write)):
        rows = torch.from_numpy(table).cuda()
        arguments = handle.data_ptr(), on_gpu[1].data_ptr(), table is moves.writes, stream.handle
        MoveLauncher()(rows.data_ptr(), len(table), *arguments)
        on_host(state, tensors)
        assert [t.cpu().numpy().tobytes() for t in on_gpu] == [state.tobytes(), tensors.tobytes()]
