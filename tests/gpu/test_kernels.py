"""The kernels on device addresses. The tests named "briefly" are short enough for racecheck."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from sprmamba.model import Settings, selective_scan
from sprmamba_export.reference import reference_probabilities, synthetic_features
from sprmamba_plugins.driver import CudaStream
from sprmamba_plugins.launch import MoveLauncher, state_handle
from sprmamba_plugins.operations import FusedStep, SelectiveScan, fused_step_fields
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
    operation = FusedStep(fused_step_fields(sizes, len(weights)))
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


@pytest.mark.parametrize("in_place", [False, True])
def test_a_state_tensor_is_stepped_in_place_or_copied_first(stream, in_place):
    model = random_model()
    videos = np.stack([synthetic_features(model, 70, seed) for seed in range(2)], 1)
    sizes, weights = kernel_inputs(model)
    operation = FusedStep(fused_step_fields(sizes, len(weights), state_tensor=True))
    weights = torch.from_numpy(weights).cuda()
    state = torch.zeros(2, sizes.state_floats).cuda()
    found = torch.zeros(len(videos), 2, sizes.phases).cuda()
    for features, result in zip(torch.from_numpy(videos).cuda(), found, strict=True):
        new_state = state if in_place else torch.empty_like(state)
        enqueuer(operation, [features, state, weights], [result, new_state], stream)()
        state = new_state
    expected = np.stack([reference_probabilities(model, videos[:, i]) for i in range(2)], 1)
    np.testing.assert_allclose(found.cpu(), expected, atol=1e-4, rtol=0)


def test_briefly_that_the_scan_matches_pytorch(stream):
    test_the_scan_matches_pytorch(stream, (2, 5, 21, 11, 21, 11), torch.float32, aliased=False)


def test_arbitrary_values_are_not_followed_as_a_handle(stream):
    enqueue, _, handles, states, result = fused_step(random_model(), 3, stream)
    handles[0], handles[1] = 0, 12345
    enqueue()
    assert result.isnan().all(1).tolist() == [True, True, False]
    assert states.any(1).tolist() == [False, False, True]


def test_briefly_that_the_state_moves_as_it_does_on_the_host(stream):
    moves, state, tensors = state_moves(frame=59)
    on_gpu = [torch.from_numpy(array.copy()).cuda() for array in (state, tensors)]
    handle = torch.tensor(state_handle(on_gpu[0].data_ptr())).cuda()
    for table, on_host in ((moves.reads, moves.read), (moves.writes, moves.write)):
        rows = torch.from_numpy(table).cuda()
        arguments = handle.data_ptr(), on_gpu[1].data_ptr(), table is moves.writes, stream.handle
        MoveLauncher()(rows.data_ptr(), len(table), *arguments)
        on_host(state, tensors)
        assert [t.cpu().numpy().tobytes() for t in on_gpu] == [state.tobytes(), tensors.tobytes()]
