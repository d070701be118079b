"""``numpy.fft``. A transform over several axes is one along each in turn, as in NumPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualcast._base.errors import ArgumentError, DTypeError, ShapeError
from dualcast._base.types import Value, complex_dtype, is_complex, real_dtype
from dualcast._engine.boundary import as_result
from dualcast._engine.ops.chain import cast
from dualcast._engine.ops.complexes import conj
from dualcast._engine.ops.structure import broadcast_to, concat, replaced, slice_axis
from dualcast._numpy.dispatch import implements, require_choice
from dualcast._numpy.indexing import axis_index
from dualcast._numpy.linalg.primitives.fourier import OPPOSITE, Fourier, fft, ifft, irfft, rfft
from dualcast._numpy.promotion import as_integer, inexact, operand, value_of
from dualcast._numpy.views import as_handle, constant


def _resized(x: Value, axis: int, length: int) -> Value:
    """Cut short, or padded with zeros."""
    if length > x.shape[axis]:
        padding = replaced(x.shape, axis, length - x.shape[axis])
        return concat(x, broadcast_to(x.dtype.type(0), padding), axis=axis)
    return x if length == x.shape[axis] else slice_axis(x, axis, range(length))


def _scaling(norm: str | None) -> str:
    require_choice("norm", norm, (None, *OPPOSITE))
    return norm or "backward"


def _along(transform: Fourier, x: Value, n: Any, axis: int, norm: str | None) -> Value:
    x, axis = inexact(x), axis_index(axis, len(x.shape))
    usual = 2 * (x.shape[axis] - 1) if transform is irfft else x.shape[axis]
    n = usual if n is None else as_integer(n, "n")
    if n < 1:
        raise ArgumentError(f"Invalid number of FFT data points ({n})", "give n of 1 or more")
    if transform is rfft and is_complex(x):
        raise DTypeError("a real FFT was given complex values", "use np.fft.fft, or take x.real")
    wide = complex_dtype(x.dtype)
    points = _resized(x, axis, n // 2 + 1 if transform is irfft else n)
    points = cast(points, real_dtype(wide) if transform is rfft else wide)
    (out,) = transform(points, axis=axis, n=n, norm=_scaling(norm))
    return cast(out, real_dtype(x.dtype)) if transform is irfft else out


def _over_one_axis(transform: Fourier) -> Callable[..., Any]:
    def function(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Any:
        return as_result(_along(transform, value_of(a), n, axis, norm), fresh=True)

    return function


def _over_axes(last: Fourier, others: Fourier, usual_axes: Any) -> Callable[..., Any]:
    def function(a: Any, s: Any = None, axes: Any = usual_axes, norm: str | None = None) -> Any:
        x = value_of(a)
        if axes is None:
            axes = range(-len(x.shape if s is None else s), 0)
        if s is not None and len(s) != len(axes):
            raise ShapeError(f"s={s} and axes={axes} differ in length", "give one length an axis")
        axes = [axis_index(axis, len(x.shape)) for axis in axes]
        if not axes and last is not others:
            raise ShapeError("a real FFT needs an axis", "name at least one")
        lengths = [-1] * len(axes) if s is None else list(s)
        if s is None and last is irfft:
            lengths[-1] = 2 * (x.shape[axes[-1]] - 1)
        steps = [
            (others if i else last, x.shape[axis] if n == -1 else n, axis)
            for i, (n, axis) in enumerate(zip(lengths[::-1], axes[::-1]))
        ]
        for transform, n, axis in steps[::-1] if last is irfft else steps:
            x = _along(transform, x, n, axis, norm)
        return as_result(x, fresh=bool(steps))

    return function


for _last, _others in ((fft, fft), (ifft, ifft), (rfft, fft), (irfft, ifft)):
    implements(getattr(np.fft, _last.name))(_over_one_axis(_last))
    implements(getattr(np.fft, f"{_last.name}2"))(_over_axes(_last, _others, (-2, -1)))
    implements(getattr(np.fft, f"{_last.name}n"))(_over_axes(_last, _others, None))


@implements(np.fft.hfft)
def hfft(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Any:
    out = _along(irfft, conj(value_of(a)), n, axis, OPPOSITE[_scaling(norm)])
    return as_result(out, fresh=True)


@implements(np.fft.ihfft)
def ihfft(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Any:
    return as_result(conj(_along(rfft, value_of(a), n, axis, OPPOSITE[_scaling(norm)])), fresh=True)


def _shift(direction: int) -> Callable[..., Any]:
    def function(x: Any, axes: Any = None) -> Any:
        x = as_handle(x)
        axes = range(x.ndim) if axes is None else axes if np.iterable(axes) else [axes]
        axes = [axis_index(axis, x.ndim) for axis in axes]
        return np.roll(x, [direction * (x.shape[axis] // 2) for axis in axes], axes)

    return function


def _frequencies(original: Callable[[int], Any]) -> Callable[..., Any]:
    def function(n: int, d: Any = 1.0) -> Any:
        return constant(np.rint(original(n) * n).astype(np.int64)) * (1.0 / (n * operand(d)))

    return function


implements(np.fft.fftshift)(_shift(1))
implements(np.fft.ifftshift)(_shift(-1))
implements(np.fft.fftfreq)(_frequencies(np.fft.fftfreq))
implements(np.fft.rfftfreq)(_frequencies(np.fft.rfftfreq))
