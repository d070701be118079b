"""Convolutions, as windows and one matrix product."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import dualcast as dc
import dualcast.numpy as np
from dualcast_layers._checks import Array, Shape, channels_first
from dualcast_layers._factory import Factory
from dualcast_layers._layer import Layer
from dualcast_layers._options import choice, count, counts
from dualcast_layers._windows import AxisWindow, patches

#: NumPy's name for each padding mode.
_MODES: dict[str, Any] = {
    "zeros": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
}


class _Conv(Layer):
    #: The names of the axes that the kernel moves along.
    _axes: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Shape,
        stride: int | Shape = 1,
        padding: int | Shape | str = 0,
        dilation: int | Shape = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        who, rank = type(self).__name__, len(self._axes)
        self.in_channels = count(in_channels, who, "in_channels")
        self.out_channels = count(out_channels, who, "out_channels")
        self.kernel_size = counts(kernel_size, rank, who, "kernel_size")
        self.stride = counts(stride, rank, who, "stride")
        self.padding = _checked_padding(padding, self.stride, who)
        self.dilation = counts(dilation, rank, who, "dilation")
        self.groups = count(groups, who, "groups")
        self.padding_mode = choice(padding_mode, _MODES, who, "padding_mode")
        if in_channels % groups or out_channels % groups:
            raise dc.ArgumentError(
                f"{who} cannot split {in_channels} and {out_channels} channels in {groups} groups",
                "make in_channels and out_channels multiples of groups",
            )
        make, kernel = Factory(who, device, dtype), (in_channels // groups, *self.kernel_size)
        self.weight = make.uniform((out_channels, *kernel), math.prod(kernel))
        self.bias = make.uniform((out_channels,), math.prod(kernel)) if bias else None

    def forward(self, input: Array) -> Array:
        who = f"{type(self).__name__}({self.in_channels}, {self.out_channels})"
        x, rank = channels_first(input, who, self.in_channels, self._axes), len(self._axes)
        windows = [*map(AxisWindow, self.kernel_size, self.stride, self.dilation)]
        columns = patches(self._padded(x, windows), windows)
        batch, positions = x.shape[: -rank - 1], columns.shape[-2 * rank : -rank]
        # With the positions last, the product comes out with its channels first.
        columns = np.moveaxis(columns, range(-2 * rank, -rank), range(-rank, 0))
        depth = self.in_channels // self.groups * math.prod(self.kernel_size)
        columns = columns.reshape(*batch, self.groups, depth, math.prod(positions))
        y = self.weight.reshape(self.groups, -1, depth) @ columns
        y = y.reshape(*batch, self.out_channels, *positions)
        return y if self.bias is None else y + self.bias.reshape(-1, *(1,) * rank)

    def _widths(self, windows: list[AxisWindow]) -> list[tuple[int, int]]:
        """The padding before and after each axis. An odd total has its larger half after."""
        if self.padding == "same":
            return [((window.span - 1) // 2, window.span // 2) for window in windows]
        if isinstance(self.padding, str):
            return [(0, 0)] * len(windows)
        return [(width, width) for width in self.padding]

    def _padded(self, x: Array, windows: list[AxisWindow]) -> Array:
        who, widths = type(self).__name__, self._widths(windows)
        for length, window, (before, after) in zip(x.shape[-len(windows) :], windows, widths):
            if not length or before + length + after < window.span:
                raise dc.ShapeError(
                    f"the kernel of {who} spans {tuple(w.span for w in windows)}, and does not "
                    f"fit an input of shape {x.shape} with padding={self.padding!r}",
                    "use a larger input, more padding or a smaller kernel",
                )
            if after > {"reflect": length - 1, "circular": length}.get(self.padding_mode, after):
                raise dc.ShapeError(
                    f"an input of shape {x.shape} is too small for {who} to pad it by "
                    f"{self.padding!r} in mode {self.padding_mode!r}",
                    "use less padding, or padding_mode='zeros'",
                )
        if not any(map(any, widths)):
            return x
        return np.pad(x, [(0, 0)] * (x.ndim - len(widths)) + widths, _MODES[self.padding_mode])


def _checked_padding(padding: Any, stride: Shape, who: str) -> Shape | str:
    if not isinstance(padding, str):
        return counts(padding, len(stride), who, "padding", least=0)
    if choice(padding, ("same", "valid"), who, "padding") == "same" and max(stride) > 1:
        raise dc.ArgumentError(
            f"{who} cannot keep the size the same with stride={stride}",
            "give the padding as a number",
        )
    return padding


class Conv1d(_Conv):
    """:class:`Conv2d` along one axis, from ``(N, in_channels, L)`` to ``(N, out_channels, L')``."""

    _axes = ("L",)


class Conv2d(_Conv):
    """Cross-correlation, from ``(N, in_channels, H, W)`` to ``(N, out_channels, H', W')``.

    The batch axis is optional. Along each axis,
    ``H' = (H + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1``.

    Args:
        kernel_size, stride, padding, dilation: an integer, or one for each of H and W.
            ``padding`` may also be "valid" (none) or "same" (keep the size; needs a stride of 1).
        groups: splits the channels into this many independent convolutions.
        padding_mode: "zeros", "reflect", "replicate" or "circular".

    Attributes:
        weight: ``(out_channels, in_channels // groups, *kernel_size)``.
        bias: ``(out_channels,)``, or None.
    """

    _axes = ("H", "W")
