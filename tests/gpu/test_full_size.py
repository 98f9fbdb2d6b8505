"""The full-size model on each back end of a real GPU."""

import numpy as np
import pytest
import torch

from sprmamba_runtime.backends.self_test import SelfTest, bordered_frames, check_pictures
from sprmamba_runtime.bundle import SELF_TEST
from sprmamba_runtime.video.capture import CapturedFrame, Layout
from tests.gpu.backends import BACKENDS, open_on
from tests.gpu.full_size import full_bundle, full_checkpoint


@pytest.fixture(scope="module", params=["fp16", "fp32"])
def folder(request, device, tmp_path_factory):
    return full_bundle(request.param, tmp_path_factory.mktemp("full"))


@pytest.fixture(scope="module", params=BACKENDS)
def recognizer(request, folder):
    return open_on(request.param, folder, full_checkpoint())


def test_it_passes_its_self_test(recognizer, folder):
    checks = SelfTest.load(folder / SELF_TEST).run(recognizer.bundle, recognizer.pipeline)
    assert [str(check) for check in checks if not check.passed] == []
    assert "full-size pictures" in {check.name for check in checks}


@pytest.mark.parametrize(
    "layout", [Layout("nv12", 1080, 1920), Layout("bgra", 2160, 3840)], ids=str
)
def test_the_recipe_of_a_device_frame_is_the_hosts(recognizer, layout):
    frame = bordered_frames(layout)[0]
    on_device = CapturedFrame(torch.from_numpy(frame.pixels).cuda(), layout.pixel_format)
    found = recognizer.prepare(on_device).picture()
    expected = recognizer.bundle.card.recipe.apply(frame.rgb())
    assert np.ptp(expected) > 20
    assert all(check.passed for check in check_pictures([found], [expected]))
