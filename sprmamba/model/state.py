"""What a stream remembers, and the part of it that one step reads and writes."""

from typing import NamedTuple

import torch
from torch import Tensor

from sprmamba.model.settings import Settings


class Position(NamedTuple):
    """Where a frame stands in its window or subsequence."""

    carry: Tensor  # (1,): 0 at the first entry, which clears the convolution and the scan
    visible: Tensor  # (span,): the cached keys that are filled, then True for the frame itself


class Clock(NamedTuple):
    count: Tensor  # type: ignore[assignment]  # (1,): frames so far, with the norms' pseudo-frame
    window: Position  # of a block's first mixer, whatever its sampling
    long: Position

    @staticmethod
    def at(frame: Tensor, settings: Settings) -> "Clock":
        """The clock of frame number `frame`, an integer tensor (1,)."""

        def position(elapsed: Tensor, span: int, stride: int) -> Position:
            # Cached entry j is filled once j + 1 strides have elapsed.
            entries = torch.arange(1, span + 1, dtype=frame.dtype, device=frame.device)
            filled_at = entries % span * stride
            return Position((elapsed >= stride).float(), elapsed >= filled_at)

        positions = (
            position(frame, settings.history, settings.stride)
            if strided
            else position(frame % settings.window, settings.window, 1)
            for strided in settings.strided
        )
        return Clock(frame.float() + 2, *positions)


class MixerCache(NamedTuple):
    """What one SRTM reads. The step returns the same, but only the new key and value."""

    norm_in: Tensor  # (1, 4C)
    norm_out: Tensor  # (1, 4C)
    conv: Tensor  # (1, conv_width - 1, E), oldest first
    scan: Tensor  # (1, E, N)
    keys: Tensor  # (1, span - 1, C / 2)
    values: Tensor  # (1, span - 1, C / 2)


# What a stage reads or writes in a step, in CACHE_NAMES order, with the blocks along axis 0.
# "taps" is the dilated convolution's: the inputs two dilations and one dilation ago (blocks, 2, C)
# are read, and this frame's (blocks, C) is written.
Cache = list[Tensor]
CACHE_NAMES = ("taps", *(f"{m}.{name}" for m in ("window", "long") for name in MixerCache._fields))


class _MixerState:
    """One SRTM of every block of a stage. The norms are shared; the rest has one slot a stride."""

    def __init__(self, settings: Settings, like: Tensor, width: int, strided: bool) -> None:
        self._window = None if strided else settings.window
        slots, span = settings.stride if strided else 1, settings.span(strided)
        blocks, inner = settings.blocks, settings.expand * width
        self.norms = like.new_zeros(2, blocks, 4 * width)
        self.conv = like.new_zeros(slots, blocks, settings.conv_width - 1, inner)
        self.scan = like.new_zeros(slots, blocks, inner, settings.state_size)
        self.keys = like.new_zeros(slots, blocks, span - 1, settings.attention_width(width))
        self.values = torch.zeros_like(self.keys)

    def read(self, frame: int) -> Cache:
        slot = frame % len(self.scan)
        return [*self.norms, self.conv[slot], self.scan[slot], self.keys[slot], self.values[slot]]

    def write(self, frame: int, new: MixerCache) -> None:
        entry, slot = (frame % self._window, 0) if self._window else divmod(frame, len(self.scan))
        self.norms[0], self.norms[1] = new.norm_in, new.norm_out
        self.conv[slot], self.scan[slot] = new.conv, new.scan
        entry %= self.keys.shape[2]
        self.keys[slot, :, entry], self.values[slot, :, entry] = new.keys[:, 0], new.values[:, 0]


def split_cache(cache: Cache) -> tuple[Tensor, MixerCache, MixerCache]:
    """The taps, the window SRTM's part and the long-range SRTM's part."""
    taps, *mixers = cache
    half = len(mixers) // 2
    return taps, MixerCache(*mixers[:half]), MixerCache(*mixers[half:])


class StreamState:
    """The fixed-size memory of one case, on the device and in the type of `like`."""

    def __init__(self, settings: Settings, like: Tensor) -> None:
        self.frame = 0
        self._dilations = torch.tensor(settings.dilations, device=like.device)
        self._stages = [
            (
                like.new_zeros(2 * sum(settings.dilations), width),  # the rings, end to end
                _MixerState(settings, like, width, settings.strided[0]),
                _MixerState(settings, like, width, settings.strided[1]),
            )
            for width in settings.widths
        ]

    def read(self) -> list[Cache]:
        rows = torch.stack([self._ring_rows(2), self._ring_rows(1)], 1)
        return [
            [rings[rows], *window.read(self.frame), *long.read(self.frame)]
            for rings, window, long in self._stages
        ]

    def write(self, updates: list[Cache]) -> None:
        """Store a step's results and move to the next frame."""
        for (rings, window, long), update in zip(self._stages, updates, strict=True):
            taps, new_window, new_long = split_cache(update)
            rings[self._ring_rows(0)] = taps
            window.write(self.frame, new_window)
            long.write(self.frame, new_long)
        self.frame += 1

    def _ring_rows(self, dilations_ago: int) -> Tensor:
        d = self._dilations
        return 2 * (d.cumsum(0) - d) + (self.frame - dilations_ago * d) % (2 * d)
