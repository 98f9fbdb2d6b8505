import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file
from torch.nn import functional as F

from sprmamba.checkpoint import new_backbone
from sprmamba.pretrained import load_backbone
from sprmamba_runtime import SprmError
from sprmamba_runtime.video.recipe import Recipe


def frames(size):
    generator = torch.Generator().manual_seed(0)
    return torch.randint(256, (2, size, size, 3), dtype=torch.uint8, generator=generator)


@pytest.mark.parametrize("architecture", ["test_resnet", "test_vit", "test_convnext"])
def test_a_grid_follows_the_pooled_features_with_the_means_of_its_cells(architecture):
    backbone = new_backbone(architecture, Recipe(size=96), grid=2).eval()
    pixels = backbone.pixels(frames(96))
    _, (last,) = backbone.net.forward_intermediates(pixels, 1, norm=True)
    cells = F.adaptive_avg_pool2d(last, 2).flatten(2).mT.flatten(1)
    found = backbone(frames(96))
    assert found.shape[1] == backbone.feature_size
    torch.testing.assert_close(found, torch.cat([backbone.net(pixels), cells], 1))


def test_a_transformer_loads_from_a_file_at_our_size_or_its_own(tmp_path):
    original = timm.create_model("test_vit").eval()
    save_file(original.state_dict(), tmp_path / "vit.safetensors")
    source = str(tmp_path / "vit.safetensors")
    backbone, recipe = load_backbone(source, "test_vit")
    assert (recipe.resize, recipe.size) == (250, 224)
    assert backbone(frames(224)).shape == (2, 64)
    backbone, recipe = load_backbone(source, "test_vit", "own")
    assert (recipe.resize, recipe.size) == (179, 160)
    original.reset_classifier(0)
    torch.testing.assert_close(backbone(frames(160)), original(backbone.pixels(frames(160))))
    with pytest.raises(SprmError, match="read as test_convnext, lacks weights"):
        load_backbone(source, "test_convnext")


def test_a_torchvision_convnext_loads_as_dino_training_saves_it(tmp_path):
    layout = torchvision.models.convnext.CNBlockConfig
    stages = [layout(24, 32, 1), layout(32, 48, 2), layout(48, 64, 4), layout(64, None, 2)]
    original = torchvision.models.ConvNeXt(stages, layer_scale=0.5).eval()
    weights = {f"backbone.{name}": tensor for name, tensor in original.state_dict().items()}
    teacher = {**weights, "head.last_layer.weight": torch.zeros(3)}
    student = {f"module.{name}": tensor + 1 for name, tensor in teacher.items()}
    torch.save({"student": student, "teacher": teacher, "epoch": 60}, tmp_path / "a.pth")
    backbone, _ = load_backbone(str(tmp_path / "a.pth"), "test_convnext", 64)
    original.classifier[2] = torch.nn.Identity()
    for layer in original.modules():  # timm's test network differs from its real ones in these
        if isinstance(layer, torch.nn.GELU):
            layer.approximate = "tanh"
        elif isinstance(layer, torch.nn.LayerNorm):
            layer.eps = 1e-5
    torch.testing.assert_close(backbone(frames(64)), original(backbone.pixels(frames(64))))


def test_a_size_that_the_network_cannot_take_is_refused(tmp_path):
    with pytest.raises(SprmError, match="does not run at 32 pixels"):
        load_backbone(str(tmp_path / "a.pth"), "inception_v3", 32)
