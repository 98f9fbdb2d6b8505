"""Extracting the features of cached frames, as they are and in varied views."""

import copy
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import cached_property, partial

import numpy as np
import torch

from sprmamba.checkpoint import sha256_of
from sprmamba.model.backbone import Backbone
from sprmamba.training.backbone import encode
from sprmamba.training.cache import Cache, Frames, digest
from sprmamba.training.process_group import ProcessGroup
from sprmamba.training.views import rounding_like_int8, varied_picture
from sprmamba_runtime._util.arrays import Floats, Pixels
from sprmamba_runtime.video.recipe import Recipe

_RUN = 32  # neighbouring frames that are all rounded like INT8's, or all not


class Extractor:
    """Each method fills the cache if need be, and returns a function that opens the features."""

    def __init__(
        self, backbone: Backbone, recipe: Recipe, cache: Cache, group: ProcessGroup
    ) -> None:
        self._backbone = backbone.channels_last_on(group.device).eval()
        self._recipe = recipe
        self._cache = cache
        self._group = group
        self._key = digest(sha256_of(backbone.state_dict()), recipe, backbone.grid)

    def exact(self, frames: Frames) -> Callable[[], Floats]:
        """In FP32, as the exported model gives them."""
        run = partial(encode, self._backbone, self._recipe, group=self._group)
        return self._cache.features(frames, self._key, self._backbone.feature_size, run)

    def view(self, frames: Frames, number: int) -> Callable[[], Floats]:
        """To train on. View 0 shows the pictures as they are, and each later one varies them."""
        key = digest(self._key, number, self._group.has_bfloat16)
        run = partial(self._encode_view, number)
        return self._cache.features(frames, key, self._backbone.feature_size, run)

    @cached_property
    def quick_backbone(self) -> Backbone:
        """BF16 is about three times as fast, and rounds less than a view must tolerate anyway."""
        if not self._group.has_bfloat16:
            return self._backbone
        quick = copy.deepcopy(self._backbone)
        quick.net.to(torch.bfloat16)
        return quick

    def _encode_view(self, number: int, squares: Pixels) -> Iterator[Floats]:
        network = self.quick_backbone
        if number == 0:
            yield from encode(network, self._recipe, squares, self._group)
            return
        rng = np.random.default_rng([number, len(squares)])
        for start in range(0, len(squares), _RUN):
            varied = np.stack([varied_picture(s, rng) for s in squares[start : start + _RUN]])
            with rounding_like_int8(network) if rng.random() < 0.25 else nullcontext():
                yield from encode(network, self._recipe, varied, self._group)
