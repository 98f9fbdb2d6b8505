"""Reading other programs' weight files without running any code in them."""

import pickle
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from sprmamba_runtime.errors import SprmError


def is_safetensors(path: Path) -> bool:
    if not path.is_file():
        raise SprmError(f"there is no weights file at {path}")
    with path.open("rb") as file:
        return file.read(9)[8:] == b"{"


def read_state_dict(path: Path) -> dict[str, Tensor]:
    """A bare state dict, or one under `model`, without DataParallel's `module.` prefix."""
    try:
        stored = (
            load_file(path) if is_safetensors(path) else torch.load(path, "cpu", weights_only=True)
        )
    except (
        SafetensorError,
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        LookupError,
        ValueError,
    ) as error:
        raise SprmError(
            f"{path} is damaged, is not a weights file, or holds pickled code, which is never run; "
            "save `model.state_dict()` alone"
        ) from error
    if isinstance(stored, dict) and isinstance(stored.get("model"), dict):
        stored = stored["model"]
    if not isinstance(stored, dict) or not all(isinstance(t, Tensor) for t in stored.values()):
        raise SprmError(f"{path} is not a state dict; save `model.state_dict()` alone")
    return {str(name).removeprefix("module."): tensor for name, tensor in stored.items()}
