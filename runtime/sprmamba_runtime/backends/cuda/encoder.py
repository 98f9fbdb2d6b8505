"""From frames to features on a GPU: the recipe's graph, then the backbone."""

import logging
import math
import threading
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from sprmamba_plugins.driver import DeviceBuffer, HostDeviceBuffer, gpu
from sprmamba_runtime._util.arrays import Floats, Pixels
from sprmamba_runtime.backends.cuda.device import BATCH, DeviceEncoder, SharedStream
from sprmamba_runtime.backends.pipeline import Frames
from sprmamba_runtime.backends.self_test import bordered_frames, check_pictures
from sprmamba_runtime.bundle import LARGEST_GRAPH_SIDE, Bundle
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.video.capture import CapturedFrame, Layout
from sprmamba_runtime.video.device_array import DeviceArray

_log = logging.getLogger(__name__)

MOST_LAYOUTS = 4  # each holds memory, and on TensorRT takes a build


class DeviceRecipe:
    """The recipe's graph for one layout of frames, with fixed buffers."""

    def __init__(self, library: DeviceEncoder, stream: SharedStream, layout: Layout, side: int):
        self._stream = stream
        self._shape = (side, side, 3)
        sizes_bytes = {"frame": math.prod(layout.shape), "picture": side * side * 3, "box": 4 * 4}
        if layout.pixel_format == "nv12":
            sizes_bytes["yuv_to_rgb"] = 4 * 3 * 4
        with stream.turn():
            self._buffers = {name: stream.zeros(size) for name, size in sizes_bytes.items()}
        self.picture: DeviceBuffer = self._buffers["picture"]
        with gpu().current():
            addresses = {name: buffer.address for name, buffer in self._buffers.items()}
            self.enqueue = library.bind_recipe(layout, addresses)
        with stream.turn():
            self.replay = library.capture(self.enqueue)

    def load(self, frame: CapturedFrame) -> None:
        """Enqueue the copy of a frame to the graph's input."""
        if isinstance(frame.pixels, DeviceArray):
            frame.pixels.pack(self._buffers["frame"].address, self._stream)
        else:
            frame.pixels = np.ascontiguousarray(frame.pixels)
            self._stream.send(self._buffers["frame"].address, frame.pixels)
        if frame.yuv_to_rgb is not None:
            self._stream.send(self._buffers["yuv_to_rgb"].address, frame.yuv_to_rgb)

    def apply(self, frame: CapturedFrame) -> Pixels:
        with self._stream.turn():
            self.load(frame)
            self.replay()
            return self._stream.receive(self.picture.address, self._shape)


@dataclass(frozen=True, eq=False)
class FrameForGpu:
    frame: CapturedFrame
    recipe: DeviceRecipe

    def picture(self) -> Pixels:
        return self.recipe.apply(self.frame)


class GpuEncoder:
    """It has pinned buffers for a batch of pictures and their features."""

    def __init__(self, bundle: Bundle, stream: SharedStream, library: DeviceEncoder) -> None:
        side = bundle.card.recipe.size
        self._bundle = bundle
        self._stream = stream
        self._library = library
        self.capture = library.capture
        self._pictures = HostDeviceBuffer((BATCH, side, side, 3), np.uint8)
        self.features = HostDeviceBuffer((BATCH, bundle.sizes.feature_size))
        stream.upload(self._pictures)
        self._bound = cache(partial(library.bind, self._pictures.address, self.features.address))
        self._recipes: dict[Layout, DeviceRecipe | None] = {}
        self._adding = threading.Lock()
        self._warned = False

    def defer(self, frame: CapturedFrame) -> FrameForGpu | None:
        """None if the host has to apply the recipe."""
        layout = frame.layout
        if not self._bundle.has_recipe_graph or max(layout[1:]) > LARGEST_GRAPH_SIDE:
            return None
        if layout not in self._recipes:
            with self._adding:
                self._add_recipe(layout)
        recipe = self._recipes.get(layout)
        return FrameForGpu(frame, recipe) if recipe else None

    def encode(self, frames: Frames) -> Floats:
        with self._stream.turn():
            self.load(frames)
            self.enqueue_backbone(len(frames))
            return self._stream.fetch(self.features, len(frames))

    def load(self, frames: Frames) -> None:
        """Enqueue what brings the frames' pictures to the backbone's input."""
        on_host = [row for row, frame in enumerate(frames) if isinstance(frame, np.ndarray)]
        for row in on_host:
            self._pictures.host[row] = frames[row]
        if on_host:
            self._stream.upload(self._pictures, len(frames))
        for row, frame in enumerate(frames):
            if isinstance(frame, FrameForGpu):
                frame.recipe.load(frame.frame)
                frame.recipe.replay()
                self.take_picture(frame.recipe, row)

    def take_picture(self, recipe: DeviceRecipe, row: int) -> None:
        size = recipe.picture.size_bytes
        self._stream.copy(self._pictures.address + row * size, recipe.picture.address, size)

    def enqueue_backbone(self, rows: int) -> None:
        self._bound(rows)()

    def _add_recipe(self, layout: Layout) -> None:
        if layout in self._recipes:
            return
        if len(self._recipes) < MOST_LAYOUTS:
            self._recipes[layout] = self._checked_recipe(layout)
        elif not self._warned:
            self._warned = True
            _log.warning(
                "Frames have come in over %d sizes or formats, so further ones, such as %s, "
                "are resized on the host.",
                MOST_LAYOUTS,
                layout,
            )

    def _checked_recipe(self, layout: Layout) -> DeviceRecipe | None:
        """It is used only if it gives the host's pictures."""
        specification = self._bundle.card.recipe
        frames = bordered_frames(layout)
        expected = [specification.apply(frame.rgb()) for frame in frames]  # a crop may not fit
        try:
            recipe = DeviceRecipe(self._library, self._stream, layout, specification.size)
            for check in check_pictures([recipe.apply(frame) for frame in frames], expected):
                if not check.passed:
                    raise SprmError(f"it fails its self-test: {check}")
        except Exception as error:  # the GPU libraries' errors have no narrower common base
            _log.warning(
                "The GPU cannot run the recipe for %s frames (%s), so the host resizes them.",
                layout,
                error,
            )
            return None
        return recipe
