"""A step of training with our scan, against autograd through PyTorch's own."""

import pytest
import torch

from sprmamba.model import Settings
from sprmamba.training.kernels import with_fast_kernels
from sprmamba.training.loss import multi_stage_loss
from tests.models import SMALL, random_model


def case(settings, frames):
    model = random_model(settings).cuda()
    fast, name = with_fast_kernels(model, torch.device("cuda"))
    assert name == "our compiled scan"
    torch.manual_seed(0)
    features = torch.randn(2, frames, settings.feature_size).cuda()
    return model, fast, features, torch.randint(settings.phases, (2, frames)).cuda()


@pytest.mark.parametrize("settings", [SMALL, Settings(stages=2, blocks=2)], ids=["small", "wide"])
def test_outputs_and_gradients_match_autograd(settings):
    model, fast, features, labels = case(settings, 300)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        torch.testing.assert_close(fast(features), model(features), rtol=0, atol=1e-4)
        found, expected = (
            torch.autograd.grad(multi_stage_loss(run(features), labels), list(model.parameters()))
            for run in (fast, model)
        )
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours - theirs).abs().max() <= 1e-3 * theirs.abs().max() + 1e-6


def test_steps_in_mixed_precision_lower_the_loss():
    model, fast, features, labels = case(SMALL, 100)
    optimiser = torch.optim.AdamW(model.parameters(), 1e-3)
    losses = []
    for _ in range(10):
        with torch.autocast("cuda", torch.bfloat16, enabled=torch.cuda.is_bf16_supported(False)):
            logits = fast(features)
        loss = multi_stage_loss(logits, labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0]
