"""The strided, dilated windows that a kernel meets as it moves over an array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import dualcast.numpy as np
from dualcast_layers._checks import Array


class AxisWindow(NamedTuple):
    """How a kernel moves along one axis."""

    size: int
    stride: int
    dilation: int

    @property
    def span(self) -> int:
        """The length from its first element to its last."""
        return self.dilation * (self.size - 1) + 1

    @property
    def strides_spanned(self) -> int:
        return -(-self.span // self.stride)

    def positions(self, length: int) -> int:
        return (length - self.span) // self.stride + 1


def patches(x: Array, windows: Sequence[AxisWindow]) -> Array:
    """From ``(..., *lengths)`` to ``(..., *positions, *sizes)``, with a window for each length."""
    for axis, window in enumerate(windows, x.ndim - len(windows)):
        x = along(x, axis, window)
    return x


def along(x: Array, axis: int, window: AxisWindow) -> Array:
    """The windows along one axis, on a new last axis.

    The axis is cut into blocks of one stride, and the window slides by blocks. Taking every window
    and then slicing would have the gradient fill in, and add up, all those that the stride skips.
    """
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    positions, spanned = window.positions(x.shape[axis]), window.strides_spanned
    count = positions + spanned - 1
    blocks = _resized(x, axis, count * window.stride).reshape(*before, count, window.stride, *after)
    if spanned > 1:
        blocks = np.lib.stride_tricks.sliding_window_view(blocks, spanned, axis)
    runs = np.moveaxis(blocks, axis + 1, -1)
    runs = runs.reshape(*before, positions, *after, spanned * window.stride)
    return runs[..., : window.span : window.dilation]


def taps(x: Array, axis: int, window: AxisWindow) -> list[Array]:
    """For each element of the window, that element of all the windows along one axis."""
    reach = (window.positions(x.shape[axis]) - 1) * window.stride + 1
    return [
        x[(slice(None),) * axis + (slice(start, start + reach, window.stride),)]
        for start in range(0, window.span, window.dilation)
    ]


def _resized(x: Array, axis: int, length: int) -> Array:
    """Cut or extended at its end, where no window reads it."""
    missing = length - x.shape[axis]
    if missing < 0:
        return x[(slice(None),) * axis + (slice(length),)]
    return padded(x, axis, 0, missing)


def padded(x: Array, axis: int, before: int, after: int, fill: float = 0) -> Array:
    if not before and not after:
        return x
    widths = [(before, after) if i == axis else (0, 0) for i in range(x.ndim)]
    return np.pad(x, widths, constant_values=fill)
