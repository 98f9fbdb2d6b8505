"""Reading other programs' weight files without running any code in them."""

import pickle
import re
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from sprmamba.checkpoint_file import is_safetensors
from sprmamba_runtime.errors import SprmError, listed

Weights = dict[str, Tensor]

# Where training scripts keep the weights, such as `state_dict`, `model_state_dict` and `net`.
# DINO's keep a `student` too, but the `teacher` is the one to use.
_WEIGHT_KEY = re.compile(r"(?i)(model|net|network|module)?_?(state_?dict|state|weights)?|teacher")
_OTHER_STATE = re.compile(r"(?i)optim|sched|scaler|rng|callback|loop|metric|loss|criterion")
_WRAPPERS = re.compile(r"(?<![^.])(?:_orig_mod|module)\.")  # torch.compile's and DataParallel's
_LIGHTNING_NETWORKS = ("model.", "net.", "network.")
_LIGHTNING_EXTRAS = re.compile(
    r"[^.]*(ema|loss|criterion|metric|class_weight)|(fc|head|classifier)\."
)

# What researchers save beside the weights: classes, and the builders of plain values.
_DATA = re.compile(
    r"(?!subprocess\.).*\.[A-Z]\w*|(numpy|collections|datetime)\..*"
    r"|builtins\.(bool|dict|float|frozenset|int|list|long|object|range|slice|str|unicode)"
)
_MAPPINGS = re.compile(r".*([dD]ict|CfgNode|Config|Munch|Box)\w*")
_IN_OLD_FILES = [  # those of PyTorch before 1.6 cannot be asked what they name
    "argparse.Namespace",
    "numpy.core.multiarray._reconstruct",
    "numpy.core.multiarray.scalar",
    "numpy._core.multiarray._reconstruct",
    "numpy._core.multiarray.scalar",
    "numpy.dtype",
    "numpy.ndarray",
]
_UNREADABLE = (
    SafetensorError,
    pickle.UnpicklingError,
    AssertionError,
    AttributeError,
    EOFError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
)


class _Unread:
    """Stands in for a class or a function that the file names, which is never imported."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


class _UnreadMapping:
    """PyTorch's reader fills only its own kinds of dictionary."""

    def __new__(cls, *_: object) -> Any:
        return OrderedDict()


def read_state_dict(path: Path, landmark: str | None = None) -> Weights:
    """A network's weights under its own names, wherever a training script has put them.

    With the name of one of its weights as a `landmark`, it is found under any prefix.
    """
    found = _state_dicts(_load(path))
    if landmark:
        marked = {k: own for k, own in found.items() if any(n.endswith(landmark) for n in own)}
        found = marked or found
    usual = [key for key in found if all(map(_WEIGHT_KEY.fullmatch, key))]
    keys = usual or list(found)
    if not keys:
        raise SprmError(f"{path} holds no state dict; save `model.state_dict()`")
    if not all(_are_equal(found[keys[0]], found[key]) for key in keys[1:]):
        raise SprmError(
            f"{path} has several sets of weights ({listed(['/'.join(key) for key in keys])}); "
            "save the one that you want alone"
        )
    weights = found[keys[0]]
    prefix = _prefix_of(landmark, weights, path) if landmark else _lightning_prefix(weights)
    return {name.removeprefix(prefix): t for name, t in weights.items() if name.startswith(prefix)}


def _load(path: Path) -> object:
    try:
        if is_safetensors(path):
            return load_file(path)
        names = _IN_OLD_FILES
        if zipfile.is_zipfile(path):
            names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        stand_ins: list[Any] = [
            (_UnreadMapping if _MAPPINGS.fullmatch(name) else _Unread, name)
            for name in names
            if _DATA.fullmatch(name)
        ]
        with torch.serialization.safe_globals(stand_ins):
            return torch.load(path, "cpu", weights_only=True)
    except _UNREADABLE as error:
        raise SprmError(
            f"{path} is damaged, is not a weights file, or holds pickled code, which is never run; "
            "save `model.state_dict()` alone"
        ) from error


def _state_dicts(stored: object, keys: tuple[str, ...] = ()) -> dict[tuple[str, ...], Weights]:
    """By the keys that lead to each, up to two deep."""
    if not isinstance(stored, dict):
        return {}
    items = [(name, value) for name, value in dict.items(stored) if isinstance(name, str)]
    tensors = {_WRAPPERS.sub("", name): t for name, t in items if isinstance(t, Tensor)}
    if any("." in name for name in tensors):  # unlike a loss or a score that is saved beside them
        return {keys: tensors}
    found: dict[tuple[str, ...], Weights] = {}
    for name, value in items if len(keys) < 2 else []:
        if not _OTHER_STATE.search(name):
            found |= _state_dicts(value, (*keys, name))
    return found


def _are_equal(one: Weights, other: Weights) -> bool:
    return one.keys() == other.keys() and all(torch.equal(one[n], other[n]) for n in one)


def _prefix_of(landmark: str, weights: Weights, path: Path) -> str:
    prefixes = [name.removesuffix(landmark) for name in weights if name.endswith(landmark)]
    usual = [prefix for prefix in prefixes if prefix in ("", *_LIGHTNING_NETWORKS)]
    if len(usual or prefixes) > 1:
        raise SprmError(
            f"{path} has several networks ({listed(prefixes)}); save the one that you want alone"
        )
    return (usual or prefixes or [""])[0]


def _lightning_prefix(weights: Weights) -> str:
    """The attribute that holds the network, if all else is a loss, a head or an averaged copy."""
    for prefix in _LIGHTNING_NETWORKS:
        others = [name for name in weights if not name.startswith(prefix)]
        if len(others) < len(weights) and all(map(_LIGHTNING_EXTRAS.match, others)):
            return prefix
    return ""
