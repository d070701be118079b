"""Pooling. A maximum or a sum over a box is taken along one axis after another."""

from __future__ import annotations

import abc
import functools
import math
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as host

import dualcast as dc
import dualcast.numpy as np
from dualcast_layers._checks import (
    Array,
    Shape,
    as_array,
    narrowed,
    placed_like,
    widened,
    wrong_input,
)
from dualcast_layers._layer import Layer
from dualcast_layers._options import count, counts
from dualcast_layers._windows import AxisWindow, along, padded, taps

Table: TypeAlias = host.ndarray[Any, Any]
OutputSize: TypeAlias = int | tuple[int | None, ...] | None


#: A window up to this size is taken element by element, which fuses and is many times faster than
#: a reduction over so short an axis.
_LONGEST_UNROLLED = 8


class _Pools(NamedTuple):
    """The windows along one axis."""

    #: Where each element of each window is on the axis. Padding is outside it.
    places: Table
    padding: tuple[int, int]
    #: None if the windows are not evenly spaced.
    window: AxisWindow | None

    @property
    def is_short(self) -> bool:
        return self.places.shape[1] <= _LONGEST_UNROLLED

    def stacked(self, x: Array, axis: int, fill: float) -> Array:
        """The windows of ``x``, on a new last axis."""
        x = padded(x, axis, *self.padding, fill)
        if self.window is not None:
            return along(x, axis, self.window)
        return np.moveaxis(np.take(x, placed_like(x, self.places), axis), axis + 1, -1)

    def apart(self, x: Array, axis: int, fill: float) -> list[Array]:
        """The windows as a list of their first elements, their second elements, and so on."""
        if self.window is not None:
            return taps(padded(x, axis, *self.padding, fill), axis, self.window)
        return list(np.unstack(self.stacked(x, axis, fill), axis=-1))


def _sliding(length: int, window: AxisWindow, padding: int, ceil_mode: bool) -> _Pools:
    positions = window.positions(length + 2 * padding + (window.stride - 1 if ceil_mode else 0))
    if ceil_mode and (positions - 1) * window.stride >= length + padding:
        positions -= 1  # no window starts in the padding at the end
    starts = host.arange(max(positions, 0)) * window.stride - padding
    after = max((positions - 1) * window.stride + window.span - padding - length, 0)
    places = starts[:, None] + host.arange(window.size) * window.dilation
    return _Pools(places, (padding, after), window)


def _adaptive(length: int, positions: int) -> _Pools:
    """Window i reaches from i * length / positions to the next such point, rounded outwards."""
    if length % positions == 0:
        return _sliding(length, AxisWindow(length // positions, length // positions, 1), 0, False)
    edges = host.arange(positions + 1)[:, None] * length
    starts, stops = edges[:-1] // positions, -(-edges[1:] // positions)
    places = starts + host.arange((stops - starts).max())
    return _Pools(host.where(places < stops, places, length), (0, 1), None)


def _across(table: Table, x: Array, axis: int) -> Array:
    """A value for each position on an axis, shaped to broadcast against ``x``."""
    return placed_like(x, table.reshape(-1, *(1,) * (x.ndim - axis - 1)))


def _maxima(x: Array, all_windows: list[_Pools], return_indices: bool) -> Any:
    """Of tied elements the first is taken, and has the whole gradient. NaN beats every number."""
    kind, lengths = x.dtype.kind, x.shape[-len(all_windows) :]
    lowest = -math.inf if kind == "f" else host.iinfo(x.dtype).min if kind == "i" else False
    arrays = [x]
    if return_indices:
        arrays.append(np.broadcast_to(np.arange(math.prod(lengths)).reshape(lengths), x.shape))
    # From the last axis to the first, so that "first" is in C order.
    for axis, windows in zip(reversed(range(x.ndim)), reversed(all_windows)):
        largest = _max_unrolled if windows.is_short else _max_by_argmax
        arrays = largest(list(zip(arrays, (lowest, -1))), axis, windows)
    return tuple(arrays) if return_indices else arrays[0]


def _max_unrolled(filled: list[tuple[Array, Any]], axis: int, windows: _Pools) -> list[Array]:
    """Of pairs (array, padding value), each array at the window maxima of the first."""
    best, *rest = zip(*(windows.apart(array, axis, fill) for array, fill in filled))
    for inside, new in zip(windows.places.T >= 0, rest):
        stays = (best[0] >= new[0]) | np.isnan(best[0])
        if not inside.all():  # padding ties with -inf, and must not win
            stays = stays & _across(inside, stays, axis)
        best = tuple(np.where(stays, *pair) for pair in zip(best, new))
    return list(best) if rest else [np.copy(view) for view in best]


def _max_by_argmax(filled: list[tuple[Array, Any]], axis: int, windows: _Pools) -> list[Array]:
    """The same, for long windows."""
    stacks = [windows.stacked(array, axis, fill) for array, fill in filled]
    best = np.argmax(stacks[0], -1)
    best = np.maximum(best, _across(host.argmax(windows.places >= 0, -1), best, axis))
    chosen = np.arange(stacks[0].shape[-1]) == best[..., None]
    return [np.sum(np.where(chosen, s, 0), -1).astype(s.dtype, copy=False) for s in stacks]


def _averages(
    x: Array, all_windows: list[_Pools], margins: Shape, divisor: int | None = None
) -> Array:
    """Padding counts in the divisor as far as ``margins`` from the ends of each axis."""
    sums, sizes = widened(x), host.ones((), int)
    for axis, (windows, margin) in enumerate(zip(all_windows, margins), x.ndim - len(margins)):
        if windows.is_short:
            sums = functools.reduce(np.add, windows.apart(sums, axis, 0))
        else:
            sums = np.sum(windows.stacked(sums, axis, 0), -1)
        counted = (windows.places >= -margin) & (windows.places < x.shape[axis] + margin)
        sizes = host.multiply.outer(sizes, counted.sum(-1))
    if divisor is None and sizes.min() < sizes.max():
        return narrowed(sums / placed_like(x, sizes.astype(sums.dtype)), x)
    return narrowed(sums / (divisor or int(sizes.max())), x)


class _Pool(Layer, abc.ABC):
    #: The names of the axes that are pooled.
    _axes: ClassVar[tuple[str, ...]]

    @abc.abstractmethod
    def _windows(self, lengths: Shape) -> list[_Pools]: ...

    def _checked(self, input: Array) -> tuple[Array, list[_Pools]]:
        who, rank, axes = type(self).__name__, len(self._axes), ", ".join(self._axes)
        x = as_array(input, who)
        if x.ndim not in (rank + 1, rank + 2) or 0 in x.shape[-rank:]:
            raise wrong_input(
                who,
                f"(N, C, {axes}) or (C, {axes})",
                x,
                "put the channels before the axes to pool, none of which may be empty",
            )
        all_windows = self._windows(x.shape[-rank:])
        if not all(len(windows.places) for windows in all_windows):
            raise dc.ShapeError(
                f"the window of {who} does not fit an input of shape {x.shape}",
                "use a larger input, more padding or a smaller kernel_size",
            )
        return x, all_windows


class _SlidingPool(_Pool):
    def __init__(self, kernel_size: Any, stride: Any, padding: Any, ceil_mode: bool) -> None:
        who, rank = type(self).__name__, len(self._axes)
        self.kernel_size = counts(kernel_size, rank, who, "kernel_size")
        self.stride = counts(kernel_size if stride is None else stride, rank, who, "stride")
        self.padding = counts(padding, rank, who, "padding", least=0)
        self.ceil_mode = ceil_mode
        if any(2 * width > size for width, size in zip(self.padding, self.kernel_size)):
            raise dc.ArgumentError(
                f"{who} got padding={padding!r} with kernel_size={kernel_size!r}",
                "pad by at most half of the kernel",
            )

    def _dilation(self) -> Shape:
        return (1,) * len(self._axes)

    def _windows(self, lengths: Shape) -> list[_Pools]:
        windows = map(AxisWindow, self.kernel_size, self.stride, self._dilation())
        return [_sliding(*axis, self.ceil_mode) for axis in zip(lengths, windows, self.padding)]


class _MaxPool(_SlidingPool):
    def __init__(
        self,
        kernel_size: int | Shape,
        stride: int | Shape | None = None,
        padding: int | Shape = 0,
        dilation: int | Shape = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.dilation = counts(dilation, len(self._axes), type(self).__name__, "dilation")
        self.return_indices = return_indices

    def _dilation(self) -> Shape:
        return self.dilation

    def forward(self, input: Array) -> Any:
        return _maxima(*self._checked(input), self.return_indices)


class MaxPool1d(_MaxPool):
    """:class:`MaxPool2d` for ``(N, C, L)`` or ``(C, L)``."""

    _axes = ("L",)


class MaxPool2d(_MaxPool):
    """The largest element of each window of ``(N, C, H, W)`` or ``(C, H, W)``.

    Of tied elements the first, in C order, has the whole gradient. A window with a NaN gives NaN.

    Args:
        stride: ``kernel_size`` if None.
        return_indices: also return where each maximum is, as ``row * W + column``.
        ceil_mode: keep a last window that sticks out, unless it starts in the padding.
    """

    _axes = ("H", "W")


class _AvgPool(_SlidingPool):
    divisor_override: int | None = None

    def __init__(
        self,
        kernel_size: int | Shape,
        stride: int | Shape | None = None,
        padding: int | Shape = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.count_include_pad = count_include_pad

    def forward(self, input: Array) -> Array:
        margins = self.padding if self.count_include_pad else (0,) * len(self.padding)
        return _averages(*self._checked(input), margins, self.divisor_override)


class AvgPool1d(_AvgPool):
    """:class:`AvgPool2d` for ``(N, C, L)`` or ``(C, L)``."""

    _axes = ("L",)


class AvgPool2d(_AvgPool):
    """The mean of each window of ``(N, C, H, W)`` or ``(C, H, W)``; see :class:`MaxPool2d`.

    Args:
        count_include_pad: whether the zeros of the padding count in the divisor.
        divisor_override: divide every window's sum by this instead.
    """

    _axes = ("H", "W")

    def __init__(
        self,
        kernel_size: int | Shape,
        stride: int | Shape | None = None,
        padding: int | Shape = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode, count_include_pad)
        if divisor_override is not None:
            self.divisor_override = count(divisor_override, type(self).__name__, "divisor_override")


class _AdaptivePool(_Pool):
    def __init__(self, output_size: OutputSize) -> None:
        rank = len(self._axes)
        sizes = output_size if isinstance(output_size, tuple | list) else (output_size,) * rank
        counts([1 if n is None else n for n in sizes], rank, type(self).__name__, "output_size")
        self.output_size = tuple(sizes)

    def _windows(self, lengths: Shape) -> list[_Pools]:
        return [_adaptive(length, n or length) for length, n in zip(lengths, self.output_size)]


class _AdaptiveAvgPool(_AdaptivePool):
    def forward(self, input: Array) -> Array:
        return _averages(*self._checked(input), (0,) * len(self._axes))


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """:class:`AdaptiveAvgPool2d` for ``(N, C, L)`` or ``(C, L)``."""

    _axes = ("L",)


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """Means over windows that make any image ``output_size`` large. None keeps an axis as it is."""

    _axes = ("H", "W")


class _AdaptiveMaxPool(_AdaptivePool):
    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__(output_size)
        self.return_indices = return_indices

    def forward(self, input: Array) -> Any:
        return _maxima(*self._checked(input), self.return_indices)


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """:class:`AdaptiveMaxPool2d` for ``(N, C, L)`` or ``(C, L)``."""

    _axes = ("L",)


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """:class:`MaxPool2d` over the windows of :class:`AdaptiveAvgPool2d`."""

    _axes = ("H", "W")
