import re

import pytest

from sprmamba.model import Settings
from sprmamba_plugins import compile_kernels, nvrtc
from sprmamba_plugins.host_build import KernelUnavailableError
from sprmamba_plugins.layout import PAPER_SIZES
from tests.models import kernel_inputs, random_model
from tests.plugins.cases import EVERY_SWITCH

pytest.importorskip("cuda.bindings.nvrtc")


def assert_clean(name, arch, tuning=None):
    options = "--ptxas-options=-v", "--no-cache"
    _, log = nvrtc.compile_source(name, arch, PAPER_SIZES, *options, tuning=tuning)
    assert set(re.findall(r"(\d+) bytes (?:spill|stack)", log)) == {"0"}, log
    assert "warning" not in log


@pytest.mark.parametrize("arch", ["sm_87", "sm_89", "sm_90", "sm_110", "sm_120"])
def test_every_kernel_compiles_without_spills_or_warnings(arch):
    sizes, _ = kernel_inputs(random_model(Settings()))
    assert sizes == PAPER_SIZES
    for name in nvrtc.TUNINGS:
        assert_clean(name, arch)


def test_the_steps_other_switches_compile_as_cleanly():
    assert_clean("fused_step", "sm_90", nvrtc.TUNINGS["fused_step"] | EVERY_SWITCH)


def test_cubins_are_cached_by_their_sizes_and_a_damaged_one_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("SPRM_CACHE", str(tmp_path))
    sizes, _ = kernel_inputs(random_model())
    cubins = compile_kernels("sm_87", sizes)
    assert set(cubins) == {"fused_step", "selective_scan", "training", "move_state", "pack_bytes"}
    assert all(cubin.startswith(b"\x7fELF") for cubin in cubins.values())
    assert compile_kernels("sm_87")["fused_step"] != cubins["fused_step"]
    with monkeypatch.context() as patch:
        patch.delattr(nvrtc, "compile_source")
        assert compile_kernels("sm_87", sizes) == cubins
    for file in tmp_path.iterdir():
        file.write_bytes(file.read_bytes()[:-100])
    assert compile_kernels("sm_87", sizes) == cubins


def test_an_unwritable_cache_is_reported_and_does_no_harm(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SPRM_CACHE", str(tmp_path / "file"))
    assert nvrtc.cubin("move_state", "sm_90", None).startswith(b"\x7fELF")
    assert "SPRM_CACHE" in caplog.text


def test_an_unknown_architecture_is_named():
    with pytest.raises(KernelUnavailableError, match="sm_12"):
        compile_kernels("sm_12")
